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
from gonogo.gpu.launch import Launch, address
from gonogo.gpu.pinned import empty_pinned
from gonogo.gpu.transfer import to_gpu, to_gpu_while, writable

LARGEST = 512  # a thread block has a thread for each row
_WARP, _LANES_BLOCK, _GROUP, _NO_FAILURE = 32, 128, 4, 2**64 - 1
# The orders for which lanes hold a whole member in registers. The last is also the width of a block's panels.
_WIDTHS = {"f": (4, 8, 16, 32), "d": (4, 8, 16, 32), "F": (4, 8, 16), "D": (4, 8, 16)}
_LU, _SOLVE, _CHOLESKY = "lu<{}, false>", "lu<{}, true>", "cholesky<{}>"
_SUBSTITUTE = {group: f"substitute<{{}}, {group}>" for group in (1, _GROUP)}
Shape = tuple[int, ...]
Layout = tuple[Shape, Shape]  # an array's shape and strides


def _team(kernel: str, char: str, n: int) -> tuple[str, int, int]:
    """The kernel's name for its team in teams.cuh, the threads in a block, and the teams in a block."""
    if width := next((width for width in _WIDTHS[char] if n <= width), 0):
        return kernel.format(f"Lanes<{C_TYPES[char]}, {width}>"), _LANES_BLOCK, _LANES_BLOCK // width
    width = 16 if (kernel, char) == (_LU, "d") else _WIDTHS[char][-1]  # a wider panel would spill its registers
    return kernel.format(f"Block<{C_TYPES[char]}, {width}>"), blocks(n, _WARP) * _WARP, 1


