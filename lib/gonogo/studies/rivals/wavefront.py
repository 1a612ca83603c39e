"""Substitution on many cores, for real matrices. It needs no guard, and reads each triangle once.

Threads take the packed panels of rows in order. Each subtracts its panel's product with the part of x that is ready,
waits for the rest, and solves the small triangle on the diagonal. So the products overlap, and only those triangles
are sequential. A thread waits only for panels that were taken earlier, so none can wait for ever.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gonogo.dense import paths
from gonogo.harness import threads
from gonogo.harness.inputs import aligned
from gonogo.studies.rivals.lapack import Lapack
from gonogo.studies.rivals.packed import PackedTriangle, multiply_panel

_TAKEN, _SOLVED = 0, 16  # counters of panels, on different cache lines
_SPINS = 2**14  # after this many, the awaited thread has probably lost its core
_sched_yield = numba.types.ExternalFunction("sched_yield", numba.int32())


def _counter(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])


@intrinsic
def _increment(context: Any, counters: Any, index: Any) -> Any:
    """Atomic. Returns the earlier value, and releases what this thread has written."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _counter(context, builder, signature, arguments), ir.IntType(64)(1), "release")

    return numba.int64(counters, numba.intp), generate


@intrinsic
def _acquire(context: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, arguments), "acquire", 8)

    return numba.int64(counters, numba.intp), generate


@numba.njit(cache=True)
def _await(counters: np.ndarray, least: int) -> int:
    spins = 0
    while _acquire(counters, _SOLVED) < least:
        spins += 1
        if spins > _SPINS:
            _sched_yield()
    return _acquire(counters, _SOLVED)


@numba.njit(cache=True, error_model="numpy", fastmath={"contract"})
def _take_panels(
    packed: tuple,
    offsets: np.ndarray,
    order: np.ndarray,
    b: np.ndarray,
    swept: np.ndarray,
    x: np.ndarray,
    counters: Any,
) -> None:
    """b and x have a row for each right-hand side. swept[0] gets L⁻¹ b[order], and swept[1] gets x backwards."""
    (columns, n), count, pitch = b.shape, len(offsets), swept.shape[2]
    height = pitch // (count + 1)
    rows, product = np.zeros((height, columns), b.dtype), np.empty(columns * height, b.dtype)
    while True:
        sweep, p = divmod(_increment(counters, _TAKEN), count)
        if sweep > 1:
            return
        panel, solved, top = packed[sweep][offsets[p] :], swept[sweep], p * height
        size, known = min(height, n - top), 0
        _await(counters, sweep * count)
        for c in range(columns):
            for i in range(size):
                rows[i, c] = swept[0, c, n - 1 - top - i] if sweep else b[c, order[top + i]]
        while known < top:
            ready = height * (_await(counters, sweep * count + known // height + 1) - sweep * count)
            terms = solved.reshape(-1)[known:]
            multiply_panel(panel[known * height :], ready - known, terms, product, pitch, height, columns)
            for i in range(size):
                for c in range(columns):
                    rows[i, c] -= product[c * height + i]
            known = ready
        _solve_corner(panel[top * height :], rows, size)
        for c in range(columns):
            for i in range(size):
                solved[c, top + i] = rows[i, c]
        _increment(counters, _SOLVED)
        for c in range(columns if sweep else 0):
            for i in range(size):
                x[c, n - 1 - top - i] = rows[i, c]


@numba.njit(cache=True, error_model="numpy", fastmath={"contract"}, inline="always")
def _solve_corner(corner: np.ndarray, rows: np.ndarray, size: int) -> None:
    height, columns = rows.shape
    for k in range(size):
        pivot, known = corner[k * height + k], rows[k]
        for c in range(columns):
            known[c] /= pivot
        for i in range(k + 1, size):
            multiplier, row = corner[k * height + i], rows[i]
            for c in range(columns):
                row[c] -= multiplier * known[c]


@numba.njit(cache=True, parallel=True)
def _on_threads(
    count: int, packed: tuple, offsets: Any, order: Any, b: np.ndarray, swept: Any, x: np.ndarray, counters: Any
) -> None:
    for _ in numba.prange(count):
        _take_panels(packed, offsets, order, b, swept, x, counters)


class Wavefront:
    """Making one packs the triangles, the upper one backwards so that it is lower too. It solves when called."""

    def __init__(self, lapack: Lapack) -> None:
        factor, lu = lapack.factor, lapack.swaps is not None
        lower = PackedTriangle(factor, paths.Triangle(True, paths.PLAIN, lu))
        upper = PackedTriangle((factor if lu else factor.T)[::-1, ::-1], paths.Triangle(True, paths.PLAIN, False))
        order = np.arange(len(factor)) if lapack.swaps is None else np.argsort(paths.positions(lapack.swaps))
        self._triangles = (lower.packed, upper.packed), lower.spans[:, 0].copy(), order
        # One panel of padding keeps the columns off each other's cache sets.
        self._pitch = (len(lower.spans) + 1) * (lower.rows // len(lower.spans))
        self._threads, self._x, self._counters = threads.allowed(), np.empty(0), aligned((2 * _SOLVED,), np.int64)

    def __call__(self, b: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(b.T if b.ndim == 2 else b[None])
        if rows.shape != self._x.shape:
            self._x, self._swept = aligned(rows.shape, b.dtype), aligned((2, len(rows), self._pitch), b.dtype)
        self._counters.fill(0)
        if self._threads == 1:
            _take_panels(*self._triangles, rows, self._swept, self._x, self._counters)
        else:
            _on_threads(self._threads, *self._triangles, rows, self._swept, self._x, self._counters)
        return self._x.T if b.ndim == 2 else self._x[0]
