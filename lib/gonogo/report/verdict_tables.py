"""Verdicts as tables: with their reasons, size by size, and beside the user's own timing."""

import math
from html import escape
from typing import Any

import pandas as pd

from gonogo.report import markup, text, wording
from gonogo.report.markup import Html
from gonogo.results.verdict_settings import LARGEST, whole_gain

_NEAR_CEILING = 0.25  # a call that spends less of its time at a ceiling is not bound by it


def _limit(row: Any) -> str:
    if not row.bound_by:
        return ""
    if row.bound_share > 1.05:
        return f"bound by {text.LIMITS[row.bound_by]}, and faster than its ceiling"
    if row.bound_share < _NEAR_CEILING:
        return f"latency-bound ({text.LIMITS[row.bound_by]} explains only {text.percent(row.bound_share)})"
    return f"bound by {text.LIMITS[row.bound_by]} ({text.percent(min(row.bound_share, 1))})"


def _repaid(calls: float) -> str:
    if math.isnan(calls):
        return "set-up never repaid"
    return "set-up repaid by the first call" if calls == 1 else f"set-up repaid after {text.number(calls)} calls"


def details(row: Any) -> list[str]:
    """The reasons for one verdict, in a few words each."""
    return list(filter(None, [_limit(row), _repaid(row.repay_calls), *wording.marks(row), wording.cost(row)]))


def side_by_side(series: pd.DataFrame) -> Html:
    """What a plain port gets beside what the best GPU code does, with the most transfers and the fewest."""
    rows = []
    for placement, line in wording.ends(series).items():
        top, where = line.iloc[-1], "from the host" if placement in wording.FROM_THE_HOST else placement
        row = {"data": "stays on the GPU" if placement == "resident" else where}
        if top.plain_speedup > 0:
            plain = wording.plain_claim(line[line.plain_speedup > 0])
            row["a plain port"] = markup.verdict_box(*plain, f"{text.ratio(top.plain_speedup)} at {text.size_of(top)}")
        gain = f"{text.ratio(top.speedup)} at {text.size_of(top)}"
        rows.append(
            row | {"gonogo’s kernels": markup.verdict_box(wording.overall(line), wording.crossover(line), gain)}
        )
    return markup.rows(rows)


def _at_one_size(row: Any, share: float | None) -> Html:
    gains = f"<b>{text.ratio(row.speedup)}</b> at {escape(text.size_of(row))}"
    gains += f", plain port {text.ratio(row.plain_speedup)}" if row.plain_speedup > 0 else ""
    gains += f", whole program {text.ratio(whole_gain(row.speedup, share))}" if share else ""
    return Html(f"{gains}<br><small>{escape('; '.join(details(row)))}</small>")


def _reasons_row(line: pd.DataFrame, share: float | None) -> dict[str, str]:
    top, go = line.iloc[-1], line[line.verdict == "GO"]
    first = (
        wording.first_lasting(line, line.verdict == "GO") if top.verdict == "GO" else None if go.empty else go.iloc[0]
    )
    return {
        "workload, placement": f"{top.series}, {top.placement}",
        "verdict": markup.verdict_box(wording.overall(line), wording.claim(line), wording.break_even(line)),
        "where GO begins": "" if first is None or first["size"] == top["size"] else _at_one_size(first, share),
        "at the largest size": _at_one_size(top, share),
    }


def with_reasons(verdicts: pd.DataFrame, share: float | None = None) -> Html:
    """A row for each workload and placement. Those between the most and the fewest transfers are folded away."""
    shown: list[dict] = []
    others: list[dict] = []
    for _, series in verdicts.groupby("series", sort=False):
        for name in (placements := text.in_order(series.placement)):
            row = _reasons_row(series[series.placement == name].sort_values("size"), share)
            (shown if name in (placements[0], placements[-1]) else others).append(row)
    rest = [markup.folded("The other placements", markup.rows(others, "stacked"))] if others else []
    return markup.join([markup.rows(shown, "stacked"), *rest])


def _verdict_box(row: Any) -> Html:
    plain = f"plain {text.ratio(row.plain_speedup)}" if row.plain_speedup > 0 else ""
    close = "close call" if row.close and row.verdict != "UNCLEAR" else ""
    tooltip = f"95% interval {text.interval(row)}: {row.gpu_impl} against {row.cpu_impl}"
    heading, tooltip = f"{row.verdict} {text.ratio(row.speedup)}", "; ".join(filter(None, [tooltip, row.caveats]))
    return markup.verdict_box(row.verdict, heading, plain, close, *wording.marks(row), tooltip=tooltip)


def by_size(verdicts: pd.DataFrame) -> Html:
    """A row for each placement and workload, and a column for each size. Workloads with other sizes stand apart."""
    rows = verdicts.sort_values("placement", key=lambda names: names.map(list(text.PLACEMENTS).index), kind="stable")
    columns = {
        workload: tuple(dict.fromkeys(text.size_of(row) for _, row in cases.sort_values("size").iterrows()))
        for workload, cases in rows.groupby("workload")
    }
    grids: dict[tuple, dict[tuple, dict[str, str]]] = {}
    for _, row in rows.iterrows():
        empty = {"placement": row.placement, "workload": row.series} | dict.fromkeys(columns[row.workload], "")
        cells = grids.setdefault(columns[row.workload], {}).setdefault((row.placement, row.series), empty)
        cells[text.size_of(row)] = _verdict_box(row)
    return markup.join(markup.rows(grid.values(), "verdicts") for grid in grids.values())


def with_times(verdicts: pd.DataFrame) -> Html:
    """A row for each verdict. With prices, it has the cost of a million calls on each side."""

    def side(row: Any, name: str) -> str:
        cost = row[f"{name}_cost_per_million"]
        priced = f", {text.number(cost)} for a million calls" if cost > 0 else ""
        return f"{text.duration(row[f'{name}_median_us'])} ({row[f'{name}_impl']}){priced}"

    return markup.rows(
        {
            "workload": f"{row.workload} {row.params}",
            "placement": row.placement,
            "verdict": f"{row.verdict} {text.ratio(row.speedup)}",
            "95% interval": text.interval(row),
            "CPU": side(row, "cpu"),
            "GPU": side(row, "gpu"),
        }
        for _, row in verdicts.iterrows()
    )


def baseline(series: pd.DataFrame, settings: dict[str, Any], gpu_us: str = "gpu_median_us", side: str = "GPU") -> Html:
    """The user's own figure beside both sides of one series. It changes no verdict."""
    share, parts, rows = settings.get("share"), [], []
    for size, ms in settings.get("baseline_ms", {}).items():
        measured = series[series["size"] == (series["size"].max() if size == LARGEST else int(size))]
        if measured.empty:
            parts.append(markup.warning(f"Your baseline is for size {size}, at which this workload was not measured."))
            continue
        times = {"your present code (your figure, not measured here)": 1e3 * ms, "CPU": measured.cpu_median_us.iloc[0]}
        times |= {f"{side}, {name}": line[gpu_us].iloc[0] for name, line in wording.ends(measured).items()}
        for name, us in times.items():
            row = {"size": text.size_of(measured.iloc[0]), "code": name, "time": text.duration(us)}
            row["speed-up over yours"] = text.ratio(1e3 * ms / us)
            rows.append(row | ({"whole program": text.ratio(whole_gain(1e3 * ms / us, share))} if share else {}))
    if rows:
        caption = f"Your present code beside {series.series.iloc[0]}. What the CPU row gains over it needs no GPU."
        parts += [markup.say(caption), markup.rows(rows, "stacked")]
    return markup.join(parts)
