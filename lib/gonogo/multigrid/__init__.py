"""A red-black multigrid solver for Poisson problems on 2D and 3D grids."""

from gonogo.multigrid.gallery import channel
from gonogo.multigrid.poisson import Poisson
from gonogo.multigrid.solver import Multigrid

__all__ = ["Multigrid", "Poisson", "channel"]
