"""Copies a matrix into Fortran (column-major) order, which cuSOLVER needs."""

from pathlib import Path

from gonogo.gpu.device import Array
from gonogo.gpu.kernels import C_TYPES, Kernels, blocks

_TILE, _WARPS = 32, 8
_NAMES = {char: f"to_columns<{C_TYPES[char.lower()]}, {2 if char in 'FD' else 1}>" for char in "fdFD"}
KERNELS = Kernels(Path(__file__).with_suffix(".cu"), _NAMES.values())


def to_columns(a: Array, columns: Array, lower_only: bool, not_finite: int) -> None:
    """Copies into Fortran order, in place if both share their memory. NaN or infinity sets the flag at `not_finite`."""
    n = len(a)
    tiles = blocks(n, _TILE)
    row_stride, column_stride = a.strides[0] // a.itemsize, a.strides[1] // a.itemsize
    KERNELS[_NAMES[a.dtype.char]](
        (tiles, tiles), (_TILE, _WARPS), (a, row_stride, column_stride, columns, n, lower_only, not_finite)
    )
