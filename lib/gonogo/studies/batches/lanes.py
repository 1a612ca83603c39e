"""A tuned CPU rival for the smallest matrices: each SIMD lane takes its own member of the stack.

A group of members is interleaved, so that vector i * n + j holds entry (i, j) of them all. As in
LINPACK, row interchanges leave the earlier columns alone.
"""

import numba
import numpy as np

from gonogo.harness import threads
from gonogo.harness.inputs import aligned
from gonogo.studies.batches.rival import FACTOR, SUBSTITUTE, Rival
from gonogo.studies.batches.vectors import (
    filled,
    if_equal,
    if_greater,
    interleave,
    lanes_of,
    load,
    magnitude,
    root,
    store,
)
from gonogo.studies.rivals.packed import VECTOR_BYTES

LARGEST = 64  # beyond this order a group is too large for a core's cache
_UNROLLED = 8  # up to this order, each is compiled on its own
_BLENDED = VECTOR_BYTES // 8  # the most rows among which an interchange blends
_step = numba.njit(cache=True, error_model="numpy", _nrt=False, forceinline=True)
_unsigned = numba.uintp  # as an index, which Numba then need not check for being negative


@_step
def _read(stack: np.ndarray, first: int, count: int, m: np.ndarray, lower_of: int) -> None:
    """Interleaves `count` members from `first` on. Given their order as `lower_of`, it skips most upper entries."""
    size, lanes = stack.shape[1], m.shape[1]
    if count == lanes and size >= lanes:
        for row in range(lower_of or 1):
            begin = row * lower_of
            for entry in range(begin, begin + row + 1 if lower_of else size, lanes):
                start = min(entry, size - lanes)
                interleave(stack, first * size + start, size, m, start)
        return
    for lane in range(lanes):
        member = stack[first + min(lane, count - 1)]
        for entry in range(size):
            m[entry, lane] = member[entry]


@_step
def _interchange(m: np.ndarray, pivots: np.ndarray, k: int, n: int, width: int, start: int) -> None:
    """Of row k and each lane's pivot row, from column `start` on. Among few rows, to blend them all is quicker."""
    if n - k <= _BLENDED:
        rows = load(pivots, k)
        for j in range(start, width):
            old = new = load(m, k * width + j)
            for i in range(k + 1, n):
                value, row = load(m, i * width + j), filled(rows, i)
                new = if_equal(rows, row, value, new)
                store(m, i * width + j, if_equal(rows, row, old, value))
            store(m, k * width + j, new)
        return
    for lane in range(m.shape[1]):
        pivot = int(pivots[k, lane])
        for j in range(start, width):
            one, other = _unsigned(k * width + j), _unsigned(pivot * width + j)
            m[one, lane], m[other, lane] = m[other, lane], m[one, lane]


@_step
def _lu(m: np.ndarray, pivots: np.ndarray, n: int) -> None:
    """Leaves the pivots' reciprocals on the diagonal."""
    for k in range(n):
        best = magnitude(load(m, k * n + k))
        row = filled(best, k)
        for i in range(k + 1, n):
            candidate = magnitude(load(m, i * n + k))
            row = if_greater(candidate, best, filled(best, i), row)
            best = if_greater(candidate, best, candidate, best)
        store(pivots, k, row)
        _interchange(m, pivots, k, n, n, k)
        inverse = filled(best, 1) / load(m, k * n + k)
        store(m, k * n + k, inverse)
        for i in range(k + 1, n):
            multiplier = load(m, i * n + k) * inverse
            store(m, i * n + k, multiplier)
            for j in range(k + 1, n):
                store(m, i * n + j, load(m, i * n + j) - multiplier * load(m, k * n + j))


