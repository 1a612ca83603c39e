"""Moves arrays between the host and the GPU, on CuPy's current stream."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gonogo.gpu import staging
from gonogo.gpu.calls import call, refuse_capture
from gonogo.gpu.device import Array, cp, on_gpu
from gonogo.gpu.phases import phase
from gonogo.gpu.pinned import borrow, is_pinned

_SMALL_BYTES = 2**16  # these cross PCIe in the time of a kernel launch
_PARTS = 4  # in which work follows an upload. More would be too small to fill the GPU
_PROCESS = os.getpid()  # a forked child cannot use CUDA


def order_of(array: Array) -> str:
    return "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"


def _contiguous(array: Array, order: str) -> bool:
    return array.flags.c_contiguous if order == "C" else array.flags.f_contiguous


def as_array(value: Any, name: str) -> Array:
    """A NumPy or CuPy array of numbers, without a copy where `value` is one already."""
    if not on_gpu(array := value):
        array = np.asarray(value)
    elif array.data.device_id != cp.cuda.runtime.getDevice() and array.size:
        raise ValueError(f"{name} is on GPU {array.device.id}, but the current GPU is {cp.cuda.runtime.getDevice()}")
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must be a dense array of numbers, not {type(value).__name__} of {array.dtype}")
    return array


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
def to_gpu(array: Array, dtype: DTypeLike, order: str = "", lower_only: bool = False) -> Array:
    """`array` on the GPU with this type; the array itself if it is that already.

    `order` and `lower_only` apply to an upload. The array may be read asynchronously: keep it until synchronized.
    """
    if on_gpu(array):
        return array if array.dtype == dtype else array.astype(dtype)
    order = order or order_of(array)
    copy, stream = cp.ndarray(array.shape, dtype, order=order), cp.cuda.get_current_stream()
    matches = array.dtype == dtype and _contiguous(array, order)
    if copy.nbytes >= staging.SMALLEST and not (matches and is_pinned(array)):
        staging.send(array, copy, lower_only)
    elif copy.nbytes:
        host = array if matches else np.array(array, dtype, order=order)  # type: ignore[call-overload]
        copy.data.copy_from_host_async(host.ctypes.data, host.nbytes, stream)
        if not matches:
            stream.synchronize()
    return copy


@phase("upload")
def to_gpu_while(
    array: Array, dtype: DTypeLike, count: int, work_on: Callable[[Array], Callable[[int, int], None]]
) -> Array:
    """As `to_gpu`, and calls `work_on(copy)(begin, end)` for ranges that cover the array's `count` equal items.

    On a large pageable array, work on the items that have arrived overlaps the upload of the rest.
    """
    if on_gpu(array) or array.nbytes < staging.SMALLEST or is_pinned(array):
        work_on(copy := to_gpu(array, dtype))(0, count)
        return copy
    copy, begun = cp.ndarray(array.shape, dtype), 0
    work, stream = work_on(copy), _copy_stream(copy.device.id)  # work on the default stream would hold up the copies

    def arrived(nbytes: int) -> None:
        nonlocal begun
        ready = nbytes // (copy.nbytes // count)
        if ready > begun and (ready == count or _PARTS * (ready - begun) >= count):
            with stream:
                work(begun, ready)
            begun = ready

    try:
        staging.send_and_tell(array, copy, arrived)
    finally:
        stream.synchronize()
    return copy


@phase("upload")
def upload(array: np.ndarray) -> Array:
    """A CuPy copy of a NumPy array. The array may be changed as soon as this returns."""
    if on_gpu(array):
        raise ValueError("upload takes a NumPy array, and this one is on the GPU already")
    array = as_array(array, "The array")
    return call(_upload, array, None)


def _upload(array: np.ndarray, out: None) -> Array:
    copy = to_gpu(array, array.dtype.newbyteorder("="))
    cp.cuda.get_current_stream().synchronize()  # CUDA may still be reading the array, even a pageable one
    return copy


@phase("download")
def to_host(array: Array, out: np.ndarray | None = None) -> np.ndarray:
    """A copy on the host, complete when this returns.

    It is pinned unless the pool is exhausted: a new pageable array costs more in page faults than the copy takes.
    """
    order = order_of(array)
    if not _contiguous(array, order):
        array = array.copy(order)
    if out is None and (out := borrow(array.shape, array.dtype, order)) is None:
        out = np.empty(array.shape, array.dtype, order)  # type: ignore[call-overload]
    matches = _contiguous(out, order)
    if array.nbytes >= staging.SMALLEST and not (matches and is_pinned(out)):
        staging.receive(array, out)
    elif not matches:
        out[...] = to_host(array)
    elif array.nbytes:
        stream = cp.cuda.get_current_stream()
        array.data.copy_to_host_async(out.ctypes.data, array.nbytes, stream)
        stream.synchronize()
    return out


@phase("upload")
def readable(array: Array, dtype: DTypeLike, order: str = "C") -> Array:
    """`array` with this type and order where a kernel can read it: on the GPU, or pinned if it is on the host."""
    matches = array.dtype == dtype and _contiguous(array, order)
    if on_gpu(array):
        return array if matches else array.astype(dtype, order=order)
    if matches and array.flags.aligned and is_pinned(array):
        return array
    if array.nbytes >= staging.SMALLEST or (staged := borrow(array.shape, dtype, order)) is None:
        return to_gpu(array, dtype, order)
    staged[...] = array
    return staged


def writable(shape: tuple[int, ...], dtype: DTypeLike, source: Array, out: Array | None, order: str = "C") -> Array:
    """An array for a kernel's result in this order: `out` itself if possible, else the cheapest for `deliver`."""
    if out is not None and _contiguous(out, order) and (on_gpu(out) or (out.flags.aligned and is_pinned(out))):
        return out
    pinned = None if on_gpu(source) else borrow(shape, dtype, order)
    return cp.ndarray(shape, dtype, order=order) if pinned is None else pinned


