"""cuSOLVER's dense routines for one element type, on CuPy's current stream."""

import threading
import weakref
from functools import cache
from typing import Any

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.pinned import empty_pinned

PREFIXES = {np.dtype("float32"): "s", np.dtype("float64"): "d", np.dtype("complex64"): "c", np.dtype("complex128"): "z"}
LARGEST = 46340  # the routines index with 32 bits, and 46341² passes 2³¹
_LOWER = 0


class _Handle:
    """One thread's cuSOLVER handle on one device, with the `info` status that the routines write."""

    def __init__(self, api: Any) -> None:
        self.info = cp.zeros(2, np.int32)  # one for factorizations, and one for solves, which is never read
        self.host_info = empty_pinned(1, np.int32)
        self.pointer = api.create()
        weakref.finalize(self, api.destroy, self.pointer).atexit = False  # at exit CUDA may be gone


class _Handles(threading.local):
    def __init__(self) -> None:
        self.by_device: dict[int, _Handle] = {}


_handles = _Handles()


class Routines:
    """Matrices are square and in Fortran order. Every routine works in place."""

    def __init__(self, dtype: np.dtype) -> None:
        cp.cuda.Device()  # raises a clear error if there is no GPU
        from nvmath.bindings import cusolverDn

        self._api = cusolverDn
        self._dtype = dtype
        self._potrf, self._potrf_size, self._potrs, self._getrf, self._getrf_size, self._getrs = (
            getattr(cusolverDn, PREFIXES[dtype] + name)
            for name in ("potrf", "potrf_buffer_size", "potrs", "getrf", "getrf_buffer_size", "getrs")
        )

    def open(self) -> _Handle:
        device = cp.cuda.runtime.getDevice()
        if (handle := _handles.by_device.get(device)) is None:
            handle = _handles.by_device[device] = _Handle(self._api)
        return handle

    def _handle(self) -> _Handle:
        handle = self.open()
        self._api.set_stream(handle.pointer, cp.cuda.get_current_stream().ptr)
        return handle

    @staticmethod
    def _info(handle: _Handle) -> int:
        stream = cp.cuda.get_current_stream()
        handle.info.data.copy_to_host_async(handle.host_info.ctypes.data, 4, stream)
        stream.synchronize()
        return int(handle.host_info[0])

    def potrf_workspace(self, a: Array) -> Array:
        return cp.empty(self._potrf_size(self._handle().pointer, _LOWER, len(a), a.data.ptr, len(a)), self._dtype)

    def getrf_workspace(self, a: Array) -> Array:
        return cp.empty(self._getrf_size(self._handle().pointer, len(a), len(a), a.data.ptr, len(a)), self._dtype)

    def potrf(self, a: Array, workspace: Array) -> int:
        """Factors the lower triangle and waits. Returns 0, or the 1-based index of a non-positive pivot."""
        handle, n = self._handle(), len(a)
        self._potrf(handle.pointer, _LOWER, n, a.data.ptr, n, workspace.data.ptr, workspace.size, handle.info.data.ptr)
        return self._info(handle)

    def getrf(self, a: Array, pivots: Array, workspace: Array) -> int:
        """Factors with partial pivoting and waits. Returns 0, or the 1-based index of a zero pivot."""
        handle, n = self._handle(), len(a)
        self._getrf(handle.pointer, n, n, a.data.ptr, n, workspace.data.ptr, pivots.data.ptr, handle.info.data.ptr)
        return self._info(handle)

    def potrs(self, factor: Array, b: Array) -> None:
        handle, n = self._handle(), len(factor)
        info = handle.info.data.ptr + 4
        self._potrs(handle.pointer, _LOWER, n, b.size // n, factor.data.ptr, n, b.data.ptr, n, info)

    def getrs(self, factor: Array, pivots: Array, b: Array, trans: int = 0) -> None:
        handle, n = self._handle(), len(factor)
        info = handle.info.data.ptr + 4
        self._getrs(handle.pointer, trans, n, b.size // n, factor.data.ptr, n, pivots.data.ptr, b.data.ptr, n, info)


routines = cache(Routines)
