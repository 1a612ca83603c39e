"""What the memory page says in words. Each cause that it names comes with a measured case that lacks it."""

from collections.abc import Iterator
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from gonogo.report import tables, words
from gonogo.report.memory import COLLISIONS
from gonogo.report.tables import Html
from gonogo.results.run import Run

AGREEMENT = 0.03
_CLOSE = 1.03  # times within this ratio count as a tie
_CPU_DRIFT = 1.35  # how much a shared CPU's speed can change within a run
_CAUSES = {
    "strided accesses": "neighbouring threads read and write {} bytes apart, so an access fills a part of each sector",
    "the transposition": "its items pass through shared memory twice, with a wait each time",
    "too few bytes in flight": "a thread asks for only {} at once, which cannot hide the memory’s latency",
    "strided atomics": "with any method a warp’s counters lie {} bytes apart, so each addition reaches more sectors",
}
_WHY_ATOMICS_COST = {
    "atomics_no_collision": "Every element has a counter of its own, which must be read and written too.",
    "atomics_inter_warp_collision": "A block’s warps take turns at the same counters, but there are fewer to move.",
    "atomics_inter_block_collision": "All blocks queue at one tile of counters, which a few of L2’s units must serve.",
}


def _named(row: Any) -> str:
    items = int(row["items"])
    return f"{row.method} with {items} item{'s' * (items > 1)}"


def _listed(points: dict[str, str]) -> Html:
    items = "".join(f"<li><b>{escape(name)}</b>: {escape(text)}</li>" for name, text in points.items())
    return Html(f"<ul>{items}</ul>")


def _causes(worst: Any, quicker: pd.DataFrame) -> Iterator[tuple[str, Any]]:
    """What slows the worst choice, each with the fastest case that differs from it in that alone."""
    other_method, other_items = quicker[quicker["items"] == worst["items"]], quicker[quicker.method == worst.method]
    if len(other_method) and worst["items"] > 1 and worst.method in ("direct", "vectorize"):
        yield "strided accesses", other_method.iloc[0]
    elif len(other_method) and worst.method.endswith("transpose"):
        yield "the transposition", other_method.iloc[0]
    if len(other_items) and other_items["items"].iloc[0] > worst["items"]:
        yield "too few bytes in flight", other_items.iloc[0]
    elif len(other_items) and worst.operation.startswith("atomics"):
        yield "strided atomics", other_items.iloc[0]


def _why_worst(own: pd.DataFrame, launch_us: float, explained: set[str]) -> str:
    """`own` has one operation's rows, fastest first. A cause is spelt out once, and then joins `explained`."""
    worst = own.iloc[-1]
    if (quicker := own[_CLOSE * own.median_us < worst.median_us]).empty:
        return "The choice hardly matters."
    if worst.median_us < launch_us:
        return "The array is so small that the times are mostly the launches’."
    said = []
    for cause, control in _causes(worst, quicker):
        span = int(worst["items"]) * np.dtype(worst["dtype"]).itemsize
        detail = "" if cause in explained else ": " + _CAUSES[cause].format(span)
        explained.add(cause)
        said.append(f"It pays for {cause}{detail}; {_named(control)} takes {words.duration(control.median_us)}.")
    return " ".join(said) or "None of the usual causes accounts for it; a profiler can tell more."


def choices(run: Run, kernels: pd.DataFrame) -> Html:
    """For each operation the best method and items, what the worst costs, and why."""
    if kernels.empty:
        return tables.absent()
    launch_us = run.records["memory"].header["ceilings"]["launch_us"]
    rows, points = [], {}
    explained: set[str] = set()
    for operation, unsorted in kernels.groupby("operation", sort=False):
        own = unsorted.sort_values("median_us", kind="stable")
        best, worst = own.iloc[0], own.iloc[-1]
        rows.append(
            {
                "operation": operation,
                "best": _named(best),
                "µs": best.median_us,
                "% of memcpy": 100 * best.share,
                f"within {_CLOSE - 1:.0%} of it": f"{(own.median_us <= _CLOSE * best.median_us).sum()} of {len(own)}",
                "worst": _named(worst),
                "worst ÷ best": worst.median_us / best.median_us,
            }
        )
        if len(own) > 1:
            cost = f"{_named(worst)} takes {words.duration(worst.median_us)}, "
            cost += f"{words.duration(worst.median_us - best.median_us)} more than {_named(best)}."
            points[operation] = f"{cost} {_why_worst(own, launch_us, explained)}"
    return tables.join([tables.table(pd.DataFrame(rows)), _listed(points)])


