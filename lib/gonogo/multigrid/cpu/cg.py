"""The passes of conjugate gradients on the CPU. They read each member's operator where it lies."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numba
import numpy as np

from gonogo.gpu.device import Array
from gonogo.multigrid import cg
from gonogo.multigrid.cg import RHS, P, Q, R, W, X
from gonogo.multigrid.cpu.cycle import CpuCycle
from gonogo.multigrid.cpu.kcycle import KCycle
from gonogo.multigrid.cpu.loops import addresses_of, at, doubles_at, in_parallel, small_step, step, summing_step
from gonogo.multigrid.cpu.regions import ALONG_X, ALONG_Y, ALONG_Z, HAS_EXTRA, label_regions

_NAMES = "load_rhs", "rescale", "sum_regions", "remove_means", "guess", "residual", "round", "store"
_LOAD_RHS, _RESCALE, _SUM_REGIONS, _REMOVE_MEANS, _GUESS, _RESIDUAL, _ROUND, _STORE = range(8)
_ZERO, _BEGIN, _DIRECTION, _ADVANCE, _PATTERN = range(8, 13)
_SCALE, _ALPHA, _BETA, _PQ, _TARGET, _BUDGET, _PEAK = range(7)  # a member's scalars
_MIN_PART = 2048  # cells
_RUN = 1024  # cells whose products are still in the L1 cache when they are summed
_PAGE, _STAGGER = 512, 72  # doubles. Vectors that start at one offset in a page contend for the same cache sets
_NO_ARRAY = np.empty(0)


class _Work(NamedTuple):
    addresses: np.ndarray  # of the members' operators
    vectors: np.ndarray
    cycle_io: np.ndarray  # the cycle's input and output
    labels: np.ndarray  # of shape (batch, nz, ny, nx)
    patterns: np.ndarray  # which of a cell's coefficients are not zero
    scalars: np.ndarray
    axes: int
    x_wraps: bool


class CpuPasses(cg.Passes):
    """Arrays that are passed in are contiguous float64. Threads divide the work as they do in the cycle."""

    def __init__(self, grid: tuple[int, ...], batch: int, cycle: CpuCycle) -> None:
        cells, shape = math.prod(grid), (batch, *(1, *grid)[-3:])
        length = (batch * cells // _PAGE + 1) * _PAGE + _STAGGER
        self._cycle: Any = cycle
        self._operators = list[np.ndarray]()
        self._work = _Work(
            addresses=np.zeros(batch, np.int64),
            vectors=np.zeros((cg.VECTORS, length)),
            cycle_io=np.zeros((2, length), np.float32),
            labels=np.empty(shape, np.int32),
            patterns=np.zeros(shape, np.uint8),
            scalars=np.zeros((batch, 7)),
            axes=len(grid),
            x_wraps=False,
        )
        self.labels, self.is_sealed = self._work.labels.reshape(batch, *grid), False
        self._scaled_r, self._z = self._work.cycle_io[:, : batch * cells]
        wanted = cycle.threads // math.gcd(cycle.threads, batch) if cycle.split else 1
        parts = max(1, min(wanted, cells // _MIN_PART, cells // grid[-1]))
        self._report, self._sums = np.zeros((batch, cg.FIGURES)), np.zeros((batch, parts, 3))
        # A sealed region has two cells or more. Pages that no region uses are never touched, and take no memory.
        self._by_region = np.zeros((4, batch * cells // 2 + 1))
        self._regions = 1  # with OPEN

    def update(self, operators: Sequence[np.ndarray], cycle: CpuCycle) -> None:
        self._work.addresses[:] = addresses_of(operators)
        self._cycle, self._operators, self.is_adapted = cycle, list(operators), False
        self._work = work = self._work._replace(x_wraps=cycle.coarsening.periodic[-1])
        if self._launch(_PATTERN).any():
            self._regions = 1 + label_regions(work.patterns, work.labels, self._by_region[2])
            self.is_sealed = self._regions > 1

    def _means(self, vector: int) -> np.ndarray:
        return self._by_region[int(vector == X), : self._regions]

    def _launch(self, kind: int, vector: int = RHS, user_array: np.ndarray = _NO_ARRAY, parts: int = 0) -> np.ndarray:
        """Returns three sums for each part of each member."""
        sums = self._sums[:, :parts].copy() if parts else self._sums
        arguments = kind, vector, user_array, self._means(vector), sums, self._work
        if self._cycle.threads > 1 and sums.size > 3:
            in_parallel(_all_tasks, *arguments)
        else:
            _tasks(0, sums.size // 3, *arguments)
        return sums

    def _pass(self, kind: int, scale: Array = 0, user_array: np.ndarray = _NO_ARRAY, vector: int = RHS) -> np.ndarray:
        """Returns each of the three sums, by member."""
        self._work.scalars[:, _SCALE] = scale
        sums = self._launch(kind, vector, user_array.ravel())
        return (sums.max(axis=1) if kind == _LOAD_RHS else sums.sum(axis=1)).T

    def _find_means(self, vector: int) -> None:
        """Two threads must not add to one sum, so each part has its own, and very many regions get fewer parts."""
        sizes, partial = self._by_region[2:]
        parts = min(self._sums.shape[1], len(partial) // self._regions)
        partial = partial[: parts * self._regions]
        partial[:] = 0
        self._launch(_SUM_REGIONS, vector, partial, parts)
        self._means(vector)[1:] = partial.reshape(parts, -1).sum(axis=0)[1:] / sizes[1 : self._regions]

    def run(self, name: str, argument: Array = None) -> None:
        kind, report = _NAMES.index(name), self._report.T
        if kind == _LOAD_RHS:
            report[cg.LARGEST] = self._pass(kind, user_array=argument)[0]
            report[cg.SCALE] = np.ldexp(1.0, np.minimum(-np.frexp(report[cg.LARGEST])[1], 1000))
        elif kind == _RESCALE:
            report[cg.SIZE] = self._pass(kind, report[cg.SCALE])[0]
            if self.is_sealed:
                self._find_means(RHS)
        elif kind == _SUM_REGIONS:
            self._find_means(argument)
        elif kind == _REMOVE_MEANS:
            size = self._pass(kind, vector=argument)[0]
            report[cg.SIZE] = size if argument == RHS else report[cg.SIZE]
        elif kind == _GUESS and argument is None:
            self._pass(kind, 0)
        elif kind == _GUESS:  # a member whose b is zero gets scale 0, and so x = 0
            self._pass(kind, report[cg.SCALE] * (report[cg.SIZE] >= cg.NOTHING), user_array=argument)
        elif kind == _RESIDUAL:
            report[cg.IMBALANCE :] = self._pass(kind, report[cg.SCALE], _NO_ARRAY if argument is None else argument)
        else:
            self._pass(kind, report[cg.SCALE], user_array=argument if kind == _STORE else _NO_ARRAY)

    def vector(self, which: int) -> np.ndarray:
        return self._work.vectors[which, : self.labels.size].reshape(self.labels.shape)

    def start_from_zero(self, goal: cg.Goal) -> int:
        self._report.T[cg.IMBALANCE :] = self._pass(_ZERO)
        return goal.max_iterations

    def report(self) -> np.ndarray:
        return self._report

    def iterate(self, targets: np.ndarray, budgets: np.ndarray) -> np.ndarray:
        scalars = self._work.scalars
        scalars[:, _PQ], scalars[:, _TARGET], scalars[:, _BUDGET] = 1, targets, budgets
        self._pass(_BEGIN, np.where(budgets > 0, self._report[:, cg.RESIDUAL], np.inf) ** -0.5)
        scalars[:, _PEAK] = self._report[:, cg.RESIDUAL]
        iterations, progress, may_change = 0, math.inf, not self.is_adapted
        while progress >= 0:
            if may_change and cg.is_behind(iterations, progress):
                may_change = False
                with suppress(MemoryError):  # the V-cycle gets there too
                    self._cycle, self.is_adapted = KCycle(self._operators, self._cycle), True
            self._cycle(self._scaled_r, self._z)
            _choose_steps(self._launch(_DIRECTION), scalars)
            iterations, progress = iterations + 1, _keep_running(self._launch(_ADVANCE), scalars)
        return scalars[:, _BUDGET]


@small_step
def _total(sums: np.ndarray, m: int, which: int) -> float:
    total = 0.0
    for part in range(sums.shape[1]):
        total += sums[m, part, which]
    return total


@step
def _choose_steps(sums: np.ndarray, scalars: np.ndarray) -> None:
    for m, member in enumerate(scalars):
        if member[_SCALE]:
            zw, zq, zr = _total(sums, m, 0), _total(sums, m, 1), _total(sums, m, 2)
            member[_BETA] = -zq / member[_PQ]
            member[_PQ] = zw + member[_BETA] * zq
            member[_ALPHA] = zr / member[_PQ] if member[_PQ] > 0 else 0


@step
def _keep_running(sums: np.ndarray, scalars: np.ndarray) -> float:
    """Sets the scale of each member that stops to 0. Returns the least progress of those that go on, or else -1."""
    least = math.inf
    for m, member in enumerate(scalars):
        if member[_SCALE]:
            size = _total(sums, m, 0)
            member[_BUDGET] -= 1
            goes_on = member[_BUDGET] > 0 and size > member[_TARGET] and member[_PQ] > 0  # NaN stops it too
            member[_SCALE] = 1 / math.sqrt(size) if goes_on else 0
            member[_PEAK] = max(member[_PEAK], size)
            least = min(least, math.log10(member[_PEAK] / size) / 2) if goes_on else least
    return least if least < math.inf else -1


@summing_step
def _tasks(
    first: int,
    last: int,
    kind: int,
    vector: int,
    user_array: np.ndarray,
    means: np.ndarray,
    sums: np.ndarray,
    work: _Work,
) -> None:
    """One pass over some of the members' parts, which are whole rows. A scale of 0 marks a member to leave out."""
    parts, vectors, (_, nz, ny, nx) = sums.shape[1], work.vectors, work.labels.shape
    for task in range(first, last):
        m, part = divmod(task, parts)
        scale, alpha, beta = work.scalars[m, _SCALE], work.scalars[m, _ALPHA], work.scalars[m, _BETA]
        row, last_row = part * nz * ny // parts, (part + 1) * nz * ny // parts
        a = b = c = 0.0
        while row < last_row:
            rows = last_row - row
            if kind in (_DIRECTION, _RESIDUAL):  # a plane's first and last rows have their neighbours at other offsets
                rows = max(1, min(rows, _RUN // nx, ny - 1 - row % ny)) if row % ny else 1
            start, count, operator = (m * nz * ny + row) * nx, rows * nx, at(doubles_at(work.addresses[m]), row * nx)
            rhs, x, r = at(vectors[RHS], start), at(vectors[X], start), at(vectors[R], start)
            p, q, w = at(vectors[P], start), at(vectors[Q], start), at(vectors[W], start)
            scaled_r, z = at(work.cycle_io[0], start), at(work.cycle_io[1], start)
            selected, labels, user_part = at(vectors[vector], start), at(work.labels, start), at(user_array, start)
            if kind == _DIRECTION and scale:
                _apply(w, z, operator, work.axes, (nz, ny, nx), work.x_wraps, row, count)
                for k in range(count):
                    a += z[k] * w[k]
                    b += z[k] * q[k]
                    c += z[k] * r[k]
            elif kind == _ADVANCE and scale:
                for k in range(count):
                    p[k] = direction = z[k] + beta * p[k]
                    x[k] += alpha * direction
                for k in range(count):
                    q[k] = product = w[k] + beta * q[k]
                    r[k] = residual = r[k] - alpha * product
                    scaled_r[k] = scale * residual
                    a += residual * residual
            elif kind == _ZERO:
                for k in range(count):
                    x[k], r[k] = 0, rhs[k]
                    b += rhs[k] * rhs[k]
            elif kind == _BEGIN:
                for k in range(count):
                    scaled_r[k], p[k], q[k] = scale * r[k], 0, 0
            elif kind == _RESIDUAL:
                _apply(r, x, operator, work.axes, (nz, ny, nx), work.x_wraps, row, count)
                for k in range(count):
                    r[k] = rhs[k] - r[k]
                    b += r[k] * r[k]
                    c += x[k] * x[k]
                for k in range(count if len(means) > 1 else 0):
                    mean = means[max(labels[k], 0)]
                    r[k] -= mean
                    a += mean * mean
                _scale_back(x, scale, user_part, 1.0, count if len(user_array) else 0)
            elif kind == _LOAD_RHS:
                a = _load_rhs(user_part, labels, rhs, count)
            elif kind == _RESCALE:
                for k in range(count):
                    rhs[k] *= scale
                    a += rhs[k] * rhs[k]
            elif kind == _SUM_REGIONS:
                _sum_regions(selected, labels, at(user_array, part * len(means)), count)
            elif kind == _REMOVE_MEANS:
                for k in range(count):
                    selected[k] -= means[max(labels[k], 0)]
                    a += selected[k] * selected[k]
            elif kind == _GUESS:
                for k in range(count):
                    x[k] = scale * user_part[k] if scale and labels[k] >= 0 else 0
            elif kind in (_ROUND, _STORE):
                _scale_back(x, scale, x if kind == _ROUND else user_part, scale if kind == _ROUND else 1.0, count)
            elif kind == _PATTERN:
                a = _note_pattern(operator, work.axes, nz * ny * nx, at(work.patterns, start), count)
            row += rows
        sums[m, part, 0], sums[m, part, 1], sums[m, part, 2] = a, b, c


# The rest are without "reassoc", so that the arithmetic is done in the order written.


@small_step
def _flux(couplings: Any, v: Any, k: int, offsets: tuple[int, int]) -> float:
    """Differences first, so that a constant gives exactly zero."""
    centre, (ahead, behind) = np.float64(v[k]), offsets
    return couplings[k] * (centre - v[k + ahead]) + couplings[k + behind] * (centre - v[k + behind])


@small_step
def _neighbours(index: int, length: int, stride: int) -> tuple[int, int]:
    return (1 if index + 1 < length else 1 - length) * stride, (-1 if index else length - 1) * stride


@step
def _apply(
    product: Any, v: Any, operator: Any, axes: int, shape: tuple[int, int, int], x_wraps: bool, row: int, count: int
) -> None:
    """A v on some rows of a plane. A wall's coupling is zero, so they are one loop, whose ends are then mended."""
    nz, ny, nx = shape
    cells = nz * ny * nx
    north, east, extra = at(operator, (axes - 2) * cells), at(operator, (axes - 1) * cells), at(operator, axes * cells)
    in_z, in_y, in_x = _neighbours(row // ny, nz, ny * nx), _neighbours(row % ny, ny, nx), (1, -1)
    if axes == 2:
        for k in range(1, count - 1):
            product[k] = extra[k] * v[k] + _flux(east, v, k, in_x) + _flux(north, v, k, in_y)
    else:
        for k in range(1, count - 1):
            product[k] = (
                extra[k] * v[k] + _flux(east, v, k, in_x) + _flux(north, v, k, in_y) + _flux(operator, v, k, in_z)
            )
    span = nx if x_wraps else count
    for start in range(0, count, span):
        for k, x in ((start, 0), (start + span - 1, nx - 1)):
            total = extra[k] * v[k] + _flux(east, v, k, _neighbours(x, nx, 1)) + _flux(north, v, k, in_y)
            product[k] = total + _flux(operator, v, k, in_z) if axes == 3 else total


@step
def _load_rhs(b: Any, labels: Any, rhs: Any, count: int) -> float:
    """Returns the largest magnitude. Those are in the order of their bits, with NaN last, and integers vectorize."""
    largest: Any = 0
    for k in range(count):
        value = b[k]
        rhs[k] = value = value if labels[k] >= 0 else 0.0
        largest = max(largest, np.float64(abs(value)).view(np.int64))
    value = np.int64(largest).view(np.float64)
    return value if value == value else math.inf


@step
def _scale_back(x: Any, scale: float, result: Any, factor: float, count: int) -> None:
    for k in range(count):
        result[k] = x[k] / scale * factor


@step
def _sum_regions(values: Any, labels: Any, sums: Any, count: int) -> None:
    region, total = 0, 0.0
    for k in range(count):
        if labels[k] > 0:
            if labels[k] != region:
                if region:
                    sums[region] += total
                region, total = labels[k], 0.0
            total += values[k]
    if region:
        sums[region] += total


@step
def _note_pattern(operator: Any, axes: int, cells: int, patterns: Any, count: int) -> int:
    """Returns how many cells' patterns have changed."""
    north, east, extra = at(operator, (axes - 2) * cells), at(operator, (axes - 1) * cells), at(operator, axes * cells)
    along_z, changed = ALONG_Z if axes == 3 else 0, 0
    for k in range(count):
        bits = (
            along_z * (operator[k] > 0)
            | ALONG_Y * (north[k] > 0)
            | ALONG_X * (east[k] > 0)
            | HAS_EXTRA * (extra[k] > 0)
        )
        changed += bits != patterns[k]
        patterns[k] = bits
    return changed


@numba.njit(cache=True, parallel=True)
def _all_tasks(
    kind: int, vector: int, user_array: np.ndarray, means: np.ndarray, sums: np.ndarray, work: _Work
) -> None:
    for task in numba.prange(sums.shape[0] * sums.shape[1]):
        _tasks(np.int64(task), np.int64(task) + 1, kind, vector, user_array, means, sums, work)
