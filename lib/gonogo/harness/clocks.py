"""The two clocks, and how long to sample. Times are in microseconds."""

import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

from gonogo.gpu.device import cp
from gonogo.results.statistics import FEWEST_SAMPLES, median_interval

BUDGET_S = 0.05
WARM_UP_S = 0.003
TIGHT = 0.01  # the interval's half-width, over the median, at which sampling may stop early
ROUND = 30  # samples between looks at the interval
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


def event_us(call: Call, repeats: int = 1) -> float:
    """The time between GPU events around the calls, a call."""
    start, stop = cp.cuda.Event(), cp.cuda.Event()
    start.record()
    for _ in range(repeats):
        call()
    stop.record()
    wait()
    return cp.cuda.get_elapsed_time(start, stop) * 1e3 / repeats


def warm_up(call: Call) -> None:
    deadline = time.perf_counter() + WARM_UP_S
    call()
    while time.perf_counter() < deadline:
        call()


def sample(clock: Callable[[], float], count: int | None = None) -> list[float]:
    """Reads `clock` until the median's interval is tight or the budget ends, or exactly `count` times."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        if count:
            return [clock() for _ in range(count)]
        samples: list[float] = []
        deadline = time.perf_counter() + BUDGET_S
        while len(samples) < FEWEST_SAMPLES or (len(samples) < MOST_SAMPLES and time.perf_counter() < deadline):
            samples.append(clock())
            # Looking costs time, so quick calls are looked at in rounds and slower ones after every sample.
            if len(samples) % ROUND == 0 or (len(samples) >= FEWEST_SAMPLES and samples[-1] > _LONG_US):
                median, low, high = median_interval(samples)
                if high - low <= 2 * TIGHT * median:
                    break
        return samples
    finally:
        if collecting:
            gc.enable()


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
