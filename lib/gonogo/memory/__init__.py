"""Memory-bound kernels."""

import numpy as np
from numpy.typing import DTypeLike

from gonogo.gpu import kernels

# Signed integers run as unsigned ones: the bits are the same, and overflow is then defined.
C_TYPES = {
    name: kernels.C_TYPES[np.dtype(f"u{name}" if name.startswith("int") else name).char]
    for name in ("uint32", "int32", "uint64", "int64", "float32", "float64")
}
_BY_DTYPE = {np.dtype(name): c_type for name, c_type in C_TYPES.items()}


def c_type(dtype: DTypeLike) -> str:
    try:
        return _BY_DTYPE[np.dtype(dtype)]
    except KeyError:
        raise ValueError(f"The memory kernels take {', '.join(C_TYPES)}, not {np.dtype(dtype)}") from None
