"""Pointers for the CPU's compiled loops. Unlike a slice, one costs nothing to make and has no negative index to check.

Numba's disk cache notices changes only in a function's own file: after editing this one, delete `__pycache__`.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

# Without reference counts, threads that use the same arrays do not contend for them.
_OPTIONS = {"fastmath": {"contract"}, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
step = numba.njit(cache=True, nogil=True, **_OPTIONS)
small_step = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)  # only for compiled callers


def addresses_of(arrays: Sequence[np.ndarray]) -> list[int]:
    """For `doubles_at`. The caller keeps the arrays alive."""
    if not all(array.dtype == np.float64 and array.flags.c_contiguous for array in arrays):
        raise ValueError("The arrays must be contiguous, in double precision")
    return [array.ctypes.data for array in arrays]


@intrinsic
def doubles_at(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.float64)(numba.int64), emit


@intrinsic
def at(_: Any, values: Any, offset: Any) -> Any:
    """The place `offset` elements into a contiguous array, or beyond a pointer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = arguments[0]
        if isinstance(values, numba.types.Array):
            start = context.make_array(values)(context, builder, start).data
        return builder.gep(start, [arguments[1]])

    return numba.types.CPointer(values.dtype)(values, numba.int64), emit
