"""Lets `scipy.fft.set_backend(gonogo.fft)` send SciPy's transforms to the GPU."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from gonogo.fft import transforms
from gonogo.gpu.device import on_gpu, why_no_gpu

SMALLEST = 2**14  # points; below this, SciPy is faster than a round trip to the GPU
_ONE_AXIS = {"fft": transforms.fft, "ifft": transforms.ifft, "rfft": transforms.rfft, "irfft": transforms.irfft}
_TWO_AXES = {"fft": transforms.fft2, "ifft": transforms.ifft2}
_signature = cache(inspect.signature)


def _as_sequence(value: Any) -> Any:
    return (value,) if isinstance(value, int | np.integer) else value


def dispatch(method: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
    """Our result, or else that of the user's other backends, or else SciPy's."""
    import scipy.fft

    import gonogo.fft

    x = args[0] if args else kwargs.get("x")
    if (result := _transform(method, x, args, kwargs)) is not NotImplemented or on_gpu(x):
        return result
    # Returning NotImplemented would be an error under only=True, and where we are the global backend.
    with scipy.fft.skip_backend(gonogo.fft), suppress(NotImplementedError):
        return method(*args, **kwargs)
    with scipy.fft.set_backend("scipy", only=True):
        return method(*args, **kwargs)


def _transform(method: Callable[..., Any], x: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """The GPU's result, or NotImplemented."""
    name = method.__name__.rstrip("2n")
    suitable = on_gpu(x) or (type(x) is np.ndarray and x.size >= SMALLEST)
    if name not in _ONE_AXIS or not suitable or x.dtype.char not in "?bBhHiIlLqQefdFD" or why_no_gpu():
        return NotImplemented

    bound = _signature(method).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    if given.get("plan") is not None:
        return NotImplemented
    sizes, axes = (_as_sequence(given[key]) for key in (("n", "axis") if "n" in given else ("s", "axes")))
    if axes is None:
        axes = range(-(x.ndim if sizes is None else len(sizes)), 0)
    try:
        if len(axes) == 1 and (sizes is None or len(sizes) == 1):
            return _ONE_AXIS[name](x, None if sizes is None else sizes[0], axes[0], given["norm"])
        if len(axes) == 2 and name in _TWO_AXES:
            return _TWO_AXES[name](x, sizes, axes, given["norm"])
    except (ValueError, MemoryError):  # SciPy either can do it, or has an error of its own for it
        if on_gpu(x):
            raise
    return NotImplemented
