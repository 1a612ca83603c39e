"""Checks and times one case."""

import math
import statistics
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import nvtx

from gonogo.harness import clocks, threads
from gonogo.harness.case import Case, Trial
from gonogo.harness.placement import OVERLAPPED, refill, stage
from gonogo.harness.quiet import WATCH
from gonogo.harness.trace import traced
from gonogo.results.statistics import FEWEST_SAMPLES

_SLOW_US = 20_000  # a call this long needs no more warming, and its two checked calls count as samples
_EVENT_SAMPLES = 5


class _Wrong(Exception):
    """Its argument is the case's outcome."""


def measure(case: Case, trials: Sequence[Trial], rehearse: bool = False) -> dict[str, Any]:
    """The case's outcome: its samples if it is right before and after them, and no time otherwise.

    `rehearse` runs the set-up once beforehand, so that compiling and loading libraries are not charged to it.
    """
    case.library.load()
    with threads.limit(threads.cores()):
        given = case.given()
    with nvtx.annotate(case.name), threads.limit(threads.cores() if case.threaded else 1):
        try:
            return _Measurement(case, trials, given).outcome(rehearse)
        except _Wrong as wrong:
            return wrong.args[0]


class _Measurement:
    def __init__(self, case: Case, trials: Sequence[Trial], given: tuple) -> None:
        self._case, self._given = case, given
        self._first, self._second = trials
        self._inputs = [stage(x, case.placement, case.library) for x in self._first.inputs]
        self._checks: list[dict[str, Any]] = []
        self._result_bytes = 0  # on the host

    def outcome(self, rehearse: bool) -> dict[str, Any]:
        case = self._case
        if rehearse:
            self._set_up()
        if not case.threaded:
            threads.settle()
        # A set-up that the verdict is charged for needs an interval of its own.
        cold = [self._set_up() for _ in range(FEWEST_SAMPLES if case.workload.rebuild_every else 1)]
        second_us = self._checked(self._first, "before timing")  # a case that spoils its input fails here

        with nvtx.annotate("samples" if case.needs_gpu else "compute"):
            samples = self._samples(second_us)
        on_gpu = self._gpu_figures(samples) if case.needs_gpu else {}

        for staged, x in zip(self._inputs, self._second.inputs, strict=True):
            refill(staged, x, case.placement, case.library)
        last_us = self._checked(self._second, "on a new input after timing")
        if len(samples) < FEWEST_SAMPLES and not case.workload.by_events:
            samples.append(last_us)

        # Some set-up waits for the second call: a graph is recorded once its arrays have come back.
        median = statistics.median(samples)
        set_ups = [max(us - median, 0) + max(second_us - median, 0) for us in cold]
        figures = {"samples_us": list(map(_short, samples)), "setup_us": _short(statistics.median(set_ups))}
        if case.workload.rebuild_every:
            figures |= {"rebuild_every": case.workload.rebuild_every, "setup_samples_us": list(map(_short, set_ups))}
        return max(self._checks, key=lambda check: check["error"] / (check["tolerance"] or 1)) | figures | on_gpu

    def _wait(self) -> None:
        if self._case.needs_gpu:
            clocks.wait()

    def _set_up(self) -> float:
        """Builds the call and makes it once. Returns how long that took."""
        self._call = self._whole = lambda: None  # an earlier set-up is freed off the clock
        self._wait()
        with nvtx.annotate("set-up"):
            start = time.perf_counter()
            self._call = partial(self._case.build(*self._given), *self._inputs)
            # A result on the host has been waited for, or the check will find it missing.
            self._whole = clocks.waited(self._call) if self._case.placement.target == "gpu" else self._call
            self._call()
            self._wait()
            return 1e6 * (time.perf_counter() - start)

    def _checked(self, trial: Trial, when: str) -> float:
        """Makes the call that is timed, and judges its result. Returns its time."""
        self._wait()
        if self._case.placement is OVERLAPPED:  # its results come one call late
            self._call()
        result, elapsed_us = clocks.timed(self._whole)
        self._result_bytes = result.nbytes if isinstance(result, np.ndarray) else 0
        with nvtx.annotate("check"), threads.limit(1), np.errstate(all="ignore"):
            error = float(trial.error(self._case.workload.read(result, self._case.library)))
        check = {"status": "ok", "error": error if math.isfinite(error) else None, "tolerance": float(trial.tolerance)}
        if not error <= trial.tolerance:  # NaN fails
            reason = f"error {error:.3g} {when}, where {trial.tolerance:.3g} is allowed"
            raise _Wrong(check | {"status": "wrong", "reason": reason})
        self._checks.append(check)
        return elapsed_us

    def _samples(self, second_us: float) -> list[float]:
        """For a slow call they are one short: the last checked call makes up the number."""
        if self._case.workload.by_events:
            batch = partial(clocks.event_us, self._call, clocks.BATCH)
            batch()
            return clocks.sample(batch, self._case.workload.batches)
        clock = partial(clocks.wall_us, self._whole)
        if second_us > _SLOW_US and self._case.placement is not OVERLAPPED and (third_us := clock()) > _SLOW_US:
            return [second_us, third_us, *clocks.sample(clock, FEWEST_SAMPLES - 3)]
        clocks.warm_up(self._whole)
        return clocks.sample(clock, watch=None if self._case.threaded else WATCH)

    def _gpu_figures(self, samples: list[float]) -> dict[str, float]:
        """Events and NVTX ranges would slow the samples, so they get calls of their own."""
        case, median = self._case, statistics.median(samples)
        from_host = case.placement.source != "gpu"
        clocks.wait()
        events = [clocks.event_us(partial(traced, self._call, uploads_first=from_host))]
        if case.workload.by_events:
            events = samples
        elif median < _SLOW_US:
            events = clocks.sample(partial(clocks.event_us, self._call), _EVENT_SAMPLES if median < 1000 else 1)
        between = (case.workload.steps - 1) * self._result_bytes if case.placement.every_step else 0
        return {
            "gpu_us": _short(statistics.median(events)),
            "upload_bytes": from_host * sum(x.nbytes for x in self._first.inputs) + between,
            "download_bytes": self._result_bytes + between,
        }


def _short(value: float) -> float:
    return float(f"{value:.5g}")
