"""Pinned (page-locked) host memory, which the GPU accesses at full PCIe speed and without page faults."""

import ctypes
import math
import threading
from collections import defaultdict, deque
from functools import lru_cache
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gonogo.gpu.device import cp

STAGING_BYTES = 2**25
_MIN_BLOCK_BYTES = 2**12
_PORTABLE = _HOST_MEMORY = 1  # a flag of cudaHostAlloc, and a type of cudaPointerGetAttributes


def empty_pinned(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64, order: str = "C") -> np.ndarray:
    """A NumPy array in page-locked memory, for a caller to hold and pass as input or as `out`."""
    cp.cuda.Device()  # raises a clear error if there is no GPU
    return import_module("cupyx").empty_pinned(shape, dtype, order)


def is_pinned(array: np.ndarray) -> bool:
    return array.base is not None and cp.cuda.runtime.pointerGetAttributes(array.ctypes.data).type == _HOST_MEMORY


class _Pool:
    """Reuses pinned blocks, since pinning takes milliseconds. It holds at most `limit` bytes, in use or free."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held = limit, 0
        self.free: defaultdict[int, deque[Any]] = defaultdict(deque)
        self._lock = threading.Lock()

    def take(self, size: int) -> Any:
        with self._lock:
            same_size = self.free[size]
            if same_size and self.held <= self.limit:
                return same_size.pop()
            in_use = self.held - sum(other * len(blocks) for other, blocks in self.free.items())
            self._release(self.limit - size if in_use + size <= self.limit else self.limit)
            if self.held + size > self.limit:
                return None
            try:
                block = cp.cuda.PinnedMemory(size, _PORTABLE)
            except cp.cuda.runtime.CUDARuntimeError:  # the system refuses to pin more
                return None
            self.held += size
            return block

    def resize(self, limit: int) -> None:
        with self._lock:
            self.limit = limit
            self._release(limit)

    def _release(self, down_to: int) -> None:
        for size, blocks in self.free.items():
            while blocks and self.held > down_to:
                blocks.pop()
                self.held -= size


# Staging has its own pool, so that results which a user holds cannot use up its buffers and slow every transfer.
_results, _staging = _Pool(2**30 - STAGING_BYTES), _Pool(STAGING_BYTES)


def set_pinned_limit(nbytes: int) -> int:
    """Sets how much memory gonogo may page-lock for transfers and results, and returns the earlier limit."""
    if not isinstance(nbytes, Integral) or nbytes < 0:
        raise ValueError(f"The limit must be a whole number of bytes, not {nbytes!r}")
    before = _results.limit + _staging.limit
    _staging.resize(min(STAGING_BYTES, int(nbytes) // 4))
    _results.resize(int(nbytes) - _staging.limit)
    return before


class _Loan:
    """A borrowed array's buffer. It returns its block to the free list `home` when the last view of it is gone."""

    block: Any
    home: deque[Any]

    def __del__(self) -> None:
        self.home.append(self.block)


@lru_cache(maxsize=1024)
def _block_size(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    """The array's bytes, rounded up by at most a quarter so that arrays of similar size can reuse a block."""
    exact = max(math.prod(shape) * np.dtype(dtype).itemsize, _MIN_BLOCK_BYTES)
    step = 1 << (exact.bit_length() - 3)
    return -(-exact // step) * step


@lru_cache(maxsize=256)
def _loan_type(size: int) -> Any:
    return type("Loan", (_Loan, ctypes.c_char * size), {"_type_": ctypes.c_char, "_length_": size})


def borrow(shape: tuple[int, ...], dtype: DTypeLike, order: str = "C", staging: bool = False) -> np.ndarray | None:
    """A pinned array from the pool, which the caller may keep, or None if the pool is exhausted."""
    size = _block_size(shape, dtype)  # type: ignore[arg-type]
    pool = _staging if staging else _results
    if (block := pool.take(size)) is None:
        return None
    memory = _loan_type(size).from_address(block.ptr)
    memory.block, memory.home = block, pool.free[size]
    return np.ndarray(shape, dtype, memory, 0, None, order)  # type: ignore[arg-type]
