"""The survey of CuPy arrays. Only its figures come to the host."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gonogo.gpu.calls import refuse_capture
from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels
from gonogo.gpu.launch import address
from gonogo.gpu.pinned import empty_pinned
from gonogo.gpu.transfer import readable
from gonogo.multigrid.gpu import MOST_CELLS, THREADS, striding_blocks
from gonogo.multigrid.survey import Survey

KERNELS = Kernels(Path(__file__).with_name("survey.cu"), ["survey"])
_PROBLEM = np.dtype([("arrays", np.uint64, 7), ("sizes", np.int32, 4)])
_FIGURES = 6


def survey_on_gpu(arrays: Sequence[Array]) -> Survey:
    refuse_capture("Making a problem")
    if arrays[0].size > MOST_CELLS:
        raise ValueError(f"A problem on the GPU has at most {MOST_CELLS} cells")
    arrays = [readable(array, np.float64) for array in arrays]
    grid, missing, count = arrays[0].shape, 4 - len(arrays), striding_blocks(arrays[0].size, 1)
    operator, results = cp.empty((len(arrays), *grid)), empty_pinned(count * _FIGURES + sum(grid))
    pointers = [0] * missing + [*map(address, (*arrays, operator, results)), address(results) + 8 * count * _FIGURES]
    KERNELS["survey"]((count,), (THREADS,), (np.array([(pointers, (*[1] * missing, *grid, len(grid)))], _PROBLEM),))
    cp.cuda.get_current_stream().synchronize()
    lowest, highest, invalid, *wraps = (
        results[: count * _FIGURES].reshape(count, _FIGURES).T.copy().max(axis=1).tolist()
    )
    return Survey(
        operator, not invalid, -lowest, highest, tuple(map(bool, wraps[missing:])), results[count * _FIGURES :].copy()
    )
