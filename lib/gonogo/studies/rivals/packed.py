"""A tuned CPU kernel for the products of a prepared solve, which spreads any number of columns over the cores.

BLAS copies a triangle into panels in every call, and with a few columns that takes longer than the product. Here the
triangles are packed once, as set-up. A panel has two SIMD vectors of rows, and a thread multiplies it by several
columns at a time with all the sums in registers. A complex triangle is taken as a real one of twice the rows, and is
multiplied by the real and the imaginary parts as separate columns.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from gonogo.dense import paths
from gonogo.harness import threads
from gonogo.harness.inputs import aligned
from gonogo.studies.rivals.inverse import Prepacked
from gonogo.studies.rivals.lapack import Lapack

# A tile's sums take half the vector registers: 16 of AVX-512's 32, or 8 of AVX2's 16.
VECTOR_BYTES, _TILE_COLUMNS = (64, 8) if binding.get_host_cpu_features().get("avx512f") else (32, 4)
NARROW = 4  # the fewest columns that keep the multipliers busy
_THREADED_PACKING_BYTES = 2**22
_RUN = 64  # terms that are summed before they join the result. One long sum would round too much for the guard


def panel_height(dtype: np.dtype) -> int:
    return 2 * VECTOR_BYTES // dtype.itemsize


@intrinsic(prefer_literal=True)
def _tile(context: Any, panel: Any, depth: Any, b: Any, out: Any, stride_b: Any, stride_out: Any, width: Any) -> Any:
    """out[row + c * stride_out] = Σₖ panel[k, row] * b[k + c * stride_b], for c below the constant `width`.

    It is written in LLVM's vector types, as Numba would neither keep the sums in registers nor use 512 bits.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, x, y = (context.make_array(signature.args[k])(context, builder, arguments[k]).data for k in (0, 2, 3))
        index, lanes = arguments[1].type, 2 * 8 * VECTOR_BYTES // panel.dtype.bitwidth
        vector = ir.VectorType(context.get_value_type(panel.dtype), lanes)
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
        zero = ir.Constant(vector, None)
        sums = [cgutils.alloca_once(builder, vector) for _ in range(width.literal_value)]

        def vector_at(pointer: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())

        results = [vector_at(y, builder.mul(arguments[5], index(c))) for c in range(len(sums))]
        for result in results:
            builder.store(zero, result, align=1)
        with cgutils.for_range_slice(builder, index(0), arguments[1], index(_RUN)) as (start, _):
            for total in sums:
                builder.store(zero, total)
            stop = builder.add(start, index(_RUN))
            stop = builder.select(builder.icmp_signed("<", stop, arguments[1]), stop, arguments[1])
            with cgutils.for_range_slice(builder, start, stop, index(1)) as (k, _):
                rows = builder.load(vector_at(a, builder.mul(k, index(lanes))), align=1)
                for c, total in enumerate(sums):
                    value = builder.load(builder.gep(x, [builder.add(k, builder.mul(arguments[4], index(c)))]))
                    one = builder.insert_element(zero, value, index(0))
                    product = builder.fmul(rows, builder.shuffle_vector(one, one, first_lane), flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            for total, result in zip(sums, results, strict=True):
                builder.store(builder.fadd(builder.load(result, align=1), builder.load(total)), result, align=1)

    return numba.void(panel, numba.intp, b, out, numba.intp, numba.intp, width), generate


@numba.njit(cache=True, inline="always")
def multiply_panel(
    panel: np.ndarray, depth: int, b: np.ndarray, out: np.ndarray, stride_b: int, stride_out: int, columns: int
) -> None:
    """As `_tile`, for any number of columns."""
    wide = columns - columns % _TILE_COLUMNS
    for c in range(0, wide, _TILE_COLUMNS):
        _tile(panel, depth, b[c * stride_b :], out[c * stride_out :], stride_b, stride_out, _TILE_COLUMNS)
    if columns - wide >= NARROW:
        _tile(panel, depth, b[wide * stride_b :], out[wide * stride_out :], stride_b, stride_out, NARROW)
        wide += NARROW
    for c in range(wide, columns):
        _tile(panel, depth, b[c * stride_b :], out[c * stride_out :], stride_b, stride_out, 1)


@numba.njit(cache=True)
def _share(
    packed: np.ndarray,
    spans: np.ndarray,
    b: np.ndarray,
    addend: np.ndarray,
    sign: int,
    out: np.ndarray,
    thread: int,
    count: int,
) -> None:
    """One thread's panels. They are dealt out back and forth, so that all threads get equal work.

    `b` and `out` have a row for each right-hand side. A panel's span is its offset, its first column and its depth.
    A `sign` of 0 leaves `addend` out. It is added here, while the rows are still in this core's cache.
    """
    (columns, n), rows = b.shape, out.shape[1]
    flat_b, flat_out, height = b.reshape(-1), out.reshape(-1), rows // len(spans)
    for turn in range(-(-len(spans) // count)):
        p = turn * count + (count - 1 - thread if turn % 2 else thread)
        if p < len(spans):
            offset, first, depth = spans[p]
            multiply_panel(packed[offset:], depth, flat_b[first:], flat_out[p * height :], n, rows, columns)
            for c in range(columns if sign else 0):
                given, product = addend[c, p * height : (p + 1) * height], out[c, p * height :]
                for k in range(len(given)):
                    product[k] = given[k] + product[k] if sign > 0 else given[k] - product[k]


@numba.njit(cache=True, parallel=True)
def _all_shares(
    packed: np.ndarray, spans: np.ndarray, b: np.ndarray, addend: np.ndarray, sign: int, out: np.ndarray, count: int
) -> None:
    for thread in numba.prange(count):
        _share(packed, spans, b, addend, sign, out, np.intp(thread), count)


@numba.njit(cache=True, parallel=True)
def _by_columns(packed: np.ndarray, spans: np.ndarray, b: np.ndarray, outs: np.ndarray, width: int) -> None:
    """Few arguments, since each costs a call of this size a percent or two. Both triangles are in `packed`."""
    for group in numba.prange(-(-len(b) // width)):
        start = np.intp(group) * width
        given, between = b[start : start + width], outs[0, start : start + width]
        _share(packed, spans[0], given, given, 0, between, 0, 1)
        _share(packed, spans[1], between, between, 0, outs[1, start : start + width], 0, 1)


class PackedTriangle:
    """One triangle of a matrix, packed. Calling it multiplies."""

    def __init__(self, matrix: np.ndarray, triangle: paths.Triangle) -> None:
        n, real = len(matrix), matrix.real.dtype
        matrix = matrix.T if triangle.trans else matrix
        lower, height = triangle.lower != bool(triangle.trans), panel_height(matrix.dtype)
        tops = np.arange(0, n, height)
        firsts, depths = (0 * tops, np.minimum(tops + height, n)) if lower else (tops, n - tops)
        offsets = height * (np.cumsum(depths) - depths)
        packed = aligned((height * int(depths.sum()),), matrix.dtype)

        def pack(k: int) -> None:
            top, first, depth, offset = tops[k], firsts[k], depths[k], offsets[k]
            block = matrix[top : top + height, first : first + depth]
            panel = packed[offset : offset + height * depth].reshape(depth, height).T
            panel[: len(block)], panel[len(block) :] = block.conj() if triangle.trans == paths.ADJOINT else block, 0
            corner = panel[: len(block), top - first : top - first + height]
            corner[...] = np.tril(corner) if lower else np.triu(corner)
            if triangle.unit:
                np.fill_diagonal(corner, 1)

        is_threaded = threads.allowed() == threads.cores() and matrix.nbytes >= _THREADED_PACKING_BYTES
        list(threads.pool().map(pack, range(len(tops))) if is_threaded else map(pack, range(len(tops))))
        self._parts = matrix.itemsize // real.itemsize
        self.packed, self.spans = packed.view(real), np.stack([self._parts * offsets, firsts, depths], axis=1)
        self._n, self.rows, self._threads = n, self._parts * height * len(tops), threads.allowed()
        self._outs = [np.empty((0, 0))] * 2  # for a call with no addend, and for one with

    def __call__(self, b: np.ndarray, addend: np.ndarray | None = None, sign: int = 1) -> np.ndarray:
        """See `inverse.Product`."""
        if self._parts == 1:
            out = self._multiply(b, b, 0) if addend is None else self._multiply(b, addend, sign)
            return np.ascontiguousarray(out[:, : self._n])
        parts = np.concatenate([b.real, b.imag])
        out = self._multiply(parts, parts, 0).view(b.dtype)[:, : self._n]
        product = out[: len(b)] + 1j * out[len(b) :]
        return product if addend is None else (np.add if sign > 0 else np.subtract)(addend, product, product)

    def _multiply(self, b: np.ndarray, addend: np.ndarray, sign: int) -> np.ndarray:
        if len(out := self._outs[abs(sign)]) != len(b):
            out = self._outs[abs(sign)] = aligned((len(b), self.rows), b.dtype)
        if self._threads == 1:
            _share(self.packed, self.spans, b, addend, sign, out, 0, 1)
        else:
            _all_shares(self.packed, self.spans, b, addend, sign, out, self._threads)
        return out


class ByColumns(Prepacked):
    """For real triangles that fit a core's cache. Each thread takes some columns through both products."""

    def __init__(self, lapack: Lapack) -> None:
        self._threads, self._outs = threads.allowed(), np.empty((2, 0, 0))
        super().__init__(lapack, PackedTriangle)

    def apply(self, path: str, trans: int, b: np.ndarray) -> np.ndarray:
        if trans or path != paths.INVERSE or b.ndim == 1:
            return super().apply(path, trans, b)
        n, columns = b.shape
        if self._outs.shape[1] != columns:
            pair: list[Any] = [self._product(step.triangle, True) for step in paths.program(path, 0, self._lu).steps]
            self._packed = aligned((pair[0].packed.size + pair[1].packed.size,), b.dtype)
            np.concatenate([each.packed for each in pair], out=self._packed)
            self._spans = np.stack([pair[0].spans, pair[1].spans + np.array([pair[0].packed.size, 0, 0])])
            self._outs = aligned((2, columns, pair[0].rows), b.dtype)
            self._width, self._x = NARROW * -(-columns // (NARROW * self._threads)), self._outs[1, :, :n].T
        rows = b.T.take(self._rows, 1) if self._lu else np.ascontiguousarray(b.T)
        _by_columns(self._packed, self._spans, rows, self._outs, self._width)
        return np.asfortranarray(self._x)
