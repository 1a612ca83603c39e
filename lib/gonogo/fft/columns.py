"""Scaled complex transforms whose last pass is our own kernel, so that the scaling costs no pass over memory.

cuFFT transforms the rows and the kernel the columns. A long 1D signal is viewed as a matrix (the four-step FFT).
"""

from functools import lru_cache
from pathlib import Path

import numpy as np

from gonogo.fft.layout import Layout
from gonogo.fft.plans import Shape
from gonogo.gpu.kernels import C_TYPES, Kernels, blocks
from gonogo.gpu.launch import Launch

_POINTS = 16
# Columns per thread block, by type and column length.
_COLUMNS = {
    "F": {256: 16, 512: 16, 1024: 8, 2048: 4, 4096: 4},
    "D": {256: 8, 512: 8, 1024: 4, 2048: 4, 4096: 2},
}
SMALLEST = 2**23  # bytes; below this, a separate scaling pass runs in L2 and costs only its launch
_MAX_ROW_LENGTH = 4096  # for a 1D signal: cuFFT needs more than one pass for longer rows


def _name(char: str, length: int) -> str:
    return f"transform_columns<{C_TYPES[char.lower()]}, {length}, {_COLUMNS[char][length]}>"


KERNELS = Kernels(
    Path(__file__).with_suffix(".cu"), [_name(char, n) for char in _COLUMNS for n in _COLUMNS[char]], singly=True
)


def _row_count(points: int, lengths: list[int]) -> int:
    """The number of rows that makes a 1D signal's matrix most nearly square, or 0 if none fits."""
    fitting = [rows for rows in lengths if points % rows == 0 and points // rows <= _MAX_ROW_LENGTH]
    return min(fitting, key=lambda rows: rows + points // rows, default=0)


@lru_cache(maxsize=64)
def passes(layout: Layout, device: int) -> tuple[Shape, Launch] | None:
    """cuFFT's plan for the rows and the launch for the columns, or None if the shape or the GPU does not suit."""
    lengths, batch, char = layout.plan.lengths, layout.plan.batch, layout.source_type.char
    is_1d = len(lengths) == 1
    length = _row_count(lengths[0], list(_COLUMNS[char])) if is_1d else lengths[0]
    if len(lengths) > 2 or length not in _COLUMNS[char] or (is_1d and batch > 1):
        return None
    width, columns = lengths[-1] // length if is_1d else lengths[-1], _COLUMNS[char][length]
    launch = Launch(
        KERNELS[_name(char, length)],
        (batch * blocks(width, columns),),
        (columns, length // _POINTS),
        np.int32(width),
        np.int32(is_1d),
        1.0 if layout.kind == "fft" else -1.0,
        layout.factor,
        shared=(length + length // _POINTS) * columns * np.dtype(char).itemsize,
    )
    return (Shape((width,), batch * length, 2 * char, is_1d), launch) if launch.fits() else None
