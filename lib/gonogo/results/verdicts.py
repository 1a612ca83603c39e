"""Turns one study's timings into verdicts."""

import math
from collections import defaultdict
from typing import Any

import pandas as pd

from gonogo.results import disturbance, rounds
from gonogo.results.record import Entry, Record
from gonogo.results.timings import WORKLOAD_FACTS

DRIFT = 1.3  # how far a speed-up may move on another machine of the same kind. It marks close calls, and widens nothing
THREADED_DRIFT = 3  # and a GO over a CPU rival with threads: one cloud host's cores can do 3 times what another's do
COLUMNS = [
    *("study", "workload", "placement", "dtype", "params", "verdict", "speedup", "low", "high", "threshold"),
    *("plain_speedup", "cpu_impl", "cpu_cores", "gpu_impl"),
    *("close", "cpu_median_us", "gpu_median_us", "bound_by", "bound_share", "repay_calls"),
    *("rounds", "cpu_share", "reason", "caveats"),
    *("break_even_price_ratio", "cpu_cost_per_million", "gpu_cost_per_million"),
]
# What a page needs to judge at another threshold: GO is below `sure_low`, and NO-GO above `sure_high`.
AT_ANY_THRESHOLD = ["sure_low", "sure_high", "close_low", "close_high", "go_doubt", "no_go_doubt", "go_caveats"]
AT_ANY_THRESHOLD += ["no_go_caveats", "at_full_scaling"]
_SHAREABLE_US, _NEAR_CEILING = 5000, 0.25  # a call this long repays waking threads; a share that leaves little room
DEFAULT_ONLY = "against default libraries only"
SAME_PROCESS = "the code cannot be sent to other processes, so its rounds were all in one process"


def verdict(low: float, high: float, threshold: float) -> str:
    return "GO" if low > threshold else "NO-GO" if high < threshold else "UNCLEAR"


def is_close(low: float, high: float, threshold: float) -> bool:
    """Whether the verdict could well be another on a second machine."""
    return verdict(low / DRIFT, high * DRIFT, threshold) == "UNCLEAR"


def costs(row: dict[str, Any], settings: dict[str, Any]) -> dict[str, float]:
    """Of a million calls, at each machine's hourly price. They are equal if the prices' ratio is the speed-up."""
    found = {
        f"{side}_cost_per_million": settings.get(f"{side}_cost", math.nan) * row[f"{side}_median_us"] / 3600
        for side in ("cpu", "gpu")
    }
    return found | {"break_even_price_ratio": row["speedup"]}


def _repay_calls(gpu: Any, rivals: list[Any]) -> float:
    """The calls after which the GPU has used less time than every rival, set-ups included. NaN is never.

    The fastest rival alone would not do: one that is slower but needs no set-up stays ahead for longer.
    """
    if any(rival.call_us <= gpu.call_us for rival in rivals):
        return math.nan
    return max(1, *(math.ceil((gpu.setup_us - rival.setup_us) / (rival.call_us - gpu.call_us)) for rival in rivals))


def _interval(cpu: Any, gpu: Any, rivals: list[Any], ports: list[Any], cases: dict[str, Entry]) -> tuple[float, float]:
    """Which case is truly fastest is itself uncertain, so the bounds hold whichever of the contenders it is."""
    if len(found := rounds.speedups(cases[cpu.case], cases[gpu.case])) < 2:
        timed = [[case for case in side if case.low_us > 0] or side for side in (rivals, ports)]
        low = min(case.low_us for case in timed[0]) / min(case.high_us for case in timed[1])
        return low, min(case.high_us for case in timed[0]) / min(case.low_us for case in timed[1])

    def bounds(pairs: list[tuple[Any, Any]]) -> list[tuple[float, float]]:
        each = (rounds.speedups(cases[rival.case], cases[port.case]) for rival, port in pairs)
        return [rounds.interval(speedups) for speedups in each if len(speedups) >= min(len(found), rounds.USUAL)]

    speedup = cpu.median_us / gpu.median_us
    low = min(low for low, _ in bounds([(rival, gpu) for rival in rivals]))
    return min(low, speedup), max(speedup, *(high for _, high in bounds([(cpu, port) for port in ports])))


def _missing_rivals(rivals: list[Entry], header: Entry) -> list[str]:
    """Which tuned libraries the CPU lacked."""
    found = []
    tuned = {rival["remedy"]: False for rival in rivals if "remedy" in rival}
    tuned |= {rival["remedy"]: True for rival in rivals if "remedy" in rival and rival["status"] == "ok"}
    if remedies := " and ".join(remedy for remedy, measured in tuned.items() if not measured):
        found.append(f"{'without one of the tuned libraries' if any(tuned.values()) else DEFAULT_ONLY}: run {remedies}")
    return [*found, *header.get("caveats", [])]


def _thread_shortfall(rivals: list[Entry]) -> list[str]:
    """In any round. One is enough to name, since a limit holds back every rival alike."""
    return [each["thread_shortfall"] for rival in rivals for each in rounds.of(rival) if "thread_shortfall" in each][:1]


def _at_full_scaling(cpu: Any, gpu: Any, rivals: list[Any], cores: int) -> float:
    """The speed-up over code that gains from every core, if the rival wastes them and has room to."""
    serial_us = min((rival.median_us for rival in rivals if rival.threads == 1), default=0)
    if serial_us < _SHAREABLE_US or serial_us / cpu.median_us >= cores / 2 or cpu.floor_share >= _NEAR_CEILING:
        return math.inf
    return serial_us / cores / gpu.median_us


