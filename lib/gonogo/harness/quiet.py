"""Finds a core that other work is leaving alone.

On a shared host a core runs up to 1.5× slower for tenths of a second, while its SMT sibling is busy. A case
that is timed then would lose to a rival timed a moment later. A fixed loop shows when that is so, whatever the case.
"""

import itertools
import os
import time
from collections import deque
from contextlib import suppress

import numpy as np

_SLOWER = 1.15  # a core is busy if its loop takes this many times the 10th percentile of recent readings
_EVERY = 64  # readings between updates of that percentile


def pace_us() -> float:
    """The time of a fixed piece of Python, at the better of two tries."""
    times = []
    for _ in range(2):
        start = time.perf_counter_ns()
        sum(len(str(k)) for k in range(150))
        times.append(time.perf_counter_ns() - start)
    return min(times) / 1e3


class Watch:
    def __init__(self) -> None:
        self._readings: deque[float] = deque(maxlen=64 * _EVERY)
        self._count, self._limit = 0, 0.0
        self._turns = itertools.count()

    def is_quiet(self) -> bool:
        """Whether this thread's core runs at its usual best."""
        while self._count < _EVERY:  # learn what that is, from all cores
            self._move()
            self._read()
        return self._read() <= self._limit

    def seek(self) -> bool:
        """Moves this thread from core to core until one is quiet, or all have been tried."""
        for _ in os.sched_getaffinity(0):
            self._move()
            if self.is_quiet():
                return True
        return False

    def _read(self) -> float:
        self._readings.append(reading := pace_us())
        self._count += 1
        if self._count % _EVERY == 0:
            self._limit = _SLOWER * float(np.quantile(self._readings, 0.1))
        return reading

    def _move(self) -> None:
        """The thread is not left pinned, or threads that it starts would be too."""
        allowed = sorted(os.sched_getaffinity(0))
        with suppress(OSError):  # a sandbox may forbid it
            try:
                os.sched_setaffinity(0, [allowed[next(self._turns) % len(allowed)]])
            finally:
                os.sched_setaffinity(0, allowed)


WATCH = Watch()
