"""Scaled complex transforms whose last pass is our own kernel, so that the scaling costs no pass over memory.

cuFFT does the rows and the kernel the columns, of a 2D array or of a long signal folded into one.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np

from gonogo.fft.layout import Layout
from gonogo.fft.plans import Shape
from gonogo.gpu.kernels import C_TYPES, Kernels, blocks
from gonogo.gpu.launch import Launch

_POINTS = 16
# The columns in a block, by type and length.
_COLUMNS = {
    "F": {256: 16, 512: 16, 1024: 8, 2048: 4, 4096: 4},
    "D": {256: 8, 512: 8, 1024: 4, 2048: 4, 4096: 2},
}
SMALLEST = 2**23  # bytes; the scaling of less runs in the cache, at the cost of a launch
_WIDEST = 4096  # of a folded signal: cuFFT needs more than one pass for longer rows


def _name(char: str, length: int) -> str:
    return f"transform_columns<{C_TYPES[char.lower()]}, {length}, {_COLUMNS[char][length]}>"


KERNELS = Kernels(
    Path(__file__).with_suffix(".cu"), [_name(char, n) for char in _COLUMNS for n in _COLUMNS[char]], singly=True
)


def _fold(points: int, lengths: list[int]) -> int:
    """The number of rows that makes a signal most nearly square, or 0."""
    fitting = [rows for rows in lengths if points % rows == 0 and points // rows <= _WIDEST]
    return min(fitting, key=lambda rows: rows + points // rows, default=0)


@lru_cache(maxsize=64)
def passes(layout: Layout, device: int) -> tuple[Shape, Launch] | None:
    """cuFFT's plan for the rows and the launch for the columns, or None if the shape or the GPU does not suit."""
    lengths, batch, char = layout.plan.lengths, layout.plan.batch, layout.source_type.char
    joined = len(lengths) == 1
    length = _fold(lengths[0], list(_COLUMNS[char])) if joined else lengths[0]
    if length not in _COLUMNS[char] or (joined and batch > 1):
        return None
    width, columns = lengths[-1] // length if joined else lengths[-1], _COLUMNS[char][length]
    launch = Launch(
        KERNELS[_name(char, length)],
        (batch * blocks(width, columns),),
        (columns, length // _POINTS),
        np.int32(width),
        np.int32(joined),
        1.0 if layout.kind == "fft" else -1.0,
        layout.factor,
        shared=(length + length // _POINTS) * columns * np.dtype(char).itemsize,
    )
    return (Shape((width,), batch * length, 2 * char, joined), launch) if launch.fits() else None
