"""Factors a matrix on the GPU: by our kernels where they fit and are faster, and otherwise by cuSOLVER."""

import threading
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gonogo.dense import blocked, cusolver, subnormal
from gonogo.gpu.device import Array, cp, generation
from gonogo.gpu.kernels import C_TYPES, Kernels, blocks
from gonogo.gpu.launch import Launch
from gonogo.gpu.pinned import empty_pinned

OLDEST_GENERATION = 80  # the kernels copy asynchronously, which came with Ampere
_REAL = ("f", "d")  # the kernels take no complex matrix
_HEADERS = ["instructions.cuh", "schedule.cuh"]
_WARP, _THREADS, _TILE, _PAD, _SCHEDULE_WORDS = 32, 256, 64, 4, 1029
_MAX_CHOLESKY = 8192  # the largest order measured
_PANEL_WIDTHS = {1: 32, 2: 32, 4: 16}  # by rows per thread
_MAX_CLUSTER = 16
CHOLESKY = Kernels(
    Path(__file__).with_name("cholesky.cu"), [f"cholesky<{C_TYPES[t]}>" for t in _REAL], headers=_HEADERS, singly=True
)
LU = Kernels(
    Path(__file__).with_name("lu.cu"),
    [
        f"lu<{C_TYPES[t]}, {shape}>"
        for t in _REAL
        for shape in ("1, false", "2, false", "1, true", "2, true", "4, true")
    ],
    headers=[*_HEADERS, "pivot.cuh"],
    singly=True,
)
_COPY_TILE, _COPY_WARPS = 32, 8
_COLUMN_KERNELS = {char: f"to_columns<{C_TYPES[char.lower()]}, {2 if char in 'FD' else 1}>" for char in "fdFD"}
COLUMNS = Kernels(Path(__file__).with_name("columns.cu"), _COLUMN_KERNELS.values())


class Factored(NamedTuple):
    """A factor in Fortran order, as LAPACK stores it."""

    factor: Array
    swaps: Array | None  # LU's row interchanges, 1-based (LAPACK's ipiv)
    pivot: int  # the 1-based index of the first pivot that failed, or 0
    finite: bool  # whether every element that was read is finite
    subnormal: bool  # whether a pivot of LU is too small to have a reciprocal


def place_in_stack(index: tuple[int, ...]) -> str:
    return f", at index {index[0] if len(index) == 1 else index} of the stack" if index else ""


def failure(lu: bool, pivot: int, n: int, index: tuple[int, ...] = ()) -> ValueError:
    """The error for a 1-based pivot that failed, or with pivot 0 for a matrix that is not finite."""
    if not pivot:
        return ValueError(f"The matrix holds NaN or infinity{place_in_stack(index)}")
    kind, fault = ("singular", "zero") if lu else ("not positive definite", "not positive")
    return np.linalg.LinAlgError(f"The matrix is {kind}: pivot {pivot} of {n} is {fault}{place_in_stack(index)}")


def _lu_shape(m: int) -> tuple[int, int, int] | None:
    """Rows per thread, threads per block and blocks per cluster, or None if a panel of m rows does not fit."""
    rows = 4 if m > 8192 else 1 if m <= 2048 and not 128 < m <= 256 else 2
    threads = 128 if m <= 1024 else 256
    if generation() < 90:  # no clusters
        return (rows, threads, 1) if m <= 256 else (2, 256, 1) if m <= 512 else None
    cluster_size = blocks(m, rows * threads)
    return (rows, threads, cluster_size) if cluster_size <= _MAX_CLUSTER else None


def _lu_launch(m: int, n: int, order: int, char: str) -> Launch | None:
    """For m rows and n columns of a matrix of this order."""
    if (shape := _lu_shape(m)) is None:
        return None
    rows, threads, cluster_size = shape
    kernel = LU[f"lu<{C_TYPES[char]}, {rows}, {str(cluster_size > 1).lower()}>"]
    width, sizes = _PANEL_WIDTHS[rows], np.array([m, n, order, cluster_size], np.int32)
    grid = (2 * blocks(n, width) * cluster_size,)  # two jobs per panel: to factor it, and to gather it
    shared = threads // _WARP * width * (rows * _WARP + _PAD) * np.dtype(char).itemsize
    return Launch(kernel, grid, (threads,), *sizes, cluster=cluster_size, shared=shared)


