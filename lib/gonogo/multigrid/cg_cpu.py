"""The passes of conjugate gradients on the CPU."""

import math
from collections.abc import Sequence

import numba
import numpy as np

from gonogo.gpu.device import Array
from gonogo.gpu.kernels import blocks
from gonogo.multigrid import cg
from gonogo.multigrid.cg import EAST, EXTRA, NORTH, RHS, P, Q, R, W, X
from gonogo.multigrid.cpu import CpuCycle
from gonogo.multigrid.parallel import in_parallel
from gonogo.multigrid.poisson import Poisson

_NAMES = (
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
)
_LOAD_RHS, _RESCALE, _SUM_REGIONS, _REMOVE_MEANS, _GUESS, _RESIDUAL, _STORE, _BEGIN, _DIRECTION, _ADVANCE = range(10)
_SCALE, _ALPHA, _BETA, _PQ, _TARGET, _BUDGET = range(6)  # a member's scalars
_MIN_PART = 2048  # cells
_NO_ARRAY = np.empty(0)


class CpuPasses(cg.Passes):
    """Arrays that are passed in are contiguous float64. Threads divide the work as they do in the cycle."""

    def __init__(self, problems: Sequence[Poisson], vcycle: CpuCycle) -> None:
        super().__init__(problems)
        batch, cells, nx = len(problems), problems[0].east.size, problems[0].shape[1]
        self._vcycle = vcycle
        coefficients = cg.padded_coefficients(problems)
        vectors = np.zeros((cg.VECTORS, coefficients.shape[1]))
        vectors[:3] = coefficients
        cycle_io = np.zeros((2, coefficients.shape[1]), np.float32)  # the cycle's input and output
        self._scaled_r, self._z = (row[nx:-nx].reshape(batch, cells) for row in cycle_io)
        parts = min(blocks(vcycle.threads, batch), blocks(cells, _MIN_PART)) if vcycle.split else 1
        self._means = np.zeros((2, len(self.regions.weights)))
        self._report = np.zeros((batch, cg.FIGURES))
        self._scalars, self._sums = np.zeros((batch, 6)), np.zeros((batch, parts, 3))
        self._arguments = vectors, cycle_io, self.regions.labels.ravel(), self._scalars, cells, nx

    def _launch(self, kind: int, vector: int = RHS, user_array: np.ndarray = _NO_ARRAY) -> np.ndarray:
        """Returns three sums for each part of each member."""
        # _SUM_REGIONS gets one part per member, since two threads must not add to one region's sum.
        sums = self._sums[:, :1].copy() if kind == _SUM_REGIONS else self._sums
        arguments = kind, vector, user_array, self._means[int(vector == X)], sums, *self._arguments
        if self._vcycle.threads > 1 and sums.size > 3:
            in_parallel(_all_tasks, *arguments)
        else:
            _tasks(0, sums.size // 3, *arguments)
        return sums

    def _pass(self, kind: int, scale: Array = 0, user_array: np.ndarray = _NO_ARRAY, vector: int = RHS) -> np.ndarray:
        """Returns each of the three sums, by member."""
        self._scalars[:, _SCALE] = scale
        sums = self._launch(kind, vector, user_array.ravel())
        return (sums.max(axis=1) if kind == _LOAD_RHS else sums.sum(axis=1)).T

    def run(self, name: str, argument: Array = None) -> None:
        kind, report = _NAMES.index(name), self._report.T
        if kind == _LOAD_RHS:
            report[cg.LARGEST] = self._pass(kind, user_array=argument)[0]
            report[cg.SCALE] = np.ldexp(1.0, np.minimum(-np.frexp(report[cg.LARGEST])[1], 1000))
        elif kind == _RESCALE:
            report[cg.SIZE] = self._pass(kind, report[cg.SCALE])[0]
        elif kind == _SUM_REGIONS:
            means = self._means[int(argument == X)]
            means[:] = 0
            self._pass(kind, vector=argument)
            means *= self.regions.weights
        elif kind == _REMOVE_MEANS:
            size = self._pass(kind, vector=argument)[0]
            report[cg.SIZE] = size if argument == RHS else report[cg.SIZE]
        elif kind == _GUESS and argument is None:
            self._pass(kind, 0)
        elif kind == _GUESS:  # a member whose b is zero gets scale 0, and so x = 0
            self._pass(kind, report[cg.SCALE] * (report[cg.SIZE] >= cg.NOTHING), user_array=argument)
        elif kind == _RESIDUAL:
            report[cg.IMBALANCE :] = self._pass(kind)
        else:
            self._pass(kind, report[cg.SCALE], user_array=argument)

    def report(self) -> np.ndarray:
        return self._report

    def iterate(self, targets: np.ndarray, budgets: np.ndarray) -> np.ndarray:
        scalars = self._scalars
        scalars[:, _PQ], scalars[:, _TARGET], scalars[:, _BUDGET] = 1, targets, budgets
        self._pass(_BEGIN, np.where(budgets > 0, self._report[:, cg.RESIDUAL], np.inf) ** -0.5)
        running = True
        while running:
            self._vcycle(self._scaled_r, self._z)
            _choose_steps(self._launch(_DIRECTION), scalars)
            running = _keep_running(self._launch(_ADVANCE), scalars)
        return scalars[:, _BUDGET]


@numba.njit(cache=True, error_model="numpy")
def _choose_steps(sums: np.ndarray, scalars: np.ndarray) -> None:
    for m, member in enumerate(scalars):
        if member[_SCALE]:
            zw, zq, zr = sums[m, :, 0].sum(), sums[m, :, 1].sum(), sums[m, :, 2].sum()
            member[_BETA] = -zq / member[_PQ]
            member[_PQ] = zw + member[_BETA] * zq
            member[_ALPHA] = zr / member[_PQ] if member[_PQ] > 0 else 0


@numba.njit(cache=True, error_model="numpy")
def _keep_running(sums: np.ndarray, scalars: np.ndarray) -> bool:
    """Sets the scale of each member that stops to 0, and says whether any goes on."""
    running = False
    for m, member in enumerate(scalars):
        if member[_SCALE]:
            size = sums[m, :, 0].sum()
            member[_BUDGET] -= 1
            goes_on = member[_BUDGET] > 0 and size > member[_TARGET] and member[_PQ] > 0  # NaN stops it too
            member[_SCALE] = 1 / math.sqrt(size) if goes_on else 0
            running |= goes_on
    return running


@numba.njit(inline="always")
def _around(v: np.ndarray, start: int, stop: int, nx: int) -> tuple:
    return v[start:stop], v[start + 1 :], v[start - 1 :], v[start + nx :], v[start - nx :]


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, _nrt=False, error_model="numpy")
def _tasks(
    first: int,
    last: int,
    kind: int,
    vector: int,
    user_array: np.ndarray,
    means: np.ndarray,
    sums: np.ndarray,
    vectors: np.ndarray,
    cycle_io: np.ndarray,
    all_regions: np.ndarray,
    scalars: np.ndarray,
    cells: int,
    nx: int,
) -> None:
    """One pass over some of the members' parts. A scale of 0 marks a member to leave out."""
    parts = sums.shape[1]
    for task in range(first, last):
        m, part = divmod(task, parts)
        offset, count = m * cells + part * cells // parts, (part + 1) * cells // parts - part * cells // parts
        start, stop = nx + offset, nx + offset + count
        rhs, x, r, selected = vectors[RHS, start:], vectors[X, start:], vectors[R, start:], vectors[vector, start:]
        p, q, w, scaled_r = vectors[P, start:], vectors[Q, start:], vectors[W, start:], cycle_io[0, start:]
        east, west, extra = vectors[EAST, start:], vectors[EAST, start - 1 :], vectors[EXTRA, start:]
        north, south = vectors[NORTH, start:], vectors[NORTH, start - nx :]
        regions, user_part = all_regions[offset:], user_array[offset:]
        scale, alpha, beta = scalars[m, _SCALE], scalars[m, _ALPHA], scalars[m, _BETA]
        a = b = c = 0.0
        if kind == _DIRECTION and scale:
            z, z_east, z_west, z_north, z_south = _around(cycle_io[1], start, stop, nx)
            _apply(w, z, z_east, z_west, z_north, z_south, extra, east, west, north, south)
            for k in range(count):
                a += z[k] * w[k]
                b += z[k] * q[k]
                c += z[k] * r[k]
        elif kind == _ADVANCE and scale:
            z = cycle_io[1, start:]
            for k in range(count):
                p[k] = z[k] + beta * p[k]
                x[k] += alpha * p[k]
            for k in range(count):
                q[k] = w[k] + beta * q[k]
                r[k] -= alpha * q[k]
                scaled_r[k] = scale * r[k]
                a += r[k] * r[k]
        elif kind == _BEGIN:
            for k in range(count):
                scaled_r[k], p[k], q[k] = scale * r[k], 0, 0
        elif kind == _RESIDUAL:
            centre, x_east, x_west, x_north, x_south = _around(vectors[X], start, stop, nx)
            _apply(r, centre, x_east, x_west, x_north, x_south, extra, east, west, north, south)
            for k in range(count):
                r[k] = rhs[k] - r[k]
                b += r[k] * r[k]
                c += x[k] * x[k]
            for k in range(count if len(means) > 1 else 0):
                mean = means[max(regions[k], 0)]
                r[k] -= mean
                a += mean * mean
        elif kind == _LOAD_RHS:
            a = _load_rhs(user_part[:count], regions, rhs)
        elif kind == _RESCALE:
            for k in range(count):
                rhs[k] *= scale
                a += rhs[k] * rhs[k]
        elif kind == _SUM_REGIONS:
            _sum_regions(selected[:count], regions, means)
        elif kind == _REMOVE_MEANS:
            for k in range(count):
                selected[k] -= means[max(regions[k], 0)]
                a += selected[k] * selected[k]
        elif kind == _GUESS:
            for k in range(count):
                x[k] = scale * user_part[k] if scale and regions[k] >= 0 else 0
        elif kind == _STORE:
            for k in range(count):
                user_part[k] = x[k] / scale
        sums[m, part, 0], sums[m, part, 1], sums[m, part, 2] = a, b, c


