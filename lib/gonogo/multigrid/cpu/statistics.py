"""The statistics of an operator in NumPy arrays, on all cores."""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from gonogo.multigrid.cpu.loops import addresses_of, at, doubles_at, in_parallel, small_step, step
from gonogo.multigrid.statistics import SAMPLES, STRIDE, OperatorStatistics

_MIN_PART = 4096  # cells
_FAULTS, _LOWEST, _HIGHEST, _WRAPS = range(4)  # a part's figures. The last is one for each of z, y and x
_INFINITY = int(np.float64(np.inf).view(np.int64))
_RATIOS = 1e-300, 1e300


def statistics_on_cpu(arrays: Sequence[np.ndarray]) -> OperatorStatistics:
    sources = [np.ascontiguousarray(array, np.float64) for array in arrays]
    grid = sources[0].shape
    operator, anisotropy = np.empty((len(sources), *(1, *grid)[-3:])), np.empty(sum(grid))
    parts = 1 if sources[0].size < 2 * _MIN_PART else min(numba.get_num_threads(), sources[0].size // _MIN_PART)
    figures, scratch = np.zeros((parts, _WRAPS + 3)), np.empty((parts, max(grid[-1], SAMPLES) + 8))
    arguments = np.array(addresses_of(sources)), operator, anisotropy, figures, scratch
    if parts > 1:
        in_parallel(_all_parts, *arguments)
    else:
        _part(0, *arguments)
    most, lowest = figures.max(axis=0).tolist(), float(figures[:, _LOWEST].min())
    periodic = tuple(map(bool, most[-len(grid) :]))
    return OperatorStatistics(
        operator.reshape(-1, *grid), not most[_FAULTS], lowest, most[_HIGHEST], periodic, anisotropy
    )


@step
def _copy_rows(first: int, last: int, addresses: np.ndarray, operator: np.ndarray, figures: Any, diagonal: Any) -> None:
    arrays, nz, ny, nx = operator.shape
    faults, lowest, highest = 0, _INFINITY, 0  # positive numbers are in the order of their bits, which vectorizes
    for row in range(first, last):
        z, y = divmod(row, ny)
        for x in range(nx):
            diagonal[x] = 0
        for array in range(arrays):
            along = array + 4 - arrays
            source, copy = at(doubles_at(addresses[array]), row * nx), at(operator, (array * nz * ny + row) * nx)
            is_kept = along == 3 or operator.shape[along + 1] > 1
            for x in range(nx):
                value = source[x]
                faults += not ((value >= 0) & (value < np.inf))
                copy[x] = value if is_kept else 0.0
            if along == 3:
                for x in range(nx):
                    diagonal[x] += source[x]
            elif along == 2 and is_kept:
                diagonal[0] += source[0] + source[nx - 1]
                for x in range(1, nx):
                    diagonal[x] += source[x] + source[x - 1]
                if source[nx - 1]:
                    figures[_WRAPS + along] = 1
            elif is_kept:
                index, length, stride = (y, ny, nx) if along else (z, nz, ny * nx)
                behind = at(source, -stride if index else (length - 1) * stride)
                for x in range(nx):
                    diagonal[x] += source[x] + behind[x]
                for x in range(nx if index == length - 1 else 0):
                    if source[x]:
                        figures[_WRAPS + along] = 1
        for x in range(nx):
            bits: Any = np.float64(diagonal[x]).view(np.int64)
            lowest, highest = min(lowest, bits if bits > 0 else _INFINITY), max(highest, bits)
    figures[_FAULTS] = faults
    figures[_LOWEST], figures[_HIGHEST] = np.int64(lowest).view(np.float64), np.int64(highest).view(np.float64)


@small_step
def _sample(place: int, length: int) -> int:
    return (2 * (place % SAMPLES) + 1) * length // (2 * SAMPLES)


@step
def _anisotropy(along: int, plane: int, addresses: np.ndarray, shape: tuple[int, int, int], ratios: Any) -> float:
    """The logarithm keeps order, so only the median needs one."""
    nz, ny, nx = shape
    others, count, strides = (nz > 1) + (ny > 1) + (nx > 1) - 1, 0, (ny * nx, nx, 1)
    if shape[along] == 1 or others < 1:
        return np.nan
    for s in range(SAMPLES):
        z = plane if along == 0 else _sample(s, nz)
        y = plane if along == 1 else _sample(s if along == 0 or len(addresses) == 3 else STRIDE * s, ny)
        x = plane if along == 2 else _sample(s if len(addresses) == 3 else STRIDE * s, nx)
        cell, own, rest = (z * ny + y) * nx + x, 0.0, 1.0
        for axis, index in enumerate((z, y, x)):
            if shape[axis] > 1:
                couplings = at(doubles_at(addresses[axis + len(addresses) - 4]), cell)
                strength = max(couplings[0], couplings[(-1 if index else shape[axis] - 1) * strides[axis]])
                if axis == along:
                    own = strength
                else:
                    rest *= math.sqrt(strength) if others == 2 else strength
        if own > 0 and rest > 0:
            ratios[count] = min(max(own / rest, _RATIOS[0]), _RATIOS[1])
            count += 1
    for i in range(count):
        below = up_to = 0
        for j in range(count):
            below += ratios[j] < ratios[i]
            up_to += ratios[j] <= ratios[i]
        if below <= (count - 1) // 2 < up_to:
            return math.log(ratios[i])
    return np.nan


@step
def _part(
    part: int,
    addresses: np.ndarray,
    operator: np.ndarray,
    anisotropy: np.ndarray,
    figures: np.ndarray,
    scratch: np.ndarray,
) -> None:
    arrays, nz, ny, nx = operator.shape
    parts, rows, planes, row = len(figures), nz * ny, len(anisotropy), at(scratch[part], 0)
    _copy_rows(part * rows // parts, (part + 1) * rows // parts, addresses, operator, at(figures[part], 0), row)
    for k in range(part * planes // parts, (part + 1) * planes // parts):
        plane = k if arrays == 4 else k + 1
        along, start = (0, 0) if plane < nz else (1, nz) if plane < nz + ny else (2, nz + ny)
        anisotropy[k] = _anisotropy(along, plane - start, addresses, (nz, ny, nx), row)


@numba.njit(cache=True, parallel=True)
def _all_parts(
    addresses: np.ndarray, operator: np.ndarray, anisotropy: np.ndarray, figures: np.ndarray, scratch: np.ndarray
) -> None:
    for part in numba.prange(len(figures)):
        _part(np.int64(part), addresses, operator, anisotropy, figures, scratch)