def _cholesky_launch(n: int, char: str) -> Launch | None:
    if n > _MAX_CHOLESKY:
        return None
    tiles, shared = blocks(n, _TILE), 2 * _TILE * (_TILE + _PAD) * np.dtype(char).itemsize
    kernel = CHOLESKY[f"cholesky<{C_TYPES[char]}>"]
    return Launch(kernel, (tiles * (tiles + 1) // 2,), (_THREADS,), np.int32(n), shared=shared)


@lru_cache(maxsize=64)
def _launches(lu: bool, n: int, char: str, device: int) -> list[Launch]:
    """One for the whole matrix, one for each block of a large LU's columns, or none where cuSOLVER must do it."""
    if char not in _REAL or generation() < OLDEST_GENERATION or (lu and not _lu_shape(n)):
        return []
    if lu:
        wanted = [_lu_launch(n - first, end - first, n, char) for first, end in blocked.column_blocks(n)]
    else:
        wanted = [_cholesky_launch(n, char)]
    fitting = [launch for launch in wanted if launch and launch.fits()]
    return fitting if fitting == wanted else []


class Workspace:
    """Buffers that one thread's factorizations on one device reuse. Each one synchronizes, so they never overlap."""

    def __init__(self) -> None:
        self.schedule = cp.zeros(_SCHEDULE_WORDS, np.int32)
        self._pinned = empty_pinned(5, np.uint32)
        self.report = self._pinned.data  # schedule.cuh's Report: pivot, not_finite, kernel_ns, panel_ns, subnormal
        self.addresses = self.schedule.data.ptr, self._pinned.ctypes.data


class _Workspaces(threading.local):
    def __init__(self) -> None:
        self.by_device: dict[int, Workspace] = {}


_workspaces = _Workspaces()


def factorize(a: Array, lu: bool, overwrite: bool, device: int) -> Factored:
    """Factors a square CuPy array, in its own memory if `overwrite` allows, and waits."""
    n, itemsize = len(a), a.itemsize
    if (workspace := _workspaces.by_device.get(device)) is None:
        workspace = _workspaces.by_device[device] = Workspace()
    report = workspace.report
    report[0] = report[1] = report[2] = report[4] = 0
    memory = a.data if overwrite and (a.flags.f_contiguous or a.flags.c_contiguous) else cp.cuda.alloc(n * n * itemsize)
    indices = cp.cuda.alloc(3 * 4 * n) if lu else None
    launches = _launches(lu, n, a.dtype.char, device)
    if launch := launches[0] if len(launches) == 1 else None:
        row_stride, column_stride = a.strides
        arguments = *workspace.addresses, a.data.ptr, row_stride // itemsize, column_stride // itemsize, memory.ptr
        if indices is None:
            launch(*arguments)
        else:
            work = cp.cuda.alloc(n * blocks(n, _PAD) * _PAD * itemsize)
            launch(*arguments, work.ptr, indices.ptr)
    factor = cp.ndarray((n, n), a.dtype, memory, None, "F")  # made while the GPU works
    swaps = None if indices is None else cp.ndarray((n,), np.int32, indices)
    routines = cusolver.routines(a.dtype)
    handle = routines.open()  # creates it now, since the first solve may be inside a stream capture

    if launch:
        cp.cuda.get_current_stream().synchronize()
        return Factored(factor, swaps, report[0], not report[1], bool(report[4]))
    to_columns(a, factor, not lu, workspace.addresses[1] + 4)
    if launches:
        pivot, report[2], report[3], report[4] = blocked.lu(factor, swaps, launches, workspace.addresses[0])
    elif lu:
        inspect = partial(subnormal.inspect, factor, workspace.addresses[1] + 16)
        with handle.turns:
            pivot = routines.getrf(factor, swaps, routines.getrf_workspace(factor), inspect)
    else:
        with handle.turns:
            pivot = routines.potrf(factor, routines.potrf_workspace(factor))
    if report[4] == subnormal.LOST and not (pivot or report[1]):
        raise np.linalg.LinAlgError(f"The factor does not fit the range of {a.dtype}: scale the matrix")
    return Factored(factor, swaps, pivot, not report[1], bool(report[4]))


def last_profile() -> tuple[float, float] | None:
    """This thread's last factorization: microseconds in the kernel, and in its panels. None if cuSOLVER ran it."""
    _, _, kernel_ns, panel_ns, _ = _workspaces.by_device[cp.cuda.runtime.getDevice()].report
    return (kernel_ns / 1e3, panel_ns / 1e3) if kernel_ns else None


def to_columns(a: Array, columns: Array, lower_only: bool, not_finite: int) -> None:
    """Copies into Fortran order, in place if both share their memory. NaN or infinity sets the flag at `not_finite`."""
    n = len(a)
    tiles = blocks(n, _COPY_TILE)
    row_stride, column_stride = a.strides[0] // a.itemsize, a.strides[1] // a.itemsize
    COLUMNS[_COLUMN_KERNELS[a.dtype.char]](
        (tiles, tiles), (_COPY_TILE, _COPY_WARPS), (a, row_stride, column_stride, columns, n, lower_only, not_finite)
    )