@_step
def _cholesky(m: np.ndarray, n: int) -> None:
    """Leaves the pivots' reciprocals on the diagonal. Two rows at a time share their loads of row j."""
    for j in range(n):
        pivot = load(m, j * n + j)
        for k in range(j):
            pivot = pivot - load(m, j * n + k) * load(m, j * n + k)
        inverse = filled(pivot, 1) / root(pivot)
        store(m, j * n + j, inverse)
        for i in range(j + 1, n, 2):
            above, below = i * n, min(i + 1, n - 1) * n
            one, other = load(m, above + j), load(m, below + j)
            for k in range(j):
                shared = load(m, j * n + k)
                one, other = one - load(m, above + k) * shared, other - load(m, below + k) * shared
            store(m, above + j, one * inverse)
            store(m, below + j, other * inverse)


@_step
def _substitute(m: np.ndarray, pivots: np.ndarray, y: np.ndarray, n: int, is_lu: bool) -> None:
    for k in range(n):
        if is_lu:
            _interchange(y, pivots, k, n, 1, 0)
        else:
            store(y, k, load(y, k) * load(m, k * n + k))
        for i in range(k + 1, n):
            store(y, i, load(y, i) - load(m, i * n + k) * load(y, k))
    for k in range(n - 1, -1, -1):
        known = load(y, k) * load(m, k * n + k)
        store(y, k, known)
        for i in range(k):
            store(y, i, load(y, i) - load(m, i * n + k if is_lu else k * n + i) * known)


@_step
def _failed(m: np.ndarray, n: int) -> bool:
    """A pivot that fails makes the last reciprocal infinite or NaN."""
    failed = False
    for lane in range(m.shape[1]):
        failed |= not abs(m[n * n - 1, lane]) < np.inf
    return failed


@numba.njit(cache=True, error_model="numpy", _nrt=False)
def _share(
    steps: int,
    is_lu: bool,
    a: np.ndarray,
    b: np.ndarray,
    x: np.ndarray,
    work: np.ndarray,
    order: tuple,
    thread: int,
    count: int,
) -> int:
    """`work` has a place for each group: its factor, its pivot rows and a solution.

    Unless `order` is empty its length is n, which so becomes a constant of the compiled code.
    """
    batch, n, (groups, _, lanes), failures = len(b), len(order) or b.shape[1], work.shape, 0
    begin = thread * groups // count
    for group in range(begin, (thread + 1) * groups // count):
        first, m = group * lanes, work[begin if steps == FACTOR | SUBSTITUTE else group]
        members, pivots, y = min(lanes, batch - first), m[n * n :], work[begin, n * n + n :]
        if steps & FACTOR:
            _read(a, first, members, m, 0 if is_lu else n)
            _lu(m, pivots, n) if is_lu else _cholesky(m, n)
            failures += _failed(m, n)
        if steps & SUBSTITUTE:
            _read(b, first, members, y, 0)
            _substitute(m, pivots, y, n, is_lu)
            for lane in range(members):
                for i in range(n):
                    x[_unsigned(first + lane), i] = y[i, lane]
    return failures


@numba.njit(cache=True, parallel=True)
def _all_shares(
    steps: int, is_lu: bool, a: np.ndarray, b: np.ndarray, x: np.ndarray, work: np.ndarray, order: tuple, count: int
) -> int:
    failures = 0
    for thread in numba.prange(count):
        failures += _share(steps, is_lu, a, b, x, work, order, np.intp(thread), count)
    return failures


class Lanes(Rival):
    def __init__(self, kind: str, n: int, batch: int, dtype: str) -> None:
        super().__init__(kind, n, batch, dtype)
        lanes = lanes_of(np.dtype(dtype))
        self._work = aligned((-(-batch // lanes), n * (n + 2), lanes), dtype)
        self._count, self._order = min(threads.allowed(), len(self._work)), (0,) * n if n <= _UNROLLED else ()

    def run(self, steps: int, a: np.ndarray, b: np.ndarray) -> int:
        arguments = steps, self.is_lu, a.reshape(self.batch, -1), b[..., 0], self.x[..., 0], self._work, self._order
        return _share(*arguments, 0, 1) if self._count == 1 else _all_shares(*arguments, self._count)