KERNELS = Kernels(
    Path(__file__).with_suffix(".cu"),
    [
        _team(kernel, char, n)[0]
        for kernel in (_LU, _SOLVE, _CHOLESKY, *_SUBSTITUTE.values())
        for char, widths in _WIDTHS.items()
        for n in (widths if kernel == _SOLVE else (*widths, LARGEST))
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
    """The layout of a vector, or of a stack of shape (..., rows, columns), broadcast to the `leading` axes."""

    def __init__(self, shape: Shape, strides: Shape, leading: Shape) -> None:
        if len(shape) == 1:
            shape, strides = (*shape, 1), (*strides, 0)
        self._axes = _member_strides(shape[:-2], strides[:-2], leading)
        self.columns, self.strides = shape[-1], (self._axes[0][1], *strides[-2:])
        self.is_regular = len(self._axes) == 1  # whether one stride leads from member to member

    def offsets(self) -> Array | None:
        """Of each member in bytes, unless it is regular."""
        if self.is_regular:
            return None
        offsets = cp.zeros((), np.int64)
        for length, stride in self._axes:
            offsets = offsets[..., None] + cp.arange(length, dtype=np.int64) * stride
        return offsets


class _Kernel:
    """A kernel of stacks.cu, configured for operands of these layouts."""

    def __init__(self, kernel: str, dtype: np.dtype, device: int, a: Layout, b: Layout | None, trans: int) -> None:
        self.shape = solution_shape(a[0], b[0]) if b else a[0]  # of the result
        self._own, self._leading = a[0][:-2], self.shape[: -min(len((b or a)[0]), 2)]
        self._n, self._lu = a[0][-1], kernel != _CHOLESKY
        self.a, self.b = _Operand(*a, self._leading), _Operand(*(b or a), self._leading)
        self.count, self.nbytes = math.prod(self._leading), math.prod(self.shape) * dtype.itemsize
        name, threads, self._per_block = _team(kernel, dtype.char, self._n)
        problem = np.array([self._n, self.b.columns, trans, *self.a.strides, *self.b.strides], np.int64)
        self._launch = Launch(KERNELS[name], (1,), (threads,), problem)

    def launch(self, teams: int, *words: int) -> None:
        self._launch.over(blocks(teams, self._per_block), *words)

    def wait(self) -> None:
        """Raises if a member failed."""
        cp.cuda.get_current_stream().synchronize()
        if (code := _thread.report[0]) != _NO_FAILURE:
            index = own_index(np.unravel_index(code >> 16, self._leading), self._own)
            raise failure(self._lu, code & 0xFFFF, self._n, index)


_kernel = lru_cache(maxsize=256)(_Kernel)


def _pointer(array: Array | None) -> int:
    return 0 if array is None else array.data.ptr


class _Thread(threading.local):
    """The pinned word in which a kernel names a failure. Each factorization waits, so one will do."""

    report: Any = None

    def cleared(self) -> int:
        """Its address."""
        if self.report is None:
            word = empty_pinned(1, np.uint64)
            self.report, self._address = word.data, address(word)
        self.report[0] = _NO_FAILURE
        return self._address


_thread = _Thread()


def _factor_all(name: str, a: Array, dtype: np.dtype, b: Array | None, result: int, steps: int) -> Array:
    """Runs the kernel on every member, waits, and raises if one failed. Returns `a` on the GPU."""
    found: list[Any] = []  # the kernel, and the arrays that it reads

    def work_on(source: Array) -> Callable[[int, int], None]:
        memory, sides = source.data, None if b is None else (b.shape, b.strides)
        kernel = _kernel(name, dtype, memory.device_id, (source.shape, source.strides), sides, 0)
        a_offsets, b_offsets = kernel.a.offsets(), None if b is None else kernel.b.offsets()
        found.extend((kernel, a_offsets, b_offsets))
        words = _thread.cleared(), memory.ptr, _pointer(a_offsets), result, steps, _pointer(b), _pointer(b_offsets)
        return lambda begin, end: kernel.launch(end - begin, begin, end, *words)

    own = math.prod(a.shape[:-2])
    count = own if b is None else math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    if count == own:
        source = to_gpu_while(a, dtype, count, work_on)
    else:
        work_on(source := to_gpu(a, dtype))(0, count)
    found[0].wait()
    return source


def own_index(index: tuple[Any, ...], leading: Shape) -> Shape:
    """The member of a stack with these leading axes that broadcasting puts at `index`."""
    return tuple(int(i) % length for i, length in zip(index[len(index) - len(leading) :], leading, strict=True))


def empty_solution(shape: Shape, dtype: np.dtype, b: Array, out: Array | None = None) -> Array:
    """For one column from the host it is pinned, so that the kernel sends it as it goes. More would be scattered."""
    if on_gpu(b) or (b.ndim > 1 and shape[-1] > 1):
        return cp.empty(shape, dtype)  # not `out`, which may overlap b
    return writable(shape, dtype, b, out)


class Factors:
    """The factors of a stack, as stacks.cu stores them."""

    def __init__(self, shape: Shape, dtype: np.dtype, lu: bool) -> None:
        self._by_columns = cp.ndarray(shape, dtype)
        self._steps = cp.ndarray(shape[:-1], np.int16) if lu else None

    @property
    def device(self) -> int:
        return self._by_columns.device.id

    def factor(self, a: Array) -> Array:
        """Waits, and returns `a` on the GPU."""
        factors, steps = self._by_columns, self._steps
        if not a.size:
            return to_gpu(a, factors.dtype)
        name = _CHOLESKY if steps is None else _LU
        return _factor_all(name, a, factors.dtype, None, factors.data.ptr, _pointer(steps))

    def solve(self, b: Array, trans: int, x: Array) -> None:
        """Into an x that is in C order and not empty. The caller keeps a NumPy b until it has waited."""
        factors, b = self._by_columns, to_gpu(b, x.dtype)
        columns = b.shape[-1] if b.ndim > 1 else 1
        group, layouts = 1 if columns == 1 else _GROUP, ((factors.shape, factors.strides), (b.shape, b.strides))
        kernel = _kernel(_SUBSTITUTE[group], x.dtype, factors.data.device_id, *layouts, trans)
        arrays = factors, kernel.a.offsets(), self._steps, b, kernel.b.offsets()
        kernel.launch(kernel.count * blocks(columns, group), kernel.count, *map(_pointer, arrays), address(x))

    def slogdet(self) -> determinant.Determinant:
        return determinant.slogdet(self._by_columns, steps=self._steps)

    def lower(self) -> Array:
        return self._by_columns.swapaxes(-1, -2).copy()


def fits_registers(n: int, dtype: np.dtype) -> bool:
    return n <= _WIDTHS[dtype.char][-1]


def solve_in_registers(a: Array, b: Array, x: Array) -> None:
    """Factors and solves in one kernel, with no workspace, and waits. x is in C order and not empty."""
    _factor_all(_SOLVE, a, x.dtype, to_gpu(b, x.dtype), address(x), 0)


@lru_cache(maxsize=256)
def _kernel_as_given(dtype: np.dtype, device: int, a: Layout, b: Layout) -> _Kernel | None:
    shape = a[0]
    is_stack = len(shape) > 2 and shape[-2] == shape[-1] and 0 not in shape + b[0]
    if not (is_stack and dtype.char in _WIDTHS and fits_registers(shape[-1], dtype)):
        return None
    kernel = _kernel(_SOLVE, dtype, device, a, b, 0)
    return kernel if kernel.a.is_regular and kernel.b.is_regular else None


def solve_as_given(a: Array, b: Array) -> Array | None:
    """The fast path of `solve_in_registers`, for CuPy arrays that need no conversion. It gives None for others."""
    dtype, matrices, sides, device = a.dtype, a.data, b.data, cp.cuda.runtime.getDevice()
    if dtype != b.dtype or not matrices.device_id == sides.device_id == device:
        return None
    if not (kernel := _kernel_as_given(dtype, device, (a.shape, a.strides), (b.shape, b.strides))):
        return None
    memory = cp.cuda.alloc(kernel.nbytes)
    kernel.launch(kernel.count, 0, kernel.count, _thread.cleared(), matrices.ptr, 0, memory.ptr, 0, sides.ptr, 0)
    x = cp.ndarray(kernel.shape, dtype, memory)  # made while the GPU works
    kernel.wait()
    return x
