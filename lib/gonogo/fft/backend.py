"""Lets `scipy.fft.set_backend(gonogo.fft)` send SciPy's transforms to the GPU."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gonogo.fft import transforms
from gonogo.gpu.device import on_gpu, why_no_gpu

SMALLEST = 2**14  # points; below this, SciPy is faster than a round trip to the GPU
_COVERED = {kind + rank for kind in ("fft", "ifft", "rfft", "irfft") for rank in ("", "2", "n")}
_signature = cache(inspect.signature)


def _as_sequence(value: Any) -> Any:
    return (value,) if isinstance(value, int | np.integer) else value


def dispatch(method: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
    """Our result, or else that of the user's other backends, or else SciPy's."""
    import scipy.fft

    x = args[0] if args else kwargs.get("x")
    if (result := _transform(method, x, args, kwargs)) is not NotImplemented or on_gpu(x):
        return result
    # Returning NotImplemented would be an error under only=True, and where we are the global backend.
    with scipy.fft.skip_backend(sys.modules["gonogo.fft"]), suppress(NotImplementedError):
        return method(*args, **kwargs)
    with scipy.fft.set_backend("scipy", only=True):
        return method(*args, **kwargs)


def _transform(method: Callable[..., Any], x: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """The GPU's result, or NotImplemented."""
    name = method.__name__
    suitable = on_gpu(x) or (type(x) is np.ndarray and x.size >= SMALLEST)
    if name not in _COVERED or not suitable or x.dtype.char not in "?bBhHiIlLqQefdFD" or why_no_gpu():
        return NotImplemented

    bound = _signature(method).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    if given.get("plan") is not None:
        return NotImplemented
    try:
        if "n" in given:
            return getattr(transforms, name)(x, given["n"], given["axis"], given["norm"])
        sizes, axes = _as_sequence(given["s"]), _as_sequence(given["axes"])
        if x.ndim and (axes is None or normalize_axis_tuple(axes, x.ndim)):  # SciPy refuses a repeated axis
            return getattr(transforms, name)(x, sizes, axes, given["norm"])
    except (ValueError, MemoryError):  # SciPy either can do it, or has an error of its own for it
        if on_gpu(x):
            raise
    return NotImplemented
