"""The five-point Poisson operator, and its coarsening."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

_SIDES = {"east": np.s_[:, -1], "west": np.s_[:, 0], "north": np.s_[-1, :], "south": np.s_[0, :]}


class Poisson:
    """(Ax) at a cell is extra · x plus, over its neighbours, coupling · (x − x of the neighbour).

    Arrays have shape (ny, nx). `east[j, i]` couples cell (j, i) to (j, i + 1), and `north[j, i]` to
    (j + 1, i). A cell whose diagonal is zero is inactive: b is ignored there, and x is 0.
    """

    def __init__(self, east: ArrayLike, north: ArrayLike, extra: ArrayLike) -> None:
        self.east = _coefficients("east", east)
        self.north = _coefficients("north", north)
        self.extra = _coefficients("extra", extra)
        if not self.east.shape == self.north.shape == self.extra.shape:
            raise ValueError(
                "east, north and extra must have one shape, "
                f"not {self.east.shape}, {self.north.shape} and {self.extra.shape}"
            )
        if self.east[:, -1].any() or self.north[-1].any():
            raise ValueError(
                "The last column of east and the last row of north must be zero: there are no periodic "
                "boundaries, and an outlet belongs in extra"
            )
        if not self.diagonal.any():
            raise ValueError("No cell is active: every coupling and extra is zero")

    def __setstate__(self, state: dict[str, object]) -> None:
        """Copying an array makes it writable, and a write would leave `diagonal` out of date."""
        vars(self).update(state)
        for name in state.keys() & {"east", "north", "extra", "diagonal"}:
            getattr(self, name).flags.writeable = False

    @classmethod
    def from_mask(
        cls, active: ArrayLike, dx: float = 1.0, dy: float = 1.0, outlets: Iterable[str] = ("east",)
    ) -> "Poisson":
        """The finite-volume operator on the nonzero cells of `active`.

        x is zero just outside each side named in `outlets`: east is the last column, north the last row,
        west and south the first. Every other boundary is a wall.
        """
        mask = np.asarray(active)
        if mask.ndim != 2 or not mask.size or mask.dtype.kind not in "biuf" or np.isnan(mask).any():
            raise ValueError(f"The mask must be a 2D array of numbers without NaN, not {mask.dtype} {mask.shape}")
        if not (0 < dx < np.inf and 0 < dy < np.inf):
            raise ValueError(f"The cell sizes must be positive, not dx={dx} and dy={dy}")
        fluid = mask != 0
        east, north, extra = np.zeros((3, *fluid.shape))
        east[:, :-1] = (fluid[:, :-1] & fluid[:, 1:]) * (dy / dx)
        north[:-1] = (fluid[:-1] & fluid[1:]) * (dx / dy)
        for side in [outlets] if isinstance(outlets, str) else dict.fromkeys(outlets):
            if side not in _SIDES:
                raise ValueError(f"An outlet must be east, west, north or south, not {side!r}")
            extra[_SIDES[side]] += fluid[_SIDES[side]] * 2 * (dy / dx if side in ("east", "west") else dx / dy)
        return cls(east, north, extra)

    @property
    def shape(self) -> tuple[int, int]:
        ny, nx = self.east.shape
        return ny, nx

    @cached_property
    def diagonal(self) -> np.ndarray:
        diagonal = self.extra + self.east
        diagonal += self.north
        diagonal[:, 1:] += self.east[:, :-1]
        diagonal[1:] += self.north[:-1]
        diagonal.flags.writeable = False
        return diagonal

    @property
    def active(self) -> np.ndarray:
        return self.diagonal > 0


def _coefficients(name: str, values: ArrayLike) -> np.ndarray:
    given = np.asarray(values)
    if given.ndim != 2 or not given.size or given.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a real array of shape (ny, nx), not {given.dtype} {given.shape}")
    array = given.astype(np.float64, order="C")
    if not 0 <= array.min() <= array.max() < np.inf:
        j, i = np.argwhere(~(np.isfinite(array) & (array >= 0)))[0]
        raise ValueError(f"{name} must be finite and not negative, but {name}[{j}, {i}] is {array[j, i]}")
    array.flags.writeable = False
    return array


def in_blocks(array: np.ndarray) -> np.ndarray:
    """`array` indexed by [block row, row in block, block column, column in block], odd sides padded with 0."""
    ny, nx = array.shape
    even = np.pad(array, ((0, ny % 2), (0, nx % 2))) if ny % 2 or nx % 2 else array
    return even.reshape(len(even) // 2, 2, -1, 2)


def coarsen(fine: Poisson) -> Poisson:
    """The operator on 2 × 2 blocks: the couplings that cross a block's face are summed, and so is extra."""
    east, north, extra = in_blocks(fine.east), in_blocks(fine.north), in_blocks(fine.extra)
    coarse = Poisson.__new__(Poisson)  # unchecked, since a coarse level may have no active cell
    coarse.east = east[:, 0, :, 1] + east[:, 1, :, 1]
    coarse.north = north[:, 1, :, 0] + north[:, 1, :, 1]
    coarse.extra = extra[:, 0, :, 0] + extra[:, 0, :, 1] + extra[:, 1, :, 0] + extra[:, 1, :, 1]
    return coarse


def inverse_diagonal(problem: Poisson) -> np.ndarray:
    """1 / diagonal, and 0 on inactive cells."""
    return np.divide(1, problem.diagonal, out=np.zeros(problem.shape), where=problem.active)


def couplings(problem: Poisson) -> scipy.sparse.csr_array:
    """The symmetric matrix of couplings between active cells, in row order. A is the diagonal minus this."""
    active = problem.active
    count = np.count_nonzero(active)
    number = np.cumsum(active, dtype=np.int32).reshape(problem.shape) - 1
    east, north = problem.east[:, :-1] > 0, problem.north[:-1] > 0
    first = np.concatenate([number[:, :-1][east], number[:-1][north]])
    second = np.concatenate([number[:, 1:][east], number[1:][north]])
    values = np.concatenate([problem.east[:, :-1][east], problem.north[:-1][north]])
    indices = np.concatenate([first, second]), np.concatenate([second, first])
    return scipy.sparse.csr_array((np.tile(values, 2), indices), shape=(count, count))
