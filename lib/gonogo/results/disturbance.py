"""Whether other work on the machine could have turned a verdict."""

from collections.abc import Iterable
from typing import Any

from gonogo.results import rounds
from gonogo.results.record import Entry

_BUSY_CORES = 0.5  # threads wait for each other, so losing one core can slow them all
_STOLEN_SHARE = 0.1
_SMT_SLOWDOWN = 2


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


def could_turn(
    verdict: str, cpu: Any, gpu: Any, rivals: list[Any], cases: dict[str, Entry], cores: int, threshold: float
) -> str:
    """The disturbance that could have turned the verdict, or "". `cpu`, `gpu` and `rivals` are rows of timings.

    Other work only ever slows a case. So a GO is in doubt if the CPU was slowed, unless it holds even against the
    one-thread rival sped up by every core and by its share of the load. A NO-GO is in doubt if the GPU's call was
    slowed, unless it holds even at the least time that undisturbed ceilings allow.
    """
    if verdict == "GO" and (reason := _lasting(of_cpu(each, cores) for each in rounds.of(cases[cpu.case]))):
        serial = min([rival for rival in rivals if rival.threads == 1] or [cpu], key=lambda rival: rival.median_us)
        taken = max(each.get("other_cores", 0) + each.get("stolen_cores", 0) for each in rounds.of(cases[serial.case]))
        least_us = serial.median_us / (max(cores, 1) * _SMT_SLOWDOWN * (1 + taken))
        return "" if least_us > threshold * gpu.median_us else reason
    conditions = rounds.of(cases[gpu.case])
    if verdict == "NO-GO" and (
        reason := _lasting(each.get("gpu_disturbed") or of_cpu(each, cores) for each in conditions)
    ):
        return "" if cpu.median_us < threshold * gpu.least_us else reason
    return ""
