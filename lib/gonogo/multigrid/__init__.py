"""A red-black multigrid V-cycle for five-point operators on 2D grids."""

from gonogo.multigrid.gallery import channel
from gonogo.multigrid.poisson import Poisson
from gonogo.multigrid.solver import Multigrid

__all__ = ["Multigrid", "Poisson", "channel"]
