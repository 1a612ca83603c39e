"""Pinned (page-locked) host memory, which the GPU accesses at full PCIe speed and without page faults."""

import ctypes
import math
import mmap
import os
import re
import threading
import weakref
from collections import defaultdict, deque
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gonogo.gpu.device import cp

STAGING_BYTES = 2**25
_MIN_BLOCK_BYTES = 2**12
_PORTABLE_AND_MAPPED, _HOST_MEMORY = 3, 1  # flags of cudaHostRegister, and a type of cudaPointerGetAttributes
# Since Linux 5.9, `fork` gives the child its copy of a pinned page at once. Before, the parent's next write would move
# its own page, and leave the GPU with the old one.
_FORK_COPIES_PINNED = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 9)


def empty_pinned(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64, order: str = "C") -> np.ndarray:
    """A NumPy array in page-locked memory, for a caller to hold and pass as input or as `out`."""
    cp.cuda.Device()  # raises a clear error if there is no GPU
    return import_module("cupyx").empty_pinned(shape, dtype, order)


def is_pinned(array: np.ndarray) -> bool:
    """Whether a kernel can use the array's own address."""
    if array.base is None:
        return False
    found = cp.cuda.runtime.pointerGetAttributes(array.ctypes.data)
    return found.type == _HOST_MEMORY and found.devicePointer == found.hostPointer


class _Block:
    """Pinned memory that is private, as NumPy's own is. What cudaHostAlloc gives, a forked child would share."""

    def __init__(self, size: int) -> None:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with suppress(OSError):  # huge pages are quicker to pin, where the system has them
            memory.madvise(mmap.MADV_HUGEPAGE)
        self.memory, self.ptr = memory, np.frombuffer(memory, np.uint8).ctypes.data
        cp.cuda.runtime.hostRegister(self.ptr, size, _PORTABLE_AND_MAPPED)
        self.unpin = weakref.finalize(self, _unpin, self.ptr, os.getpid(), memory)
        self.unpin.atexit = False  # at exit CUDA may be gone
        _blocks.add(self)


def _unpin(pointer: int, process: int, memory: mmap.mmap) -> None:
    if os.getpid() == process:  # a forked child cannot use CUDA
        cp.cuda.runtime.hostUnregister(pointer)


def _before_fork() -> None:
    if _blocks and not _FORK_COPIES_PINNED:
        with suppress(RuntimeError):  # a child that forks again has nothing pinned
            cp.cuda.runtime.deviceSynchronize()
        for block in list(_blocks):
            block.unpin()


_blocks: weakref.WeakSet[_Block] = weakref.WeakSet()
os.register_at_fork(before=_before_fork)


class _Pool:
    """Reuses pinned blocks, since pinning takes milliseconds. It holds at most `limit` bytes, in use or free."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held = limit, 0
        self.free: defaultdict[int, deque[Any]] = defaultdict(deque)
        self._lock = threading.Lock()

    def take(self, size: int) -> Any:
        with self._lock:
            same_size = self.free[size]
            while same_size and self.held <= self.limit:
                if (block := same_size.pop()).unpin.alive:
                    return block
                self.held -= size
            in_use = self.held - sum(other * len(blocks) for other, blocks in self.free.items())
            self._release(self.limit - size if in_use + size <= self.limit else self.limit)
            if self.held + size > self.limit or not cp.cuda.Device().attributes["CanUseHostPointerForRegisteredMem"]:
                return None
            try:
                block = _Block(size)
            except (OSError, cp.cuda.runtime.CUDARuntimeError):  # the system refuses to pin more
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
