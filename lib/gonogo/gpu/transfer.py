"""Moves arrays between the host and the GPU, on CuPy's current stream."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gonogo.gpu.device import Array, cp, on_gpu
from gonogo.gpu.phases import phase
from gonogo.gpu.pinned import borrow, is_pinned


def order_of(array: Array) -> str:
    return "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"


def as_array(value: Any, name: str) -> Array:
    """A NumPy or CuPy array of numbers, without a copy where `value` is one already."""
    array = value if on_gpu(value) else np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must be a dense array of numbers, not {type(value).__name__} of {array.dtype}")
    return array


@phase("upload")
def upload(array: np.ndarray, dtype: DTypeLike) -> Array:
    """A copy on the GPU. The caller holds `array` and waits before it returns: a pinned one is read later."""
    order = order_of(array)
    host = np.asarray(array, dtype, order)  # type: ignore[call-overload]
    copy = cp.empty(host.shape, dtype, order)
    stream = cp.cuda.get_current_stream()
    copy.data.copy_from_host_async(host.ctypes.data, host.nbytes, stream)
    if host is not array:
        stream.synchronize()
    return copy


def to_gpu(array: Array, dtype: DTypeLike) -> Array:
    """`array` on the GPU with this type; the array itself if it is that already."""
    if not on_gpu(array):
        return upload(array, dtype)
    return array if array.dtype == dtype else array.astype(dtype)


def _host_like(array: Array) -> np.ndarray:
    """Pinned while the pool lasts: a new ordinary array costs more in page faults than the copy takes."""
    layout = array.shape, array.dtype, order_of(array)
    pinned = borrow(*layout)
    return np.empty(*layout) if pinned is None else pinned  # type: ignore[call-overload]


@phase("download")
def to_host(array: Array, out: np.ndarray | None = None) -> np.ndarray:
    """A copy on the host, complete when this returns."""
    if out is None:
        out = _host_like(array)
    if out.flags.c_contiguous or out.flags.f_contiguous:
        array.get(out=out)
    else:
        out[...] = array.get()
    return out


def check_out(out: Array, source: Array, shape: tuple[int, ...], dtype: DTypeLike) -> None:
    """Refuses an `out` argument that cannot take the result, before any work is done."""
    if not (on_gpu(out) or isinstance(out, np.ndarray)):
        raise ValueError(f"out must be a NumPy or CuPy array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(f"out must have shape {shape} and type {np.dtype(dtype)}, not {out.shape} and {out.dtype}")
    if on_gpu(out) != on_gpu(source):
        raise ValueError("out must be where the input is: NumPy for NumPy, CuPy for CuPy")
    if not on_gpu(out) and not out.flags.writeable:
        raise ValueError("out is read-only")


@phase("upload")
def readable(array: Array, dtype: DTypeLike) -> Array:
    """`array` with this type in C order where a kernel can read it: on the GPU, or pinned if it is on the host."""
    fits = array.dtype == dtype and array.flags.c_contiguous
    if on_gpu(array):
        return array if fits else array.astype(dtype, order="C")
    if fits and array.flags.aligned and is_pinned(array):
        return array
    if (staged := borrow(array.shape, dtype)) is None:
        return upload(np.array(array, dtype, order="C"), dtype)
    staged[...] = array
    return staged


def writable(shape: tuple[int, ...], dtype: DTypeLike, source: Array, out: Array | None) -> Array:
    """Where a kernel can write a result in C order so that `deliver` has least left to do."""
    if out is not None and out.flags.c_contiguous and (on_gpu(out) or (out.flags.aligned and is_pinned(out))):
        return out
    pinned = None if on_gpu(source) else borrow(shape, dtype)
    return cp.empty(shape, dtype) if pinned is None else pinned


def deliver(result: Array, source: Array, out: Array | None) -> Array:
    """Hands over what the GPU is writing: in `out` if given, and on the side where `source` is."""
    if not on_gpu(source):
        return to_host(result, out) if on_gpu(result) else _collect(result, out)
    if out is None or out is result:
        return result
    cp.copyto(out, result)
    return out


@phase("download")
def _collect(pinned: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    cp.cuda.get_current_stream().synchronize()
    if out is None or out is pinned:
        return pinned
    out[...] = pinned
    return out


@cache
def _copy_stream(device: int) -> Any:
    return cp.cuda.Stream(non_blocking=True)


class Download:
    """A copy to the host that is under way."""

    _done: Any = None

    def __init__(self, array: Array) -> None:
        # The copy runs beside later work, which may overwrite the array, so it reads a snapshot.
        self._snapshot = array.copy(order_of(array))
        self._host = _host_like(self._snapshot)
        stream = _copy_stream(array.device.id)
        done = cp.cuda.Event(disable_timing=True)
        done.record()
        stream.wait_event(done)
        self._snapshot.data.copy_to_host_async(self._host.ctypes.data, array.nbytes, stream)
        done.record(stream)
        self._done = done

    @phase("download")
    def result(self) -> np.ndarray:
        """Waits for the copy, and returns it."""
        if self._done is not None:
            self._done.synchronize()
            self._done = self._snapshot = None
        return self._host

    def __del__(self) -> None:
        if self._done is not None:  # neither buffer may return to its pool in mid-copy
            self._done.synchronize()


@phase("download")
def download(array: Array) -> Download:
    """Starts to copy a CuPy array to the host, and returns at once. `.result()` gives the NumPy array.

    The result holds the values at this point of the current stream. Later work overlaps the copy.
    """
    if not on_gpu(array):
        raise ValueError(f"download takes a CuPy array, not {type(array).__name__}")
    return Download(array)
