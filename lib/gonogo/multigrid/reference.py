"""The V-cycle, step by step in double precision. It defines the linear map that the fast cycles compute."""

import numpy as np

from gonogo.multigrid.poisson import Poisson, coarsen, in_blocks, inverse_diagonal

COARSEST_CELLS = 32
COARSEST_SWEEPS = 50
SWEEPS = 2
_RED, _BLACK = ((0, 0), (1, 1)), ((0, 1), (1, 0))  # the parities of j and i


def is_coarsest(problem: Poisson) -> bool:
    return int(np.count_nonzero(problem.diagonal)) <= COARSEST_CELLS


def vcycle(problem: Poisson, b: np.ndarray) -> np.ndarray:
    """One cycle from x = 0."""
    b = np.where(problem.active, b, 0).astype(np.float64)
    x = np.zeros(problem.shape)
    if is_coarsest(problem):
        return _smooth(problem, x, b, COARSEST_SWEEPS)
    x = _smooth(problem, x, b, SWEEPS)
    correction = vcycle(coarsen(problem), in_blocks(b - apply(problem, x)).sum(axis=1).sum(axis=2))
    ny, nx = problem.shape
    x += 2 * correction.repeat(2, axis=0).repeat(2, axis=1)[:ny, :nx]
    return _smooth(problem, x, b, SWEEPS)


def apply(problem: Poisson, x: np.ndarray) -> np.ndarray:
    """A x."""
    product = problem.extra * x
    east, north = problem.east[:, :-1] * (x[:, :-1] - x[:, 1:]), problem.north[:-1] * (x[:-1] - x[1:])
    product[:, :-1] += east
    product[:, 1:] -= east
    product[:-1] += north
    product[1:] -= north
    return product


def _smooth(problem: Poisson, x: np.ndarray, b: np.ndarray, sweeps: int) -> np.ndarray:
    """Gauss-Seidel on red, black, black, red, `sweeps` times."""
    ny, nx = problem.shape
    inverse = inverse_diagonal(problem)
    x, east, north = np.pad(x, 1), np.pad(problem.east, 1), np.pad(problem.north, 1)

    def at(padded: np.ndarray, j: int, i: int) -> np.ndarray:
        """Every second cell from (j, i) on, where j and i may be shifted by one to reach a neighbour."""
        return padded[1 + j :: 2, 1 + i :: 2][: total.shape[0], : total.shape[1]]

    for j, i in (_RED + _BLACK + _BLACK + _RED) * sweeps:
        total = b[j::2, i::2].copy()
        total += at(east, j, i) * at(x, j, i + 1)
        total += at(east, j, i - 1) * at(x, j, i - 1)
        total += at(north, j, i) * at(x, j + 1, i)
        total += at(north, j - 1, i) * at(x, j - 1, i)
        at(x, j, i)[:] = total * inverse[j::2, i::2]
    return x[1 : ny + 1, 1 : nx + 1]
