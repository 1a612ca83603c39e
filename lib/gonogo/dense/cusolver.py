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
_LOWER, _UPPER = 0, 1
_DATA_TYPES = {"f": 0, "d": 1, "F": 4, "D": 5}  # cudaDataType


class _Handle:
    """One thread's handle on one device, with the words in which routines report."""

    def __init__(self, api: Any) -> None:
        self.info = cp.zeros(2, np.int32)  # a factorization's, then a solve's, which nobody reads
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
        cp.cuda.Device()  # says why, if there is no GPU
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
        """Factors the lower triangle and waits. Returns 0, or the pivot that is not positive, from 1."""
        handle, n = self._handle(), len(a)
        self._potrf(handle.pointer, _LOWER, n, a.data.ptr, n, workspace.data.ptr, workspace.size, handle.info.data.ptr)
        return self._info(handle)

    def getrf(self, a: Array, pivots: Array, workspace: Array) -> int:
        """Factors with partial pivoting and waits. Returns 0, or the pivot that is zero, from 1."""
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

    def trtri(self, a: Array, lower: bool, unit: bool) -> None:
        """Inverts one triangle and waits."""
        handle, n = self._handle(), len(a)
        matrix = handle.pointer, _LOWER if lower else _UPPER, int(unit), n, _DATA_TYPES[a.dtype.char], a.data.ptr, n
        device_bytes, host_bytes = self._api.xtrtri_buffer_size(*matrix)
        on_device, on_host = cp.empty(device_bytes, np.uint8), np.empty(host_bytes, np.uint8)
        self._api.xtrtri(
            *matrix, on_device.data.ptr, device_bytes, on_host.ctypes.data, host_bytes, handle.info.data.ptr
        )
        self._info(handle)


routines = cache(Routines)
