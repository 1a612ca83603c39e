"""What set-up must know of an operator, from one pass over it, and the widths of planes that its couplings imply.

A coupling is the cell's volume times its conductivity, over its width squared. So a cell's strength along an axis (see
`OperatorStatistics`), plus twice the logarithm of its width there, is the same for every axis.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from gonogo.gpu.device import Array, array_module, on_gpu

SAMPLES, STRIDE = 32, 13
"""Sample s of a plane is at the place s along the first other axis, and STRIDE · s along the second, of SAMPLES evenly
spaced places: place p on an axis of n cells is (2 (p mod SAMPLES) + 1) n // (2 SAMPLES)."""
_UNIFORM = math.log(1.5)  # cells whose widths differ by less than this are taken for cubes
_WIDEST = 30  # the logarithm of a ratio of widths, beyond which more makes no difference
_SMOOTHING = 5  # planes
_CELLS_PER_PLANE, _MOST_SWEEPS, _SETTLED = 16, 50, 0.01
_ROUGH = 0.02  # a median misfit above this comes from rough conductivities, which make the fit noisy


class OperatorStatistics(NamedTuple):
    """An axis of one cell has no couplings: they would join a cell to itself, and the copy has zeros for them.

    `anisotropy` has an entry for each plane of each axis in turn. A cell's strength along an axis is the logarithm of
    the larger of its two couplings there. Its anisotropy is that strength, less the mean of those along the other axes
    of more than one cell. A plane's is the median (the lower of two) over those of its samples whose strengths are all
    finite, and NaN if there is none, or no two such axes.
    """

    operator: Array  # float64, of shape (axes + 1, *grid)
    is_valid: bool  # every coefficient is finite and not negative. If not, the rest means nothing
    lowest: float  # of the diagonals that are not zero, or infinity
    highest: float
    periodic: tuple[bool, ...]  # whether any coupling joins an axis's last plane to its first
    anisotropy: np.ndarray
    pattern: int | None = None  # on the GPU, a 64-bit hash of which coefficients are zero


def widths_of(statistics: OperatorStatistics) -> list[np.ndarray] | None:
    """By axis, up to one factor, or None if the cells are near enough to cubes."""
    grid = statistics.operator.shape[1:]
    live = [axis for axis, length in enumerate(grid) if length > 1]
    if len(live) < 2 or _shows_cubes(statistics, live):
        return None
    planes, strengths = _sample(statistics.operator, live)
    if not strengths.size:
        return None
    fitted, misfit = _fit(planes, strengths, [grid[axis] for axis in live])
    if misfit > _ROUGH:
        fitted = [median_filter(each, _SMOOTHING, mode="nearest") for each in fitted]
    if np.ptp(together := np.concatenate(fitted)) < _UNIFORM + misfit:
        return None
    by_axis = dict(zip(live, fitted, strict=True))
    centred = (by_axis[axis] - np.median(together) if axis in live else np.zeros(1) for axis in range(len(grid)))
    return [np.exp(np.clip(each, -_WIDEST, _WIDEST)) for each in centred]


def _shows_cubes(statistics: OperatorStatistics, live: list[int]) -> bool:
    """The planes' medians can tell that much, but not the widths: with a mask, each plane's is over other cells."""
    by_axis = np.split(statistics.anisotropy, np.cumsum(statistics.operator.shape[1:-1]))
    known = [by_axis[axis][~np.isnan(by_axis[axis])] for axis in live]
    if not all(map(len, known)):
        return False
    smooth = [median_filter(each, _SMOOTHING, mode="nearest") for each in known]
    return np.ptp(np.concatenate([(np.median(each) / len(live) - each) / 2 for each in smooth])) < _UNIFORM


def _sample(operator: Array, live: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The planes and the strengths, by axis and cell, of some cells that have a coupling along every axis."""
    xp, grid, rng = array_module(operator), operator.shape[1:], np.random.default_rng(0)
    cells, count = math.prod(grid), _CELLS_PER_PLANE * sum(grid)
    wanted = count // 2
    while True:
        chosen = np.arange(cells) if count >= cells else rng.integers(cells, size=count)
        planes, pairs = np.array(np.unravel_index(chosen, grid)), []
        for axis in live:
            before = chosen + math.prod(grid[axis + 1 :]) * np.where(planes[axis], -1, grid[axis] - 1)
            pairs.append(axis * cells + np.stack([before, chosen]))
        larger = operator.take(xp.asarray(np.stack(pairs))).max(axis=1)
        larger = larger.get() if on_gpu(larger) else larger
        if np.count_nonzero(coupled := larger.all(axis=0)) >= wanted or count >= cells:
            return planes[live][:, coupled], np.log(larger[:, coupled])
        count *= 4


def _fit(planes: np.ndarray, strengths: np.ndarray, lengths: list[int]) -> tuple[list[np.ndarray], float]:
    """The widths' logarithms by least squares, an axis at a time, and the median misfit."""
    counts = [np.bincount(each, minlength=length) for each, length in zip(planes, lengths, strict=True)]
    fitted, halves = [np.zeros(length) for length in lengths], strengths / 2
    for _ in range(_MOST_SWEEPS):
        largest = 0.0
        for axis, (own, count) in enumerate(zip(planes, counts, strict=True)):
            misfits = (halves.sum(axis=0) - len(lengths) * halves[axis]) / (len(lengths) - 1)
            step = np.bincount(own, misfits, len(count)) / np.maximum(count, 1)
            fitted[axis] += step
            halves[axis] += step[own]
            largest = max(largest, abs(step).max())
        if largest < _SETTLED:
            break
    filled = [
        np.interp(np.arange(len(n)), np.flatnonzero(n), each[n > 0]) for each, n in zip(fitted, counts, strict=True)
    ]
    return filled, float(np.median(abs(misfits)))
