"""The LU of a large matrix, right-looking: our kernel factors a block of columns, and cuBLAS updates the rest.

The kernel reads every earlier panel for each later one. Past a few thousand columns that takes longer than the search
for pivots, and a matrix product does the same work several times faster.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from gonogo.dense.cusolver import PREFIXES
from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import C_TYPES, Kernels, blocks
from gonogo.gpu.launch import Launch, address
from gonogo.gpu.pinned import empty_pinned

_WIDTH, _WIDEST_LAST = 1024, 4096  # of a block, and of the square one that ends the matrix
_THREADS, _PAD = 256, 4
_LEFT, _LOWER, _PLAIN, _UNIT = 0, 0, 0, 1  # cuBLAS's codes
KERNELS = Kernels(Path(__file__).with_suffix(".cu"), [f"interchange<{C_TYPES[char]}>" for char in "fd"])


def column_blocks(n: int) -> list[tuple[int, int]]:
    return list(pairwise([*range(0, max(n - _WIDEST_LAST, 0) + _WIDTH, _WIDTH), n]))


def lu(a: Array, swaps: Array, launches: Sequence[Launch], schedule: int) -> tuple[int, int, int, int]:
    """Factors a matrix in Fortran order in place, with a launch for each of its `column_blocks`, and waits.

    Returns the first zero pivot, the nanoseconds in the launches and in their panels, and whether a pivot is subnormal.
    """
    n, spans = len(a), column_blocks(len(a))
    work = cp.empty(max(blocks(n - first, _PAD) * _PAD * (end - first) for first, end in spans), a.dtype)
    indices = cp.empty(3 * n, np.int32)
    reports = empty_pinned((len(spans), 5), np.uint32)  # schedule.cuh's Report
    reports[:] = 0
    interchange = KERNELS[f"interchange<{C_TYPES[a.dtype.char]}>"]
    try:
        for (first, end), launch, report in zip(spans, launches, reports, strict=True):
            corner, width = address(a[first:, first:]), end - first
            launch(schedule, address(report), corner, 1, n, corner, address(work), address(indices))
            shared = (width if end == n else 2 * width) * a.itemsize
            interchange((n - width,), (_THREADS,), (a, n, first, end, indices, swaps), shared_mem=shared)
            if end < n:
                _update(a, first, end)
    finally:
        cp.cuda.get_current_stream().synchronize()
    pivots, _, kernel_ns, panel_ns, subnormal = reports.T.tolist()
    pivot = next((first + pivot for (first, _), pivot in zip(spans, pivots, strict=True) if pivot), 0)
    return pivot, sum(kernel_ns), sum(panel_ns), max(subnormal)


def _update(a: Array, first: int, end: int) -> None:
    """Solves for the block's rows of U, and subtracts their product with its columns of L from what remains."""
    from nvmath.bindings import cublas

    handle, n, width = cp.cuda.Device().cublas_handle, len(a), end - first
    cublas.set_stream(handle, cp.cuda.get_current_stream().ptr)
    trsm, gemm = (getattr(cublas, PREFIXES[a.dtype] + name) for name in ("trsm", "gemm"))
    scalars = np.array([1, -1], a.dtype)
    one, minus_one = address(scalars), address(scalars[1:])
    corner, lower, upper, rest = (address(a[i:, j:]) for j in (first, end) for i in (first, end))
    trsm(handle, _LEFT, _LOWER, _PLAIN, _UNIT, width, n - end, one, corner, n, upper, n)
    gemm(handle, _PLAIN, _PLAIN, n - end, n - end, width, minus_one, lower, n, upper, n, one, rest, n)
