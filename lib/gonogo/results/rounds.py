"""A case's rounds, the intervals that they give, and which cases need another.

In a round, one process times a workload's cases in turn, and each gets a median. Processes differ by far more than the
samples within one, so every interval comes from these medians. A case with one round has only `median_interval`.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.special import bdtr, stdtrit

from gonogo.results.record import Entry

FEWEST_SAMPLES = 6  # the smallest and largest of fewer do not bracket the median with 95% confidence
FEWEST, USUAL, MOST = 3, 5, 10
_OF_QUICK, QUICK_US = 8, 1000  # the time of a quick call varies most between processes, and its rounds cost least
_WIDE = 1.4  # an interval's high end over its low one, above which it gets more rounds
_NEAR = 1.1  # a verdict gets the most rounds if, after the usual ones, its interval comes this near the threshold
_FAR = 1.3  # and may stop short of the usual ones if it stays this far away: not even another machine would turn it
_RACE_US = 100  # a GPU call this short follows the host's speed, which differs from process to process
# A case stays in contention while it is within this factor of its side's fastest: after one round, two, and more.
_MARGINS = (1.6, 1.3, 1.15)


def median_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """The median and its 95% interval, from order statistics, so no distribution is assumed."""
    ordered = sorted(samples)
    rank = np.count_nonzero(bdtr(np.arange(len(ordered)), len(ordered), 0.5) <= 0.025)
    low, high = (ordered[rank - 1], ordered[-rank]) if rank else (math.nan, math.nan)
    return statistics.median(ordered), low, high


def of(case: Entry) -> list[Entry]:
    """The rounds of a case that is `ok`. Its own line is the first. The oldest records have only that."""
    first = case | {"round": case.get("round", 0), "median_us": statistics.median(case["samples_us"])}
    if "rebuild_every" in case:
        first["setup_us"] = statistics.median(case["setup_samples_us"])
    return [first, *case.get("rounds", [])]


def repetitions(case: Entry) -> list[float]:
    """The independent times of a case: its rounds' medians, or its samples where it has one round."""
    return [each["median_us"] for each in of(case)] if case.get("rounds") else case.get("samples_us", [])


def charged_us(case: Entry) -> dict[int, float]:
    """By round, a call's time with its part of a set-up that recurs."""
    calls = case.get("rebuild_every")
    return {each["round"]: each["median_us"] + (each["setup_us"] / calls if calls else 0) for each in of(case)}


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval of the geometric mean, stretched to hold the median. It takes two values or more."""
    logs = [math.log(max(value, 1e-30)) for value in values]
    mean, error = statistics.fmean(logs), statistics.stdev(logs) / math.sqrt(len(logs))
    reach, median = min(stdtrit(len(logs) - 1, 0.975) * error, 100), statistics.median(values)
    return min(math.exp(mean - reach), median), max(math.exp(mean + reach), median)


def speedups(cpu: Entry, gpu: Entry) -> list[float]:
    """One for each round that timed both. What slowed a whole round cancels."""
    on_cpu, on_gpu = charged_us(cpu), charged_us(gpu)
    return [on_cpu[number] / on_gpu[number] for number in on_cpu if number in on_gpu]


def _typical_us(case: Entry) -> float:
    return statistics.median(charged_us(case).values())


def _contenders(side: list[Entry]) -> list[Entry]:
    """The fastest first. The GPU's primary implementation is always among them, as users follow its time."""
    ranked = sorted(side, key=_typical_us)
    return [
        case
        for case in ranked
        if _typical_us(case) <= _MARGINS[min(len(case.get("rounds", [])), 2)] * _typical_us(ranked[0])
        or (case["primary"] and case["side"] == "gpu")
    ]


def due(cases: Iterable[Entry], threshold: float) -> Iterator[Entry]:
    """The cases that another round should time: the contenders of each verdict that has too few rounds."""
    workloads: dict[tuple, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        if case["status"] == "ok":
            workloads[case["workload"], case["dtype"], case["params"]][case["placement"]].append(case)
    for placements in workloads.values():
        if not (rivals := _contenders(placements.pop("cpu", []))):
            continue
        is_quick, has_rivals = _typical_us(rivals[0]) < QUICK_US, False
        for ports in map(_contenders, placements.values()):
            is_open = _needs_more(speedups(rivals[0], ports[0]), is_quick, threshold)
            # Which of several GPU implementations is ahead takes longer to tell, and needs no rival.
            is_race = len(ports) > 1 and _typical_us(ports[0]) < _RACE_US and len(of(ports[0])) < _OF_QUICK
            yield from ports if is_open or is_race else ()
            has_rivals |= is_open
        yield from rivals if has_rivals else ()


def _needs_more(speedups: list[float], is_quick: bool, threshold: float) -> bool:
    if len(speedups) < FEWEST:
        return True
    low, high = interval(speedups)
    is_wide = high > _WIDE * low
    if not _reaches(speedups, threshold, _FAR):
        return is_quick and is_wide and len(speedups) < USUAL
    if len(speedups) < (_OF_QUICK if is_quick else USUAL):
        return True
    # Judged on the first rounds alone. To stop as soon as a verdict is clear would favour lucky ones.
    return len(speedups) < MOST and (is_wide or _reaches(speedups[:USUAL], threshold, _NEAR))


def _reaches(speedups: list[float], threshold: float, factor: float) -> bool:
    """Whether the interval comes within this factor of the threshold."""
    low, high = interval(speedups)
    return low / factor < threshold < high * factor
