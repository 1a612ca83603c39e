"""The levels of a batch of problems, with each member's smallest levels folded into one matrix.

The cycle is linear, so what it does from some level down is a matrix. Applying that is one parallel step,
where the levels themselves are over a hundred steps that each wait for the last.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gonogo.multigrid.poisson import Poisson, coarsen, couplings
from gonogo.multigrid.reference import COARSEST_SWEEPS, SWEEPS, is_coarsest


class Fold(NamedTuple):
    """On `level`, x.flat[cells] = matrix @ b.flat[cells]."""

    level: int
    cells: np.ndarray
    matrix: np.ndarray


class Hierarchy:
    """`levels[l][m]` is member m on level l. A member is folded on its first level of at most `limit` cells."""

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
    diagonal, neighbours = problem.diagonal[j, i], couplings(problem)
    identity = np.eye(len(j))
    red, black = np.flatnonzero((i + j) % 2 == 0), np.flatnonzero((i + j) % 2)
    weights = neighbours.multiply(1 / diagonal[:, None]).tocsr()
    colours = [(rows, weights[rows], identity[rows] / diagonal[rows, None]) for rows in (red, black)]
    x = np.zeros_like(identity)

    def smooth(sweeps: int) -> None:
        for step in range(2 * sweeps + 1):  # a repeated colour changes nothing
            rows, weight, b = colours[step % 2]
            x[rows] = weight @ x + b

    if is_coarsest(problem):
        smooth(COARSEST_SWEEPS)
        return x
    smooth(SWEEPS)
    coarse = coarsen(problem)
    parent = coarse.shape[1] * (j // 2) + i // 2
    children = np.flatnonzero(coarse.active.flat[parent])
    parents = np.searchsorted(np.flatnonzero(coarse.diagonal), parent[children])
    shape = np.count_nonzero(coarse.diagonal), len(j)
    restrict = scipy.sparse.csr_array((np.ones(len(children)), (parents, children)), shape=shape)
    residual = identity - diagonal[:, None] * x + neighbours @ x
    x[children] += (2 * cycle_matrix(coarse) @ (restrict @ residual))[parents]
    smooth(SWEEPS)
    return x
