"""Moves a large pageable array over PCIe at close to pinned speed.

The GPU can access only pinned memory, and one thread fills that at a fifth of PCIe's rate. So several threads each
stage one piece at a time through their own pinned buffer, and one thread's memcpy overlaps another's transfer.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import suppress
from functools import cache

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.pinned import STAGING_BYTES, borrow

SMALLEST = 2**24  # bytes; below this, waking threads takes longer than they save
_PIECE = 2**22
_THREADS = min(len(os.sched_getaffinity(0)), STAGING_BYTES // _PIECE)
_TO_GPU, _TO_HOST = 1, 2  # cudaMemcpyKind

Piece = tuple[np.ndarray, int, int]
"""A part of the host array, its address on the GPU, and its row pitch there in bytes (0 if it is contiguous)."""

Copied = Callable[[int, int], None]
"""Takes the address on the GPU and the bytes of a piece that has crossed."""


def send(host: np.ndarray, device: Array, lower_only: bool = False) -> None:
    """Copies into a contiguous array of any type, and waits. `lower_only` skips a matrix's upper triangle."""
    _move(_triangle_pieces(host, device) if lower_only else _array_pieces(host, device), device.dtype, _TO_GPU)


def send_and_tell(host: np.ndarray, device: Array, arrived: Callable[[int], None]) -> None:
    """As `send`. After each piece one thread at a time calls `arrived`, with the bytes that have come without a gap."""
    lock, ends, reached = threading.Lock(), {}, device.data.ptr

    def copied(address: int, nbytes: int) -> None:
        nonlocal reached
        with lock:
            ends[address] = address + nbytes
            while reached in ends:
                reached = ends.pop(reached)
            arrived(reached - device.data.ptr)

    _move(_array_pieces(host, device), device.dtype, _TO_GPU, copied)


def receive(device: Array, host: np.ndarray) -> None:
    """Copies from a contiguous array, and waits. A new host array's page faults are spread over the threads too."""
    _move(_array_pieces(np.asarray(host), device), device.dtype, _TO_HOST)


def _array_pieces(host: np.ndarray, device: Array) -> Iterator[Piece]:
    rows = host if device.flags.c_contiguous else host.T
    address = device.data.ptr
    for part in _parts(rows.reshape(-1) if rows.flags.c_contiguous else rows, _PIECE // device.itemsize):
        yield part, address, 0
        address += part.size * device.itemsize


def _parts(array: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """Views of at most `limit` elements, which cover the array in C order."""
    if count := limit // (array.size // len(array)):
        yield from (array[start : start + count] for start in range(0, len(array), count))
    else:
        yield from (part for row in array for part in _parts(row, limit))


def _triangle_pieces(host: np.ndarray, device: Array) -> Iterator[Piece]:
    n, itemsize = len(host), device.itemsize
    count = max(min(_PIECE // (n * itemsize), n // 8), 1)
    for start in range(0, n, count):
        stop, corner = start + count, device.data.ptr + start * n * itemsize
        if device.flags.c_contiguous:
            yield host[start:stop, :stop], corner, n * itemsize
        else:
            yield host.T[start:stop, start:], corner + start * itemsize, n * itemsize


@cache
def _workers() -> futures.Executor:
    return futures.ThreadPoolExecutor(_THREADS, "gonogo-staging")


def _move(pieces: Iterator[Piece], dtype: np.dtype, kind: int, copied: Copied | None = None) -> None:
    listed = list(pieces)
    queue, device = iter(listed), cp.cuda.runtime.getDevice()
    cp.cuda.get_current_stream().synchronize()  # earlier work may still use this memory
    helpers = []
    with suppress(RuntimeError):  # once the main thread has ended, pools take no work, and this thread does it all
        for _ in range(min(_THREADS, len(listed)) - 1):
            helpers.append(_workers().submit(_copy_pieces, queue, dtype, kind, device, copied))
    try:
        _copy_pieces(queue, dtype, kind, device, copied)
    finally:
        futures.wait(helpers)
    for helper in helpers:
        helper.result()


def _copy_pieces(queue: Iterator[Piece], dtype: np.dtype, kind: int, device: int, copied: Copied | None) -> None:
    runtime, stream = cp.cuda.runtime, cp.cuda.Stream.ptds.ptr  # the per-thread default stream
    runtime.setDevice(device)
    if (buffer := borrow((_PIECE,), np.uint8, staging=True)) is None:
        buffer = np.empty(_PIECE, np.uint8)
    host = buffer.ctypes.data
    for part, gpu, pitch in queue:
        staged: np.ndarray = np.ndarray(part.shape, dtype, buffer)
        if kind == _TO_GPU:
            np.copyto(staged, part, "unsafe")
        if pitch:
            width = staged.nbytes // len(staged)
            runtime.memcpy2DAsync(gpu, pitch, host, width, width, len(staged), kind, stream)
        else:
            runtime.memcpyAsync(*((gpu, host) if kind == _TO_GPU else (host, gpu)), staged.nbytes, kind, stream)
        runtime.streamSynchronize(stream)
        if kind == _TO_HOST:
            np.copyto(part, staged)
        if copied:
            copied(gpu, staged.nbytes)
