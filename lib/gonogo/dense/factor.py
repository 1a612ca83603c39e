"""Factors a matrix on the GPU: by our kernels where they fit and are faster, and otherwise by cuSOLVER."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gonogo.dense import cusolver
from gonogo.dense.columns import to_columns
from gonogo.gpu.device import Array, cp, generation
from gonogo.gpu.kernels import C_TYPES, Kernels, blocks
from gonogo.gpu.launch import Launch
from gonogo.gpu.pinned import empty_pinned

_REAL = ("f", "d")  # the kernels take no complex matrix
_HEADERS = ["instructions.cuh", "schedule.cuh"]
_WARP, _THREADS, _TILE, _PAD, _WIDTH, _SCHEDULE_WORDS = 32, 256, 64, 4, 32, 1029
_LARGEST = 8192  # a cluster of 16 blocks holds no taller panel, and it is as far as the kernels were measured
CHOLESKY = Kernels(
    Path(__file__).with_name("cholesky.cu"), [f"cholesky<{C_TYPES[t]}>" for t in _REAL], headers=_HEADERS, singly=True
)
LU = Kernels(
    Path(__file__).with_name("lu.cu"),
    [f"lu<{C_TYPES[t]}, {rows}, {cluster}>" for t in _REAL for rows in (1, 2) for cluster in ("false", "true")],
    headers=[*_HEADERS, "pivot.cuh"],
    singly=True,
)


class Factored(NamedTuple):
    """A factor in Fortran order, as LAPACK stores it."""

    factor: Array
    swaps: Array | None  # LU's row interchanges, from 1
    pivot: int  # the first that failed, from 1, or 0
    finite: bool  # whether all that was read of the matrix is


def _lu_shape(n: int) -> tuple[int, int, int] | None:
    """Rows a thread, threads a block and blocks a cluster, or None if the panel does not fit."""
    if n > _LARGEST:
        return None
    rows = 1 if n <= 2048 and not 128 < n <= 256 else 2
    threads = 128 if n <= 1024 else 256
    if generation() < 90:  # no clusters
        return (rows, threads, 1) if n <= 256 else (2, 256, 1) if n <= 512 else None
    return rows, threads, blocks(n, rows * threads)


def _lu_launch(n: int, char: str) -> Launch | None:
    if (shape := _lu_shape(n)) is None:
        return None
    rows, threads, ranks = shape
    kernel = LU[f"lu<{C_TYPES[char]}, {rows}, {str(ranks > 1).lower()}>"]
    grid, shared = (2 * blocks(n, _WIDTH) * ranks,), threads * (rows * _WARP + _PAD) * np.dtype(char).itemsize
    return Launch(kernel, grid, (threads,), np.int32(n), np.int32(ranks), cluster=ranks, shared=shared)


def _cholesky_launch(n: int, char: str) -> Launch | None:
    if n > _LARGEST:
        return None
    tiles, shared = blocks(n, _TILE), 2 * _TILE * (_TILE + _PAD) * np.dtype(char).itemsize
    kernel = CHOLESKY[f"cholesky<{C_TYPES[char]}>"]
    return Launch(kernel, (tiles * (tiles + 1) // 2,), (_THREADS,), np.int32(n), shared=shared)


@lru_cache(maxsize=64)
def _launch(lu: bool, n: int, char: str, device: int) -> Launch | None:
    if char not in _REAL or generation() < 80:
        return None
    launch = (_lu_launch if lu else _cholesky_launch)(n, char)
    return launch if launch and launch.fits() else None


class _Desk:
    """What one thread's factorizations on one device share. Each waits for its end, so they come in turn."""

    def __init__(self) -> None:
        self.schedule = cp.zeros(_SCHEDULE_WORDS, np.int32)
        self.report = empty_pinned(4, np.uint32)
        self.words = self.report.data
        self.addresses = self.schedule.data.ptr, self.report.ctypes.data


class _Desks(threading.local):
    def __init__(self) -> None:
        self.by_device: dict[int, _Desk] = {}


_desks = _Desks()


def factorize(a: Array, lu: bool, overwrite: bool, device: int) -> Factored:
    """Factors a square CuPy array, in its own memory if `overwrite` allows, and waits."""
    n, item = len(a), a.itemsize
    if (desk := _desks.by_device.get(device)) is None:
        desk = _desks.by_device[device] = _Desk()
    words = desk.words
    words[0] = words[1] = words[2] = 0
    memory = a.data if overwrite and (a.flags.f_contiguous or a.flags.c_contiguous) else cp.cuda.alloc(n * n * item)
    indices = cp.cuda.alloc(3 * 4 * n) if lu else None
    if launch := _launch(lu, n, a.dtype.char, device):
        row_step, column_step = a.strides
        arguments = *desk.addresses, a.data.ptr, row_step // item, column_step // item, memory.ptr
        if indices is None:
            launch(*arguments)
        else:
            work = cp.cuda.alloc(n * blocks(n, _PAD) * _PAD * item)
            launch(*arguments, work.ptr, indices.ptr)
    factor = cp.ndarray((n, n), a.dtype, memory, None, "F")  # made while the GPU works
    swaps = None if indices is None else cp.ndarray((n,), np.int32, indices)
    routines = cusolver.routines(a.dtype)
    routines.open()  # now, since the first solve may be inside a graph's capture

    if launch:
        cp.cuda.get_current_stream().synchronize()
        return Factored(factor, swaps, words[0], not words[1])
    to_columns(a, factor, not lu, desk.addresses[1] + 4)
    if lu:
        pivot = routines.getrf(factor, swaps, routines.getrf_workspace(factor))
    else:
        pivot = routines.potrf(factor, routines.potrf_workspace(factor))
    return Factored(factor, swaps, pivot, not words[1])


def last_profile() -> tuple[float, float] | None:
    """The microseconds of this thread's last factorization in its kernel, and in its panels. None for cuSOLVER."""
    _, _, kernel_ns, panel_ns = _desks.by_device[cp.cuda.runtime.getDevice()].words
    return (kernel_ns / 1e3, panel_ns / 1e3) if kernel_ns else None
