"""Checks and times one case."""

import math
import statistics
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import nvtx

from gonogo.harness import clocks, threads
from gonogo.harness.case import Case, Trial
from gonogo.harness.placement import OVERLAPPED, refill, stage
from gonogo.harness.trace import traced

_EVENT_SAMPLES = 5


class _Checked(NamedTuple):
    outcome: dict[str, Any]
    wall_us: float
    result_bytes: int  # on the host


def measure(case: Case, trials: Sequence[Trial], rehearse: bool = False) -> dict[str, Any]:
    """The case's outcome: its samples if it is right before and after them, and no time otherwise.

    `rehearse` runs the set-up once beforehand, so that compiling and loading libraries are not charged to it.
    """
    with nvtx.annotate(case.name), threads.limit(threads.cores() if case.threaded else 1):
        first, second = trials
        case.library.load()
        inputs = [stage(x, case.placement, case.library) for x in first.inputs]
        if rehearse:
            _set_up(case, inputs)
        call, cold_us = _set_up(case, inputs)

        # This is the second call, so a case that spoils its input fails here.
        earlier = _check(case, call, first, "before timing")
        if earlier.outcome["status"] != "ok":
            return earlier.outcome
        with nvtx.annotate("samples"):
            times = _time(case, call, cold_us, earlier.wall_us)

        for staged, x in zip(inputs, second.inputs, strict=True):
            refill(staged, x, case.placement, case.library)
        later = _check(case, call, second, "on a new input after timing")
        if later.outcome["status"] != "ok":
            return later.outcome
        worse = max(earlier.outcome, later.outcome, key=lambda one: one["error"] / (one["tolerance"] or 1))
        return worse | times | _link_bytes(case, first.inputs, later.result_bytes)


def _set_up(case: Case, inputs: list[Any]) -> tuple[clocks.Call, float]:
    """The call to time, and how long it took to build and to make once."""
    wait = clocks.wait if case.needs_gpu else lambda: None
    wait()
    with nvtx.annotate("set-up"):
        start = time.perf_counter()
        call = partial(case.build(), *inputs)
        call()
        wait()
        return call, 1e6 * (time.perf_counter() - start)


def _check(case: Case, call: clocks.Call, trial: Trial, when: str) -> _Checked:
    if case.placement is OVERLAPPED:  # its results come one call late
        call()
    start = time.perf_counter()
    result = traced(call, uploads_first=case.needs_gpu and case.placement.source != "gpu")
    wall_us = 1e6 * (time.perf_counter() - start)
    with nvtx.annotate("check"), threads.limit(1), np.errstate(all="ignore"):
        error = float(trial.error(case.workload.read(result, case.library)))
    outcome = {"status": "ok", "error": error if math.isfinite(error) else None, "tolerance": float(trial.tolerance)}
    if not error <= trial.tolerance:  # NaN fails
        outcome |= {"status": "wrong", "reason": f"error {error:.3g} {when}, where {trial.tolerance:.3g} is allowed"}
    return _Checked(outcome, wall_us, result.nbytes if isinstance(result, np.ndarray) else 0)


def _time(case: Case, call: clocks.Call, cold_us: float, warm_us: float) -> dict[str, Any]:
    if not case.threaded:
        threads.settle()
    if case.workload.by_events:
        batch = partial(clocks.event_us, call, clocks.BATCH)
        batch()
        samples = on_gpu = clocks.sample(batch, case.workload.batches)
    else:
        # A result on the host has been waited for, or the check would have found it missing.
        whole = clocks.waited(call) if case.placement.target == "gpu" else call
        if warm_us < 1e6 * clocks.BUDGET_S:  # a slower call was warmed enough by the two before it
            clocks.warm_up(whole)
        samples = clocks.sample(partial(clocks.wall_us, whole))
        on_gpu = []
        if case.needs_gpu:  # apart from the samples, which events would slow
            clocks.wait()
            count = _EVENT_SAMPLES if samples[-1] < 1e6 * clocks.WARM_UP_S else 1
            on_gpu = clocks.sample(partial(clocks.event_us, call), count)
    times = {"samples_us": [_short(sample) for sample in samples]}
    figures = {"setup_us": max(cold_us - statistics.median(samples), 0)}
    if on_gpu:
        figures["gpu_us"] = statistics.median(on_gpu)
    return times | {name: _short(value) for name, value in figures.items()}


def _link_bytes(case: Case, inputs: Sequence[np.ndarray], result_bytes: int) -> dict[str, int]:
    if not case.needs_gpu:
        return {}
    between = (case.workload.steps - 1) * result_bytes if case.placement.every_step else 0
    uploaded = sum(x.nbytes for x in inputs) if case.placement.source != "gpu" else 0
    return {"upload_bytes": uploaded + between, "download_bytes": result_bytes + between}


def _short(value: float) -> float:
    return float(f"{value:.5g}")
