"""Page-locked host memory, which the GPU reaches at the link's full speed and without page faults."""

import ctypes
import math
import threading
from collections import deque
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gonogo.gpu.device import cp

LIMIT = 2**30
_SMALLEST = 2**12
_PORTABLE = _HOST_MEMORY = 1  # a flag of cudaHostAlloc, and a type of cudaPointerGetAttributes


def empty_pinned(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64, order: str = "C") -> np.ndarray:
    """A NumPy array in page-locked memory, for a caller to hold and pass as input or as `out`."""
    cp.cuda.Device()  # says why, if there is no GPU
    return import_module("cupyx").empty_pinned(shape, dtype, order)


def is_pinned(array: np.ndarray) -> bool:
    return array.base is not None and cp.cuda.runtime.pointerGetAttributes(array.ctypes.data).type == _HOST_MEMORY


class _Pool:
    """Blocks for staging and for results, LIMIT bytes at most, lent or free. Locking memory takes milliseconds."""

    def __init__(self) -> None:
        self.held = 0
        self.free: dict[int, deque[Any]] = {}
        self._lock = threading.Lock()

    def take(self, size: int) -> Any:
        with self._lock:
            if own := self.free.setdefault(size, deque()):
                return own.pop()
            if self.held + size - sum(other * len(blocks) for other, blocks in self.free.items()) > LIMIT:
                return None
            for other, blocks in self.free.items():
                while blocks and self.held + size > LIMIT:
                    blocks.pop()
                    self.held -= other
            try:
                block = cp.cuda.PinnedMemory(size, _PORTABLE)
            except cp.cuda.runtime.CUDARuntimeError:  # the system will lock no more
                return None
            self.held += size
            return block


_pool = _Pool()


class _Loan:
    """It hangs on a borrowed array's memory, and gives the block back when the last view of that is gone."""

    def __init__(self, block: Any, home: deque[Any]) -> None:
        self._block, self._home = block, home

    def __del__(self) -> None:
        self._home.append(self._block)


def borrow(shape: tuple[int, ...], dtype: DTypeLike, order: str = "C") -> np.ndarray | None:
    """A pinned array that is the caller's for as long as it is held, or None if the pool is all lent."""
    size = max(1 << (math.prod(shape) * np.dtype(dtype).itemsize - 1).bit_length(), _SMALLEST)
    if (block := _pool.take(size)) is None:
        return None
    memory = (ctypes.c_char * size).from_address(block.ptr)
    memory.loan = _Loan(block, _pool.free[size])  # type: ignore[attr-defined]
    return np.ndarray(shape, dtype, memory, order=order)  # type: ignore[arg-type]
