"""The table that says from what size each kind of work pays, and the fields and the look-up below it.

The table is whole without JavaScript. answer_table.js judges it again at the threshold and prices that a reader types.
"""

import json
import math
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gonogo import studies
from gonogo.report import markup, text, verdict_tables, wording
from gonogo.report.markup import FILLS, Html
from gonogo.results import disturbance
from gonogo.results.run import Run
from gonogo.results.verdicts import poor_scaling

_COLUMNS = {
    "host": "The usual case: every call copies its data to the GPU.",
    "resident": "The steps before and after run there too.",
}
_FIELDS = {
    "threshold": "The speed-up that you need",
    "gpu_cost": "A GPU machine’s price for an hour",
    "cpu_cost": "A CPU machine’s price for an hour",
}
_FOLLOWING = markup.note("The table above and the look-up below follow as you type. Plots and other pages do not.")
_CHOICES = {"work": "Work", "size": "Size", "data": "Where the data is"}
_NO_LIMIT = 1e99  # JSON has no infinity, and no NaN: each figure has a value for when it is unknown
_NUMBERS = dict.fromkeys(["low", "sure_low", "close_low", "cpu_median_us", "gpu_median_us"], 0.0)
_NUMBERS |= dict.fromkeys(["high", "sure_high", "close_high", "at_full_scaling"], _NO_LIMIT)


class Work(NamedTuple):
    """A row of the table."""

    study: Run
    series: pd.DataFrame
    page: str = ""  # the address of its study's page, where it stands for the whole study

    @property
    def settings(self) -> dict[str, Any]:
        return self.study.verdict_settings(self.study.record.study)

    @property
    def glossary(self) -> str:
        return getattr(studies.find().get(self.study.record.study), "glossary", "")

    @property
    def columns(self) -> list[pd.DataFrame | None]:
        """Its lines with the most transfers and with the fewest. A lone one goes where it fits."""
        most, *fewest = wording.ends(self.series).values()
        is_on_gpu = text.PLACEMENTS[most.placement.iloc[0]].startswith("data")
        return [most, fewest[0]] if fewest else [None, most] if is_on_gpu else [most, None]


def all_work(study: Run) -> list[Work]:
    return [Work(study, series) for _, series in study.verdicts.groupby("series", sort=False)]


def _key(line: pd.DataFrame) -> str:
    return " ".join(line.iloc[0][["study", "series", "placement"]])


def _cell(line: pd.DataFrame | None, column: str, settings: dict[str, Any]) -> str:
    if line is None:
        return "<td>Not timed</td>"
    top, prices = line.iloc[-1], [settings.get(name) for name in ("gpu_cost", "cpu_cost")]
    gain = f"{text.capitalized(text.pace(top.speedup))} at {text.size_of(top)}"
    other = text.PLACEMENTS[top.placement].removeprefix(f"{text.PLACEMENTS[column]}, ")
    details = [f"{gain}." if top.placement == column else f"{gain} ({other})."]
    details += [wording.whole_program(top, settings["share"])] if "share" in settings else []
    cost = wording.cheaper(line, settings["gpu_cost"], settings["cpu_cost"]) if all(prices) else ""
    verdict = wording.overall(line)
    return (
        f'<td style="text-align:left"><div class="{verdict}" data-line="{escape(_key(line))}" '
        f'style="background-color:{FILLS[verdict]};color:#111"><b>{escape(wording.claim(line))}</b><br>'
        f'<small>{escape(" ".join(details))}</small> <small class="cost" style="display:block;font-weight:bold">'
        f"{escape(cost)}</small></div></td>"
    )


def _table(works: Sequence[Work]) -> str:
    rows = []
    for work in works:
        name = escape(text.subject(work.series.iloc[0]))
        name = f'<a href="{work.page}">{name}</a><br><small>{escape(work.glossary)}</small>' if work.page else name
        cells = (_cell(line, column, work.settings) for line, column in zip(work.columns, _COLUMNS, strict=True))
        rows.append(f'<tr><td style="text-align:left">{name}</td>{"".join(cells)}</tr>')
    headings = (
        f'{text.capitalized(text.PLACEMENTS[name])}<br><small style="font-weight:normal">{meaning}</small>'
        for name, meaning in _COLUMNS.items()
    )
    header = "".join(f'<th style="text-align:left;vertical-align:top">{each}</th>' for each in ("Work", *headings))
    return f"<table><thead><tr>{header}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def _count(works: Sequence[Work]) -> str:
    clauses: list[str] = []
    for k, where in enumerate(("from NumPy arrays", "if the data is already on the GPU")):
        if lines := [line for work in works if (line := work.columns[k]) is not None]:
            pays = sum(wording.overall(line) == "GO" for line in lines)
            kinds = "" if clauses else f" kind{'s' * (len(lines) > 1)} of work"
            clauses.append(f'for <span data-count="{k}">{pays}</span> of {len(lines)}{kinds} {where}')
    return f"<p><b>At the largest sizes timed, the GPU clearly pays {', and '.join(clauses)}.</b></p>"


def _stored(works: Sequence[Work], name: str) -> list[float]:
    return list(dict.fromkeys(work.settings[name] for work in works if name in work.settings))


