"""The multigrid levels of a batch of problems, with each member's coarsest levels replaced by one dense matrix.

The cycle is linear, so what it does from some level down is a matrix. Applying that matrix, the dense coarse solve
or `Fold`, is one parallel step, where the levels themselves take over a hundred sequential ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from gonogo.multigrid.poisson import Poisson, coarsen, couplings
from gonogo.multigrid.reference import COARSEST_SWEEPS, SWEEPS, is_coarsest


class Fold(NamedTuple):
    """A dense coarse solve: on `level`, x.flat[cells] = matrix @ b.flat[cells]."""

    level: int
    cells: np.ndarray
    matrix: np.ndarray


class Hierarchy:
    """`levels[l][m]` is member m on level l. Its `Fold` is on its first level with at most `limit` active cells."""

    def __init__(self, problems: Sequence[Poisson], limit: int) -> None:
        self.levels = [list(problems)]
        folds: dict[int, Fold] = {}
        while True:
            for member, problem in enumerate(self.levels[-1]):
                if member not in folds and np.count_nonzero(problem.diagonal) <= limit:
                    folds[member] = Fold(len(self.levels) - 1, np.flatnonzero(problem.diagonal), cycle_matrix(problem))
            if len(folds) == len(problems):
                break
            self.levels.append([coarsen(problem) for problem in self.levels[-1]])
        self.folds = [folds[member] for member in range(len(problems))]


def cycle_matrix(problem: Poisson) -> np.ndarray:
    """The cycle on the active cells of a small problem: its result for each column of the identity."""
    j, i = np.nonzero(problem.diagonal)
    neighbours = couplings(problem)
    operator = neighbours.indptr, neighbours.indices, neighbours.data, problem.diagonal[j, i]
    colours, x = (i + j) % 2, np.zeros((len(j), len(j)))
    if is_coarsest(problem):
        _smooth(x, COARSEST_SWEEPS, colours, *operator)
        return x
    _smooth(x, SWEEPS, colours, *operator)
    coarse = coarsen(problem)
    numbers = np.where(coarse.active, np.cumsum(coarse.active).reshape(coarse.shape) - 1, -1)
    _correct(x, cycle_matrix(coarse), numbers[j // 2, i // 2], *operator)
    _smooth(x, SWEEPS, colours, *operator)
    return x


# Plain loops, since a matrix product would wake BLAS's threads, whose spin-waiting slows the first cycles.
@numba.njit(cache=True)
def _add(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for k in range(len(target)):
        target[k] += factor * source[k]


@numba.njit(cache=True)
def _smooth(
    x: np.ndarray,
    sweeps: int,
    colours: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    diagonal: np.ndarray,
) -> None:
    for step in range(2 * sweeps + 1):  # a repeated colour changes nothing
        for cell in range(len(x)):
            if colours[cell] == step % 2:
                x[cell].fill(0)
                x[cell, cell] = 1 / diagonal[cell]
                for k in range(starts[cell], starts[cell + 1]):
                    _add(x[cell], weights[k] / diagonal[cell], x[others[k]])


@numba.njit(cache=True)
def _correct(
    x: np.ndarray,
    coarse_cycle: np.ndarray,
    parents: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    diagonal: np.ndarray,
) -> None:
    """Restricts the residual, cycles, and adds twice the result. A parent of -1 is inactive."""
    coarse_b, coarse_x = np.zeros((len(coarse_cycle), len(x))), np.zeros((len(coarse_cycle), len(x)))
    for cell, parent in enumerate(parents):
        if parent >= 0:
            coarse_b[parent, cell] += 1
            _add(coarse_b[parent], -diagonal[cell], x[cell])
            for k in range(starts[cell], starts[cell + 1]):
                _add(coarse_b[parent], weights[k], x[others[k]])
    for row in range(len(coarse_cycle)):
        for column in range(len(coarse_cycle)):
            _add(coarse_x[row], coarse_cycle[row, column], coarse_b[column])
    for cell in range(len(x)):
        if parents[cell] >= 0:
            _add(x[cell], 2.0, coarse_x[parents[cell]])
