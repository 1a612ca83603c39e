"""`gonogo.report.tables`, which is now `gonogo.report.markup`."""

from collections.abc import Iterable
from html import escape
from typing import Any

from gonogo.report.markup import Html, _cell, absent, folded, join, say, table, verdict_box, warning
from gonogo.report.verdict_tables import by_size as verdict_grid

__all__ = ["Html", "absent", "folded", "join", "say", "table", "verdict_grid", "warning"]
__all__ += ["cell", "grid", "stacked", "verdict_cell"]


def cell(value: Any) -> str:
    return f"<td>{_cell(value)}</td>"


def verdict_cell(verdict: str, text: str, detail: str) -> str:
    return cell(verdict_box(verdict, text, detail))


def grid(head: Iterable[object], rows: Iterable[Iterable[str]], kind: str = "grid") -> Html:
    heading = "".join(f"<th>{escape(str(name))}</th>" for name in head)
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    content = f"<thead><tr>{heading}</tr></thead><tbody>{body}</tbody>"
    return Html(f'<div style="overflow-x:auto"><table class="{kind}">{content}</table></div>')


def stacked(head: list[str], rows: Iterable[Iterable[str]]) -> Html:
    return grid(head, rows, "stacked")