def _meaning(works: Sequence[Work]) -> str:
    machines = [work.study.record.header["machine"] for work in works]
    gpu, cores = (escape(" or ".join(dict.fromkeys(str(each[key]) for each in machines))) for key in ("gpu", "cores"))
    threshold, gpu_cost, cpu_cost = (" or ".join(f"{each:g}" for each in _stored(works, name)) for name in _FIELDS)
    prices = f"An hour costs {gpu_cost} on the GPU machine and {cpu_cost} on the CPU machine."
    if len(both := _stored(works, "gpu_cost") + _stored(works, "cpu_cost")) == 2:
        prices += f" The GPU breaks even at a speed-up of {text.number(both[0] / both[1])}."
    rivals = {False: f"the fastest code on {cores} CPU cores", True: "your own function, which may use only one core"}
    rival = ", or as ".join(rivals[each] for each in sorted({work.study.record.is_decision for work in works}))
    return (
        f'<p><b>GO</b> means that the GPU pays: one {gpu} was at least <span class="threshold">{threshold}</span> '
        f"times as fast as {rival}. <b>NO-GO</b> means that it was not. <b>UNCLEAR</b> means that the timings cannot "
        f'tell. <span class="prices">{prices if gpu_cost and cpu_cost else ""}</span></p>'
    )


def _fields(works: Sequence[Work]) -> str:
    def labelled(label: str, control: str) -> str:
        style = "display:inline-block;max-width:100%;margin:0 1em .4em 0"
        return f'<label style="{style}"><small>{label}</small><br>{control}</label>'

    numbers = []
    for name, label in _FIELDS.items():
        first, *others = {work.settings.get(name) for work in works}
        value = f"{first:.15g}" if first and not others else ""
        field = f'<input name="{name}" type="number" min="0" step="any" value="{value}" style="font:inherit;width:8em">'
        numbers.append(labelled(label, field))
    lists = (
        labelled(label, f'<select name="{name}" style="font:inherit;max-width:100%"></select>')
        for name, label in _CHOICES.items()
    )
    return (
        f'<div class="fields" hidden><h3>Try your own threshold and prices</h3>{_FOLLOWING}{"".join(numbers)}'
        f'<div role="alert"></div><h3>Look up one verdict</h3>{"".join(lists)}<div role="status"></div></div>'
    )


def _point(row: pd.Series) -> dict[str, Any]:
    cpu, gpu = text.duration(row.cpu_median_us), text.duration(row.gpu_median_us)
    figures = {name: unknown if math.isnan(row[name]) else row[name] for name, unknown in _NUMBERS.items()}
    return {name: float(f"{min(value, _NO_LIMIT):.6g}") for name, value in figures.items()} | {
        "size": text.size_of(row),
        "pace": text.pace(row.speedup),
        "interval": f"Allowing for noise, it is {text.interval(row)}." if row.low > 0 else "",
        "times": f"A call takes {cpu} on the CPU and {gpu} on the GPU. {verdict_tables.plain_port(row)}".strip(),
        "scaling": poor_scaling(row.cpu_cores) if row.at_full_scaling < math.inf else "",
        **{name: row[name] for name in ("go_caveats", "no_go_caveats", "go_doubt", "no_go_doubt")},
    }


def _lines(works: Sequence[Work]) -> Iterator[dict[str, Any]]:
    subjects = [text.subject(work.series.iloc[0]) for work in works]
    for work, subject in zip(works, subjects, strict=True):
        name = subject if subjects.count(subject) == 1 else f"{subject} ({work.study.record.study})"
        for placement in text.in_order(work.series.placement):
            line = work.series[work.series.placement == placement].sort_values("size")
            points = [{key: value for key, value in _point(row).items() if value != ""} for _, row in line.iterrows()]
            names = {"key": _key(line), "work": name, "data": text.PLACEMENTS[placement]}
            yield names | {key: work.settings.get(key) for key in _FIELDS} | {"points": points}


def _whole(opening: str, works: Sequence[Work], others: Sequence[Work], after_table: str = "") -> Html:
    everything = [*works, *others]
    data = json.dumps([FILLS, list(_lines(everything))], ensure_ascii=False, separators=(",", ":"))
    data = data.replace("<", "\\u003c")
    script = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    rest = markup.folded(f"Other work that was timed ({len(others)})", _table(others)) if others else ""
    return Html(
        f'<div class="answers">{opening}{_meaning(everything)}{_table(works)}{markup.note(wording.CLOSE_CALL)}'
        f'{after_table}{rest}{_fields(everything)}<script type="application/json">{data}</script></div>'
        f"<script>{script}</script>"
    )


def of_study(study: Run) -> Html:
    works = all_work(study)
    return _whole(markup.say(works[0].glossary) if works[0].glossary else "", works, [])


def _has_warnings(series: pd.DataFrame) -> bool:
    """At any threshold that the reader may type. An unsteady CPU has a note of its own."""
    doubts = series[["go_caveats", "go_doubt", "no_go_doubt"]].replace(disturbance.VARIED.format("CPU"), "")
    return doubts.any(axis=None) or (series.at_full_scaling < series.low).any()


def of_studies(mains: Sequence[Work]) -> Html:
    """A row for each study's main workload, and the others folded away."""
    others = [
        work
        for main in mains
        for work in all_work(main.study)
        if work.series.series.iloc[0] != main.series.series.iloc[0]
    ]
    doubted = [
        f'<a href="{main.page}">{escape(text.subject(main.series.iloc[0]))}</a>'
        for main in mains
        if _has_warnings(main.series)
    ]
    warning = f"<p><small>Read the warnings on the page for: {'; '.join(doubted)}.</small></p>" if doubted else ""
    if any(side == "cpu" for main in mains for side, _ in disturbance.slowdowns(main.study.record)):
        warning += markup.note(wording.UNSTEADY_CPU)
    return _whole(_count(mains), mains, others, warning)
