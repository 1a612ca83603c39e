"""The compiled part of the CPU cycle, which works on tiles that fit a core's cache.

It skips the same work as cycle.cu, and a quad is the same 2 × 2 cells. A tile of `rows` × `columns` quads is
stored with an odd width, 2 · columns + 1 cells, and two empty rows below and above. Colours then alternate
all along its flat index, so each colour is one contiguous array whose neighbours lie at fixed offsets in
the other, and a half sweep is a single vector loop.

All of it is in one file because Numba's disk cache notices changes only in a function's own file.
"""

from typing import Any

import numba
import numpy as np

HALO = 3
TILE = np.dtype(
    [
        (field, np.int64)
        for field in (
            *("level", "ny", "nx"),
            *("offset", "coarse_offset", "black_offset", "coefficient_offset"),  # in a member's flat arrays
            *("row", "column", "rows", "columns"),  # the tile with its halo, in quads
            *("own_row", "own_column", "own_rows", "own_columns"),  # the part without the halo, relative to the tile
        )
    ]
)
EAST, WEST, NORTH, SOUTH, RED_INVERSE, BLACK_INVERSE = range(6)  # couplings are those of the red cells
RED_B, BLACK_B, RED_X, BLACK_X = range(4)
RELAX, CHANGE, RESIDUAL = range(3)  # what `_gather` stores: the new x, the change in x, or the residual (in b)

# Without reference counts, threads that slice the same arrays do not contend for them.
step = numba.njit(cache=True, nogil=True, fastmath={"contract"}, _nrt=False)
view = numba.njit(inline="always")  # and without them, only an inlined function may return a slice


@step
def _colour_size(rows: int, columns: int) -> int:
    """The length of one colour's array, empty rows included."""
    return (rows + 2) * (2 * columns + 1)


@view
def _inner(arrays: np.ndarray, which: int, t: Any, shift: int) -> np.ndarray:
    """Array `which` of a tile without its empty rows, shifted by `shift` elements."""
    width = 2 * t.columns + 1
    start = which * _colour_size(t.rows, t.columns) + width + shift
    return arrays[start : start + t.rows * width]


@step
def _gather(c: np.ndarray, work: np.ndarray, t: Any, red: int, kind: int) -> None:
    """Sums coupling · x over the neighbours of one colour's cells, and stores what `kind` selects."""
    up, black = t.columns, 1 - red
    # A black cell's coupling to the east is its eastern red neighbour's to the west, and so on.
    east, west = _inner(c, EAST + black, t, black), _inner(c, WEST - black, t, 0)
    north, south = _inner(c, NORTH + black, t, black * (up + 1)), _inner(c, SOUTH - black, t, -black * up)
    x_east, x_west = _inner(work, RED_X + red, t, black), _inner(work, RED_X + red, t, -red)
    x_north, x_south = _inner(work, RED_X + red, t, up + black), _inner(work, RED_X + red, t, -up - red)
    inverse, b, x = (
        _inner(c, RED_INVERSE + black, t, 0),
        _inner(work, RED_B + black, t, 0),
        _inner(work, RED_X + black, t, 0),
    )
    zero = np.float32(0)
    if kind == RESIDUAL:
        for k in range(len(b)):
            b[k] = east[k] * x_east[k] + west[k] * x_west[k] + north[k] * x_north[k] + south[k] * x_south[k]
        return
    for k in range(len(x)):
        total = b[k] + east[k] * x_east[k] + west[k] * x_west[k] + north[k] * x_north[k] + south[k] * x_south[k]
        value = total * inverse[k] if inverse[k] > zero else zero  # an inactive cell's b may be NaN
        x[k] = value - x[k] if kind == CHANGE else value


