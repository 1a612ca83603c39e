"""y = 2x on the CPU."""

import numba
import numpy as np

from gonogo.harness import threads
from gonogo.harness.placement import Step


@numba.njit(cache=True)
def _serial(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    for i in range(len(x)):
        y[i] = x[i] + x[i]
    return y


@numba.njit(cache=True, parallel=True)
def _threaded(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    for i in numba.prange(len(x)):
        y[i] = x[i] + x[i]
    return y


def doubling(count: int, dtype: np.dtype) -> Step:
    """It writes to one buffer. A new one would cost more in page faults than the pass, and flatter the GPU."""
    y = np.empty(count, dtype)
    loop = _threaded if threads.allowed() > 1 else _serial
    return lambda x: loop(x, y)
