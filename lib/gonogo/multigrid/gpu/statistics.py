"""The statistics of an operator in CuPy arrays. Only the figures come to the host."""

import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from gonogo.gpu.calls import refuse_capture
from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels
from gonogo.gpu.launch import Launch, address
from gonogo.gpu.pinned import empty_pinned
from gonogo.gpu.transfer import readable
from gonogo.multigrid.gpu import MOST_CELLS, THREADS, as_3d, striding_blocks
from gonogo.multigrid.statistics import OperatorStatistics

KERNELS = Kernels(Path(__file__).with_name("statistics.cu"), ["statistics"])
_PROBLEM = np.dtype([("given", np.uint64, 5), ("results", np.uint64, 3), ("sizes", np.int32, 4)])
_FIGURES = 6


@lru_cache(maxsize=16)
def _launch(grid: tuple[int, ...], device: int, thread: int) -> tuple[Launch, np.ndarray, np.ndarray, np.ndarray]:
    """With the pinned arrays that it writes. A flow makes a problem of one shape in every time step."""
    if math.prod(grid) > MOST_CELLS:
        raise ValueError(f"A problem on the GPU has at most {MOST_CELLS} cells")
    count = striding_blocks(math.prod(grid), 1)
    results = empty_pinned((_FIGURES, count)), empty_pinned(count, np.uint64), empty_pinned(sum(grid))
    problem = np.array((0, list(map(address, results)), (*as_3d(grid), len(grid))), _PROBLEM)
    return Launch(KERNELS["statistics"], (count,), (THREADS,), problem), *results


def statistics_on_gpu(arrays: Sequence[Array]) -> OperatorStatistics:
    refuse_capture("Making a problem")
    grid = arrays[0].shape
    launch, figures, patterns, anisotropy = _launch(grid, cp.cuda.runtime.getDevice(), threading.get_ident())
    arrays, operator = [readable(array, np.float64) for array in arrays], cp.ndarray((len(arrays), *grid))
    launch(operator.data.ptr, *[array.data.ptr for array in reversed(arrays)])
    cp.cuda.get_current_stream().synchronize()
    lowest, highest, invalid, *wraps = figures.max(axis=1).tolist()
    periodic = tuple(map(bool, wraps[-len(grid) :]))
    return OperatorStatistics(operator, not invalid, -lowest, highest, periodic, anisotropy.copy(), int(patterns.sum()))
