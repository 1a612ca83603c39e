"""Factors and solves stacks of matrices of shape (..., n, n), up to order LARGEST."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gonogo.dense import determinant
from gonogo.dense.factor import failure
from gonogo.gpu.device import Array, cp, on_gpu
from gonogo.gpu.kernels import C_TYPES, Kernels, blocks
from gonogo.gpu.launch import address
from gonogo.gpu.pinned import empty_pinned
from gonogo.gpu.transfer import to_gpu, to_gpu_while, writable

LARGEST = 512  # a thread block has a thread for each row
_WARP, _LANES_BLOCK, _GROUP, _NO_FAILURE = 32, 128, 4, 2**64 - 1
# The orders for which lanes hold a whole member in registers. The last is also the width of a block's panels.
_WIDTHS = {"f": (4, 8, 16, 32), "d": (4, 8, 16, 32), "F": (4, 8, 16), "D": (4, 8, 16)}
_STRIDED = np.dtype("i8, i8, i8, i8, i8")  # stacks.cu's Strided
_NO_OPERAND = np.zeros((), _STRIDED)
Shape = tuple[int, ...]


@lru_cache(maxsize=256)
def _team(char: str, n: int) -> tuple[str, int, int]:
    """Its type in teams.cuh, the threads in a block, and the teams in a block."""
    if width := next((width for width in _WIDTHS[char] if n <= width), 0):
        return f"Lanes<{C_TYPES[char]}, {width}>", _LANES_BLOCK, _LANES_BLOCK // width
    return f"Block<{C_TYPES[char]}, {_WIDTHS[char][-1]}>", blocks(n, _WARP) * _WARP, 1


KERNELS = Kernels(
    Path(__file__).with_suffix(".cu"),
    [
        kernel.format(_team(char, n)[0])
        for kernel in ("lu<{}>", "cholesky<{}>", "substitute<{}, 1>", f"substitute<{{}}, {_GROUP}>")
        for char, widths in _WIDTHS.items()
        for n in (*widths, LARGEST)
    ],
    headers=["instructions.cuh", "numbers.cuh", "division.cuh", "teams.cuh"],
    singly=True,
)


@lru_cache(maxsize=256)
def solution_shape(a: Shape, b: Shape) -> Shape:
    """By NumPy's rule: a b with one axis is a vector, and any other is a matrix or a stack of them."""
    n = a[-1]
    if not b or b[-min(len(b), 2)] != n:
        hint = ". For a stack of vectors, pass b[..., None]" if len(a) > 2 and b[-1:] == (n,) else ""
        raise ValueError(f"b must have shape ({n},), ({n}, columns) or (..., {n}, columns), not {b}{hint}")
    try:
        return (*np.broadcast_shapes(a[:-2], b[:-2]), *b[-2:])
    except ValueError:
        raise ValueError(f"The leading axes of the matrices, {a[:-2]}, and of b, {b[:-2]}, do not broadcast") from None


@lru_cache(maxsize=256)
def _member_strides(shape: Shape, strides: Shape, leading: Shape) -> tuple[tuple[int, int], ...]:
    """The length and the stride of each leading axis after broadcasting, merged wherever one stride serves two."""
    own = [stride if length > 1 else 0 for length, stride in zip(shape, strides, strict=True)]
    merged: list[tuple[int, int]] = []
    for length, stride in zip(leading, [0] * (len(leading) - len(own)) + own, strict=True):
        if merged and merged[-1][1] == length * stride:
            merged[-1] = merged[-1][0] * length, stride
        elif length > 1:
            merged.append((length, stride))
    return tuple(merged) or ((1, 0),)


