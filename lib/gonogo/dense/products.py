"""Solves on the GPU by products with inverted triangles."""

from pathlib import Path

import numpy as np

from gonogo.dense import paths
from gonogo.gpu.calls import home_stream
from gonogo.gpu.device import Array, cp, on_gpu
from gonogo.gpu.graph import Placeholder, Replay
from gonogo.gpu.kernels import C_TYPES, Kernels, blocks
from gonogo.gpu.launch import Launch, address, resident_blocks
from gonogo.gpu.transfer import deliver, readable, writable

TYPES = {char: C_TYPES[char] for char in "fdFD"}
_STRIP, _WARP, _SLOTS, _PROGRAM_WORDS, _MAX_REPEATS = 16, 32, 4, 45, 64
_ARGUMENTS = tuple(map(Placeholder, range(7)))  # run_program's, from b on
# run_program's COLUMNS, WARPS and UNROLL (a quarter of the loads in flight), by type, from narrow to wide b.
_SHAPES = {
    "f": ((1, 16, 4), (4, 16, 4), (16, 8, 4)),
    "d": ((1, 16, 4), (4, 16, 2), (16, 8, 2)),
    "F": ((1, 16, 4), (4, 16, 2), (16, 8, 2)),
    "D": ((1, 16, 2), (4, 8, 4), (8, 8, 2)),
}


def _name(char: str, shape: tuple[int, ...]) -> str:
    return f"run_program<{TYPES[char]}, {', '.join(map(str, shape))}>"


KERNELS = Kernels(
    Path(__file__).with_suffix(".cu"),
    [_name(char, shape) for char, shapes in _SHAPES.items() for shape in shapes],
    headers=["instructions.cuh", "numbers.cuh"],
    singly=True,
)


class Products:
    """A factor and its inverted triangles, both in Fortran order. `positions` is LU's row order, or None."""

    def __init__(self, factor: Array, inverse: Array, positions: Array | None) -> None:
        self.arrays, self._stream = (factor, inverse, positions), home_stream()
        self._n, self._dtype = len(factor), factor.dtype
        self._launches: dict[tuple[str, int, int], tuple[Replay, bool]] = {}
        self._repeats: dict[tuple, tuple[Replay, tuple[int, ...]]] = {}
        self._device = factor.data.device_id

    def apply(self, path: str, trans: int, b: Array, out: Array | None) -> Array:
        """b has the factor's type and at least one column."""
        columns, itemsize = b.size // self._n, b.itemsize
        launch, pivots_b = self._launches.get((path, trans, columns)) or self._prepare(path, trans, columns)
        # The kernel reads and writes pinned memory itself, which saves the latency of two copies.
        source = b if on_gpu(b) else readable(b, self._dtype, "F")
        x = writable(b.shape, self._dtype, b, out, "F")
        scratch = cp.cuda.alloc(_SLOTS * b.nbytes)
        strides, is_slot = source.strides, not pivots_b and on_gpu(source) and source.flags.f_contiguous
        b_layout = strides[0] // itemsize, strides[-1] // itemsize, is_slot, columns
        launch(address(source), address(x), scratch.ptr, *b_layout)
        if on_gpu(b) and len(self._repeats) < _MAX_REPEATS:
            self._repeats[path, trans, b.shape, strides, b.dtype] = launch, b_layout
        return deliver(x, b, out)

    def repeat(self, path: str, trans: int, b: Array) -> Array | None:
        """A fast `apply` for a CuPy b with the shape, strides and type of an earlier one, or else None.

        Python's overhead is what limits a chain of small solves.
        """
        if type(b) is not cp.ndarray or not (known := self._repeats.get((path, trans, b.shape, b.strides, b.dtype))):
            return None
        cuda, memory = cp.cuda, b.data
        if not memory.device_id == cuda.runtime.getDevice() == self._device:
            return None
        size = b.nbytes
        x, scratch = cuda.alloc(size), cuda.alloc(_SLOTS * size)
        known[0](memory.ptr, x.ptr, scratch.ptr, *known[1])
        return cp.ndarray(b.shape, self._dtype, x, None, "F")

    def _prepare(self, path: str, trans: int, columns: int) -> tuple[Replay, bool]:
        program = paths.program(path, trans, self.arrays[2] is not None)
        words = [len(program.steps), program.pivot_before, program.pivot_after]
        words += [word for step in program.steps for word in (*step.triangle, *step[1:])]
        packed = np.zeros(_PROGRAM_WORDS, np.int32)
        packed[: len(words)] = words

        single, narrow, wide = _SHAPES[self._dtype.char]
        strips = blocks(self._n, _STRIP)
        fills_gpu = strips * blocks(columns, wide[0]) >= cp.cuda.Device().attributes["MultiProcessorCount"]
        width, warps, _ = shape = single if columns == 1 else wide if columns > narrow[0] and fills_gpu else narrow
        kernel = KERNELS[_name(self._dtype.char, shape)]
        grid = min(strips * blocks(columns, width), resident_blocks(kernel, warps * _WARP))
        arrays = [0 if array is None else array.data.ptr for array in self.arrays]
        launch = Launch(kernel, (grid,), (_WARP, warps), packed, *arrays, np.int32(self._n), cooperative=True)
        prepared = self._launches[path, trans, columns] = Replay([(launch, _ARGUMENTS)]), program.pivot_before
        return prepared
