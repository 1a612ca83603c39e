"""The passes of conjugate gradients on the GPU."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np

from gonogo.gpu.calls import home_stream
from gonogo.gpu.device import Array, cp
from gonogo.gpu.graph import Replay
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.gpu.launch import Launch, address
from gonogo.gpu.pinned import empty_pinned
from gonogo.multigrid import cg
from gonogo.multigrid.gpu import GpuCycle
from gonogo.multigrid.poisson import Poisson

_THREADS, _MAX_SUMS, _STATE_WORDS = 256, 4, 10
_BLOCKS_PER_SM = 4
_TARGET, _BUDGET, _RUNNING = range(3)
_SOLVE = np.dtype([("arrays", np.uint64, 10), ("sizes", np.int64, 4)])
KERNELS = Kernels(
    Path(__file__).with_name("cg.cu"),
    [
        "load_rhs",
        "rescale",
        "sum_regions",
        "remove_means",
        "guess",
        "residual",
        "store",
        "begin",
        "direction",
        "advance",
    ],
)


class GpuPasses(cg.Passes):
    """Arrays that are passed in are contiguous float64, on the GPU or pinned."""

    def __init__(self, problems: Sequence[Poisson], vcycle: GpuCycle) -> None:
        super().__init__(problems)
        self._stream = home_stream()
        batch, cells, nx = len(problems), problems[0].east.size, problems[0].shape[1]
        max_blocks = _BLOCKS_PER_SM * cp.cuda.Device().attributes["MultiProcessorCount"]
        grid = min(blocks(cells, _THREADS), max(max_blocks // batch, 1)), batch

        coefficients = cg.padded_coefficients(problems)
        stride, region_count = coefficients.shape[1], len(self.regions.weights)
        vectors = cp.zeros((cg.VECTORS, stride))
        vectors[:3].set(coefficients)
        # An even offset keeps float2 loads aligned.
        scaled_r, z = (cp.zeros(stride + 1, np.float32)[nx + nx % 2 :] for _ in range(2))
        self._region_sums = cp.zeros((2, region_count))
        self._reports, self._controls = empty_pinned((batch, cg.FIGURES)), empty_pinned((batch, 3))
        self._arrays = (
            vectors.ravel()[nx:],
            scaled_r,
            z,
            cp.asarray(self.regions.labels),
            cp.asarray(self.regions.weights),
            self._region_sums,
            cp.zeros((batch, _MAX_SUMS, grid[0])),
            cp.zeros((batch, _STATE_WORDS)),
            self._reports,
            self._controls,
        )
        solve = np.array((list(map(address, self._arrays)), (stride, cells, nx, region_count)), _SOLVE)
        self._launches = {name: Launch(KERNELS[name], grid, (_THREADS,), solve) for name in KERNELS.names}
        updates = [(self._launches[name], ()) for name in ("direction", "advance")]
        self._iteration = Replay([*vcycle.steps(address(scaled_r), address(z)), *updates])
        self._events = [cp.cuda.Event(disable_timing=True) for _ in range(2)]

    def run(self, name: str, argument: Array | int | None = None) -> None:
        if name == "sum_regions":
            self._region_sums[int(argument == cg.X)].fill(0)
        word = 0 if argument is None else argument if isinstance(argument, int) else address(argument)
        self._launches[name](word)

    def report(self) -> np.ndarray:
        cp.cuda.get_current_stream().synchronize()
        return self._reports

    def iterate(self, targets: np.ndarray, budgets: np.ndarray) -> np.ndarray:
        """The GPU decides when a member stops. The host only keeps one more iteration queued."""
        controls, stream = self._controls, cp.cuda.get_current_stream()
        controls[:, _TARGET], controls[:, _BUDGET], controls[:, _RUNNING] = targets, budgets, budgets > 0
        running = controls[:, _RUNNING]
        self._launches["begin"]()
        self._iteration()
        self._events[0].record(stream)
        for earlier, latest in cycle((self._events, self._events[::-1])):
            self._iteration()
            latest.record(stream)
            earlier.synchronize()
            if not running.any():
                break
        return controls[:, _BUDGET]