class _Operand:
    """A GPU array of shape (..., rows, columns), broadcast to the `leading` axes without a copy.

    It does not keep the array alive.
    """

    def __init__(self, array: Array, leading: Shape) -> None:
        size, strides = array.itemsize, array.strides
        axes = _member_strides(array.shape[:-2], strides[:-2], leading)
        self._offsets = None
        if len(axes) > 1:
            self._offsets = cp.zeros((), np.int64)
            for length, stride in axes:
                self._offsets = self._offsets[..., None] + cp.arange(length, dtype=np.int64) * (stride // size)
        pointers = array.data.ptr, 0 if self._offsets is None else self._offsets.data.ptr
        self.argument = np.array((*pointers, axes[0][1] // size, strides[-2] // size, strides[-1] // size), _STRIDED)


def _launcher(kernel: str, char: str, n: int) -> Callable[..., None]:
    """A function of the number of teams and the kernel's arguments."""
    team, threads, per_block = _team(char, n)
    compiled = KERNELS[kernel.format(team)]
    return lambda teams, *arguments: compiled((blocks(teams, per_block),), (threads,), arguments)


class _Thread(threading.local):
    report: Any = None  # the pinned word in which a kernel names a failure. Each factorization waits, so one will do


_thread = _Thread()


def _factor_all(a: Array, dtype: np.dtype, lu: bool, leading: Shape, *outputs: Any) -> Array:
    """Runs the kernel on `a` broadcast to `leading`, waits, and raises if a member failed. Returns `a` on the GPU."""
    n, count, own = a.shape[-1], math.prod(leading), a.shape[:-2]
    launch = _launcher("lu<{}>" if lu else "cholesky<{}>", dtype.char, n)
    if (report := _thread.report) is None:
        report = _thread.report = empty_pinned(1, np.uint64)
    report[0], reported_at = _NO_FAILURE, address(report)

    def work_on(source: Array) -> Callable[[int, int], None]:
        operand = _Operand(source, leading)
        return lambda begin, end: launch(end - begin, begin, end, n, operand.argument, reported_at, *outputs)

    if count == math.prod(own):
        source = to_gpu_while(a, dtype, count, work_on)
    else:
        work_on(source := to_gpu(a, dtype))(0, count)
    cp.cuda.get_current_stream().synchronize()
    if (code := int(report[0])) != _NO_FAILURE:
        raise failure(lu, code & 0xFFFF, n, own_index(np.unravel_index(code >> 16, leading), own))
    return source


def own_index(index: tuple[Any, ...], leading: Shape) -> Shape:
    """The member of a stack with these leading axes that broadcasting puts at `index`."""
    return tuple(int(i) % length for i, length in zip(index[len(index) - len(leading) :], leading, strict=True))


def empty_solution(shape: Shape, dtype: np.dtype, b: Array, out: Array | None = None) -> Array:
    """For one column from the host it is pinned, so that the kernel sends it as it goes. More would be scattered."""
    if on_gpu(b) or (b.ndim > 1 and shape[-1] > 1):
        return cp.empty(shape, dtype)  # not `out`, which may overlap b
    return writable(shape, dtype, b, out)


def _as_columns(b: Array, dtype: np.dtype) -> Array:
    return to_gpu(b[:, None] if b.ndim == 1 else b, dtype)


class Factors:
    """The factors of a stack, as stacks.cu stores them."""

    def __init__(self, shape: Shape, dtype: np.dtype, lu: bool) -> None:
        self._by_columns = cp.empty(shape, dtype)
        self._steps = cp.empty(shape[:-1], np.int16) if lu else None

    @property
    def device(self) -> int:
        return self._by_columns.device.id

    def factor(self, a: Array) -> Array:
        """Waits, and returns `a` on the GPU."""
        dtype, steps = self._by_columns.dtype, self._steps
        if not a.size:
            return to_gpu(a, dtype)
        outputs = () if steps is None else (steps, _NO_OPERAND, 0, 0)
        return _factor_all(a, dtype, steps is not None, a.shape[:-2], self._by_columns, *outputs)

    def solve(self, b: Array, trans: int, x: Array) -> None:
        """Into an x that is in C order and not empty. The caller keeps a NumPy b until it has waited."""
        leading, given = x.shape[: -min(b.ndim, 2)], _as_columns(b, x.dtype)
        (n, columns), count = given.shape[-2:], math.prod(leading)
        group = 1 if columns == 1 else _GROUP
        factors, sides = _Operand(self._by_columns, leading), _Operand(given, leading)
        steps = 0 if self._steps is None else self._steps
        launch = _launcher(f"substitute<{{}}, {group}>", x.dtype.char, n)
        arguments = count, n, factors.argument, steps, trans, sides.argument, columns, address(x)
        launch(count * blocks(columns, group), *arguments)

    def slogdet(self) -> determinant.Determinant:
        return determinant.slogdet(self._by_columns, steps=self._steps)

    def lower(self) -> Array:
        return self._by_columns.swapaxes(-1, -2).copy()


def fits_registers(n: int, dtype: np.dtype) -> bool:
    return n <= _WIDTHS[dtype.char][-1]


def solve_in_registers(a: Array, b: Array, x: Array) -> None:
    """Factors and solves in one kernel, with no workspace, and waits. x is in C order and not empty."""
    leading, given = x.shape[: -min(b.ndim, 2)], _as_columns(b, x.dtype)
    sides = _Operand(given, leading)
    _factor_all(a, x.dtype, True, leading, 0, 0, sides.argument, given.shape[-1], address(x))
