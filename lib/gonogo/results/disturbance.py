"""How far other work on the machine could have moved a speed-up. It only ever slows a case.

`cpu`, `gpu` and `rivals` are rows of timings.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from gonogo.results import rounds
from gonogo.results.record import Entry, Record

_BUSY_CORES = 0.5  # threads wait for each other, so losing one core can slow them all
_STOLEN_SHARE = 0.1
_SMT_SLOWDOWN = 2
_UNSTEADY = 1.1  # on a quiet host, nearly every case's median round is within this factor of its fastest
VARIED = "the {}’s speed varied during the study, as it does on a shared machine"
Slowdowns = dict[tuple[str, int | str], float]  # by side and threads


def of_cpu(figures: Entry, cores: int) -> str:
    """Why the CPU was not free in one round, or ""."""
    if figures.get("other_cores", 0) >= _BUSY_CORES:
        return "other processes kept the CPU busy"
    if figures.get("stolen_cores", 0) >= max(_STOLEN_SHARE * cores, _BUSY_CORES):
        return "the hypervisor gave the CPU to other guests"
    return ""


def _lasting(reasons: Iterable[str]) -> str:
    """The reason, if it held in half the rounds. In fewer it moves no median, and it widens the interval."""
    found = list(reasons)
    return next(filter(None, found), "") if 2 * sum(map(bool, found)) >= len(found) else ""


def least_speedup(gpu: Any, cpu: Any, rivals: list[Any], cases: dict[str, Entry], cores: int) -> tuple[float, str]:
    """If the CPU was slowed, the speed-up over the one-thread rival, sped up by every core and by the load; and why."""
    if not (reason := _lasting(of_cpu(each, cores) for each in rounds.of(cases[cpu.case]))):
        return math.inf, ""
    serial = min([rival for rival in rivals if rival.threads == 1] or [cpu], key=lambda rival: rival.median_us)
    taken = max(each.get("other_cores", 0) + each.get("stolen_cores", 0) for each in rounds.of(cases[serial.case]))
    return serial.median_us / (cores * _SMT_SLOWDOWN * (1 + taken)) / gpu.median_us, reason


def greatest_speedup(gpu: Any, cpu: Any, cases: dict[str, Entry], cores: int) -> tuple[float, str]:
    """If the GPU's call was slowed, the speed-up at the least time that undisturbed ceilings allow; and why."""
    conditions = rounds.of(cases[gpu.case])
    if not (reason := _lasting(each.get("gpu_disturbed") or of_cpu(each, cores) for each in conditions)):
        return 0, ""
    return (cpu.median_us / gpu.least_us if gpu.least_us > 0 else math.inf), reason


def slowdowns(record: Record) -> Slowdowns:
    """How much unseen neighbours may have slowed each kind of case, where that is more than noise.

    They stay for minutes, so all of one case's rounds can be slow and agree. But other cases of its kind catch the
    quiet moments: this is the upper quartile, over those, of a case's median round over its fastest.
    """
    if record.header.get("versions", {}).get("gonogo") == "0.1.0":  # its verdicts stand as they were stored
        return {}
    ratios = defaultdict(list)
    for case in record.cases.values():
        if case["status"] == "ok" and len(case.get("rounds", [])) + 1 >= rounds.FEWEST:
            times = rounds.charged_us(case).values()
            ratios[case["side"], case["threads"]].append(statistics.median(times) / min(times))
    found = {kind: float(np.quantile(each, 0.75)) for kind, each in ratios.items()}
    return {kind: factor for kind, factor in found.items() if factor > _UNSTEADY}


def at_best(low: float, high: float, cpu: Entry, gpu: Entry, found: Slowdowns) -> list[tuple[float, str]]:
    """The interval's low end without the CPU's slowdown, and its high end without the GPU's, each with the reason."""
    on_cpu, on_gpu = (found.get((case["side"], case["threads"])) for case in (cpu, gpu))
    return [
        (low / on_cpu, VARIED.format("CPU")) if on_cpu else (math.inf, ""),
        (high * on_gpu, VARIED.format("GPU")) if on_gpu else (0, ""),
    ]
