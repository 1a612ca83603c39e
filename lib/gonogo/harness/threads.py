"""How many CPU threads a case gets."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numba
import scipy.fft
import scipy.linalg  # loads SciPy's own BLAS, which the controller must find
from threadpoolctl import ThreadpoolController

_SETTLE_S = 0.3


@cache
def cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    allowed = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # no such file, or no quota
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(allowed, math.ceil(int(quota) / int(period)))
    return allowed


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit(count: int) -> Iterator[None]:
    """BLAS, SciPy's transforms and Numba all use `count` threads."""
    before = numba.get_num_threads()
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    try:
        with _blas().limit(limits=count), scipy.fft.set_workers(count):
            yield
    finally:
        numba.set_num_threads(before)


def settle() -> None:
    """Waits for idle pool threads to stop spinning, since they take cycles from whatever is timed next."""
    deadline = time.perf_counter() + _SETTLE_S
    while _others_running() and time.perf_counter() < deadline:
        time.sleep(0.002)


def _others_running() -> bool:
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # the thread has ended
            state = (task / "stat").read_bytes().rpartition(b")")[2].split()[0]
            if state == b"R" and int(task.name) != threading.get_native_id():
                return True
    return False