def poor_scaling(cores: int) -> str:
    return (
        f"the CPU gains under half of what its {cores} cores could give, and code that scales better could end this GO"
    )


def verdict_rows(timings: pd.DataFrame, record: Record, threshold: float) -> list[dict[str, object]]:
    """A row for each workload and placement that has a correct case on both sides."""
    timings = timings.assign(
        call_us=timings.median_us,
        setup_us=timings.setup_us.fillna(0),
        median_us=timings.median_us + timings.rebuild_us.fillna(0),
        low_us=timings.low_us + timings.rebuild_low_us.fillna(0),
        high_us=timings.high_us + timings.rebuild_high_us.fillna(0),
    )
    groups: dict[tuple[str, ...], dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for row in timings[(timings.status == "ok") | (timings.placement == "cpu")].itertuples():
        groups[row.workload, row.dtype, row.params][row.placement].append(row)

    rows, slowdowns = [], disturbance.slowdowns(record)
    for placements in groups.values():
        on_cpu = placements.pop("cpu", [])
        caveats = _missing_rivals([record.cases[row.case] for row in on_cpu], record.header)
        if rivals := [row for row in on_cpu if row.status == "ok"]:
            rows += [_row(rivals, ports, record, threshold, caveats, slowdowns) for ports in placements.values()]
    return rows


def _doubts(cpu: Any, gpu: Any, rivals: list[Any], record: Record, count: int) -> list[tuple[float, str]]:
    """The least and the greatest that the speed-up could be, apart from its interval, each with the reason."""
    port, cores = record.cases[gpu.case], record.header["machine"]["cores"] or 1
    if "round" not in port:  # the oldest records have no rounds, and their verdicts stand as they were stored
        return [(math.inf, ""), (0, "")]
    if count < rounds.FEWEST:
        return [(limit, f"only {count} of {rounds.FEWEST} rounds were timed") for limit in (0, math.inf)]
    return [
        (0, port["unlike"]) if "unlike" in port else disturbance.least_speedup(gpu, cpu, rivals, record.cases, cores),
        disturbance.greatest_speedup(gpu, cpu, record.cases, cores),
    ]


def _row(
    rivals: list[Any],
    ports: list[Any],
    record: Record,
    threshold: float,
    caveats: list[str],
    slowdowns: disturbance.Slowdowns,
) -> dict[str, object]:
    cases, cores = record.cases, record.header["machine"]["cores"]
    cpu, gpu = (min(side, key=lambda case: case.median_us) for side in (rivals, ports))
    low, high = _interval(cpu, gpu, rivals, ports, cases)
    port, outcome = cases[gpu.case], verdict(low, high, threshold)
    count, has_rounds = len(rounds.speedups(cases[cpu.case], port)), "round" in port
    unseen = disturbance.at_best(low, high, cases[cpu.case], port, slowdowns)
    lows, highs = zip(_doubts(cpu, gpu, rivals, record, count), unseen, strict=True)
    (least, go_doubt), (greatest, no_go_doubt) = min(lows), max(highs)
    sure_low, sure_high = min(low, least), max(high, greatest)
    judged = verdict(sure_low, sure_high, threshold)
    reason = "" if judged == outcome and count >= rounds.FEWEST else go_doubt if outcome == "GO" else no_go_doubt
    is_tuned = has_rounds and not record.is_decision
    close_low, close_high = low / (THREADED_DRIFT if cpu.threads != 1 and is_tuned else DRIFT), DRIFT * high

    caveats = caveats if has_rounds else [*caveats, "its interval covers one process only"]
    on_rivals = [*dict.fromkeys(text for rival in rivals for text in cases[rival.case].get("caveats", []))]
    on_rivals += _thread_shortfall([cases[rival.case] for rival in rivals])
    at_full_scaling = _at_full_scaling(cpu, gpu, rivals, cores or 1) if is_tuned else math.inf
    on_scaling = [poor_scaling(cores or 1)] if outcome == "GO" and at_full_scaling < threshold else []
    on_port = [port["unlike"]] if port.get("unlike", reason) != reason else []
    on_port += [SAME_PROCESS] if any(each.get("same_process") for each in rounds.of(port)) else []
    return {name: getattr(gpu, name) for name in (*COLUMNS[:5], "bound_by", "bound_share", *WORKLOAD_FACTS)} | {
        "verdict": judged,
        "speedup": cpu.median_us / gpu.median_us,
        "low": low,
        "high": high,
        "threshold": threshold,
        "plain_speedup": next((cpu.median_us / case.median_us for case in ports if case.plain), math.nan),
        "cpu_impl": cpu.impl,
        "cpu_cores": cores,
        "gpu_impl": gpu.impl,
        "close": close_low <= threshold <= close_high,
        "cpu_median_us": cpu.median_us,
        "gpu_median_us": gpu.median_us,
        "repay_calls": _repay_calls(gpu, rivals),
        "rounds": count,
        "cpu_share": cpu.ceiling_share,
        "reason": reason,
        "caveats": "; ".join([*caveats, *(on_rivals if outcome != "NO-GO" else []), *on_scaling, *on_port]),
        "go_caveats": "; ".join([*caveats, *on_rivals, *on_port]),
        "no_go_caveats": "; ".join([*caveats, *on_port]),  # a better rival could only confirm a NO-GO
        "at_full_scaling": at_full_scaling,
        "sure_low": sure_low,
        "sure_high": sure_high,
        "close_low": close_low,
        "close_high": close_high,
        "go_doubt": go_doubt,
        "no_go_doubt": no_go_doubt,
    }
