"""The solvers study's tuned LU for one core, with a share of the members on each."""

import numba
import numpy as np

from gonogo.harness import threads
from gonogo.harness.inputs import aligned
from gonogo.studies.batches.rival import FACTOR, SUBSTITUTE, Rival
from gonogo.studies.rivals.crout import factor_in_place, padded, workspace

SMALLEST = 32  # below this order a matrix is a single panel, and lanes.py is far ahead
_step = numba.njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy", _nrt=False)


@_step
def _read(a: np.ndarray, m: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(m)):
        row, filled, rows[i] = m[i], len(a) if i < len(a) else 0, i
        for j in range(filled):
            row[j] = a[i, j]
        for j in range(filled, len(m)):
            row[j] = i == j


@_step
def _less_products(total: float, one: np.ndarray, other: np.ndarray) -> float:
    for k in range(len(one)):
        total -= one[k] * other[k]
    return total


@_step
def _substitute(m: np.ndarray, rows: np.ndarray, b: np.ndarray, x: np.ndarray) -> None:
    n = len(b)
    for i in range(n):
        x[i] = _less_products(b[rows[i]], m[i, :i], x)
    for i in range(n - 1, -1, -1):
        x[i] = _less_products(x[i], m[i, i + 1 : n], x[i + 1 :]) / m[i, i]


@_step
def _share(
    steps: int, a: np.ndarray, b: np.ndarray, x: np.ndarray, work: tuple, shape: tuple, thread: int, count: int
) -> int:
    factors, flat, orders, upper, sums, columns = work
    begin, failures = thread * len(a) // count, 0
    for member in range(begin, (thread + 1) * len(a) // count):
        place = begin if steps == FACTOR | SUBSTITUTE else member
        m, rows = factors[place], orders[place]
        if steps & FACTOR:
            _read(a[member], m, rows)
            failures += factor_in_place(m, flat[place], upper[thread], sums[thread], columns[thread], rows, shape)
        if steps & SUBSTITUTE:
            _substitute(m, rows, b[member], x[member])
    return failures


@numba.njit(cache=True, parallel=True)
def _all_shares(steps: int, a: np.ndarray, b: np.ndarray, x: np.ndarray, work: tuple, shape: tuple, count: int) -> int:
    failures = 0
    for thread in numba.prange(count):
        failures += _share(steps, a, b, x, work, shape, np.intp(thread), count)
    return failures


class Crout(Rival):
    def __init__(self, kind: str, n: int, batch: int, dtype: str) -> None:
        super().__init__(kind, n, batch, dtype)
        self._count, factors = min(threads.allowed(), batch), aligned((batch, *padded(n, dtype)), dtype)
        *arrays, self._shape = workspace(n, dtype, self._count)
        self._work = factors, factors.reshape(batch, -1), np.empty(factors.shape[:2], np.intp), *arrays

    def run(self, steps: int, a: np.ndarray, b: np.ndarray) -> int:
        arguments = steps, a, b[..., 0], self.x[..., 0], self._work, self._shape
        return _share(*arguments, 0, 1) if self._count == 1 else _all_shares(*arguments, self._count)
