"""Turns one study's timings into verdicts."""

import pandas as pd

THRESHOLD = 2.0
PLAIN_PORTS = ("cupy", "stepwise")
COLUMNS = [
    *("study", "workload", "placement", "dtype", "params", "verdict", "speedup", "low", "high", "threshold"),
    *("plain_speedup", "cpu_impl", "cpu_cores", "gpu_impl"),
]


def check_threshold(value: object) -> float:
    try:
        if 0 < (threshold := float(str(value))) < float("inf"):
            return threshold
    except ValueError:
        pass
    raise ValueError(f"threshold must be a positive number, not {value!r}")


def verdict(low: float, high: float, threshold: float) -> str:
    return "GO" if low > threshold else "NO-GO" if high < threshold else "UNCLEAR"


def verdict_rows(timings: pd.DataFrame, cores: int, threshold: float) -> list[dict[str, object]]:
    """A row for each workload and placement that has a correct case on both sides."""
    timings = timings.assign(
        median_us=timings.median_us + timings.rebuild_us.fillna(0),
        low_us=timings.low_us + timings.rebuild_low_us.fillna(0),
        high_us=timings.high_us + timings.rebuild_high_us.fillna(0),
    )
    groups: dict[tuple[str, ...], dict[str, list]] = {}
    for row in timings[timings.status == "ok"].itertuples():
        groups.setdefault((row.study, row.workload, row.dtype, row.params), {}).setdefault(row.placement, []).append(
            row
        )

    rows = []
    for (study, workload, dtype, params), placements in groups.items():
        if not (rivals := placements.pop("cpu", None)):
            continue
        cpu = min(rivals, key=lambda case: case.median_us)
        for placement, ports in placements.items():
            gpu = min(ports, key=lambda case: case.median_us)
            # Which case is truly fastest is itself uncertain, so each side's bounds are the least of them all.
            low = min(case.low_us for case in rivals) / min(case.high_us for case in ports)
            high = min(case.high_us for case in rivals) / min(case.low_us for case in ports)
            plain = next((cpu.median_us / case.median_us for case in ports if case.impl in PLAIN_PORTS), float("nan"))
            figures = verdict(low, high, threshold), cpu.median_us / gpu.median_us, low, high, threshold, plain
            values = (study, workload, placement, dtype, params, *figures, cpu.impl, cores, gpu.impl)
            rows.append(dict(zip(COLUMNS, values, strict=True)))
    return rows
