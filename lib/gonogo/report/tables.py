"""Text and tables as HTML that reads the same in JupyterLab and on a page."""

from collections.abc import Iterable
from html import escape
from typing import Any

import pandas as pd

from gonogo.report import words

_FILLS = {"GO": "#c7e9dc", "NO-GO": "#f8d9c4", "UNCLEAR": "#ececec"}


class Html(str):
    """Markup that a notebook displays."""

    def _repr_html_(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return "<HTML>"


def join(parts: Iterable[str]) -> Html:
    return Html("\n".join(parts))


def say(*sentences: str) -> Html:
    """A paragraph of computed sentences."""
    return Html(f"<p>{escape(' '.join(sentences))}</p>" if sentences else "")


def absent() -> Html:
    return Html("<p><i>This run has no timings for this part.</i></p>")


def warning(text: str) -> Html:
    return Html(f'<p style="border-left:4px solid #E69F00;padding:.4em .8em">{escape(text)}</p>')


def folded(summary: str, content: str) -> Html:
    return Html(f"<details><summary>{escape(summary)}</summary>{content}</details>")


def cell(value: Any) -> str:
    if isinstance(value, str) and value in _FILLS:
        return f'<td style="background:{_FILLS[value]};color:#111"><b>{value}</b></td>'
    if isinstance(value, float) or value is None:
        return f'<td class="figure">{"–" if value is None else words.digits(value)}</td>'
    return f'<td class="{"figure" if isinstance(value, int) else "text"}">{escape(str(value))}</td>'


def verdict_cell(verdict: str, text: str, detail: str) -> str:
    """In the verdict's colour."""
    small = f"<br><small>{escape(detail)}</small>" if detail else ""
    return f'<td class="text" style="background:{_FILLS[verdict]};color:#111"><b>{escape(text)}</b>{small}</td>'


def grid(head: Iterable[object], rows: Iterable[Iterable[str]], kind: str = "grid") -> Html:
    """A table of finished cells."""
    heading = "".join(f"<th>{escape(str(name))}</th>" for name in head)
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    content = f"<thead><tr>{heading}</tr></thead><tbody>{body}</tbody>"
    return Html(f'<div style="overflow-x:auto"><table class="{kind}">{content}</table></div>')


def stacked(head: list[str], rows: Iterable[Iterable[str]]) -> Html:
    """As `grid`, for cells that hold sentences: a phone sets them one below the other."""
    labels = [f'<td data-column="{escape(name)}"' for name in head]
    labelled = ([own.replace("<td", label, 1) for own, label in zip(row, labels, strict=True)] for row in rows)
    return grid(head, labelled, "stacked")


def table(frame: pd.DataFrame) -> Html:
    """A DataFrame with its figures rounded to three digits. A named index becomes the first columns."""
    frame = frame.dropna(how="all")
    if frame.empty:
        return absent()
    labels = [name for name in frame.index.names if name is not None]
    frame = frame.reset_index(drop=not labels)
    frame = frame.astype({name: int for name in labels if frame[name].dtype.kind == "f"})  # sizes are exact
    return grid(frame.columns, (map(cell, row) for row in frame.to_numpy(object).tolist()))


def _grid_cell(row: Any) -> str:
    if row is None:
        return "<td></td>"
    remarks = [f"plain {words.ratio(row.plain_speedup)}"] * (row.plain_speedup > 0)
    remarks += ["close call"] * (row.close and row.verdict != "UNCLEAR")
    detail = f"95% interval {words.digits(row.low)} to {words.digits(row.high)}: {row.gpu_impl} against {row.cpu_impl}"
    return (
        f'<td style="background:{_FILLS[row.verdict]};color:#111;text-align:center;white-space:nowrap" '
        f'title="{escape(detail)}"><b>{row.verdict}</b> {words.ratio(row.speedup)}'
        f"{''.join(f'<br><small>{remark}</small>' for remark in remarks)}</td>"
    )


def verdict_grid(verdicts: pd.DataFrame) -> Html:
    """A row for each placement and workload, and a column for each size. Workloads with other sizes stand apart."""
    rows = words.by_size(verdicts)
    rank = {name: place for place, name in enumerate(words.PLACEMENTS)}
    sizes = {workload: tuple(sorted(set(own["size"]))) for workload, own in rows.groupby("workload")}
    grids: dict[tuple, dict[tuple[str, str], dict[int, Any]]] = {}
    for row in sorted(rows.itertuples(), key=lambda row: rank[row.placement]):
        own_grid = grids.setdefault((row.axis, sizes[row.workload]), {})
        own_grid.setdefault((row.placement, row.series), {})[row.size] = row
    return join(
        grid(
            ["placement", "workload", *(words.size_phrase(size, axis) for size in columns)],
            (
                [*map(cell, names), *(_grid_cell(cells.get(size)) for size in columns)]
                for names, cells in own_grid.items()
            ),
        )
        for (axis, columns), own_grid in grids.items()
    )