def deliver(result: Array, source: Array, out: Array | None) -> Array:
    """Returns a result that the GPU may still be writing: in `out` if given, and on the host if `source` is."""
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


def duplicate(array: Array, order: str) -> Array:
    """`array.copy(order)` on the GPU, in half of CuPy's time if the array is already in that order."""
    if not (_contiguous(array, order) and array.size):
        return array.copy(order)
    copy = cp.ndarray(array.shape, array.dtype, order=order)
    copy.data.copy_from_device_async(array.data, array.nbytes)
    return copy


@cache
def _copy_stream(device: int) -> Any:
    return cp.cuda.Stream(non_blocking=True)


class Download:
    """An asynchronous copy to the host."""

    _done: Any = None

    def __init__(self, array: Array) -> None:
        order, stream = order_of(array), cp.cuda.get_current_stream()
        done = cp.cuda.Event(disable_timing=True)
        self._host = borrow(array.shape, array.dtype, order)
        # A large copy runs on its own stream, while later work may overwrite the array. So it reads a snapshot.
        overlapped = array.nbytes > _SMALL_BYTES or self._host is None
        self._source = array if _contiguous(array, order) and not overlapped else duplicate(array, order)
        if overlapped:
            done.record(stream)
            stream = _copy_stream(array.device.id)
            stream.wait_event(done)
        if self._host is not None and array.size:
            self._source.data.copy_to_host_async(self._host.ctypes.data, array.nbytes, stream)
        done.record(stream)
        self._done = done

    @phase("download")
    def result(self) -> np.ndarray:
        """Waits for the copy, and returns it."""
        if self._done is not None:
            self._done.synchronize()
        if self._host is None:  # the pinned pool was exhausted, and a copy to pageable memory would have blocked
            with self._source.device, _copy_stream(self._source.device.id):
                self._host = to_host(self._source)
        self._done = self._source = None
        return self._host

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {"_host": self.result()}

    def __del__(self) -> None:
        if self._done is not None and os.getpid() == _PROCESS:  # neither buffer may return to its pool in mid-copy
            self._done.synchronize()


@phase("download")
def download(array: Array) -> Download:
    """Starts to copy a GPU array to the host, and returns at once. `.result()` gives the NumPy array.

    The result holds the values at this point of the current stream. Later work overlaps the copy.
    """
    return call(_download, array, None)


def _download(array: Array, out: None) -> Download:
    if not on_gpu(array):
        raise ValueError(f"download takes a CuPy array, or PyTorch's or JAX's on the GPU, not {type(array).__name__}")
    refuse_capture("A download")
    return Download(as_array(array, "The array"))
