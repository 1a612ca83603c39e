"""A profile's answer as text, as HTML for a notebook, and as a folder with a page and a table."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from gonogo.report import markup, text
from gonogo.report.markup import Html
from gonogo.results.folders import write_whole
from gonogo.user_code.profile.answer import Answer, Judged
from gonogo.user_code.profile.trials import HOT_SHARE

FILES = "index.html", "regions.csv"
_MOST_LINES = 60


def _seconds(seconds: float) -> str:
    return text.duration(1e6 * seconds)


def opening(answer: Answer) -> str:
    return f"{answer.verdict}: {answer.sentence}"


def context(answer: Answer) -> Iterator[str]:
    if answer.ending:
        yield f"{answer.ending}, so this is about the part that ran."
    cores = answer.cores
    used = f"The program kept {answer.busy_cores:.1f} of {cores} cores busy"
    if answer.moved and answer.on_all_cores < answer.speedup / 1.2:
        ends = ", which would end the GO" if answer.on_all_cores <= answer.threshold < answer.interval[0] else ""
        yield f"{used}. CPU code that used them all could leave {text.ratio(answer.on_all_cores)} of the gain{ends}."
    else:
        yield f"{used}."
    yield f"A GO needs {text.ratio(answer.threshold)}. {answer.source}"
    if not answer.regions:
        yield f"No function, loop or statement took {text.percent(HOT_SHARE)} of the time and a millisecond."


def _place(answer: Answer, region: Judged) -> str:
    return f"{answer.file_of(region.site)}:{region.site.line}"


def _gain(region: Judged) -> str:
    return text.ratio(region.speedup) if region.is_known else ""


def as_text(answer: Answer) -> str:
    lines = [opening(answer), *context(answer)]
    for region in answer.regions:
        share = text.percent(min(region.site.seconds / answer.recording.root.seconds, 1))
        lines.append(
            f"\n{region.site.name} ({_place(answer, region)}), {share}: {region.verdict} {_gain(region)}".rstrip()
        )
        lines.append(f"  {region.reason} {region.finding.explanation(answer.threshold)[1]}".rstrip())
    return "\n".join(lines)


def _details(region: Judged) -> Iterator[str]:
    finding = region.finding
    if len(finding.speedups) > 1:
        low, high = map(text.ratio, finding.interval)
        yield f"The 95% interval over {len(finding.speedups)} processes is {low} to {high}."
    if finding.resident > 1.2 * region.speedup > 1.2 and "transfers" not in region.reason:
        yield f"Without its transfers it gains {text.ratio(finding.resident)}."
    if region.speedup > 1:
        left = (
            f", and on all it could leave {text.ratio(region.speedup / region.headroom)}"
            if region.headroom > 1.2
            else ""
        )
        yield f"Its CPU code kept {min(max(finding.busy_cores, 1), region.cores):.1f} cores busy{left}."


def _row(answer: Answer, region: Judged) -> dict[str, str]:
    site, colour = region.site, region.verdict.removeprefix("LIKELY ")
    basis = region.finding.basis if region.is_known else "unknown"
    calls = f"{site.calls:,} call{'s' if site.calls > 1 else ''}"
    share = text.percent(min(site.seconds / answer.recording.root.seconds, 1))
    moved = "<br><small>moved in the figure above</small>" if region in answer.moved else ""
    advice = region.finding.explanation(answer.threshold)[1]
    return {
        "region": Html(f"{escape(site.name)}<br><small>{escape(_place(answer, region))}</small>{moved}"),
        "CPU time": Html(f"{share}<br><small>{_seconds(site.seconds)}, {calls}</small>"),
        "plain port": markup.verdict_box(colour, region.verdict, f"{_gain(region)} {basis}".strip()),
        "why": Html(f"{escape(region.reason)} <small>{escape(' '.join(_details(region)))}</small>"),
        "what would help": advice,
    }


def _source(answer: Answer, region: Judged) -> Html:
    site = region.site
    lines = [f"{number:4}  {line}" for number, line in enumerate(site.text[:_MOST_LINES], site.line)]
    listing = "\n".join([*lines, *(["      …"] if len(site.text) > _MOST_LINES else [])])
    return markup.folded(f"{site.name}, {_place(answer, region)}", f"<pre>{escape(listing)}</pre>")


def _left_out(answer: Answer) -> Html:
    recording, compile_s = answer.recording, sum(region.finding.compile_s for region in answer.regions)
    times = {"The program": recording.root.seconds, "Its imports": recording.imports_s}
    if answer.basis == "measured":
        times |= {"CUDA’s start-up": answer.start_up_s, "Compiling and loading kernels": compile_s}
    times["The profiler’s copies and probes"] = max(recording.wall_s - recording.root.seconds - recording.imports_s, 0)
    rows = [{"part": name, "time": _seconds(seconds)} for name, seconds in times.items()]
    return markup.join(
        [markup.say("Of the times below, only the program’s counts in the speed-up."), markup.rows(rows)]
    )


def section(answer: Answer) -> Html:
    parts: list[str] = [f"<p><b>{escape(opening(answer))}</b></p>", markup.say(*context(answer))]
    if answer.regions:
        parts.append(markup.rows((_row(answer, region) for region in answer.regions), "stacked"))
        key = "A region’s time includes the regions in it. Its speed-up pays for all its transfers in every call."
        parts += [f"<p><small>{key}</small></p>", *(_source(answer, region) for region in answer.regions)]
    return markup.join([*parts, _left_out(answer)])


def write(answer: Answer, folder: Path) -> Path:
    page, table = (folder / name for name in FILES)
    write_whole(table, answer.table.to_csv(index=False, float_format="%.4g").encode(errors="replace"))
    title = f"Is {answer.name} worth porting?"
    markup.write_page(
        page, title, {"profile": page.name, table.name: table.name}, f"<h1>{escape(title)}</h1>{section(answer)}"
    )
    return page
