for (const picker of document.querySelectorAll(".picker[hidden]")) {
  const [texts, numbered] = JSON.parse(picker.querySelector("script").textContent);
  const entries = numbered.map((numbers) => {
    const [workload, size, placement, fill, ...lines] = numbers.map((k) => texts[k]);
    return { workload, size, placement, fill, lines };
  });
  // Each list offers what the earlier choices leave, and keeps its own choice if that is still there.
  const update = () => {
    let left = entries;
    for (const select of picker.querySelectorAll("select")) {
      const names = [...new Set(left.map((entry) => entry[select.name]))];
      const usual = select.name === "size" ? names.at(-1) : names[0];
      const chosen = names.includes(select.value) ? select.value : usual;
      select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
      left = left.filter((entry) => entry[select.name] === chosen);
    }
    const answer = picker.querySelector("[role=status]");
    answer.style.cssText = `background:${left[0].fill};color:#111;padding:.5em .8em;max-width:52em`;
    answer.replaceChildren(
      ...left[0].lines.map((line, k) => {
        const part = Object.assign(document.createElement("div"), { textContent: line });
        part.style.fontWeight = k ? "normal" : "bold";
        return part;
      }),
    );
  };
  picker.addEventListener("change", update);
  update();
  picker.hidden = false;
}
