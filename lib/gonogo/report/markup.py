"""Text and tables as HTML that reads the same in JupyterLab and on a page."""

import re
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader

from gonogo.report import text
from gonogo.results.folders import write_whole

_PHONE_COLUMNS = 3
FILLS = {"GO": "#c7e9dc", "NO-GO": "#f8d9c4", "UNCLEAR": "#ececec"}


class Html(str):
    """Markup that a notebook displays, and that a table does not escape."""

    def _repr_html_(self) -> str:
        return str.__str__(self)

    def __repr__(self) -> str:
        return "<HTML>"


def join(parts: Iterable[str]) -> Html:
    return Html("\n".join(parts))


def say(*sentences: str) -> Html:
    """A paragraph of computed sentences."""
    return Html(f"<p>{escape(' '.join(sentences))}</p>" if sentences else "")


def absent() -> Html:
    return Html("<p><i>This run has no timings for this part.</i></p>")


def warning(message: str) -> Html:
    return Html(f'<p style="border-left:4px solid #E69F00;padding:.4em .8em">{escape(message)}</p>')


def folded(summary: str, content: str) -> Html:
    return Html(f"<details><summary>{escape(summary)}</summary>{content}</details>")


def verdict_box(verdict: str, heading: str, *details: str, tooltip: str = "") -> Html:
    """A table's entry in the verdict's colour."""
    lines = [f"<b>{escape(heading)}</b>", *(f"<small>{escape(detail)}</small>" for detail in details if detail)]
    style = f"background-color:{FILLS[verdict]};color:#111"
    return Html(f'<div class="{verdict}" style="{style}" title="{escape(tooltip)}">{"<br>".join(lines)}</div>')


def table(frame: pd.DataFrame, kind: str = "grid") -> Html:
    """A DataFrame with its figures rounded to three digits. A named index becomes the first columns.

    A table of the kind "stacked" holds sentences, which a phone sets one below the other.
    """
    frame = frame.dropna(how="all")
    if frame.empty:
        return absent()
    labels = [name for name in frame.index.names if name is not None]
    frame = frame.reset_index(drop=not labels)
    frame = frame.astype({name: int for name in labels if frame[name].dtype.kind == "f"})  # sizes are exact
    cells = frame.astype(object).map(_cell).rename(columns=lambda name: escape(str(name))).rename_axis(columns=None)
    if kind == "stacked":
        for name in cells.columns[1:]:
            label = f'<span class="column" style="display:none">{name}: </span>'
            cells[name] = cells[name].mask(cells[name] != "", label + cells[name])
    html = cells.to_html(index=False, escape=False, border=0, classes=kind, justify="center")
    wide = kind != "stacked" and len(frame.columns) > _PHONE_COLUMNS
    opening = (
        f'<div class="many" style="overflow-x:auto;{_css_labels(frame.columns)}">'
        if wide
        else '<div style="overflow-x:auto">'
    )
    return Html(f"{opening}{''.join(map(str.strip, html.splitlines()))}</div>")


def _css_labels(names: Iterable[object]) -> str:
    """A phone sets a wide table's row as a paragraph, and takes each entry's label from these properties."""
    quoted = (re.sub(r"[^\w ,.=]", lambda match: f"\\{ord(match[0]):06x} ", str(name)) for name in names)
    return "".join(f"--column{k}:'{name}: ';" for k, name in enumerate(quoted, 1))


def rows(records: Iterable[dict[str, Any]], kind: str = "grid") -> Html:
    """As `table`, from a dict for each row. Entries that are `Html` stay so."""
    return table(pd.DataFrame(list(records), dtype=object), kind)


def _cell(value: Any) -> str:
    if isinstance(value, Html):
        return value
    if isinstance(value, str):
        return verdict_box(value, value) if value in FILLS else escape(value)
    figure = "–" if value is None else text.number(value) if isinstance(value, float) else escape(str(value))
    return f'<div class="figure">{figure}</div>'


def write_page(path: Path, title: str, links: Mapping[str, str], body: str, style: str = "") -> None:
    """A page opens from disk with no network. `links` maps the navigation's labels to files beside the page."""
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    template = templates.get_template("frame.html.j2")
    page = template.render(title=title, links=links, current=path.name, body=body, style=style)
    write_whole(path, page.encode(errors="replace"))
