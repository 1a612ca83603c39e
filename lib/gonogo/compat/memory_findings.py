"""`gonogo.report.memory_findings`: what the memory notebook now works out itself."""

from collections.abc import Iterator
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from gonogo.compat.memory import COLLISIONS
from gonogo.report import markup, text
from gonogo.report.markup import Html
from gonogo.results.run import Run

_CLOSE = 1.03  # times within this ratio count as a tie
_CAUSES = {
    "strided accesses": "neighbouring threads read and write {} bytes apart, so an access fills a part of each sector",
    "the transposition": "its items pass through shared memory twice, with a wait each time",
    "too few bytes in flight": "a thread asks for only {} at once, which cannot hide the memory’s latency",
    "strided atomics": "with any method a warp’s counters lie {} bytes apart, so each addition reaches more sectors",
}
AGREEMENT = 0.03
_CPU_DRIFT = 1.35  # how much a shared CPU's speed can change within a run
_WHY_ATOMICS_COST = {
    "atomics_no_collision": "Every element has a counter of its own, which must be read and written too.",
    "atomics_inter_warp_collision": "A block’s warps take turns at the same counters, but there are fewer to move.",
    "atomics_inter_block_collision": "All blocks queue at one tile of counters, which a few of L2’s units must serve.",
}


def _named(row: Any) -> str:
    items = int(row["items"])
    return f"{row.method} with {items} items" if items > 1 else f"{row.method} with 1 item"


def _listed(points: dict[str, str]) -> Html:
    items = "".join(f"<li><b>{escape(name)}</b>: {escape(point)}</li>" for name, point in points.items())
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


def _why_worst(cases: pd.DataFrame, launch_us: float, explained: set[str]) -> str:
    """`cases` has one operation's rows, fastest first. A cause is spelt out once, and then joins `explained`."""
    worst = cases.iloc[-1]
    if (quicker := cases[_CLOSE * cases.median_us < worst.median_us]).empty:
        return "The choice hardly matters."
    if worst.median_us < launch_us:
        return "The array is so small that the times are mostly the launches’."
    sentences = []
    for cause, control in _causes(worst, quicker):
        span = int(worst["items"]) * np.dtype(worst["dtype"]).itemsize
        detail = "" if cause in explained else ": " + _CAUSES[cause].format(span)
        explained.add(cause)
        sentences.append(f"It pays for {cause}{detail}; {_named(control)} takes {text.duration(control.median_us)}.")
    return " ".join(sentences) or "None of the usual causes accounts for it; a profiler can tell more."


def choices(run: Run, kernels: pd.DataFrame) -> Html:
    """For each operation the best method and items, what the worst costs, and why."""
    if kernels.empty:
        return markup.absent()
    launch_us = run.records["memory"].header["ceilings"]["launch_us"]
    rows, points = [], {}
    explained: set[str] = set()
    for operation, unsorted in kernels.groupby("operation", sort=False):
        cases = unsorted.sort_values("median_us", kind="stable")
        best, worst = cases.iloc[0], cases.iloc[-1]
        ties = (cases.median_us <= _CLOSE * best.median_us).sum()
        rows.append(
            {
                "operation": operation,
                "best": _named(best),
                "µs": best.median_us,
                "% of memcpy": 100 * best.share,
                f"within {_CLOSE - 1:.0%} of it": f"{ties} of {len(cases)}",
                "worst": _named(worst),
                "worst ÷ best": worst.median_us / best.median_us,
            }
        )
        if len(cases) > 1:
            cost = f"{_named(worst)} takes {text.duration(worst.median_us)}, "
            cost += f"{text.duration(worst.median_us - best.median_us)} more than {_named(best)}."
            points[operation] = f"{cost} {_why_worst(cases, launch_us, explained)}"
    return markup.join([markup.table(pd.DataFrame(rows)), _listed(points)])


