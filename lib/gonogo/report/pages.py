"""Turns an executed notebook into a page that opens from disk with no network."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from gonogo.report.notebooks import NOTEBOOKS, RECORDED_LINK
from gonogo.results.folders import RECORDED
from gonogo.results.record import write_whole


def write(notebook: Any, path: Path, studies: Collection[str]) -> None:
    """`studies` are those that the navigation leads to."""
    # The injected cell names the user's folders. A page gives its parameters from the record instead.
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    links = {name: f"{stem}.html" for name, stem in NOTEBOOKS.items() if name in studies or name == "machine"}
    resources = {
        "title": notebook.cells[0].source.partition("\n")[0].lstrip("# "),
        "links": {"summary": "index.html", **links, "timings.csv": "timings.csv", "verdicts.csv": "verdicts.csv"},
        "file": path.name,
        "highlighting": HtmlFormatter().get_style_defs(".highlight"),
    }
    template = Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8")
    html, _ = HTMLExporter(template_name="basic", raw_template=template).from_notebook_node(notebook, resources)
    html = re.sub(r'href="(\w+)\.ipynb"', r'href="\1.html"', html)
    if f'href="{RECORDED_LINK}' in html:
        _copy_recorded(path.parent / "recorded")
        html = html.replace(f'href="{RECORDED_LINK}', 'href="recorded/')
    write_whole(path, html.encode())


def _copy_recorded(folder: Path) -> None:
    """With a copy, the links still work when the run is moved or mailed."""
    folder.mkdir(exist_ok=True)
    for path in (*RECORDED.glob("*.html"), *RECORDED.glob("*.csv")):
        write_whole(folder / path.name, path.read_bytes())
