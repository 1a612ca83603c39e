"""The plain port for 3D, periodic and stretched grids: gonogo's levels, made in CuPy, and a launch for each step."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.harness.placement import Step
from gonogo.multigrid.hierarchy import COARSEST_CELLS, Coarsening, coarsened, diagonal_of, finest, prolong
from gonogo.multigrid.poisson import Poisson, solving_coarsening
from gonogo.multigrid.reference import COARSEST_SWEEPS, SWEEPS
from gonogo.studies.vcycle.stepwise import conjugate_gradients

_THREADS = 256
KERNELS = Kernels(Path(__file__).with_suffix(".cu"), ["half_sweep", "restrict_residual"])


class _Level:
    """One level, and through `_coarse` all below it."""

    def __init__(self, operator: Array, coarsening: Coarsening, level: int = 0) -> None:
        shape = coarsening.shapes[level]
        cells = math.prod(shape)
        self.b, self.x = cp.zeros(shape, np.float32), cp.zeros(shape, np.float32)
        grid = cp.asarray(np.array(shape, np.int32)), np.int32(len(shape)), np.int32(cells)
        self._arguments = cp.ascontiguousarray(operator, np.float32), *grid, self.b, self.x
        self._launch = (blocks(cells, _THREADS),), (_THREADS,)
        self._coarse = None
        if int((diagonal_of(operator) > 0).sum()) > COARSEST_CELLS:
            self._coarse = coarse = _Level(coarsened(operator, coarsening.merges[level]), coarsening, level + 1)
            numbers = cp.arange(coarse.x.size, dtype=np.int32).reshape(coarse.x.shape)
            self._parents = cp.ascontiguousarray(prolong(numbers, coarsening.merges[level]))

    def cycle(self) -> Array:
        self.x.fill(0)
        if coarse := self._coarse:
            self._smooth(SWEEPS)
            coarse.b.fill(0)
            KERNELS["restrict_residual"](*self._launch, (*self._arguments, self._parents, coarse.b))
            self.x += coarse.cycle().take(self._parents)
        self._smooth(SWEEPS if coarse else COARSEST_SWEEPS)
        return self.x

    def _smooth(self, sweeps: int) -> None:
        half_sweep = KERNELS["half_sweep"]
        for step in range(2 * sweeps + 1):
            half_sweep(*self._launch, (*self._arguments, np.int32(step % 2)))


def _cycle(operator: Array, coarsening: Coarsening) -> Step:
    top, cells = _Level(finest(operator.astype(np.float32), coarsening), coarsening), tuple(map(slice, coarsening.grid))

    def cycle(b: Array) -> Array:
        top.b[cells] = b  # a ghost plane's stays zero
        return top.cycle()[cells]

    return cycle


def solver(operator: Array, coarsening: Coarsening, rtol: float) -> Step:
    """`operator` is on the GPU."""
    *couplings, extra = (operator[index] for index in range(len(operator)))

    def apply(x: Array) -> Array:
        product = extra * x
        for axis, coupling in enumerate(couplings):
            flux = coupling * (x - cp.roll(x, -1, axis))
            product += flux
            product -= cp.roll(flux, 1, axis)
        return product

    return conjugate_gradients(apply, _cycle(operator, coarsening), rtol)


def coarsening_of(problem: Poisson) -> Coarsening:
    return solving_coarsening(problem.statistics, problem.statistics.periodic)


def cycles(problems: Sequence[Poisson]) -> Step:
    return _in_turn([_cycle(cp.asarray(problem.operator), problem.vcycle_coarsening) for problem in problems])


def solves(problems: Sequence[Poisson], rtol: float) -> Step:
    return _in_turn([solver(cp.asarray(problem.operator), coarsening_of(problem), rtol) for problem in problems])


def _in_turn(members: Sequence[Step]) -> Step:
    return lambda *inputs: cp.stack([step(*(array[m] for array in inputs)) for m, step in enumerate(members)])