def collision_costs(kernels: pd.DataFrame) -> Html:
    """Each kind of atomics at its best, against the same kernel without them."""
    keys = ["method", "items"]
    plain = kernels[kernels.operation == "no_operation"]
    pairs = kernels.merge(plain[[*keys, "median_us", "bytes"]], on=keys, suffixes=("", "_plain"))
    points, apart_us = {}, None
    for operation, why in _WHY_ATOMICS_COST.items():
        if (cases := pairs[pairs.operation == operation]).empty:
            continue
        best = cases.loc[cases.median_us.idxmin()]
        atomics = best.bytes_plain / 2 / np.dtype(best["dtype"]).itemsize
        point = f"{text.duration(best.median_us)} at best ({_named(best)}), "
        point += f"{text.number(best.median_us / best.median_us_plain)} times the same kernel without atomics"
        point += f" and {text.number(best.median_us / apart_us)} times the best with no collision" if apart_us else ""
        point += f". That is {text.number(atomics / best.median_us / 1e3)} billion atomics per second, and "
        point += f"{best.bytes / best.bytes_plain - 1:.0%} more traffic."
        points[COLLISIONS[operation][0].capitalize()] = f"{point} {why}"
        if operation == "atomics_no_collision":
            apart_us = best.median_us
    return _listed(points) if points else markup.absent()


def above_ceiling(run: Run, timings: pd.DataFrame) -> Html:
    """Every correct case whose share of its ceiling passes 100%, with the reason."""
    over = timings[(timings.status == "ok") & (timings.ceiling_share > 1)]
    if over.empty:
        return markup.say("No case passes 100% of its ceiling.")
    l2_bytes = run.records["memory"].header["machine"].get("l2_bytes", 0)

    def why(row: Any) -> str:
        moved = text.byte_size(row.bytes)
        if row.placement not in ("cpu", "resident"):
            return "PCIe’s ceiling is one measured copy each way, in turn; copies that overlap can pass it"
        if row.placement == "resident" and row.bytes <= l2_bytes:
            return f"its {moved} fit in the GPU’s {text.byte_size(l2_bytes)} of L2"
        if row.ceiling_share <= 1.05:
            return "the ceiling is a measured copy, not the hardware’s limit, and a kernel can match it"
        if row.placement == "cpu":
            drift = (
                ", or the CPU ran faster than when its ceiling was measured" if row.ceiling_share < _CPU_DRIFT else ""
            )
            return f"the CPU’s caches keep some or all of its {moved} between calls{drift}"
        return f"L2 keeps up to {text.byte_size(l2_bytes)} of its {moved} between launches"

    rows = {"case": over.case, "% of the ceiling": 100 * over.ceiling_share, "why": list(map(why, over.itertuples()))}
    count = f"{len(over)} case{'s pass' if len(over) > 1 else ' passes'}"
    return markup.join([markup.say(f"{count} 100% of the ceiling:"), markup.table(pd.DataFrame(rows))])


def clock_check(run: Run) -> Html:
    """The harness's time for a copy kernel beside nvbench's, or why there is none."""
    entry = run.records["memory"].exhibits.get("nvbench")
    if not entry or entry["status"] != "ok":
        reason = entry["reason"].rstrip(".") if entry else "this run did not include it"
        return markup.say(f"The clock was not checked against nvbench: {reason}.")
    found = entry["data"]
    clocks = {
        "harness": "gonogo: median of batches of ten",
        "batch": "nvbench, batch: mean of launches back to back",
        "cold": "nvbench, cold: mean of single launches, L2 flushed",
    }
    rows = [
        {"clock": name, "µs per launch": f"{found[f'{key}_us']:.1f}", "launches": found[f"{key}_launches"]}
        for key, name in clocks.items()
    ]
    batch, cold = (found["harness_us"] / found[f"{key}_us"] - 1 for key in ("batch", "cold"))
    result = (
        f"On a copy of {text.byte_size(found['mib'] * 2**20)}, the harness’s time differs by {batch:+.2%} from the "
    )
    result += f"batch time of nvbench (cuda-bench {found['version']}), and by {cold:+.2%} from its cold time."
    if abs(batch) <= AGREEMENT:
        judgement = markup.say(result, f"The clocks agree within {AGREEMENT:.0%}.")
    else:
        judgement = markup.warning(f"{result} That is more than {AGREEMENT:.0%}: treat this run’s GPU times with care.")
    return markup.join([judgement, markup.table(pd.DataFrame(rows))])
