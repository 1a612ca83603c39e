"""How many CPU threads a case gets."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Literal, TypeVar

import numba
import numpy as np
import scipy.fft
import scipy.linalg  # loads SciPy's own BLAS, which the controller must find
from threadpoolctl import ThreadpoolController

_LONGEST_WAIT_S = 0.3
_SMALLEST_PART = 2**18
T = TypeVar("T")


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


def allowed() -> int:
    """The count of the innermost `limit`."""
    return numba.get_num_threads()


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores())


def in_parts(work: Callable[[slice], T], length: int) -> list[T]:
    """`work` on one slice of a long array for each core. Serial checks would take longer than the timings."""
    part = max(-(-length // cores()), _SMALLEST_PART)
    parts = [slice(start, start + part) for start in range(0, length, part)]
    return list(pool().map(work, parts) if len(parts) > 1 else map(work, parts))


def copy(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Into a contiguous target."""
    order: Literal["C", "F"] = "C" if target.flags.c_contiguous else "F"
    flat_source, flat_target = source.ravel(order), target.ravel(order)
    in_parts(lambda part: np.copyto(flat_target[part], flat_source[part]), source.size)
    return target


def wait_until_idle() -> None:
    """Waits for idle pool threads to stop spinning, since they take cycles from whatever is timed next."""
    deadline = time.perf_counter() + _LONGEST_WAIT_S
    while _others_running() and time.perf_counter() < deadline:
        time.sleep(0.002)


def _others_running() -> bool:
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # the thread has ended
            state = (task / "stat").read_bytes().rpartition(b")")[2].split()[0]
            if state == b"R" and int(task.name) != threading.get_native_id():
                return True
    return False
