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


def _cell(value: Any) -> str:
    if isinstance(value, str) and value in _FILLS:
        return f'<td style="background:{_FILLS[value]};color:#111"><b>{value}</b></td>'
    if isinstance(value, float) or value is None:
        return f'<td class="figure">{"–" if value is None else words.digits(value)}</td>'
    return f'<td class="{"figure" if isinstance(value, int) else "text"}">{escape(str(value))}</td>'


def _table(head: Iterable[object], rows: Iterable[Iterable[str]]) -> Html:
    heading = "".join(f"<th>{escape(str(name))}</th>" for name in head)
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    return Html(
        f'<div style="overflow-x:auto"><table><thead><tr>{heading}</tr></thead><tbody>{body}</tbody></table></div>'
    )


def table(frame: pd.DataFrame) -> Html:
    """A DataFrame with its figures rounded to three digits. A named index becomes the first columns."""
    frame = frame.dropna(how="all")
    if frame.empty:
        return absent()
    labels = [name for name in frame.index.names if name is not None]
    frame = frame.reset_index(drop=not labels)
    frame = frame.astype({name: int for name in labels if frame[name].dtype.kind == "f"})  # sizes are exact
    return _table(frame.columns, (map(_cell, row) for row in frame.to_numpy(object).tolist()))


def _verdict_cell(row: Any) -> str:
    if row is None:
        return "<td></td>"
    plain = f"plain {words.ratio(row.plain_speedup)}" if row.plain_speedup > 0 else "no plain port"
    detail = f"95% interval {words.digits(row.low)} to {words.digits(row.high)}: {row.gpu_impl} against {row.cpu_impl}"
    return (
        f'<td style="background:{_FILLS[row.verdict]};color:#111;text-align:center;white-space:nowrap" '
        f'title="{escape(detail)}"><b>{row.verdict}</b> {words.ratio(row.speedup)}'
        f"<br><small>{plain}</small></td>"
    )


def verdict_grid(verdicts: pd.DataFrame) -> Html:
    """A row for each placement and workload, and a column for each size. Workloads with other sizes stand apart."""
    rows = words.by_size(verdicts)
    rank = {name: place for place, name in enumerate(words.PLACEMENTS)}
    sizes = {workload: tuple(sorted(set(own["size"]))) for workload, own in rows.groupby("workload")}
    grids: dict[tuple, dict[tuple[str, str], dict[int, Any]]] = {}
    for row in sorted(rows.itertuples(), key=lambda row: rank[row.placement]):
        grid = grids.setdefault((row.axis, sizes[row.workload]), {})
        grid.setdefault((row.placement, row.series), {})[row.size] = row
    return join(
        _table(
            ["placement", "workload", *(words.size_phrase(size, axis) for size in columns)],
            (
                [*map(_cell, names), *(_verdict_cell(cells.get(size)) for size in columns)]
                for names, cells in grid.items()
            ),
        )
        for (axis, columns), grid in grids.items()
    )


def crossovers(verdicts: pd.DataFrame) -> Html:
    """A row for each workload, with what its verdicts come to from the host and with the data kept on the GPU."""
    rows = []
    for series, own in words.by_size(verdicts).groupby("series", sort=False):
        first, *_, last = words.in_order(own.placement) * 2
        cells = [_cell(series)]
        for placement in (first, last):
            line = own[own.placement == placement]
            top = line.loc[line["size"].idxmax()]
            fill = _FILLS["GO" if top.verdict == "GO" else "NO-GO" if set(line.verdict) == {"NO-GO"} else "UNCLEAR"]
            cells.append(
                f'<td class="text" style="background:{fill};color:#111"><b>{words.crossover(line)}</b><br><small>'
                f"{placement}: {words.ratio(top.speedup)} at {words.size_phrase(int(top['size']), top.axis)}, "
                f"plain port {words.ratio(top.plain_speedup)}</small></td>"
            )
        rows.append(cells)
    return _table(["workload", "most transfers", "fewest transfers"], rows)
