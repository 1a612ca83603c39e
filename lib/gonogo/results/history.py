"""One machine's runs in order: where each case's time stepped, and whether the last run is slower than its level.

Figures are logarithms of times. docs/history.md has the method.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gonogo.results import drift, rounds
from gonogo.results.comparison import followed, paired
from gonogo.results.summaries import Summary

_WINDOW = 3  # runs on either side of a step
_LEVEL_RUNS = 5  # a level is the median of its first runs, so that a creep cannot drag it along
_ABRUPT = 0.6  # the part of a step that must come between two neighbouring runs
_USUAL_SCATTER, _ITS_WEIGHT = 0.05, 2  # what a short history's scatter is pooled with, in degrees of freedom
_TAIL_FREEDOM = 8
_FEWEST_FOR_TAILS = 16  # runs. A shorter history says little of its scatter, so it also gets the test for two runs


class Step(NamedTuple):
    run: int  # the first at the new level, counted from 0
    ratio: float


@dataclass(frozen=True)
class Trend:
    case: str
    times_us: pd.Series  # by run, where the case has a time
    steps: list[Step]
    outcome: str  # of the last run: "slower", "faster", "broken", "gone", "new", "same" or "untimed"
    reason: str = ""  # why it is broken
    level_us: float = math.nan
    level_run: int = 0  # where that level began
    limit: float = math.nan  # the ratio to the level that is called


def trends(runs: Sequence[Summary], chosen: pd.Index, tolerance: float, host_drift: float | None) -> list[Trend]:
    times = pd.DataFrame({k: run.cases.median_us.where(run.cases.status == "ok") for k, run in enumerate(runs)})
    last, before = (run.cases.reindex(chosen) for run in (runs[-1], runs[-min(len(runs), 2)]))
    # Another library's case that was too far behind to get rounds can be several times off in its one process.
    has_rounds = (last.rounds >= rounds.FEWEST).groupby(last.study).transform("any").eq(True)
    judged = (last.status == "ok") & ((last.rounds >= rounds.FEWEST) | followed(last) | ~has_rounds)
    is_short = 1 < len(runs) < _FEWEST_FOR_TAILS
    false_alarms = drift.FALSE_ALARMS / (2 if is_short else 1)
    least, chance = math.log1p(max(tolerance, host_drift or 0)), false_alarms / max(judged.sum(), 1)

    found = []
    for name, row in last.iterrows():
        series = times.loc[name].dropna()
        was_ok = before.status[name] == "ok"
        if row.status in ("wrong", "failed") or (was_ok and row.status == "skipped"):
            found.append(Trend(name, series, [], "broken", f"{row.status}: {row.reason}"))
        elif row.status != "ok":
            found.append(Trend(name, series, [], "gone" if was_ok else "untimed"))
        elif len(series) == 1 or not judged[name]:
            found.append(Trend(name, series, [], "new" if len(series) == 1 < len(runs) else "same"))
        else:
            found.append(_trend(name, series, 0 if math.isnan(row.noise) else row.noise, least, chance))
    if is_short and (unchanged := [trend for trend in found if trend.outcome == "same" and trend.level_us > 0]):
        slower = _slower_as_a_pair(runs, unchanged, math.expm1(least), host_drift, false_alarms)
        # That test has allowed for chance, so the limit is now the least.
        return [_trend_within(each.case, each.times_us, least) if each.case in slower else each for each in found]
    return found


def _slower_as_a_pair(
    runs: Sequence[Summary], unchanged: list[Trend], tolerance: float, host_drift: float | None, false_alarms: float
) -> set[str]:
    """Those that `compare` would call against a run at their level, and that are slower than in any run of it."""
    levels = pd.Series({trend.case: trend.level_us for trend in unchanged})
    before, last = (run.cases.reindex(levels.index) for run in runs[-2:])
    same = runs[-2].header["machine"].get("id") == runs[-1].header["machine"].get("id")
    pairs = paired(before.assign(median_us=levels), last, last, same)
    measured = drift.measure(pairs, drift.host_allowance(host_drift, same))
    called = pairs.index[drift.judge(pairs, measured, tolerance, false_alarms).evidence != ""]
    return {
        each.case
        for each in unchanged
        if each.case in called
        and each.times_us.iloc[-1] > (1 + tolerance) * each.times_us.loc[each.level_run :].iloc[:-1].max()
    }


def _limit(logs: np.ndarray, noise: float, chance: float) -> float:
    """How far one run strays from a level by chance. The scatter is from neighbouring runs, which few steps disturb."""
    changes = np.diff(logs[:-1])
    spread = abs(changes - (np.median(changes) if len(changes) > _WINDOW else 0))
    scatter = _USUAL_SCATTER * math.sqrt(2)
    if len(spread) >= _WINDOW:
        by_median = 1.48 * np.median(spread)  # which of a few is often far too low
        scatter = max(by_median, math.sqrt(np.mean(np.minimum(spread, 4 * by_median) ** 2)))
    if len(spread) >= _FEWEST_FOR_TAILS:
        scatter = max(scatter, np.quantile(spread, 0.85) / 1.44)
    freedom = len(changes) / 2  # a median is less efficient than a mean
    variance = (freedom * scatter**2 / 2 + _ITS_WEIGHT * _USUAL_SCATTER**2) / (freedom + _ITS_WEIGHT)
    with_level = math.sqrt(1 + 1 / min(len(logs) - 1, _LEVEL_RUNS))
    return (
        -stdtrit(min(freedom + 2 * _ITS_WEIGHT, _TAIL_FREEDOM), chance) * max(math.sqrt(variance), noise) * with_level
    )


def _step_positions(logs: list[float], limit: float) -> list[int]:
    """Where the time moves at once, and stays moved for the next runs or to the end."""
    starts = [0]
    for k in range(1, len(logs)):
        earlier = logs[max(starts[-1], k - _WINDOW) : k]
        moves = [value - median(earlier) for value in logs[k : k + _WINDOW]]
        least = limit * math.sqrt((1 + 1 / len(earlier)) / (1 + 1 / min(len(logs) - 1, _WINDOW)))  # few are less sure
        lasting = min(moves) > least or max(moves) < -least
        if lasting and (logs[k] - logs[k - 1]) / median(moves) >= _ABRUPT:
            starts.append(k)
    return starts[1:]


def _trend(name: str, times_us: pd.Series, noise: float, least: float, chance: float) -> Trend:
    return _trend_within(name, times_us, max(_limit(np.log(times_us.to_numpy(float)), noise, chance), least))


def _trend_within(name: str, times_us: pd.Series, limit: float) -> Trend:
    logs = np.log(times_us.to_numpy(float))
    positions = _step_positions(logs.tolist(), limit)

    def level(start: int, stop: int) -> float:
        return median(logs[start : min(stop, start + _LEVEL_RUNS, len(logs) - 1)])

    # A faster level counts at once. A slower one replaces it only when it has lasted longer, and for a level's runs.
    spans = list(pairwise([0, *positions, len(logs)]))
    start, stop = spans[0]
    for first, end in spans[1:]:
        has_lasted = end - first > max(stop - start, _LEVEL_RUNS)
        if first < len(logs) - 1 and (level(first, end) < level(start, stop) + limit or has_lasted):
            start, stop = first, end
    steps = [
        Step(times_us.index[k], math.exp(median(logs[k:end][:_WINDOW]) - median(logs[previous:k][-_WINDOW:])))
        for (previous, k), (_, end) in pairwise(spans)
    ]
    change = logs[-1] - (usual := level(start, stop))
    outcome = "slower" if change > limit else "faster" if change < -limit else "same"
    return Trend(name, times_us, steps, outcome, "", math.exp(usual), times_us.index[start], math.exp(limit))
