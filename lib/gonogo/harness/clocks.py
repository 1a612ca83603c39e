"""The two clocks, and how long to sample. Times are in microseconds."""

import gc
import math
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from gonogo.gpu.device import cp
from gonogo.results.rounds import FEWEST_SAMPLES, median_interval

BUDGET_S = 0.05
WARM_UP_S, _LONGEST_WARM_UP_S = 0.003, 0.08
TIGHT = 0.01  # the interval's half-width, over the median, at which sampling may stop early
_BURST = 30  # the most samples between looks at the interval, and the fewest of a quick call before the first
_LONG_US = 1000
MOST_SAMPLES = 300
BATCH = 10

Call = Callable[[], Any]


def wait() -> None:
    """Waits for every stream, so that no work can hide on another."""
    cp.cuda.runtime.deviceSynchronize()


def timed(call: Call) -> tuple[Any, float]:
    """The result and the wall time. The result is freed off the clock."""
    start = time.perf_counter_ns()
    result = call()
    return result, (time.perf_counter_ns() - start) / 1e3


def wall_us(call: Call) -> float:
    return timed(call)[1]


class ProcessorUsage:
    """A wall clock that also adds up the processor time that this process and its children spend in the calls."""

    def __init__(self) -> None:
        self._processor_s = self._wall_s = 0.0
        self._children_s: float | None = None  # at the first call. It takes too long to read around each

    def wall_us(self, call: Call) -> float:
        self._children_s = children_s() if self._children_s is None else self._children_s
        wall, processor = time.perf_counter(), time.process_time()
        elapsed_us = wall_us(call)
        self._processor_s += time.process_time() - processor
        self._wall_s += time.perf_counter() - wall
        return elapsed_us

    def busy_cores(self, call_again: Call) -> float:
        """Processor time over wall time. Linux counts other threads' time in coarse ticks, so it takes many calls."""
        deadline = time.perf_counter() + 4 * BUDGET_S
        while self._wall_s < BUDGET_S and time.perf_counter() < deadline:
            call_again()
        return round((self._processor_s + children_s() - (self._children_s or 0)) / self._wall_s, 2)


def children_s() -> float:
    """The processor time of the children that have ended, and of those that a pool keeps."""
    children = multiprocessing.active_children()  # which first reaps those that have ended
    seconds = sum(os.times()[2:4])
    for child in children:
        with suppress(psutil.NoSuchProcess):  # it has just ended
            seconds += sum(psutil.Process(child.pid).cpu_times()[:2])
    return seconds


def event_us(call: Call, repeats: int = 1) -> float:
    """The time between GPU events around the calls, divided by their number."""
    start, stop = cp.cuda.Event(), cp.cuda.Event()
    start.record()
    for _ in range(repeats):
        call()
    stop.record()
    wait()
    return cp.cuda.get_elapsed_time(start, stop) * 1e3 / repeats


def captured(call: Call) -> Any:
    """The CUDA graph of a call's work. Its launches show the GPU's time without the host's."""
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            call()
        finally:
            graph = stream.end_capture()
    return graph


def warm_up(call: Call, seconds: float = WARM_UP_S) -> None:
    deadline = time.perf_counter() + seconds
    call()
    while time.perf_counter() < deadline:
        call()


def preemptions() -> int:
    """How often a thread of this process has had to give up its core."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


def warm_up_until_steady(clock: Callable[[], float]) -> float:
    """Calls until the time has stopped falling, and returns that time.

    A shared cache fills over several calls. And threads that have just woken can land on one core, where they preempt
    each other in every call until the scheduler spreads them.
    """
    start, elapsed_s, best_us, steady = time.perf_counter(), 0.0, math.inf, 0
    while elapsed_s < _LONGEST_WARM_UP_S and (steady < 3 or elapsed_s < WARM_UP_S):
        before = preemptions()
        latest_us = statistics.median(burst := _burst(clock, _BURST))
        falling, crowded = latest_us < (1 - 3 * TIGHT) * best_us, preemptions() - before >= len(burst)
        best_us, steady = min(best_us, latest_us), 0 if falling or crowded else steady + 1
        elapsed_s = time.perf_counter() - start
    return latest_us


@contextmanager
def without_collection() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@without_collection()
def sample(clock: Callable[[], float], count: int | None = None) -> list[float]:
    """Reads `clock` until the median's interval is tight or the budget ends, or exactly `count` times."""
    if count:
        return [clock() for _ in range(count)]
    samples: list[float] = []
    deadline = time.perf_counter() + BUDGET_S
    while len(samples) < FEWEST_SAMPLES or (len(samples) < MOST_SAMPLES and time.perf_counter() < deadline):
        samples += _burst(clock, MOST_SAMPLES - len(samples))
        if len(samples) >= (FEWEST_SAMPLES if samples[-1] > _LONG_US else _BURST):
            median, low, high = median_interval(samples)
            if high - low <= 2 * TIGHT * median:
                break
    return samples


def _burst(clock: Callable[[], float], most: int) -> list[float]:
    """Looking at the interval costs time, so quick calls are taken in bursts of about a millisecond."""
    first = clock()
    return [first, *(clock() for _ in range(min(int(_LONG_US / max(first, 1)), _BURST - 1, most - 1)))]


def typical_us(call: Call, clock: Callable[[Call], float] = wall_us) -> float:
    """The median time of a warm call."""
    warm_up(lambda: clock(call))
    return statistics.median(sample(lambda: clock(call)))


def waited(call: Call) -> Call:
    """The call, followed by the wait for the GPU."""
    synchronize = cp.cuda.runtime.deviceSynchronize

    def call_and_wait() -> Any:
        result = call()
        synchronize()
        return result

    return call_and_wait