# Without "reassoc", so that the arithmetic is done in the order written.
_in_order = numba.njit(cache=True, nogil=True, fastmath={"contract"}, _nrt=False)


@_in_order
def _apply(
    product: np.ndarray,
    v: np.ndarray,
    v_east: np.ndarray,
    v_west: np.ndarray,
    v_north: np.ndarray,
    v_south: np.ndarray,
    extra: np.ndarray,
    east: np.ndarray,
    west: np.ndarray,
    north: np.ndarray,
    south: np.ndarray,
) -> None:
    """Differences first, so that a constant gives exactly zero."""
    for k in range(len(v)):
        centre = np.float64(v[k])
        sideways = east[k] * (centre - v_east[k]) + west[k] * (centre - v_west[k])
        product[k] = extra[k] * centre + sideways + north[k] * (centre - v_north[k]) + south[k] * (centre - v_south[k])


@_in_order
def _load_rhs(b: np.ndarray, regions: np.ndarray, rhs: np.ndarray) -> float:
    largest, has_nan = 0.0, False
    for k in range(len(b)):
        rhs[k] = value = b[k] if regions[k] >= 0 else 0.0
        has_nan |= value != value
        largest = abs(value) if abs(value) > largest else largest
    return math.inf if has_nan else largest


@_in_order
def _sum_regions(values: np.ndarray, regions: np.ndarray, sums: np.ndarray) -> None:
    region, total = 0, 0.0
    for k in range(len(values)):
        if regions[k] > 0:
            if regions[k] != region:
                if region:
                    sums[region] += total
                region, total = regions[k], 0.0
            total += values[k]
    if region:
        sums[region] += total


@numba.njit(cache=True, parallel=True)
def _all_tasks(
    kind: int,
    vector: int,
    user_array: np.ndarray,
    means: np.ndarray,
    sums: np.ndarray,
    vectors: np.ndarray,
    cycle_io: np.ndarray,
    regions: np.ndarray,
    scalars: np.ndarray,
    cells: int,
    nx: int,
) -> None:
    for task in numba.prange(sums.shape[0] * sums.shape[1]):
        first = np.int64(task)
        _tasks(first, first + 1, kind, vector, user_array, means, sums, vectors, cycle_io, regions, scalars, cells, nx)
