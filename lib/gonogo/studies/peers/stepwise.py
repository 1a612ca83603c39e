"""The V-cycle as a plain port would write it."""

from pathlib import Path

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.multigrid.poisson import Poisson, coarsen
from gonogo.multigrid.reference import COARSEST_SWEEPS, SWEEPS, is_coarsest

_THREADS = 256
_GRID = np.dtype([("arrays", np.uint64, 5), ("shape", np.int32, 2)])
KERNELS = Kernels(
    Path(__file__).with_suffix(".cu"), ["half_sweep", "residual", "restrict_residual", "prolong", "coarsest"]
)


class Stepwise:
    """One level for a batch of copies of one problem, and through `coarse` all below it."""

    def __init__(self, problem: Poisson, batch: int) -> None:
        ny, nx = problem.shape
        self._batch = batch
        self._coefficients = [
            cp.asarray(np.tile(array.astype(np.float32), (batch, 1, 1)))
            for array in (problem.east, problem.north, problem.diagonal)
        ]
        self.x, self._residual, self.b = (cp.zeros((batch, ny, nx), np.float32) for _ in range(3))
        pointers = [array.data.ptr for array in (*self._coefficients, self.x, self._residual)]
        self.grid = np.array([(pointers, (ny, nx))], _GRID)
        self.cells = (blocks(ny * nx, _THREADS), batch), (_THREADS,)
        self._colour = (blocks(ny * blocks(nx, 2), _THREADS), batch), (_THREADS,)
        self._coarse = None if is_coarsest(problem) else Stepwise(coarsen(problem), batch)

    def __call__(self, b: Array) -> Array:
        self.x.fill(0)
        self.cycle(b)
        return self.x.copy()

    def cycle(self, b: Array) -> None:
        if (coarse := self._coarse) is None:
            KERNELS["coarsest"]((self._batch,), (1,), (self.grid, b, COARSEST_SWEEPS))
            return
        self._smooth(b)
        KERNELS["residual"](*self.cells, (self.grid, b))
        KERNELS["restrict_residual"](*coarse.cells, (self.grid, coarse.grid, coarse.b))
        coarse.cycle(coarse.b)
        KERNELS["prolong"](*self.cells, (self.grid, coarse.grid))
        self._smooth(b)

    def _smooth(self, b: Array) -> None:
        half_sweep = KERNELS["half_sweep"]
        for colour in (0, 1, 1, 0) * SWEEPS:
            half_sweep(*self._colour, (self.grid, b, colour))