@view
def _cell_row(work: np.ndarray, red: int, t: Any, j: int) -> tuple[np.ndarray, np.ndarray]:
    """The even and the odd cells of the tile's row j, in the arrays `red` and `red + 1`."""
    size, flat = _colour_size(t.rows, t.columns), (j + 2) * (2 * t.columns + 1)
    return work[(red + j % 2) * size + flat // 2 :], work[(red + 1 - j % 2) * size + (flat + 1) // 2 :]


@step
def _load(work: np.ndarray, t: Any, b: np.ndarray) -> None:
    blank = work[: 4 * _colour_size(t.rows, t.columns)]
    for k in range(len(blank)):
        blank[k] = 0
    count = min(2 * t.columns, t.nx - 2 * t.column)
    for j in range(min(2 * t.rows, t.ny - 2 * t.row)):
        even, odd = _cell_row(work, RED_B, t, j)
        cells = b[(2 * t.row + j) * t.nx + 2 * t.column :]
        for i in range(count // 2):
            even[i], odd[i] = cells[2 * i], cells[2 * i + 1]
        if count % 2:
            even[count // 2] = cells[count - 1]


@view
def _black_row(work: np.ndarray, which: int, t: Any, row: int, column: int) -> tuple[np.ndarray, np.ndarray]:
    """The south-east and the north-west cells of a row of quads, from `column` on."""
    start = which * _colour_size(t.rows, t.columns) + (row + 1) * (2 * t.columns + 1) + column
    return work[start:], work[start + t.columns :]


@step
def _descend(t: Any, c: np.ndarray, work: np.ndarray, b: np.ndarray, black: np.ndarray, coarse_b: np.ndarray) -> None:
    """Two sweeps from x = 0, then the restricted residual."""
    _load(work, t, b)
    x, rhs, inverse = _inner(work, RED_X, t, 0), _inner(work, RED_B, t, 0), _inner(c, RED_INVERSE, t, 0)
    for k in range(len(x)):
        x[k] = rhs[k] * inverse[k] if inverse[k] > 0 else np.float32(0)
    for n, kind in enumerate((RELAX, RELAX, RELAX, CHANGE, RESIDUAL)):
        _gather(c, work, t, n % 2, kind)

    across, quads = (t.nx + 1) // 2, (t.nx + 1) // 2 * ((t.ny + 1) // 2)
    for row in range(t.own_row, t.own_row + t.own_rows):
        first = (t.row + row) * across + t.column + t.own_column
        coarse, saved_low, saved_high = coarse_b[first:], black[first:], black[quads + first :]
        low, high = _black_row(work, BLACK_B, t, row, t.own_column)
        for i in range(t.own_columns):
            coarse[i] = low[i] + high[i]
        low, high = _black_row(work, BLACK_X, t, row, t.own_column)
        for i in range(t.own_columns):
            saved_low[i], saved_high[i] = low[i], high[i]


@step
def _ascend(
    t: Any, c: np.ndarray, work: np.ndarray, b: np.ndarray, black: np.ndarray, coarse_x: np.ndarray, x: np.ndarray
) -> None:
    """The coarse correction, then two sweeps."""
    _load(work, t, b)
    across, quads = (t.nx + 1) // 2, (t.nx + 1) // 2 * ((t.ny + 1) // 2)
    for row in range(t.rows):
        first = (t.row + row) * across + t.column
        coarse, saved_low, saved_high = coarse_x[first:], black[first:], black[quads + first :]
        low, high = _black_row(work, BLACK_X, t, row, 0)
        for i in range(t.columns):
            correction = coarse[i] + coarse[i]
            low[i], high[i] = saved_low[i] + correction, saved_high[i] + correction
    for n in range(5):
        _gather(c, work, t, 1 - n % 2, np.int64(RELAX))

    left = 2 * (t.column + t.own_column)
    count = min(2 * t.own_columns, t.nx - left)
    for j in range(2 * t.own_row, min(2 * (t.own_row + t.own_rows), t.ny - 2 * t.row)):
        even, odd = _cell_row(work, RED_X, t, j)
        even, odd, cells = even[t.own_column :], odd[t.own_column :], x[(2 * t.row + j) * t.nx + left :]
        for i in range(count // 2):
            cells[2 * i], cells[2 * i + 1] = even[i], odd[i]
        if count % 2:
            cells[count - 1] = even[count // 2]


@step
def _apply_fold(transposed: np.ndarray, cells: np.ndarray, work: np.ndarray, b: np.ndarray, x: np.ndarray) -> None:
    """x[cells] = matrix @ b[cells], and 0 elsewhere. `cells` is padded with -1."""
    for k in range(len(cells)):
        work[k] = 0
    for column in range(len(cells)):
        if cells[column] >= 0:
            weights, value = transposed[column], b[cells[column]]
            for k in range(len(cells)):
                work[k] += weights[k] * value
    for k in range(len(x)):
        x[k] = 0
    for k in range(len(cells)):
        if cells[k] >= 0:
            x[cells[k]] = work[k]


@step
def _visit(
    down: bool,
    t: np.record,
    b: np.ndarray,
    x: np.ndarray,
    coefficients: np.ndarray,
    state: np.ndarray,
    work: np.ndarray,
) -> None:
    """One tile of one member, going down or up."""
    quarter = len(state) // 4
    all_b, all_x, black = state[:quarter], state[quarter:], state[2 * quarter + t.black_offset :]
    if t.level:
        b, x = all_b[t.offset :], all_x[t.offset :]
    if down:
        _descend(t, coefficients[t.coefficient_offset :], work, b, black, all_b[t.coarse_offset :])
    else:
        _ascend(t, coefficients[t.coefficient_offset :], work, b, black, all_x[t.coarse_offset :], x)


@step
def _finish(
    first: int,
    b: np.ndarray,
    x: np.ndarray,
    table: np.ndarray,
    coefficients: np.ndarray,
    state: np.ndarray,
    end: np.ndarray,
    matrix: np.ndarray,
    cells: np.ndarray,
    work: np.ndarray,
) -> None:
    """One member's cycle from tile `first` down, on one thread."""
    level, start, stop = end[0], end[1], end[2]
    for k in range(first, len(table)):
        if table[k].level < level:
            _visit(True, table[k], b, x, coefficients, state, work)
    if level:
        quarter = len(state) // 4
        _apply_fold(matrix, cells, work, state[start:stop], state[quarter + start : quarter + stop])
    else:
        _apply_fold(matrix, cells, work, b, x)
    for k in range(len(table) - 1, first - 1, -1):
        if table[k].level < level:
            _visit(False, table[k], b, x, coefficients, state, work)


@step
def members(
    worker: int,
    first: int,
    b: np.ndarray,
    x: np.ndarray,
    table: np.ndarray,
    coefficients: np.ndarray,
    state: np.ndarray,
    ends: np.ndarray,
    matrices: np.ndarray,
    cells: np.ndarray,
    work: np.ndarray,
) -> None:
    for m in range(worker, len(b), len(work)):
        _finish(first, b[m], x[m], table, coefficients[m], state[m], ends[m], matrices[m], cells[m], work[worker])


@numba.njit(cache=True, parallel=True)
def members_in_parallel(
    first: int,
    b: np.ndarray,
    x: np.ndarray,
    table: np.ndarray,
    coefficients: np.ndarray,
    state: np.ndarray,
    ends: np.ndarray,
    matrices: np.ndarray,
    cells: np.ndarray,
    work: np.ndarray,
) -> None:
    for worker in numba.prange(len(work)):
        members(np.int64(worker), first, b, x, table, coefficients, state, ends, matrices, cells, work)


@numba.njit(cache=True, parallel=True)
def level_in_parallel(
    down: bool,
    level: np.ndarray,
    b: np.ndarray,
    x: np.ndarray,
    coefficients: np.ndarray,
    state: np.ndarray,
    ends: np.ndarray,
    work: np.ndarray,
) -> None:
    tasks, workers = len(b) * len(level), len(work)
    for worker in numba.prange(workers):
        for task in range(np.int64(worker) * tasks // workers, (np.int64(worker) + 1) * tasks // workers):
            m, t = task // len(level), level[task % len(level)]
            if t["level"] < ends[m, 0]:  # by key, since Python runs this too
                _visit(down, t, b[m], x[m], coefficients[m], state[m], work[worker])
