"""The V-cycle on the GPU: lays the levels out for cycle.cu, and launches it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from gonogo.gpu.calls import home_stream, refuse_capture
from gonogo.gpu.device import Array, cp, on_gpu
from gonogo.gpu.graph import Given, Replay, Step
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.gpu.launch import Launch, address
from gonogo.multigrid.hierarchy import Fold, Hierarchy
from gonogo.multigrid.poisson import Poisson, in_blocks, inverse_diagonal

_WARP, _HALO, _FOLD_CELLS, _FOLD_ROWS, _COPY_THREADS = 32, 3, 416, 4, 256
_MAX_BATCH, _MAX_CELLS = 65535, 2**31 - 1

# (quads per thread, warps per block), keyed by the minimum quads per SM at which it is used. A quad is 2 × 2 cells.
# Tall strips waste less on their halo; short ones finish a small level sooner.
_STRIPS = {0: (1, 16), 100: (2, 8), 2000: (2, 16)}
KERNELS = Kernels(
    Path(__file__).with_name("cycle.cu"),
    [
        "apply_fold",
        "copy",
        *(f"{way}<{rows}, {warps}>" for way in ("descend", "ascend") for rows, warps in _STRIPS.values()),
    ],
)
_LEVEL = np.dtype([("arrays", np.uint64, 6), ("sizes", np.int32, 4)])


class _Level:
    """A level that is smoothed, with the b and x of the level below it."""

    def __init__(self, members: Sequence[Poisson]) -> None:
        ny, nx = members[0].shape
        shape = batch, rows, columns = len(members), blocks(ny, 2), blocks(nx, 2)
        quads = np.empty((3, *shape, 4), np.float32)
        for m, member in enumerate(members):
            for k, array in enumerate(map(in_blocks, (member.east, member.north, inverse_diagonal(member)))):
                for corner, (j, i) in enumerate(np.ndindex(2, 2)):
                    quads[k, m, :, :, corner] = array[:, j, :, i]
        self._arrays = (*cp.asarray(quads), cp.empty((*shape, 2), np.float32), *cp.zeros((2, *shape), np.float32))
        self.coarse = address(self._arrays[-2]), address(self._arrays[-1])
        level = np.array((list(map(address, self._arrays)), (ny, nx, rows, columns)), _LEVEL)

        quads_per_sm = batch * rows * columns / cp.cuda.Device().attributes["MultiProcessorCount"]
        strip, warps = _STRIPS[max(minimum for minimum in _STRIPS if minimum <= quads_per_sm)]
        tiles = blocks(columns, _WARP - 2 * _HALO) * blocks(rows, strip * warps - 2 * _HALO)
        self.descend, self.ascend = (
            Launch(KERNELS[f"{way}<{strip}, {warps}>"], (tiles, batch), (_WARP, warps), level)
            for way in ("descend", "ascend")
        )


class _CoarseSolves:
    """The dense coarse solves (see `Fold`) of the batch members that have theirs on one level."""

    def __init__(self, folds: dict[int, Fold], cells_per_member: int) -> None:
        size = max(1, *(len(fold.cells) for fold in folds.values()))
        cells = np.full((len(folds), size), -1, np.int32)
        matrices = np.zeros((len(folds), size, size), np.float32)
        for k, (member, fold) in enumerate(folds.items()):
            count = len(fold.cells)
            cells[k, :count] = member * cells_per_member + fold.cells
            matrices[k, :count, :count] = fold.matrix
        self._arrays = cp.asarray(matrices), cp.asarray(cells)
        grid = blocks(size, _FOLD_ROWS), len(folds)
        self.apply = Launch(KERNELS["apply_fold"], grid, (_WARP, _FOLD_ROWS), *map(address, self._arrays), size)


class GpuCycle:
    """Maps b to x: contiguous float32 arrays of shape (batch, ny, nx), each on the GPU or pinned."""

    def __init__(self, problems: Sequence[Poisson]) -> None:
        refuse_capture("Setting a solver up")
        self._stream = home_stream()
        self._cells = len(problems) * problems[0].east.size
        if len(problems) > _MAX_BATCH or self._cells > _MAX_CELLS:
            raise ValueError(f"The GPU cycle takes at most {_MAX_BATCH} members and {_MAX_CELLS} cells in all")
        self._copy = Launch(KERNELS["copy"], (blocks(self._cells, 4 * _COPY_THREADS),), (_COPY_THREADS,), self._cells)
        hierarchy = Hierarchy(problems, _FOLD_CELLS)
        # The finest level is smoothed even if the dense solve is on it, since that zeroes the inactive cells.
        self._levels = [_Level(members) for members in hierarchy.levels[:-1] or hierarchy.levels]
        self.depth = len(hierarchy.levels) - 1
        self._coarse_solves = {}
        for depth in {fold.level for fold in hierarchy.folds}:
            ending = {member: fold for member, fold in enumerate(hierarchy.folds) if fold.level == depth}
            self._coarse_solves[depth] = _CoarseSolves(ending, hierarchy.levels[depth][0].east.size)
        self._replays: dict[tuple[bool, bool], Replay] = {}
        cp.cuda.get_current_stream().synchronize()  # the cycle may run on another stream

    def __call__(self, b: Array, x: Array) -> None:
        source, target = address(b), address(x)
        # The kernels read b twice and with halos. So b is copied first if it is across PCIe, or if x overwrites it.
        staged = not on_gpu(b) or abs(source - target) < b.nbytes, not on_gpu(x)
        if staged not in self._replays:
            self._replays[staged] = Replay(self._staged_steps(Given(0), Given(1), *staged))
        self._replays[staged](source, target)

    @cached_property
    def _staging(self) -> tuple[Array, Array]:
        return cp.empty(self._cells, np.float32), cp.empty(self._cells, np.float32)

    def _staged_steps(self, b: Given, x: Given, stage_b: bool, stage_x: bool) -> Iterator[Step]:
        gpu_b: int | Given = address(self._staging[0]) if stage_b else b
        gpu_x: int | Given = address(self._staging[1]) if stage_x else x
        if stage_b:
            yield self._copy, (b, gpu_b)
        yield from self.steps(gpu_b, gpu_x)
        if stage_x:
            yield self._copy, (gpu_x, x)

    def steps(self, b: int | Given, x: int | Given, depth: int = 0) -> Iterator[Step]:
        """The launches from `depth` down, where b and x are the finest level's addresses on the GPU.

        A batch member that has reached its dense coarse solve still runs the deeper levels; their result is discarded.
        """
        if depth:
            b, x = self._levels[depth - 1].coarse
        if depth < len(self._levels):
            yield self._levels[depth].descend, (b,)
            yield from self.steps(b, x, depth + 1)
            yield self._levels[depth].ascend, (b, x)
        if depth in self._coarse_solves:
            yield self._coarse_solves[depth].apply, (b, x)
