"""The V-cycle, step by step. It defines the linear map that the fast cycles compute, for NumPy's or CuPy's arrays."""

from typing import TYPE_CHECKING

import numpy as np

from gonogo.gpu.device import Array, array_module
from gonogo.multigrid.hierarchy import COARSEST_CELLS, Coarsening, coarsened, diagonal_of, finest, prolong, restrict

if TYPE_CHECKING:
    from gonogo.multigrid.poisson import Poisson

COARSEST_SWEEPS = 50
SWEEPS = 2


def is_coarsest(problem: "Poisson") -> bool:
    return int(problem.active.sum()) <= COARSEST_CELLS


class Cycle:
    """One level and all below it, in the operator's precision. A cell is red if its indices have an even sum."""

    def __init__(self, operator: Array, coarsening: Coarsening, level: int = 0) -> None:
        xp = self._xp = array_module(operator)
        self._operator = operator = operator if level else finest(operator, coarsening)
        self._active = (diagonal := diagonal_of(operator)) > 0
        self._inverse = self._active / xp.where(self._active, diagonal, 1)
        self._red: Array = sum(xp.ogrid[tuple(map(slice, diagonal.shape))]) % 2 == 0
        self._merges = coarsening.merges[level] if int(self._active.sum()) > COARSEST_CELLS else ()
        self._coarse = Cycle(coarsened(operator, self._merges), coarsening, level + 1) if self._merges else None

    def __call__(self, given: Array) -> Array:
        """One cycle from x = 0."""
        b, x = self._xp.zeros((2, *self._red.shape), self._operator.dtype)
        b[cells := tuple(map(slice, given.shape))] = given  # a ghost plane's is zero
        b = self._xp.where(self._active, b, 0)
        if self._coarse:
            x = self._smooth(x, b, SWEEPS)
            x += prolong(self._coarse(restrict(b - _product(self._operator, x), self._merges)), self._merges)
        return self._smooth(x, b, SWEEPS if self._coarse else COARSEST_SWEEPS)[cells]

    def _smooth(self, x: Array, b: Array, sweeps: int) -> Array:
        """A sweep is Gauss-Seidel on red, black, black, red. A repeated colour changes nothing, and is left out."""
        xp = self._xp
        for step in range(2 * sweeps + 1):
            total = b.copy()
            for axis, couplings in enumerate(self._operator[:-1]):
                total += couplings * xp.roll(x, -1, axis)
                total += xp.roll(couplings * x, 1, axis)
            total *= self._inverse
            x = xp.where(self._red, x, total) if step % 2 else xp.where(self._red, total, x)
        return x


def vcycle(problem: "Poisson", b: Array) -> Array:
    """What `Multigrid.vcycle` computes, in double precision."""
    return Cycle(problem.operator, problem.vcycle_coarsening)(b)


def apply(problem: "Poisson", x: Array) -> Array:
    """A x."""
    return _product(problem.operator, x)


def _product(operator: Array, x: Array) -> Array:
    xp, product = array_module(x), operator[-1] * x
    for axis, couplings in enumerate(operator[:-1]):
        flux = couplings * (x - xp.roll(x, -1, axis))
        product += flux
        product -= xp.roll(flux, 1, axis)
    return product


def coarsest_matrix(operator: Array) -> tuple[Array, Array]:
    """For a level of few active cells: their flat indices, and the matrix of the sweeps that they get there."""
    xp, diagonal = array_module(operator), diagonal_of(operator).astype(np.float64)
    places = xp.nonzero(diagonal)
    cells, inverse = xp.flatnonzero(diagonal), 1 / diagonal[places][:, None]
    couplings = xp.zeros((len(cells), len(cells)))
    for axis, length in enumerate(diagonal.shape):
        beyond = [(index + 1) % length if each == axis else index for each, index in enumerate(places)]
        neighbours = xp.ravel_multi_index(tuple(beyond), diagonal.shape)
        couplings += operator[axis][places][:, None] * (neighbours[:, None] == cells)
    couplings, x, identity = couplings + couplings.T, xp.zeros_like(couplings), xp.eye(len(cells))
    for step in range(2 * COARSEST_SWEEPS + 1):
        x = xp.where(xp.stack(places).sum(axis=0)[:, None] % 2 == step % 2, inverse * (identity + couplings @ x), x)
    return cells, x
