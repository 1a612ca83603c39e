"""Turns one study's timings into verdicts."""

import math
from collections import defaultdict
from typing import Any

import pandas as pd

from gonogo.results.timings import WORKLOAD_FACTS

DRIFT = 1.3  # how far a speed-up may move between runs; see docs/method.md
COLUMNS = [
    *("study", "workload", "placement", "dtype", "params", "verdict", "speedup", "low", "high", "threshold"),
    *("plain_speedup", "cpu_impl", "cpu_cores", "gpu_impl"),
    *("close", "cpu_median_us", "gpu_median_us", "bound_by", "bound_share", "repay_calls"),
]


def verdict(low: float, high: float, threshold: float) -> str:
    return "GO" if low > threshold else "NO-GO" if high < threshold else "UNCLEAR"


def is_close(low: float, high: float, threshold: float) -> bool:
    """Whether the drift between runs could turn the verdict."""
    return verdict(low / DRIFT, high * DRIFT, threshold) == "UNCLEAR"


def _bound(gpu: Any, residents: list[Any]) -> tuple[str, float]:
    """What bounds a case, and its part of the call.

    Copies of pageable memory run far below PCIe's ceiling, so their part is what the same case saves when resident.
    """
    copying = max((1 - case.call_us / gpu.call_us for case in residents if case.impl == gpu.impl), default=0)
    if gpu.bound_by not in ("", "launch") and copying > max(gpu.bound_share, 0.5):
        return "link", copying
    return gpu.bound_by, gpu.bound_share


def _repay_calls(gpu: Any, rivals: list[Any]) -> float:
    """The calls after which the GPU has used less time than every rival, set-ups included. NaN is never.

    The fastest rival alone would not do: one that is slower but needs no set-up stays ahead for longer.
    """
    if any(rival.call_us <= gpu.call_us for rival in rivals):
        return math.nan
    return max(1, *(math.ceil((gpu.setup_us - rival.setup_us) / (rival.call_us - gpu.call_us)) for rival in rivals))


def verdict_rows(timings: pd.DataFrame, cores: int, threshold: float) -> list[dict[str, object]]:
    """A row for each workload and placement that has a correct case on both sides."""
    timings = timings.assign(
        call_us=timings.median_us,
        setup_us=timings.setup_us.fillna(0),
        median_us=timings.median_us + timings.rebuild_us.fillna(0),
        low_us=timings.low_us + timings.rebuild_low_us.fillna(0),
        high_us=timings.high_us + timings.rebuild_high_us.fillna(0),
    )
    groups: dict[tuple[str, ...], dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for row in timings[timings.status == "ok"].itertuples():
        groups[row.workload, row.dtype, row.params][row.placement].append(row)

    rows = []
    for placements in groups.values():
        if not (rivals := placements.pop("cpu", None)):
            continue
        cpu = min(rivals, key=lambda case: case.median_us)
        for ports in placements.values():
            gpu = min(ports, key=lambda case: case.median_us)
            # Which case is truly fastest is itself uncertain, so each side's bounds are the least of them all.
            low = min(case.low_us for case in rivals) / min(case.high_us for case in ports)
            high = min(case.high_us for case in rivals) / min(case.low_us for case in ports)
            plain = next((cpu.median_us / case.median_us for case in ports if case.plain), math.nan)
            names = gpu.study, gpu.workload, gpu.placement, gpu.dtype, gpu.params
            figures = verdict(low, high, threshold), cpu.median_us / gpu.median_us, low, high, threshold, plain
            times = is_close(low, high, threshold), cpu.median_us, gpu.median_us
            reasons = *_bound(gpu, placements.get("resident", [])), _repay_calls(gpu, rivals)
            values = (*names, *figures, cpu.impl, cores, gpu.impl, *times, *reasons)
            rows.append(dict(zip(COLUMNS, values, strict=True)) | {name: getattr(gpu, name) for name in WORKLOAD_FACTS})
    return rows
