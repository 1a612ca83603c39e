"""A tuned CPU LU for real matrices that fit a core's cache, where LAPACK spends most of its time outside products.

It is Crout's order, by panels of `packed.py`'s width, so nearly all the work is that kernel's with long sums. A matrix
in Fortran order is factored as its transpose in C order, whose rows are exchanged as whole vectors.
"""

import numba
import numpy as np
from scipy.linalg import solve_triangular

from gonogo.harness.inputs import aligned
from gonogo.studies.factorizations import Solve
from gonogo.studies.rivals.packed import multiply_panel, panel_height

LARGEST = 512  # beyond this order, a library's threads win
_step = numba.njit(cache=True, fastmath={"contract"}, error_model="numpy", _nrt=False)


@_step
def _largest(values: np.ndarray) -> int:
    best, largest = 0, abs(values[0])
    for k in range(len(values)):
        if abs(values[k]) > largest:
            best, largest = k, abs(values[k])
    return best


@_step
def _factor_panel(m: np.ndarray, first: int, columns: np.ndarray, rows: np.ndarray) -> bool:
    """`columns` holds the panel from row `first` down, a column in each row. False if a pivot is zero."""
    width, count = len(columns), len(m) - first
    for c in range(width):
        column = columns[c, c:count]
        pivot = _largest(column)
        if pivot:
            for each in range(width):
                columns[each, c], columns[each, c + pivot] = columns[each, c + pivot], columns[each, c]
            one, other = m[first + c], m[first + c + pivot]
            for k in range(len(one)):
                one[k], other[k] = other[k], one[k]
            rows[first + c], rows[first + c + pivot] = rows[first + c + pivot], rows[first + c]
        if column[0] == 0:
            return False
        below, inverse = column[1:], 1 / column[0]
        for k in range(len(below)):
            below[k] *= inverse
        for later in range(c + 1, width):
            target, factor = columns[later, c + 1 : count], columns[later, c]
            for k in range(len(target)):
                target[k] -= factor * below[k]
    return True


@_step
def factor_in_place(
    m: np.ndarray,
    flat: np.ndarray,
    upper: np.ndarray,
    sums: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    shape: tuple,
) -> int:
    """Returns 0, or the panel with a zero pivot, from 1. `upper[p]` is panel p of U, packed.

    The length of `shape` is the panels' width, which so becomes a constant of the compiled code.
    """
    n, stride, width = len(m), m.shape[1], len(shape)
    for panel in range(n // width):
        first = panel * width
        multiply_panel(upper[panel], first, flat[first * stride :], sums, stride, width, n - first)
        for c in range(width):
            for row in range(n - first):
                columns[c, row] = m[first + row, first + c] - sums[row * width + c]
        if not _factor_panel(m, first, columns, rows):
            return panel + 1
        for row in range(n - first):
            target = m[first + row, first:]
            for c in range(width):
                target[c] = columns[c, row]
        for later in range(panel + 1, n // width):
            multiply_panel(upper[later], first, flat[first * stride :], sums, stride, width, width)
            _finish_rows(m, first, later * width, sums, upper[later, first * width :], shape)
    return 0


@_step
def _finish_rows(m: np.ndarray, first: int, start: int, sums: np.ndarray, block: np.ndarray, shape: tuple) -> None:
    """A square of U, by forward substitution with the panel's triangle."""
    width = len(shape)
    for row in range(width):
        given, total, lower = m[first + row, start:], sums[row * width :], m[first + row, first:]
        for above in range(row):
            done, factor = block[above * width :], lower[above]
            for c in range(width):
                total[c] += factor * done[c]
        result = block[row * width :]
        for c in range(width):
            result[c] = given[c] = given[c] - total[c]


def padded(n: int, dtype: str) -> tuple[int, int]:
    """The shape of a matrix in whole panels. Rows of a power of two would put a column in one set of the cache."""
    width = panel_height(np.dtype(dtype))
    size = -(-n // width) * width
    return size, size + width // 2


def workspace(n: int, dtype: str, *leading: int) -> tuple:
    """`upper`, `sums` and `columns` for `factor_in_place`, with these leading axes, and then its `shape`."""
    (size, stride), width = padded(n, dtype), panel_height(np.dtype(dtype))
    shapes = (size // width, size * width), (size * width,), (width, stride)
    return *(aligned((*leading, *shape), dtype) for shape in shapes), (0,) * width


class Crout:
    """`factor(a)` returns the solve. The matrix is padded to whole panels with the identity."""

    def __init__(self, n: int, dtype: str) -> None:
        self._n, (size, stride) = n, padded(n, dtype)
        self._m, self._rows = aligned((size, stride), dtype), np.arange(size)
        self._padding, self._m[...] = np.eye(size - n, stride, n), 0
        *work, shape = workspace(n, dtype)
        self._arguments = self._m, self._m.reshape(-1), *work, self._rows, shape

    def factor(self, a: np.ndarray) -> Solve:
        self._m[: self._n, : self._n], self._m[self._n :], self._rows[:] = a.T, self._padding, np.arange(len(self._m))
        if factor_in_place(*self._arguments):
            raise np.linalg.LinAlgError("the matrix is singular")
        return self._solve

    def _solve(self, b: np.ndarray) -> np.ndarray:
        factors, x = self._m[: self._n, : self._n], np.empty_like(b)
        y = solve_triangular(factors, b, "T")
        x[self._rows[: self._n]] = solve_triangular(factors, y, "T", lower=True, unit_diagonal=True)
        return x
