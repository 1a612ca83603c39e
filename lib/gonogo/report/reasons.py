"""A verdict with its reasons: from what size, what bounds the GPU, and what it means for the user's program."""

import math
from html import escape
from typing import Any

import pandas as pd

from gonogo.report import tables, words
from gonogo.report.notebooks import has_plain_page
from gonogo.report.tables import Html
from gonogo.results.terms import LARGEST, whole_gain

_NEAR = 0.25  # a call that spends less of its time at a ceiling is not bound by it
_WHERE = {"resident": "stays on the GPU", "host": "comes from the host", "upload": "comes from the host"}
_WHERE |= {"host_once": "stays on the GPU between the steps"}
# The workload that speaks for each study, and its name for a reader who does not know ours.
HEADLINES = {
    "lu_factor": "LU factorization",
    "chain": "A chain of solves",
    "fft": "A 1D Fourier transform",
    "scale": "One pass over memory",
    "poisson_solve": "The pressure solve",
}


def headline(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The rows of the series that speaks for a study: of its leading workload, the one with the most sizes."""
    rows = words.by_size(verdicts)
    workload = next((name for name in HEADLINES if name in set(rows.workload)), rows.workload.iloc[0])
    counts = rows[rows.workload == workload].groupby("series", sort=False)["size"].nunique()
    return rows[rows.series == (counts[::-1] if workload == "chain" else counts).idxmax()]  # the longest chain


def ends(series: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """A series at its placements with the most transfers and with the fewest, each in order of size."""
    placements = words.in_order(series.placement)
    return {name: series[series.placement == name].sort_values("size") for name in (placements[0], placements[-1])}


def where(placement: str) -> str:
    return f"if the data {_WHERE[placement]}" if placement in _WHERE else f"at the placement {placement}"


def at(row: Any) -> str:
    return words.size_phrase(int(row["size"]), row.axis)


def _first_lasting(line: pd.DataFrame, holds: pd.Series) -> Any:
    """The first row from which a condition holds at every larger size, or None."""
    lasting = holds[::-1].cummin()[::-1]
    return line[lasting].iloc[0] if lasting.any() else None


def claim(line: pd.DataFrame) -> str:
    """What one series at one placement comes to, and where another run could say otherwise."""
    go = line.verdict == "GO"
    close = line[line.close & (go if go.any() else line.verdict == "NO-GO")]
    said, places = words.crossover(line), [at(row) for _, row in close.iterrows()]
    if not places:
        return said
    if len(places) == 1 and said.endswith((f"GO from {places[0]}", f"GO at {places[0]}")):
        return f"{said} (a close call there)"
    return f"{said} (a close call at {' and '.join(places)})"


def overall(line: pd.DataFrame) -> str:
    """The verdict whose colour a claim gets."""
    return "GO" if line.verdict.iloc[-1] == "GO" else "NO-GO" if set(line.verdict) == {"NO-GO"} else "UNCLEAR"


def break_even(line: pd.DataFrame) -> str:
    """The size at which the speed-up reaches the threshold, between measured sizes that drift could not turn."""
    if (first := _first_lasting(line, line.verdict == "GO")) is None or len(line) == 1:
        return ""
    below = line[line["size"] < first["size"]]
    losing = below[(below.verdict == "NO-GO") & ~below.close]
    winning = _first_lasting(line, (line.verdict == "GO") & ~line.close)
    limits = [] if losing.empty else [f"above {at(losing.iloc[-1])}"]
    limits += [] if winning is None else [f"below {at(winning)}"]
    bracket = " and ".join(limits) or "at any size"
    if below.empty or (last := below.iloc[-1]).speedup >= first.threshold:
        return f"Allowing for drift, it crosses the threshold {bracket}"
    part = math.log(first.threshold / last.speedup) / math.log(first.speedup / last.speedup)
    size = round(float(f"{last['size'] * (first['size'] / last['size']) ** part:.2g}"))
    size = min(max(size, int(last["size"])), int(first["size"]))
    return f"Crosses near {words.amount(1024 * size) if first.axis == 'kib' else size}; with drift, {bracket}"


def sentence(series: pd.DataFrame, share: float | None = None) -> str:
    """The verdict on one series, for a reader who reads nothing else."""
    lines = ends(series)
    workload, _, others = series.series.iloc[0].partition(" ")
    subject = workload if has_plain_page(series.study.iloc[0]) else HEADLINES.get(workload, workload)
    subject += f" ({others})" if others else ""
    claims = {name: claim(line) for name, line in lines.items()}
    if len(claims) > 1 and len(set(claims.values())) == 1 and claims.keys() <= _WHERE.keys():
        said = f"{subject}: {claims.popitem()[1]}, whether the data {' or '.join(_WHERE[name] for name in lines)}"
    else:
        said = f"{subject}: " + "; ".join(f"{own} {where(name)}" for name, own in claims.items())
    if share:
        gains = [
            f"{words.ratio(whole_gain(line.speedup.iloc[-1], share))} as fast at {at(line.iloc[-1])} {where(name)}"
            for name, line in lines.items()
        ]
        said += f"; at {words.percent(share)} of your run time, the whole program would be {', and '.join(gains)}"
    return said + "."


def _bound(row: Any) -> str:
    if not row.bound_by:
        return ""
    if row.bound_share > 1.05:
        return f"bound by {row.bound_by}, and faster than its ceiling"
    if row.bound_share < _NEAR:
        return f"near no ceiling (nearest: {row.bound_by}, {words.percent(row.bound_share)})"
    return f"bound by {row.bound_by} ({words.percent(min(row.bound_share, 1))})"


def _repaid(calls: float) -> str:
    if math.isnan(calls):
        return "set-up never repaid"
    return "set-up repaid by the first call" if calls == 1 else f"set-up repaid after {words.digits(calls)} calls"


def _size_cell(row: Any, share: float | None) -> str:
    if row is None:
        return "<td></td>"
    first = f"<b>{words.ratio(row.speedup)}</b> at {escape(at(row))}"
    first += f", plain port {words.ratio(row.plain_speedup)}" if row.plain_speedup > 0 else ""
    first += f", whole program {words.ratio(whole_gain(row.speedup, share))}" if share else ""
    rest = "; ".join(filter(None, [_bound(row), _repaid(row.repay_calls)]))
    return f'<td class="text">{first}<br><small>{rest}</small></td>'


def _row(line: pd.DataFrame, share: float | None) -> list[str]:
    top, go = line.iloc[-1], line[line.verdict == "GO"]
    first = _first_lasting(line, line.verdict == "GO") if top.verdict == "GO" else None if go.empty else go.iloc[0]
    return [
        tables.cell(f"{top.series}, {top.placement}"),
        tables.verdict_cell(overall(line), claim(line), break_even(line)),
        _size_cell(None if first is None or first["size"] == top["size"] else first, share),
        _size_cell(top, share),
    ]


def table(verdicts: pd.DataFrame, share: float | None = None) -> Html:
    """A row for each workload and placement. Those between the most and the fewest transfers are folded away."""
    shown: list[list[str]] = []
    folded: list[list[str]] = []
    for _, series in words.by_size(verdicts).groupby("series", sort=False):
        for name in words.in_order(series.placement):
            row = _row(series[series.placement == name].sort_values("size"), share)
            (shown if name in ends(series) else folded).append(row)
    head = ["workload, placement", "verdict", "where GO begins", "at the largest size"]
    others = [tables.folded("The other placements", tables.stacked(head, folded))] if folded else []
    return tables.join([tables.stacked(head, shown), *others])


def baseline(series: pd.DataFrame, terms: dict[str, Any], gpu_us: str = "gpu_median_us", side: str = "GPU") -> Html:
    """The user's own figure beside both sides of one series. It changes no verdict."""
    share, parts, rows = terms.get("share"), [], []
    for size, ms in terms.get("baseline_ms", {}).items():
        own = series[series["size"] == (series["size"].max() if size == LARGEST else int(size))]
        if own.empty:
            parts.append(tables.warning(f"Your baseline is for size {size}, at which this workload was not measured."))
            continue
        times = {"your present code (your figure, not measured here)": 1e3 * ms, "CPU": own.cpu_median_us.iloc[0]}
        times |= {f"{side}, {name}": line[gpu_us].iloc[0] for name, line in ends(own).items()}
        for name, us in times.items():
            program = [words.ratio(whole_gain(1e3 * ms / us, share))] if share else []
            rows.append([at(own.iloc[0]), name, words.duration(us), words.ratio(1e3 * ms / us), *program])
    if rows:
        head = ["size", "code", "time", "speed-up over yours", *["whole program"] * bool(share)]
        said = f"Your present code beside {series.series.iloc[0]}. What the CPU row gains over it needs no GPU."
        parts += [tables.say(said), tables.stacked(head, (map(tables.cell, row) for row in rows))]
    return tables.join(parts)
