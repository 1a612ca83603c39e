"""The survey of NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from gonogo.multigrid.hierarchy import diagonal_of
from gonogo.multigrid.survey import SAMPLES, STRIDE, Survey


def survey_on_cpu(arrays: Sequence[np.ndarray]) -> Survey:
    operator = np.array(arrays, np.float64)
    grid, is_valid = operator.shape[1:], bool(0 <= operator.min() <= operator.max() < np.inf)
    live = [axis for axis, n in enumerate(grid) if n > 1]
    operator[[axis for axis, n in enumerate(grid) if n == 1]] = 0
    planes = []
    with np.errstate(all="ignore"):
        diagonal = diagonal_of(operator)
        strengths = {a: np.log(np.maximum(operator[a], np.roll(operator[a], 1, a))) for a in live}
        for axis, n in enumerate(grid):
            steps = iter((1, STRIDE))
            place = tuple(
                np.arange(n)[:, None] if a == axis else (2 * (next(steps) * np.arange(SAMPLES) % SAMPLES) + 1) * m // 64
                for a, m in enumerate(grid)
            )
            if axis not in live or len(live) < 2:
                planes += [np.nan] * n
                continue
            values = strengths[axis][place] - sum(strengths[a][place] for a in live if a != axis) / (len(live) - 1)
            rows = [np.sort(row[np.isfinite(row)]) for row in values]
            planes += [row[(len(row) - 1) // 2] if len(row) else np.nan for row in rows]
    periodic = tuple(bool(operator[axis].take(-1, axis).any()) for axis in range(len(grid)))
    lowest = diagonal.min(where=diagonal > 0, initial=np.inf)
    return Survey(operator, is_valid, lowest, diagonal.max(), periodic, np.array(planes))
