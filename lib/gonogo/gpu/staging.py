"""Moves a large ordinary array over the link at close to pinned speed.

The GPU reaches only pinned memory, and one thread fills that at a fifth of the link's rate. So several threads
each take a piece at a time through a pinned buffer of their own, and one's copying overlaps another's transfer.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.pinned import STAGING_BYTES, borrow

SMALLEST = 2**24  # bytes; below this, waking threads takes longer than they save
_PIECE = 2**22
_THREADS = min(len(os.sched_getaffinity(0)), STAGING_BYTES // _PIECE)
_TO_GPU, _TO_HOST = 1, 2  # cudaMemcpyKind

Piece = tuple[np.ndarray, int, int]
"""A part of the host array, its address on the GPU, and the bytes between its rows there (0 if they adjoin)."""


def send(host: np.ndarray, device: Array, lower_only: bool = False) -> None:
    """Copies into a contiguous array of any type, and waits. `lower_only` spares a matrix's upper triangle."""
    _move(_triangle(host, device) if lower_only else _whole(host, device), device.dtype, _TO_GPU)


def receive(device: Array, host: np.ndarray) -> None:
    """Copies from a contiguous array, and waits. The threads share a new array's page faults too."""
    _move(_whole(np.asarray(host), device), device.dtype, _TO_HOST)


def _whole(host: np.ndarray, device: Array) -> Iterator[Piece]:
    rows = host if device.flags.c_contiguous else host.T
    place = device.data.ptr
    for part in _parts(rows.reshape(-1) if rows.flags.c_contiguous else rows, _PIECE // device.itemsize):
        yield part, place, 0
        place += part.size * device.itemsize


def _parts(array: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Views of at most `most` elements, which cover the array in C order."""
    if count := most // (array.size // len(array)):
        yield from (array[start : start + count] for start in range(0, len(array), count))
    else:
        yield from (part for row in array for part in _parts(row, most))


def _triangle(host: np.ndarray, device: Array) -> Iterator[Piece]:
    n, item = len(host), device.itemsize
    count = max(min(_PIECE // (n * item), n // 8), 1)
    for start in range(0, n, count):
        stop, corner = start + count, device.data.ptr + start * n * item
        if device.flags.c_contiguous:
            yield host[start:stop, :stop], corner, n * item
        else:
            yield host.T[start:stop, start:], corner + start * item, n * item


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "gonogo-staging")


def _move(pieces: Iterator[Piece], dtype: np.dtype, kind: int) -> None:
    listed: Sequence[Piece] = list(pieces)
    queue, device = iter(listed), cp.cuda.runtime.getDevice()
    cp.cuda.get_current_stream().synchronize()  # earlier work may still use this memory
    shares = [_helpers().submit(_work, queue, dtype, kind, device) for _ in range(min(_THREADS, len(listed)) - 1)]
    try:
        _work(queue, dtype, kind, device)
    finally:
        wait(shares)
    for share in shares:
        share.result()


def _work(queue: Iterator[Piece], dtype: np.dtype, kind: int, device: int) -> None:
    runtime, stream = cp.cuda.runtime, cp.cuda.Stream.ptds.ptr  # a stream for each thread
    runtime.setDevice(device)
    if (buffer := borrow((_PIECE,), np.uint8, staging=True)) is None:
        buffer = np.empty(_PIECE, np.uint8)
    start = buffer.ctypes.data
    for part, place, pitch in queue:
        staged: np.ndarray = np.ndarray(part.shape, dtype, buffer)
        if kind == _TO_GPU:
            np.copyto(staged, part, "unsafe")
        if pitch:
            width = staged.nbytes // len(staged)
            runtime.memcpy2DAsync(place, pitch, start, width, width, len(staged), kind, stream)
        else:
            runtime.memcpyAsync(*((place, start) if kind == _TO_GPU else (start, place)), staged.nbytes, kind, stream)
        runtime.streamSynchronize(stream)
        if kind == _TO_HOST:
            np.copyto(part, staged)
