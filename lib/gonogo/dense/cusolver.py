"""cuSOLVER's dense routines for one element type, on CuPy's current stream."""

import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numpy as np

from gonogo.gpu.calls import Turns, refuse_capture
from gonogo.gpu.device import Array, cp
from gonogo.gpu.pinned import empty_pinned

PREFIXES = {np.dtype("float32"): "s", np.dtype("float64"): "d", np.dtype("complex64"): "c", np.dtype("complex128"): "z"}
LARGEST = 46340  # the routines index with 32 bits, and 46341² passes 2³¹
_LOWER = 0


class _Handle:
    """A cuSOLVER handle, with the `info` status that the routines write.

    It has one workspace for every stream, so calls must take `turns`. A capture uses the `cublas` handle instead.
    """

    def __init__(self, api: Any) -> None:
        from nvmath.bindings import cublas

        # One for factorizations, and one for solves, which is never read. Any stream writes here, so no pool has it.
        self.info = cp.cuda.MemoryPointer(cp.cuda.Memory(8), 0)
        self.host_info = empty_pinned(1, np.int32)
        self.pointer, self.cublas, self.turns = api.create(), cublas.create(), Turns()


class _Loans(dict[int, _Handle]):
    """One thread's handles, by device. They pass to a later thread, as queued work or a graph may still use them."""

    spare: ClassVar[defaultdict[int, list[_Handle]]] = defaultdict(list)

    def __del__(self) -> None:
        for device, handle in self.items():
            self.spare[device].append(handle)


class _Handles(threading.local):
    def __init__(self) -> None:
        self.by_device = _Loans()


_handles = _Handles()


class Routines:
    """Matrices are square and in Fortran order. Every routine works in place."""

    def __init__(self, dtype: np.dtype) -> None:
        cp.cuda.Device()  # raises a clear error if there is no GPU
        from nvmath.bindings import cusolverDn

        self._api = cusolverDn
        self._dtype = dtype
        self._potrf, self._potrf_size, self._potrs, self._getrf, self._getrf_size, self._getrs, self._laswp = (
            getattr(cusolverDn, PREFIXES[dtype] + name)
            for name in ("potrf", "potrf_buffer_size", "potrs", "getrf", "getrf_buffer_size", "getrs", "laswp")
        )

    def open(self) -> _Handle:
        device = cp.cuda.runtime.getDevice()
        if (handle := _handles.by_device.get(device)) is None:
            try:
                handle = _Loans.spare[device].pop()
            except IndexError:
                refuse_capture("A thread's first solve")
                handle = _Handle(self._api)
            _handles.by_device[device] = handle
        return handle

    def _handle(self) -> _Handle:
        handle = self.open()
        self._api.set_stream(handle.pointer, cp.cuda.get_current_stream().ptr)
        return handle

    @staticmethod
    def _info(handle: _Handle) -> int:
        stream = cp.cuda.get_current_stream()
        handle.info.copy_to_host_async(handle.host_info.ctypes.data, 4, stream)
        stream.synchronize()
        return int(handle.host_info[0])

    def potrf_workspace(self, a: Array) -> Array:
        return cp.empty(self._potrf_size(self._handle().pointer, _LOWER, len(a), a.data.ptr, len(a)), self._dtype)

    def getrf_workspace(self, a: Array) -> Array:
        return cp.empty(self._getrf_size(self._handle().pointer, len(a), len(a), a.data.ptr, len(a)), self._dtype)

    def potrf(self, a: Array, workspace: Array) -> int:
        """Factors the lower triangle and waits. Returns 0, or the 1-based index of a non-positive pivot."""
        handle, n = self._handle(), len(a)
        self._potrf(handle.pointer, _LOWER, n, a.data.ptr, n, workspace.data.ptr, workspace.size, handle.info.ptr)
        if (pivot := self._info(handle)) > 1:  # it may go on past a failure, and then name a later one
            failed = np.flatnonzero(~(a.diagonal()[:pivot].get().real > 0))
            return int(failed[0]) + 1 if failed.size else pivot
        return pivot

    def getrf(self, a: Array, pivots: Array, workspace: Array, then: Callable[[], None] | None = None) -> int:
        """Factors with partial pivoting, calls `then`, and waits. Returns 0, or the 1-based index of a zero pivot."""
        handle, n = self._handle(), len(a)
        self._getrf(handle.pointer, n, n, a.data.ptr, n, workspace.data.ptr, pivots.data.ptr, handle.info.ptr)
        if then:
            then()
        return self._info(handle)

    def potrs(self, factor: Array, b: Array) -> None:
        handle, n = self._handle(), len(factor)
        info = handle.info.ptr + 4
        self._potrs(handle.pointer, _LOWER, n, b.size // n, factor.data.ptr, n, b.data.ptr, n, info)

    def getrs(self, factor: Array, pivots: Array, b: Array, trans: int = 0) -> None:
        handle, n = self._handle(), len(factor)
        info = handle.info.ptr + 4
        self._getrs(handle.pointer, trans, n, b.size // n, factor.data.ptr, n, pivots.data.ptr, b.data.ptr, n, info)

    def laswp(self, b: Array, pivots: Array, direction: int) -> None:
        """Interchanges b's rows, or with a direction of -1 undoes that. It needs no workspace."""
        n = len(pivots)
        self._laswp(self._handle().pointer, b.size // n, b.data.ptr, n, 1, n, pivots.data.ptr, direction)


routines = cache(Routines)
