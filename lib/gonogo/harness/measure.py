"""Checks and times one case."""

import statistics
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import nvtx

from gonogo.harness import clocks, threads
from gonogo.harness.case import Case, Wrong
from gonogo.harness.placement import OVERLAPPED
from gonogo.harness.quiet import WATCH
from gonogo.harness.trace import traced
from gonogo.results.statistics import FEWEST_SAMPLES

_SLOW_US = 20_000  # a call this long needs no more warming, and its two checked calls count as samples
_EVENT_SAMPLES = 5


def measure(case: Case, trials: Sequence[Any], rehearse: bool = False) -> dict[str, Any]:
    """The case's outcome: its samples if it is right before and after them, and no time otherwise.

    `rehearse` runs the set-up once beforehand, so that compiling and loading libraries are not charged to it.
    """
    case.library.load()
    with threads.limit(threads.cores()):
        given = case.given()
    count = case.implementation.threads
    limit = nullcontext() if count == "unlimited" else threads.limit(threads.cores() if count == "all" else count)
    with nvtx.annotate(case.name), limit:
        try:
            return _Measurement(case, given).outcome(trials, rehearse)
        except Wrong as wrong:
            return {"status": "wrong", "reason": str(wrong), **wrong.figures}


class _Measurement:
    def __init__(self, case: Case, given: tuple) -> None:
        self._case, self._given = case, given
        self._inputs = case.workload.inputs(case)
        self._checks: list[tuple[float, float]] = []  # errors with their tolerances

    def outcome(self, trials: Sequence[Any], rehearse: bool) -> dict[str, Any]:
        case, work, (first, second) = self._case, self._case.workload, trials
        self._inputs.load(first)
        if rehearse and not work.cold_start:
            self._set_up(first)
        if case.implementation.threads != "all":
            threads.wait_until_idle()
        # A set-up that the verdict is charged for needs an interval of its own.
        first_calls_us = [self._set_up(first) for _ in range(FEWEST_SAMPLES if work.rebuild_every else 1)]
        second_call_us = self._checked_call(first, "before timing, on its second call")  # exposes a spoilt input

        with nvtx.annotate("samples" if case.needs_gpu else "compute"):
            samples, figures = self._samples(second_call_us)
        if case.needs_gpu:
            figures |= {"gpu_us": _rounded(self._gpu_us(samples))} | self._inputs.gpu_figures()

        self._inputs.load(second)
        self._bind_inputs()
        last_call_us = self._checked_call(second, "on a new input after timing")
        if len(samples) < FEWEST_SAMPLES and not work.by_events:
            samples.append(last_call_us)

        # Some set-up happens in the second call: a graph is recorded once the same arrays have come twice.
        median = statistics.median(samples)
        set_ups = [max(us - median, 0) + max(second_call_us - median, 0) for us in first_calls_us]
        figures |= {"samples_us": list(map(_rounded, samples)), "setup_us": _rounded(statistics.median(set_ups))}
        if work.rebuild_every:
            figures |= {"rebuild_every": work.rebuild_every, "setup_samples_us": list(map(_rounded, set_ups))}
        error, tolerance = max(self._checks, key=lambda check: check[0] / (check[1] or 1))
        return {"status": "ok", "error": error, "tolerance": tolerance} | figures

    def _wait(self) -> None:
        if self._case.needs_gpu:
            clocks.wait()

    def _set_up(self, trial: Any) -> float:
        """Builds the call and makes it once. Returns how long that took."""
        self._step = self._call = self._call_and_wait = lambda: None  # frees an earlier set-up, untimed
        self._wait()
        with nvtx.annotate("set-up"):
            start = time.perf_counter()
            self._step = self._case.build(*self._given)
            self._bind_inputs()
            result = self._call()
            self._wait()
            elapsed_us = 1e6 * (time.perf_counter() - start)
        if self._case.workload.cold_start:
            self._check(trial, result, "")
        return elapsed_us

    def _bind_inputs(self) -> None:
        self._call = partial(self._step, *self._inputs.arguments)
        # A result on the host has been waited for, or the check will find it missing.
        self._call_and_wait = clocks.waited(self._call) if self._case.placement.target == "gpu" else self._call

    def _checked_call(self, trial: Any, when: str) -> float:
        """Makes the call that is timed, and checks its result. Returns its time."""
        self._inputs.restore()
        self._wait()
        if self._case.placement is OVERLAPPED:  # its results come one call late
            self._call()
        result, elapsed_us = clocks.timed(self._call_and_wait)
        self._check(trial, result, when)
        return elapsed_us

    def _check(self, trial: Any, result: Any, when: str) -> None:
        with nvtx.annotate("check"), threads.limit(1), np.errstate(all="ignore"):
            self._checks.append(trial.check(self._inputs.read(result), when))

    def _samples(self, second_call_us: float) -> tuple[list[float], dict[str, Any]]:
        """The samples, and `busy_cores` where the thread count is not ours to know.

        A slow call's samples are one short: the last checked call makes up the number.
        """
        case = self._case
        if case.workload.by_events:
            batch = partial(clocks.event_us, self._call, clocks.BATCH)
            batch()
            return clocks.sample(batch, case.workload.batches), {}
        counts_cores = case.implementation.threads == "unlimited" and not case.needs_gpu
        usage = clocks.ProcessorUsage()
        wall_us = usage.wall_us if counts_cores else clocks.wall_us

        def clock() -> float:
            self._inputs.restore()
            return wall_us(self._call_and_wait)

        if second_call_us > _SLOW_US and case.placement is not OVERLAPPED and (third_us := clock()) > _SLOW_US:
            samples = [second_call_us, third_us, *clocks.sample(clock, FEWEST_SAMPLES - 3)]
        else:
            clocks.warm_up(clock)
            samples = clocks.sample(clock, watch=WATCH if case.implementation.threads == 1 else None)
        return samples, {"busy_cores": min(usage.busy_cores(clock), threads.cores())} if counts_cores else {}

    def _gpu_us(self, samples: list[float]) -> float:
        """Events and NVTX ranges would slow the samples, so they get calls of their own."""

        def between_events(call: clocks.Call) -> float:
            self._inputs.restore()
            return clocks.event_us(call)

        clocks.wait()
        median = statistics.median(samples)
        traced_us = between_events(partial(traced, self._call, uploads_first=self._case.placement.source != "gpu"))
        if self._case.workload.by_events:
            return median
        if median >= _SLOW_US:
            return traced_us
        count = _EVENT_SAMPLES if median < 1000 else 1
        return statistics.median(clocks.sample(partial(between_events, self._call), count))


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
