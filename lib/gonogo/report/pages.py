"""Turns an executed notebook into a page that opens from disk with no network."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pygments.formatters import HtmlFormatter

from gonogo.report import frame
from gonogo.report.notebooks import NOTEBOOKS, RECORDED_LINK, has_plain_page
from gonogo.results.folders import RECORDED
from gonogo.results.record import write_whole


def navigation(studies: Collection[str], folder: Path) -> dict[str, str]:
    """The pages of these studies, and the tables."""
    links = {"summary": "index.html"}
    links |= {
        name: f"{stem}.html" for name, stem in NOTEBOOKS.items() if name in studies or (studies and name == "machine")
    }
    links |= {name: f"{name}.html" for name in sorted(studies) if has_plain_page(name)}
    tables = ["timings.csv", "verdicts.csv", *(path.name for path in folder.glob("bounds.csv"))]
    return links | {name: name for name in tables}


def write(notebook: Any, path: Path, studies: Collection[str]) -> None:
    """`studies` are those that the navigation leads to."""
    from nbconvert import HTMLExporter  # slow to load, and a page with no notebook does without

    # The injected cell names the user's folders. A page gives its parameters from the record instead.
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    template = Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8")
    exporter = HTMLExporter(template_name="basic", raw_template=template, exclude_input=path.name == "index.html")
    html, _ = exporter.from_notebook_node(notebook)
    html = re.sub(r'href="(\w+)\.ipynb"', r'href="\1.html"', html)
    if f'href="{RECORDED_LINK}' in html:
        _copy_recorded(path.parent / "recorded")
        html = html.replace(f'href="{RECORDED_LINK}', 'href="recorded/')
    title = notebook.cells[0].source.partition("\n")[0].lstrip("# ")
    frame.write(path, title, navigation(studies, path.parent), html, HtmlFormatter().get_style_defs(".highlight"))


def _copy_recorded(folder: Path) -> None:
    """With a copy, the links still work when the run is moved or mailed."""
    folder.mkdir(exist_ok=True)
    for path in (*RECORDED.glob("*.html"), *RECORDED.glob("*.csv")):
        write_whole(folder / path.name, path.read_bytes())