def collision_costs(kernels: pd.DataFrame) -> Html:
    """Each kind of atomics at its best, against the same kernel without them."""
    keys = ["method", "items"]
    plain = kernels[kernels.operation == "no_operation"]
    pairs = kernels.merge(plain[[*keys, "median_us", "bytes"]], on=keys, suffixes=("", "_plain"))
    points, apart_us = {}, None
    for operation, why in _WHY_ATOMICS_COST.items():
        if (own := pairs[pairs.operation == operation]).empty:
            continue
        best = own.loc[own.median_us.idxmin()]
        atomics = best.bytes_plain / 2 / np.dtype(best["dtype"]).itemsize
        text = f"{words.duration(best.median_us)} at best ({_named(best)}), "
        text += f"{words.digits(best.median_us / best.median_us_plain)} times the same kernel without atomics"
        text += f" and {words.digits(best.median_us / apart_us)} times the best with no collision" if apart_us else ""
        text += f". That is {words.digits(atomics / best.median_us / 1e3)} billion atomics a second, and "
        text += f"{best.bytes / best.bytes_plain - 1:.0%} more traffic."
        points[COLLISIONS[operation][0].capitalize()] = f"{text} {why}"
        if operation == "atomics_no_collision":
            apart_us = best.median_us
    return _listed(points) if points else tables.absent()


def above_ceiling(run: Run, timings: pd.DataFrame) -> Html:
    """Every correct case whose share of its ceiling passes 100%, with the reason."""
    over = timings[(timings.status == "ok") & (timings.ceiling_share > 1)]
    if over.empty:
        return tables.say("No case passes 100% of its ceiling.")
    l2_bytes = run.records["memory"].header["machine"].get("l2_bytes", 0)

    def why(row: Any) -> str:
        moved = words.amount(row.bytes)
        if row.placement not in ("cpu", "resident"):
            return "the link’s ceiling is one measured copy each way, in turn; copies that overlap can pass it"
        if row.placement == "resident" and row.bytes <= l2_bytes:
            return f"its {moved} fit in the GPU’s {words.amount(l2_bytes)} of L2"
        if row.ceiling_share <= 1.05:
            return "the ceiling is a measured copy, not the hardware’s limit, and a kernel can match it"
        if row.placement == "cpu":
            drift = ", or the CPU ran faster than when its ceiling was measured" * (row.ceiling_share < _CPU_DRIFT)
            return f"the CPU’s caches keep some or all of its {moved} between calls{drift}"
        return f"L2 keeps up to {words.amount(l2_bytes)} of its {moved} between launches"

    rows = {"case": over.case, "% of the ceiling": 100 * over.ceiling_share, "why": list(map(why, over.itertuples()))}
    count = f"{len(over)} case{'s pass' if len(over) > 1 else ' passes'}"
    return tables.join([tables.say(f"{count} 100% of the ceiling:"), tables.table(pd.DataFrame(rows))])


def clock_check(run: Run) -> Html:
    """The harness's time for a copy kernel beside nvbench's, or why there is none."""
    entry = run.records["memory"].exhibits.get("nvbench")
    if not entry or entry["status"] != "ok":
        reason = entry["reason"].rstrip(".") if entry else "this run did not include it"
        return tables.say(f"The clock was not checked against nvbench: {reason}.")
    found = entry["data"]
    clocks = {
        "harness": "gonogo: median of batches of ten",
        "batch": "nvbench, batch: mean of launches back to back",
        "cold": "nvbench, cold: mean of single launches, L2 flushed",
    }
    rows = [
        {"clock": name, "µs a launch": f"{found[f'{key}_us']:.1f}", "launches": found[f"{key}_launches"]}
        for key, name in clocks.items()
    ]
    batch, cold = (found["harness_us"] / found[f"{key}_us"] - 1 for key in ("batch", "cold"))
    text = f"On a copy of {words.amount(found['mib'] * 2**20)}, the harness’s time differs by {batch:+.2%} from the "
    text += f"batch time of nvbench (cuda-bench {found['version']}), and by {cold:+.2%} from its cold time."
    if abs(batch) <= AGREEMENT:
        said = tables.say(text, f"The clocks agree within {AGREEMENT:.0%}.")
    else:
        said = tables.warning(f"{text} That is more than {AGREEMENT:.0%}: treat this run’s GPU times with care.")
    return tables.join([said, tables.table(pd.DataFrame(rows))])
