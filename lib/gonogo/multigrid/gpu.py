"""The V-cycle on the GPU: lays the levels out for cycle.cu, and launches it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.graph import Graph
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.multigrid.hierarchy import Fold, Hierarchy
from gonogo.multigrid.poisson import Poisson, in_blocks, inverse_diagonal

_WARP, _HALO, _FOLD_CELLS, _FOLD_ROWS = 32, 3, 416, 4
_LARGEST_BATCH, _MOST_CELLS = 65535, 2**31 - 1

# (quads a thread, warps a block), by the least number of quads a multiprocessor for which it is used.
# Tall strips waste less on their halo; short ones finish a small level sooner.
_STRIPS = {0: (1, 16), 300: (2, 16), 2000: (4, 8)}
KERNELS = Kernels(
    Path(__file__).with_name("cycle.cu"),
    ["apply_fold", *(f"{way}<{rows}, {warps}>" for way in ("descend", "ascend") for rows, warps in _STRIPS.values())],
)
_LEVEL = np.dtype([("arrays", np.uint64, 6), ("sizes", np.int32, 4)])


class _Level:
    """A level that is smoothed, with the b and x of the level below it."""

    def __init__(self, members: Sequence[Poisson]) -> None:
        ny, nx = members[0].shape
        shape = batch, rows, columns = len(members), blocks(ny, 2), blocks(nx, 2)
        quads = np.empty((3, *shape, 2, 2), np.float32)
        for m, member in enumerate(members):
            for k, array in enumerate((member.east, member.north, inverse_diagonal(member))):
                quads[k, m] = in_blocks(array).transpose(0, 2, 1, 3)
        self.coarse_b, self.coarse_x = cp.zeros(shape, np.float32), cp.zeros(shape, np.float32)
        self._arrays = (*cp.asarray(quads), cp.empty((*shape, 2), np.float32), self.coarse_b, self.coarse_x)
        self._struct = np.array([([a.data.ptr for a in self._arrays], (ny, nx, rows, columns))], _LEVEL)

        load = batch * rows * columns / cp.cuda.Device().attributes["MultiProcessorCount"]
        strip, warps = _STRIPS[max(least for least in _STRIPS if least <= load)]
        tiles = blocks(columns, _WARP - 2 * _HALO) * blocks(rows, strip * warps - 2 * _HALO)
        self._launch = (tiles, batch), (_WARP, warps)
        self._descend, self._ascend = KERNELS[f"descend<{strip}, {warps}>"], KERNELS[f"ascend<{strip}, {warps}>"]

    def descend(self, b: Array) -> None:
        self._descend(*self._launch, (self._struct, b))

    def ascend(self, b: Array, x: Array) -> None:
        self._ascend(*self._launch, (self._struct, b, x))


class _Folds:
    """The members that are folded on one level."""

    def __init__(self, folds: dict[int, Fold], cells_a_member: int) -> None:
        size = max(1, *(len(fold.cells) for fold in folds.values()))
        cells = np.full((len(folds), size), -1, np.int32)
        matrices = np.zeros((len(folds), size, size), np.float32)
        for k, (member, fold) in enumerate(folds.items()):
            count = len(fold.cells)
            cells[k, :count] = member * cells_a_member + fold.cells
            matrices[k, :count, :count] = fold.matrix
        self._arguments = cp.asarray(matrices), cp.asarray(cells), size
        self._launch = partial(KERNELS["apply_fold"], (blocks(size, _FOLD_ROWS), len(folds)), (_WARP, _FOLD_ROWS))

    def apply(self, b: Array, x: Array) -> None:
        self._launch((*self._arguments, b, x))


class GpuCycle:
    """Maps b to x, both contiguous float32 CuPy arrays of shape (batch, ny, nx)."""

    def __init__(self, problems: Sequence[Poisson]) -> None:
        if len(problems) > _LARGEST_BATCH or len(problems) * problems[0].east.size > _MOST_CELLS:
            raise ValueError(f"The GPU cycle takes at most {_LARGEST_BATCH} members and {_MOST_CELLS} cells in all")
        hierarchy = Hierarchy(problems, _FOLD_CELLS)
        self._levels = [_Level(members) for members in hierarchy.levels[:-1]]
        self._folds = {}
        for depth in {fold.level for fold in hierarchy.folds}:
            ending = {member: fold for member, fold in enumerate(hierarchy.folds) if fold.level == depth}
            self._folds[depth] = _Folds(ending, hierarchy.levels[depth][0].east.size)
        # The finest level reads and writes the caller's arrays, whose addresses change, so it is launched
        # directly. Everything below it is one graph.
        self._coarse = Graph(_coarse_cycle(self._levels, self._folds, 1)).launch if self._levels else None
        cp.cuda.get_current_stream().synchronize()  # the cycle may run on another stream

    def __call__(self, b: Array, x: Array) -> None:
        if self._coarse:
            self._levels[0].descend(b)
            self._coarse()
            self._levels[0].ascend(b, x)
        else:
            x.fill(0)
        if 0 in self._folds:
            self._folds[0].apply(b, x)


def _coarse_cycle(levels: list[_Level], folds: dict[int, _Folds], depth: int) -> Callable[[], None]:
    """The launches from `depth` down. A member that is folded early rides along, and is then overwritten."""
    b, x = levels[depth - 1].coarse_b, levels[depth - 1].coarse_x
    below = _coarse_cycle(levels, folds, depth + 1) if depth < len(levels) else None

    def enqueue() -> None:
        if below:
            levels[depth].descend(b)
            below()
            levels[depth].ascend(b, x)
        if depth in folds:
            folds[depth].apply(b, x)

    return enqueue
