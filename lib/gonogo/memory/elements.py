"""The element types that the memory kernels take."""

import numpy as np
from numpy.typing import DTypeLike

# Signed integers run as unsigned ones: the bits are the same, and overflow is then defined.
C_TYPES = {
    "uint32": "unsigned",
    "int32": "unsigned",
    "uint64": "unsigned long long",
    "int64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}
_BY_DTYPE = {np.dtype(name): c_type for name, c_type in C_TYPES.items()}


def c_type(dtype: DTypeLike) -> str:
    try:
        return _BY_DTYPE[np.dtype(dtype)]
    except KeyError:
        raise ValueError(f"The memory kernels take {', '.join(C_TYPES)}, not {np.dtype(dtype)}") from None
