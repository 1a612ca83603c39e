"""One pass over memory, with almost no arithmetic."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.gpu.transfer import as_array, deliver, to_gpu
from gonogo.memory import C_TYPES, c_type

_THREADS, _BYTES_PER_THREAD = 256, 16
_NAMES = {name: f"scale<{name}>" for name in C_TYPES.values()}
KERNELS = Kernels(Path(__file__).with_suffix(".cu"), _NAMES.values())


def scale(x: Array, factor: float) -> Array:
    """factor · x in the type of x, where integers wrap around. NumPy in gives NumPy out."""
    x = as_array(x, "x")
    dtype = x.dtype
    name, scalar = _NAMES[c_type(dtype)], _as_scalar(factor, dtype)
    source = to_gpu(x, dtype)
    if not source.flags.c_contiguous:
        source = source.copy()
    y = cp.empty(x.shape, dtype)
    if x.size:
        KERNELS[name]((blocks(x.nbytes, _THREADS * _BYTES_PER_THREAD),), (_THREADS,), (source, y, x.size, scalar))
    return deliver(y, x, None)


def _as_scalar(factor: float, dtype: np.dtype) -> np.generic:
    if dtype.kind == "f":
        return dtype.type(factor)
    with suppress(OverflowError, ValueError):
        if int(factor) == factor:
            return dtype.type(int(factor))
    raise ValueError(f"An array of {dtype} cannot be scaled by {factor}")
