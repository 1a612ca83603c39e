"""The passes of conjugate gradients on the GPU."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import numpy as np

from gonogo.gpu.calls import home_stream
from gonogo.gpu.device import Array, cp
from gonogo.gpu.graph import Replay
from gonogo.gpu.kernels import Kernels
from gonogo.gpu.launch import Launch, address
from gonogo.gpu.pinned import empty_pinned
from gonogo.multigrid import cg
from gonogo.multigrid.gpu import THREADS, as_3d, striding_blocks
from gonogo.multigrid.gpu.cycle import GpuCycle
from gonogo.multigrid.gpu.kcycle import GpuKCycle

_MAX_SUMS, _STATE_WORDS = 4, 12
_TARGET, _BUDGET, _RUNNING, _BEHIND, _RTOL, _ATOL = _CONTROLS = range(6)
_NEVER = 2**62  # iterations
_LOOK_AHEAD_CELLS = 2**21  # from here on, a cycle that is queued in vain costs more than the waits that it hides
_ALIGNMENT = 32  # values
_SOLVE = np.dtype([("arrays", np.uint64, 10), ("lengths", np.int64, 3), ("sizes", np.int32, 8)])
_PASSES = (
    "load_rhs",
    "rescale",
    "sum_regions",
    "remove_means",
    "guess",
    "from_zero",
    "round_solution",
    "store",
    "begin",
    "advance",
)
_STENCILS = "residual", "direction"
_LABELLING = "start_regions", "join_regions", "find_roots", "number_regions", "label_regions"
_HEADERS = "blocks.cuh", "solve.cuh"
KERNELS = Kernels(
    Path(__file__).with_name("cg.cu"),
    [*_PASSES, *(f"{name}<{axes}, {wraps}>" for name in _STENCILS for axes in (2, 3) for wraps in ("true", "false"))],
    headers=_HEADERS,
)
REGIONS = Kernels(Path(__file__).with_name("regions.cu"), ["take_operator", *_LABELLING], headers=_HEADERS)


class GpuPasses(cg.Passes):
    """Arrays that are passed in are contiguous float64, on the GPU or pinned. solve.cuh has the layout.

    As for the cycle, `finish_update` must follow `update` and a wait for the stream, unless the zeros stayed.
    """

    _kcycle: GpuKCycle | None = None

    def __init__(self, grid: tuple[int, ...], batch: int, vcycle: GpuCycle) -> None:
        self._stream, self._grid, self._cells = home_stream(), grid, math.prod(grid)
        self._blocks = striding_blocks(self._cells, batch), batch
        margin = -(-math.prod(grid[1:]) // _ALIGNMENT) * _ALIGNMENT
        self._stride = -(-batch * self._cells // _ALIGNMENT) * _ALIGNMENT + margin
        rows = len(grid) + 1
        memory = cp.zeros(margin + (rows + cg.VECTORS) * self._stride)[margin:]
        self._operators, vectors = memory.reshape(-1, self._stride)[:rows], memory[rows * self._stride :]
        self._scaled_r, self._z = (cp.zeros(margin + self._stride, np.float32)[margin:] for _ in range(2))
        self.labels = cp.empty((batch, *grid), np.int32)
        self._reports, self._controls = empty_pinned((batch, cg.FIGURES)), empty_pinned((batch, len(_CONTROLS)))
        self._controls[:] = 0
        self._arrays = vectors, cp.zeros((batch, _MAX_SUMS, self._blocks[0])), cp.zeros((batch, _STATE_WORDS))
        self._changed, self._count = empty_pinned(1, np.int32), cp.zeros(1, np.int32)
        self._weights, self._region_sums = cp.zeros(1), cp.zeros((2, 1))
        self._events = [cp.cuda.Event(disable_timing=True) for _ in range(2)]
        self._configure(vcycle)

    def _configure(self, vcycle: GpuCycle) -> None:
        """The launches hold the addresses of the regions' arrays, and the iteration holds the cycle's."""
        self._vcycle, self._version, periodic = vcycle, vcycle.version, vcycle.coarsening.periodic
        (vectors, *sums_and_states), axes, shape = self._arrays, len(self._grid), as_3d(self._grid)
        arrays = vectors, self._scaled_r, self._z, self.labels, self._weights, self._region_sums, *sums_and_states
        wraps = sum(1 << axis for axis, is_periodic in enumerate(periodic, 3 - axes) if is_periodic)
        sizes = axes, wraps, *shape, shape[1] * shape[2], shape[2], 1
        pointers = list(map(address, (*arrays, self._reports, self._controls)))
        solve = np.array((pointers, (self._stride, self._cells, len(self._weights)), sizes), _SOLVE)

        kernels = {name: KERNELS[name] for name in _PASSES} | {name: REGIONS[name] for name in _LABELLING}
        kernels |= {name: KERNELS[f"{name}<{axes}, {'true' if wraps else 'false'}>"] for name in _STENCILS}
        self._launches = {name: Launch(kernel, self._blocks, (THREADS,), solve) for name, kernel in kernels.items()}
        self._launches["round"] = self._launches["round_solution"]
        self._take = Launch(REGIONS["take_operator"], (striding_blocks(self._cells, 1),), (THREADS,), solve)
        self._iteration = self._first_iteration = self._iteration_with(vcycle, cg.FIRST_CHECK)

    def _iteration_with(self, preconditioner: GpuCycle | GpuKCycle, first_check: int) -> Replay:
        updates = (self._launches["direction"], ()), (self._launches["advance"], (first_check, cg.SLOW_START))
        return Replay([*preconditioner.steps(address(self._scaled_r), address(self._z)), *updates])

    def _adapt(self) -> None:
        starts = range(0, self.labels.size, self._cells)
        operators = (self._operators[:, start : start + self._cells].copy() for start in starts)
        with suppress(MemoryError):  # the V-cycle gets there too
            self._kcycle, self.is_adapted = GpuKCycle(operators, len(starts), self._vcycle.coarsening), True
        self._iteration = self._iteration_with(self._kcycle or self._vcycle, _NEVER)

    def update(self, operators: Sequence[Array], cycle: GpuCycle) -> None:
        if cycle is not self._vcycle:
            self._configure(cycle)
        self._changed[0], self._iteration, self._kcycle, self.is_adapted = 0, self._first_iteration, None, False
        for member, operator in enumerate(operators):
            self._take(address(operator), member, address(self._changed))

    def finish_update(self) -> None:
        if self._vcycle.version != self._version:
            self._configure(self._vcycle)
        if not self._changed[0]:
            return
        self._count.fill(0)
        for name in _LABELLING:
            self._launches[name](address(self._count))
        count = int(self._count.get()[0])
        self.is_sealed = count > 0
        if count >= len(self._weights):
            self._weights, self._region_sums = cp.zeros(2 * count), cp.zeros((2, 2 * count))
            self._configure(self._vcycle)
        if count:
            self.run("sum_regions", cg.P)
            self._weights[1 : count + 1] = 1 / self._region_sums[0, 1 : count + 1]

    def run(self, name: str, argument: Array | int | None = None) -> None:
        if self.is_sealed and name in ("rescale", "sum_regions"):
            self._region_sums[int(argument == cg.X)].fill(0)
        word = 0 if argument is None else argument if isinstance(argument, int) else address(argument)
        self._launches[name](word)

    def vector(self, which: int) -> Array:
        return self._arrays[0][which * self._stride :][: self.labels.size].reshape(self.labels.shape)

    def start_from_zero(self, goal: cg.Goal) -> np.ndarray:
        """The GPU works the targets out itself, so the host need not wait for b's size."""
        self._controls[:] = cg.MARGIN, goal.max_iterations, 1, 0, goal.rtol, goal.atol
        unspent = self._iterate_after("from_zero")
        self.run("residual")
        return unspent

    def report(self) -> np.ndarray:
        cp.cuda.get_current_stream().synchronize()
        return self._reports

    def iterate(self, targets: np.ndarray, budgets: np.ndarray) -> np.ndarray:
        controls = self._controls
        controls[:, _TARGET], controls[:, _BUDGET], controls[:, _RUNNING] = targets, budgets, budgets > 0
        return self._iterate_after("begin")

    def _iterate_after(self, first_pass: str) -> np.ndarray:
        """The GPU decides when a member stops. On a small grid the host keeps one more iteration queued."""
        controls, stream = self._controls, cp.cuda.get_current_stream()
        running, looks_ahead = controls[:, _RUNNING], self.labels.size < _LOOK_AHEAD_CELLS and not self.is_adapted
        self._launches[first_pass]()
        if looks_ahead:
            self._iteration()
            self._events[0].record(stream)
        for earlier, latest in cycle((self._events, self._events[::-1])):
            self._iteration()
            latest.record(stream)
            (earlier if looks_ahead else latest).synchronize()
            if not np.count_nonzero(running):
                break
        if not np.count_nonzero(controls[:, _BEHIND]):
            return controls[:, _BUDGET]
        stream.synchronize()
        running[:], controls[:, _BEHIND] = controls[:, _BEHIND], 0
        self._adapt()
        return self._iterate_after("begin")
