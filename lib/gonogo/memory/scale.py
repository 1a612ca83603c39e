"""One pass over memory, with almost no arithmetic."""

from pathlib import Path

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.gpu.transfer import as_array, deliver, to_gpu

_THREADS, _ITEMS = 256, 4
KERNELS = Kernels(Path(__file__).with_suffix(".cu"), ["scale"])


def scale(x: Array, factor: float) -> Array:
    """factor · x for a float32 array. NumPy in gives NumPy out."""
    x = as_array(x, "x")
    if x.dtype != np.float32:
        raise ValueError(f"scale takes float32, not {x.dtype}")
    source = to_gpu(x, np.float32)
    if not source.flags.c_contiguous:
        source = source.copy()
    y = cp.empty(x.shape, np.float32)
    if x.size:
        KERNELS["scale"]((blocks(x.size, _THREADS * _ITEMS),), (_THREADS,), (source, y, x.size, float(factor)))
    return deliver(y, x, None)
