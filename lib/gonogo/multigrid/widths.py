"""The widths of a grid's planes, as its couplings imply them.

A coupling is the cell's volume times its conductivity, over its width squared. So a cell's strength along an axis (see
`Survey`), plus twice the logarithm of its width there, is the same for every axis.
"""

import math

import numpy as np
from scipy.ndimage import median_filter

from gonogo.gpu.device import Array, array_module, on_gpu
from gonogo.multigrid.survey import Survey

_UNIFORM = math.log(1.5)  # cells whose widths differ by less than this are taken for cubes
_WIDEST = 30  # the logarithm of a ratio of widths, beyond which more makes no difference
_SMOOTHING = 5  # planes
_CELLS_PER_PLANE, _MOST_SWEEPS, _SETTLED = 16, 50, 0.01
_ROUGH = 0.02  # a median misfit above this comes from rough conductivities, which make the fit noisy


def widths_of(survey: Survey) -> list[np.ndarray] | None:
    """By axis, up to one factor, or None if the cells are near enough to cubes."""
    grid = survey.operator.shape[1:]
    live = [axis for axis, length in enumerate(grid) if length > 1]
    if len(live) < 2 or _shows_cubes(survey, live):
        return None
    planes, strengths = _sample(survey.operator, live)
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


def _shows_cubes(survey: Survey, live: list[int]) -> bool:
    """The survey's medians can tell that much, but not the widths: with a mask, each plane's is over other cells."""
    by_axis = np.split(survey.anisotropy, np.cumsum(survey.operator.shape[1:-1]))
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
