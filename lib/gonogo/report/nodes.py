"""A fleet's runs, as text and as a page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from gonogo.report import changes, frame, markup, text
from gonogo.report.markup import Html
from gonogo.results import drift, fleet, summaries
from gonogo.results.comparison import BAD, unjudged
from gonogo.results.fleet import Node
from gonogo.results.run import save_csv

_SLOWER, _FASTER = (230, 159, 0), (86, 180, 233)
_FULL_COLOUR = math.log(2)
_MOST_LISTED = 40


@dataclass(frozen=True)
class Fleet:
    nodes: Sequence[Node]
    tolerance: float
    problems: Mapping[str, str] = field(default_factory=dict)  # by name: what befell a worker, which may have no run
    pages: Mapping[str, str] = field(default_factory=dict)  # by name: the link to a node's own report

    @cached_property
    def faults(self) -> dict[str, str]:
        """What is wrong with each node, or ""."""
        found = {name: [problem.rstrip(".")] for name, problem in self.problems.items()}
        found = {node.run.name: [*found.pop(node.run.name, []), *_faults(node)] for node in self.nodes} | found
        return {name: "; ".join(faults) for name, faults in found.items()}

    def line(self, name: str) -> str:
        compared = any(node.run.name == name and node.cases.ratio.notna().any() for node in self.nodes)
        passed = "passed" if compared else "passed its own checks, and was held against no other node"
        return f"{name}: {self.faults[name] or passed}"


def report(
    names: Sequence[str], tolerance: float, only: str | None, host_drift: float | None, out: Path | None
) -> tuple[str, str]:
    """The text, and why the fleet fails or "". With `out` it also writes the page."""
    nodes = fleet.judge(*summaries.read(names, only), tolerance, host_drift)
    return conclude(Fleet(nodes, tolerance), out and changes.page_path(out))


def conclude(found: Fleet, page: Path | None) -> tuple[str, str]:
    if page:
        _write_page(found, page)
    lines = [
        *_remarks(found.nodes, found.tolerance),
        *([str(page)] if page else []),
        "",
        *map(found.line, found.faults),
    ]
    sick = sum(map(bool, found.faults.values()))
    return "\n".join(lines), f"{sick} of {len(found.faults)} nodes did not pass" if sick else ""


def _by(node: Node, column: str) -> pd.Series:
    return node.cases.dropna(subset="ratio").groupby(column).ratio.median()


def _faults(node: Node) -> Iterator[str]:
    yield from node.link_faults
    for name, (own, usual) in node.low_ceilings.items():
        yield f"{changes.LABELS[name]} is {text.number(own)}, and the others’ {text.number(usual)}"
    for outcome, rows in changes.listed(node.cases):
        if outcome in BAD:
            (case, detail), kinds = rows[0], node.cases.kind[node.cases.outcome == outcome].dropna()
            mostly = f" (most of them: {kinds.mode()[0]})" if len(kinds) > 1 else ""
            count = "1 case is" if len(rows) == 1 else f"{len(rows)} cases are"
            word = "missing" if outcome == "gone" else outcome
            yield f"{count} {word}{mostly}{':' if len(rows) == 1 else ', such as'} {case} ({detail})"
    yield from node.run.incomplete


def _remarks(nodes: Sequence[Node], tolerance: float) -> Iterator[str]:
    if len(nodes) < fleet.FEWEST_RUNS:
        yield f"With fewer than {fleet.FEWEST_RUNS} runs, no node is judged against the others."
    else:
        yield f"Each of {len(nodes)} nodes is held against the median of the others. {changes.rule(tolerance)}"
    for node in nodes:
        for name, (own, usual) in node.other_hardware.items():
            label = changes.LABELS.get(name, name)
            yield f"{node.run.name} differs in {label}: {own or 'none'}, where most have {usual or 'none'}."
        yield from (f"On {node.run.name}: {note}" for note in unjudged(node.cases.set_index("case")))
        for side, reason in node.run.header.get("disturbed", {}).items():
            yield f"The {side.upper()}’s ceilings of {node.run.name} are not judged: {reason}."


def _heat(ratio: float, called: bool) -> Html | None:
    if math.isnan(ratio):
        return None
    strength = min(abs(math.log(ratio)) / _FULL_COLOUR, 1)
    red, green, blue = (round(255 + strength * (part - 255)) for part in (_SLOWER if ratio > 1 else _FASTER))
    figure = f"<b>{ratio:.2f}× *</b>" if called else f"{ratio:.2f}×"
    style = f"background-color:rgb({red},{green},{blue});color:#111;text-align:center;white-space:nowrap;padding:.3em"
    return Html(f'<div style="{style}">{figure}</div>')


def _heat_map(nodes: Sequence[Node], column: str, order: Sequence[str] = ()) -> Html:
    ratios = pd.DataFrame([_by(node, column) for node in nodes])
    names = [name for name in order or sorted(ratios) if name in ratios]
    rows = []
    for node, (_, row) in zip(nodes, ratios.iterrows(), strict=True):
        called = set(node.cases[column][node.cases.outcome == "slower"])
        rows.append({"node": Html(escape(node.run.name))} | {name: _heat(row[name], name in called) for name in names})
    return markup.rows(rows)


def _write_page(found: Fleet, path: Path) -> None:
    nodes, sick = found.nodes, [name for name, faults in found.faults.items() if faults]
    parts: list[str] = [
        f"<p><b>{len(found.faults) - len(sick)} of {len(found.faults)} nodes passed.</b></p>",
        *(markup.warning(found.line(name)) for name in sick),
        *map(markup.say, _remarks(nodes, found.tolerance)),
    ]
    if any(node.cases.ratio.notna().any() for node in nodes):
        key = (
            "The median of a node’s times over the others’. Orange is slower, and a * marks where a case was called so."
        )
        parts += ["<h2>By kind of work</h2>", _heat_map(nodes, "kind", list(drift.KINDS)), f"<small>{key}</small>"]
        parts += ["<h2>By study</h2>", _heat_map(nodes, "study")]
    parts.append("<h2>Nodes</h2>")
    for node in nodes:
        listed = {outcome: rows for outcome, rows in changes.listed(node.cases) if outcome in BAD}
        link = f' <a href="{quote(page)}">Its report</a>' if (page := found.pages.get(node.run.name)) else ""
        parts.append(f"<p>{escape(found.line(node.run.name))}.{link}</p>")
        for outcome, rows in listed.items():
            table = markup.rows(({"case": case, outcome: detail} for case, detail in rows[:_MOST_LISTED]), "stacked")
            rest = markup.say("The table of all cases has the rest.") if len(rows) > _MOST_LISTED else ""
            parts.append(markup.folded(f"{len(rows)} {outcome}", table + rest))

    links = {"fleet": path.name}
    if nodes:
        save_csv(pd.concat(node.cases.assign(run=node.run.name) for node in nodes), csv := changes.table_path(path))
        links[csv.name] = csv.name
    title = "Is any node of the fleet sick?"
    frame.write(path, title, links, markup.join([f"<h1>{title}</h1>", *parts]))
