"""Brings a matrix into the order that cuSOLVER factors."""

import threading
from pathlib import Path

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.gpu.pinned import empty_pinned

_TILE, _WARPS = 32, 8
_NAMES = {
    "f": "to_columns<float, 1>",
    "d": "to_columns<double, 1>",
    "F": "to_columns<float, 2>",
    "D": "to_columns<double, 2>",
}
KERNELS = Kernels(Path(__file__).with_suffix(".cu"), _NAMES.values())
_local = threading.local()


def to_columns(a: Array, overwrite: bool, lower_only: bool) -> tuple[Array, np.ndarray]:
    """`a` in Fortran order, in its own memory if `overwrite` allows, and a flag for NaN or infinity.

    The flag is valid once the stream has been waited for. It lives in pinned memory, which the kernel
    writes directly, so it costs no launch or copy of its own.
    """
    n = len(a)
    if overwrite and a.flags.f_contiguous:
        columns = a
    elif overwrite and a.flags.c_contiguous:
        columns = a.T
    else:
        columns = cp.empty((n, n), a.dtype, "F")
    if not hasattr(_local, "flag"):
        _local.flag = empty_pinned(1, np.int32)
    flag = _local.flag
    flag[0] = 0
    tiles = blocks(n, _TILE)
    row_step, column_step = a.strides[0] // a.itemsize, a.strides[1] // a.itemsize
    KERNELS[_NAMES[a.dtype.char]](
        (tiles, tiles), (_TILE, _WARPS), (a, row_step, column_step, columns, n, lower_only, flag.ctypes.data)
    )
    return columns, flag
