"""The V-cycle on the GPU: lays the levels out for cycle.cu, and launches it."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gonogo.gpu.device import Array, cp, on_gpu
from gonogo.gpu.graph import Replays
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.gpu.launch import Launch, address
from gonogo.multigrid.hierarchy import Fold, Hierarchy
from gonogo.multigrid.poisson import Poisson, in_blocks, inverse_diagonal

_WARP, _HALO, _FOLD_CELLS, _FOLD_ROWS, _COPY_THREADS = 32, 3, 416, 4, 256
_MOST_GROUPS, _SMALLEST_GROUP = 4, 2**16  # cells
_LARGEST_BATCH, _MOST_CELLS = 65535, 2**31 - 1

# (quads a thread, warps a block), by the least number of quads a multiprocessor for which it is used.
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
    """The arrays of a level that is smoothed, with the b and x of the level below it."""

    def __init__(self, members: Sequence[Poisson]) -> None:
        self.shape = ny, nx = members[0].shape
        shape = len(members), blocks(ny, 2), blocks(nx, 2)
        quads = np.empty((3, *shape, 4), np.float32)
        for m, member in enumerate(members):
            for k, array in enumerate(map(in_blocks, (member.east, member.north, inverse_diagonal(member)))):
                for corner, (j, i) in enumerate(np.ndindex(2, 2)):
                    quads[k, m, :, :, corner] = array[:, j, :, i]
        self.coarse = tuple(cp.zeros((2, *shape), np.float32))
        self._arrays = (*cp.asarray(quads), cp.empty((*shape, 2), np.float32), *self.coarse)

    def launches(self, group: range) -> list[Launch]:
        """Going down and going up, for these members."""
        _, rows, columns = self.coarse[0].shape
        level = np.array(
            ([address(array[group.start]) for array in self._arrays], (*self.shape, rows, columns)), _LEVEL
        )
        load = len(group) * rows * columns / cp.cuda.Device().attributes["MultiProcessorCount"]
        strip, warps = _STRIPS[max(least for least in _STRIPS if least <= load)]
        tiles = blocks(columns, _WARP - 2 * _HALO) * blocks(rows, strip * warps - 2 * _HALO)
        kernels = (KERNELS[f"{way}<{strip}, {warps}>"] for way in ("descend", "ascend"))
        return [Launch(kernel, (tiles, len(group)), (_WARP, warps), level) for kernel in kernels]


class _Folds:
    """The matrices of the members that are folded on one level."""

    def __init__(self, folds: dict[int, Fold], cells_a_member: int) -> None:
        self._members = list(folds)
        size = max(1, *(len(fold.cells) for fold in folds.values()))
        cells = np.full((len(folds), size), -1, np.int32)
        matrices = np.zeros((len(folds), size, size), np.float32)
        for k, (member, fold) in enumerate(folds.items()):
            count = len(fold.cells)
            cells[k, :count] = member * cells_a_member + fold.cells
            matrices[k, :count, :count] = fold.matrix
        self._arrays = cp.asarray(matrices), cp.asarray(cells)

    def launch(self, group: range) -> Launch | None:
        first, last = (bisect_left(self._members, member) for member in (group.start, group.stop))
        if first == last:
            return None
        size, own = self._arrays[1].shape[1], [address(array[first]) for array in self._arrays]
        return Launch(KERNELS["apply_fold"], (blocks(size, _FOLD_ROWS), last - first), (_WARP, _FOLD_ROWS), *own, size)


class _Group:
    """The launches for a range of members. Addresses that are passed in are those of the whole batch."""

    def __init__(self, levels: list[_Level], folds: dict[int, _Folds], members: range) -> None:
        self._levels = [level.launches(members) for level in levels]
        self._coarse = [tuple(map(address, level.coarse)) for level in levels]
        self._offsets = [4 * members.start * math.prod(level.shape) for level in levels]
        self._folds = {depth: own.launch(members) for depth, own in folds.items()}
        cells = len(members) * math.prod(levels[0].shape)
        self._copy = Launch(KERNELS["copy"], (blocks(cells, 4 * _COPY_THREADS),), (_COPY_THREADS,), cells)

    def copy(self, source: int, target: int) -> None:
        self._copy(source + self._offsets[0], target + self._offsets[0])

    def enqueue(self, b: int, x: int, depth: int = 0) -> None:
        """The cycle from `depth` down, where b and x are the finest level's, on the GPU.

        A member that is folded early rides along, and is then overwritten.
        """
        if depth:
            b, x = self._coarse[depth - 1]
        if depth < len(self._levels):
            (descend, ascend), offset = self._levels[depth], self._offsets[depth]
            descend(b + offset)
            self.enqueue(b, x, depth + 1)
            ascend(b + offset, x + offset)
        if fold := self._folds.get(depth):
            fold(b, x)


class GpuCycle:
    """Maps b to x: contiguous float32 arrays of shape (batch, ny, nx), each on the GPU or pinned."""

    def __init__(self, problems: Sequence[Poisson]) -> None:
        self._batch, self._cells = len(problems), len(problems) * problems[0].east.size
        if self._batch > _LARGEST_BATCH or self._cells > _MOST_CELLS:
            raise ValueError(f"The GPU cycle takes at most {_LARGEST_BATCH} members and {_MOST_CELLS} cells in all")
        cp.cuda.Device()  # says why, if there is no GPU, before any work is done
        hierarchy = Hierarchy(problems, _FOLD_CELLS)
        self.depth = len(hierarchy.levels) - 1
        # The finest level is smoothed even if it is folded too, since that writes the inactive cells' zeros.
        self._levels = [_Level(members) for members in hierarchy.levels[:-1] or hierarchy.levels]
        self._folds = {}
        for depth in {fold.level for fold in hierarchy.folds}:
            ending = {member: fold for member, fold in enumerate(hierarchy.folds) if fold.level == depth}
            self._folds[depth] = _Folds(ending, hierarchy.levels[depth][0].east.size)
        self._whole = _Group(self._levels, self._folds, range(self._batch))
        self.enqueue = self._whole.enqueue
        self._replays = Replays()
        cp.cuda.get_current_stream().synchronize()  # the cycle may run on another stream

    def __call__(self, b: Array, x: Array) -> None:
        source, target = address(b), address(x)
        # The kernels read b twice and with halos, which is too much for the link, and too late if x overwrites it.
        overlap = abs(source - target) < b.nbytes
        if on_gpu(b) and on_gpu(x) and not overlap:
            self._replays.run(self.enqueue, source, target)
        else:
            self._replays.run(self._staged, source, target, not (overlap or on_gpu(b)))

    @cached_property
    def _staging(self) -> Array:
        return cp.empty(self._cells, np.float32), cp.empty(self._cells, np.float32)

    @cached_property
    def _pipeline(self) -> list[tuple[_Group, Any, Any]]:
        """Groups of members, each with a stream and an event."""
        count = min(_MOST_GROUPS, self._batch, self._cells // _SMALLEST_GROUP)
        ranges = (range(k * self._batch // count, (k + 1) * self._batch // count) for k in range(count))
        return [
            (
                _Group(self._levels, self._folds, own),
                cp.cuda.Stream(non_blocking=True),
                cp.cuda.Event(disable_timing=True),
            )
            for own in ranges
        ]

    def _staged(self, b: int, x: int, may_pipeline: bool) -> None:
        own_b, own_x = map(address, self._staging)
        if not may_pipeline or len(self._pipeline) < 2:
            self._whole.copy(b, own_b)
            self._whole.enqueue(own_b, own_x)
            self._whole.copy(own_x, x)
            return
        # The link carries both ways at once, so one group's result leaves while the next one's b arrives.
        main = cp.cuda.get_current_stream()
        for group, stream, event in self._pipeline:
            group.copy(b, own_b)
            event.record(main)
            stream.wait_event(event)
            with stream:
                group.enqueue(own_b, own_x)
                group.copy(own_x, x)
        for _, stream, event in self._pipeline:
            event.record(stream)
            main.wait_event(event)
