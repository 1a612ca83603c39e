"""The V-cycle on the CPU: cuts the levels into tiles, and runs them on one thread or many."""

from collections.abc import Iterator, Sequence
from itertools import product, takewhile

import numpy as np

from gonogo.gpu.kernels import blocks
from gonogo.multigrid import tiles
from gonogo.multigrid.hierarchy import Hierarchy
from gonogo.multigrid.parallel import in_parallel
from gonogo.multigrid.poisson import Poisson, inverse_diagonal
from gonogo.multigrid.tiles import HALO, TILE

_FOLD_CELLS = 128
_MAX_TILE = 6144  # quads (2 × 2 cells), at 80 bytes each: about what a core's L2 cache holds
_MIN_TILE = 320  # quads; a smaller tile gains less than its halo and the threads' barrier cost


class CpuCycle:
    """Maps b to x, both contiguous float32 arrays of shape (batch, ny, nx).

    With `split` the threads share the tiles of every grid. Otherwise each takes whole members.
    """

    def __init__(self, problems: Sequence[Poisson], threads: int, split: bool) -> None:
        hierarchy = Hierarchy(problems, _FOLD_CELLS)
        self.threads, self.split = threads, split
        self._batch = batch = len(problems)
        shapes = [members[0].shape for members in hierarchy.levels]
        # The caller holds level 0, so the flat arrays of b and x start at level 1.
        offsets = np.cumsum([0, 0, *(ny * nx for ny, nx in shapes[1:])])
        tiles_per_level = blocks(threads, batch) if split else 1
        table = np.array(list(_cut(shapes[:-1], offsets, tiles_per_level)), TILE).view(np.recarray)
        sizes = (table.rows + 2) * (2 * table.columns + 1)
        table.coefficient_offset = 6 * (np.cumsum(sizes) - sizes)
        coefficients = np.zeros((batch, 6 * sizes.sum()), np.float32)
        for level, members in enumerate(hierarchy.levels[:-1]):
            for member, problem in enumerate(members):
                _pack(problem, table[table.level == level], coefficients[member])

        size = max(len(fold.cells) for fold in hierarchy.folds)
        cells, matrices = np.full((batch, size), -1), np.zeros((batch, size, size), np.float32)
        ends = np.empty((batch, 3), np.int64)  # the dense coarse solve's level, and its start and end in b and x
        for member, (level, active_cells, matrix) in enumerate(hierarchy.folds):
            count = len(active_cells)
            cells[member, :count], matrices[member, :count, :count] = active_cells, matrix.T
            ends[member] = level, offsets[level], offsets[level + 1]

        workers = threads if split else min(threads, batch)
        work = np.zeros((workers, max(size, 4 * sizes.max(initial=0)) + 32), np.float32)
        state = np.zeros((batch, 4 * offsets[-1]), np.float32)  # per coarse cell: b, x and two black fine cells
        records = table.view(TILE, np.ndarray)
        levels = (records[records["level"] == level] for level in range(len(shapes) - 1))
        self._shared = list(takewhile(lambda level: len(level) > 1, levels)) if split else []
        self._first = sum(map(len, self._shared))
        self._level_arguments = coefficients, state, ends, work
        self._member_arguments = records, coefficients, state, ends, matrices, cells, work
        self._parallel = min(workers, batch) > 1

    def __call__(self, b: np.ndarray, x: np.ndarray) -> None:
        b, x = b.reshape(self._batch, -1), x.reshape(self._batch, -1)
        for level in self._shared:
            in_parallel(tiles.level_in_parallel, True, level, b, x, *self._level_arguments)
        if self._parallel:
            in_parallel(tiles.members_in_parallel, self._first, b, x, *self._member_arguments)
        else:
            tiles.members(0, self._first, b, x, *self._member_arguments)
        for level in reversed(self._shared):
            in_parallel(tiles.level_in_parallel, False, level, b, x, *self._level_arguments)


def _cut(shapes: list[tuple[int, int]], offsets: np.ndarray, wanted: int) -> Iterator[tuple[int, ...]]:
    """The tiles of every level: as few as fit the cache, or `wanted` if they are then not too small."""
    for level, (ny, nx) in enumerate(shapes):
        rows, columns = blocks(ny, 2), blocks(nx, 2)
        down = across = 1
        while (quads := rows * columns / (down * across)) > _MAX_TILE or (
            down * across < wanted and quads >= 2 * _MIN_TILE
        ):
            down, across = (down, 2 * across) if columns / across > 2 * rows / down else (2 * down, across)
        level_fields = level, ny, nx, offsets[level], offsets[level + 1], 2 * offsets[level + 1], 0
        for vertical, horizontal in product(_spans(rows, down), _spans(columns, across)):
            yield level_fields + tuple(value for pair in zip(vertical, horizontal, strict=True) for value in pair)


def _spans(length: int, count: int) -> Iterator[tuple[int, int, int, int]]:
    """For each piece of an axis: its start and length with the halo, then those of the part that it owns."""
    piece = blocks(length, count)
    for first in range(0, length, piece):
        start, stop = max(first - HALO, 0), min(first + piece + HALO, length)
        yield start, stop - start, first - start, min(piece, length - first)


def _pack(problem: Poisson, table: np.ndarray, coefficients: np.ndarray) -> None:
    """Writes one level's coefficients in the layout that tiles.py describes."""
    ny, nx = problem.shape
    planes = np.zeros((5, ny + ny % 2, nx + nx % 2), np.float32)
    planes[tiles.EAST, :ny, :nx], planes[tiles.WEST, :ny, 1:nx] = problem.east, problem.east[:, :-1]
    planes[tiles.NORTH, :ny, :nx], planes[tiles.SOUTH, 1:ny, :nx] = problem.north, problem.north[:-1]
    planes[tiles.RED_INVERSE, :ny, :nx] = inverse_diagonal(problem)
    fields = ["row", "column", "rows", "columns", "coefficient_offset"]
    for row, column, rows, columns, offset in table[fields].tolist():
        padded = np.zeros((5, 2 * rows + 4, 2 * columns + 1), np.float32)
        padded[:, 2:-2, :-1] = planes[:, 2 * row : 2 * (row + rows), 2 * column : 2 * (column + columns)]
        flat = padded.reshape(5, -1)
        packed = coefficients[offset : offset + 3 * flat.shape[1]].reshape(6, -1)
        packed[:5], packed[tiles.BLACK_INVERSE] = flat[:, ::2], flat[tiles.RED_INVERSE, 1::2]
