"""The five-point and seven-point Poisson operators, on the host or the GPU."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from gonogo.gpu.calls import call
from gonogo.gpu.device import Array, array_module, cp, on_gpu
from gonogo.gpu.foreign import as_cupy, library_of
from gonogo.multigrid import hierarchy
from gonogo.multigrid.hierarchy import Coarsening, along, diagonal_of
from gonogo.multigrid.mixed import Runs
from gonogo.multigrid.statistics import OperatorStatistics, widths_of

AXES = "z", "y", "x"  # a 2D grid has the last two
SIDES = {
    "east": ("x", -1),
    "west": ("x", 0),
    "north": ("y", -1),
    "south": ("y", 0),
    "top": ("z", -1),
    "bottom": ("z", 0),
}


class Poisson:
    """(Ax) at a cell is extra · x plus, over its neighbours, coupling · (x − x of the neighbour).

    Arrays have shape (ny, nx). `east[j, i]` couples cell (j, i) to (j, i + 1), and `north[j, i]` to
    (j + 1, i). A cell whose diagonal is zero is inactive: b is ignored there, and x is 0.
    The arrays are copied. If any is on the GPU, so are the copies.
    """

    statistics: OperatorStatistics

    def __init__(self, east: ArrayLike, north: ArrayLike, extra: ArrayLike) -> None:
        self._take({"north": north, "east": east, "extra": extra}, (2,))
        closing = (self.east, self.north) if 1 not in self.shape else _on_one_device([east, north])
        if self.periodic or (1 in self.shape and (closing[0][:, -1].any() or closing[1][-1].any())):
            raise ValueError(
                "The last column of east and the last row of north must be zero: an outlet belongs in extra, "
                "and Poisson.from_couplings takes periodic axes"
            )

    @classmethod
    def from_couplings(cls, couplings: Sequence[ArrayLike], extra: ArrayLike) -> "Poisson":
        """One array of couplings for each axis in array order: (north, east) in 2D. All have the grid's shape.

        Along its axis, entry i couples cell i to cell i + 1. The last couples the last cell to the first.
        """
        if not hasattr(couplings, "__len__") or len(couplings) not in (2, 3):
            raise ValueError("couplings must hold two arrays for a 2D grid, or three for a 3D one")
        problem = cls.__new__(cls)
        named = {f"couplings[{axis}]": values for axis, values in enumerate(couplings)}
        problem._take(named | {"extra": extra}, (len(couplings),))
        return problem

    @classmethod
    def from_mask(
        cls,
        active: ArrayLike,
        dx: ArrayLike = 1.0,
        dy: ArrayLike = 1.0,
        outlets: Iterable[str] | None = None,
        *,
        dz: ArrayLike | None = None,
        k: ArrayLike = 1.0,
        periodic: Iterable[str] = (),
        fixed: ArrayLike | None = None,
    ) -> "Poisson":
        """The finite-volume operator on the nonzero cells of `active`, whose shape is (ny, nx) or (nz, ny, nx).

        `dx`, `dy` and `dz` are a number or each cell's width along that axis, and `k` is each cell's conductivity.
        x is zero in the `fixed` cells, and just outside each side named in `outlets`: east, north and top are the last
        planes along x, y and z, and west, south and bottom the first. It is east unless set, or unless x is periodic.
        `periodic` names the axes that wrap round. Every other boundary is a wall.
        """
        given = [active, k, 0 if fixed is None else fixed, 1.0 if dz is None else dz, dy, dx]
        mask, k, held, *sizes = _on_one_device(given)
        xp, axes = array_module(mask), AXES[-mask.ndim :]
        _check_mask("The mask", mask)
        if dz is not None and mask.ndim == 2:
            raise ValueError("dz is given, but the mask is 2D")
        if fixed is not None:
            _check_mask("fixed", held, mask.shape)
        wrapping, sides = _boundaries(axes, periodic, outlets)
        widths = [_widths(name, size, n) for name, size, n in zip(axes, sizes[-mask.ndim :], mask.shape, strict=True)]
        widths = [along(axis, each, mask.ndim) for axis, each in enumerate(widths)]
        held = xp.broadcast_to(held != 0, mask.shape)
        fluid = (mask != 0) & ~held
        k = _conductivity(k, fluid | held)

        couplings, extra = [], xp.zeros(mask.shape)
        for axis, name in enumerate(axes):
            area, resistance = _product(widths[:axis] + widths[axis + 1 :]), widths[axis] / (2 * k)
            full = xp.broadcast_to(area / (resistance + xp.roll(resistance, -1, axis)), mask.shape).copy()
            if name not in wrapping:
                xp.moveaxis(full, axis, 0)[-1] = 0
            couplings.append(full * (fluid & (fluid_beyond := xp.roll(fluid, -1, axis))))
            if fixed is not None:
                extra += full * (fluid & xp.roll(held, -1, axis)) + xp.roll(full * (held & fluid_beyond), 1, axis)
            for end in (end for side, end in map(SIDES.get, sides) if side == name):  # type: ignore[misc]
                plane = (slice(None),) * axis + (end,)
                extra[plane] += fluid[plane] * xp.broadcast_to(area / resistance, mask.shape)[plane]
        return cls.from_couplings(couplings, extra)

    def _take(self, named: dict[str, Any], dimensions: tuple[int, ...]) -> None:
        first = next((values for values in named.values() if on_gpu(values) or library_of(values)), None)
        if first is None:
            self.statistics = _checked_statistics(None, None, named, dimensions)
        else:
            self.statistics = call(_checked_statistics, first, None, named, dimensions)[0]
        if not on_gpu(self.operator):
            self.operator.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        return {"operator": self.operator}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The oldest pickles have the three arrays by name."""
        arrays = state["operator"] if "operator" in state else [state[name] for name in ("north", "east", "extra")]
        self._take({str(index): values for index, values in enumerate(arrays)}, (2, 3))

    @property
    def operator(self) -> Array:
        """The couplings along each axis and then `extra`, in one array. Do not change it."""
        return self.statistics.operator

    @property
    def couplings(self) -> tuple[Array, ...]:
        return tuple(self.operator[:-1])

    @property
    def east(self) -> Array:
        return self.operator[-2]

    @property
    def north(self) -> Array:
        return self.operator[-3]

    @property
    def extra(self) -> Array:
        return self.operator[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operator.shape[1:]

    @property
    def periodic(self) -> tuple[str, ...]:
        return tuple(
            name for name, wraps in zip(AXES[-len(self.shape) :], self.statistics.periodic, strict=True) if wraps
        )

    @cached_property
    def diagonal(self) -> Array:
        diagonal = diagonal_of(self.operator)
        if not on_gpu(diagonal):
            diagonal.flags.writeable = False
        return diagonal

    @property
    def active(self) -> Array:
        return self.diagonal > 0

    @property
    def vcycle_coarsening(self) -> Coarsening:
        """The levels of `Multigrid(self).vcycle`."""
        return coarsenings([self.statistics])[0]


def coarsenings(statistics: Sequence[OperatorStatistics]) -> tuple[Coarsening, Coarsening | Runs]:
    """The levels of a batch's `vcycle`, and those of its `solve`, which follow each member's widths.

    `vcycle` ignores the widths on a 2D grid that does not wrap, and where the members' differ.
    """
    grid, periodic = statistics[0].operator.shape[1:], periodic_axes(statistics)
    first, for_members = statistics[0], [solving_coarsening(statistics[0], periodic)]
    for other in statistics[1:]:
        for_members.append(for_members[-1] if are_alike(first, other) else solving_coarsening(first := other, periodic))
    runs = tuple((coarsening, len(list(members))) for coarsening, members in groupby(for_members))
    for_solve = runs if len(runs) > 1 else runs[0][0]
    if len(grid) == 2 and not any(periodic):
        return hierarchy.halving(grid), for_solve
    return hierarchy.coarsening_for(grid, periodic) if len(runs) > 1 else runs[0][0], for_solve


def solving_coarsening(member: OperatorStatistics, periodic: tuple[bool, ...]) -> Coarsening:
    """Where `vcycle`'s levels do about as well, `solve` shares them, so that there is one set to hold and update."""
    grid, widths = member.operator.shape[1:], widths_of(member)
    if widths is None and len(grid) == 2 and not any(periodic):
        halving, inner_extra = hierarchy.halving(grid), member.operator[-1, 1:-1, 1:-1]
        if not (hierarchy.has_thin_planes(halving) or inner_extra.any()):
            return halving
    return hierarchy.coarsening_for(grid, periodic, widths)


def periodic_axes(statistics: Sequence[OperatorStatistics]) -> tuple[bool, ...]:
    return tuple(map(any, zip(*(each.periodic for each in statistics), strict=True)))


def are_alike(first: OperatorStatistics, second: OperatorStatistics) -> bool:
    """Whether levels that suit one suit the other: few planes differ by over a quarter, or lack a figure in one."""
    own, other = first.anisotropy, second.anisotropy
    return 50 * int(np.count_nonzero((abs(own - other) > 0.45) | (np.isnan(own) != np.isnan(other)))) <= len(own)


def _on_one_device(values: Sequence[Any]) -> list[Array]:
    values = [as_cupy(each) for each in values]
    if any(map(on_gpu, values)):
        return [each if on_gpu(each) else cp.asarray(_numbers(each)) for each in values]
    return [np.asarray(each) for each in values]


def _numbers(values: Any) -> np.ndarray:
    if (array := np.asarray(values)).dtype.kind not in "biufc":
        raise ValueError(f"An array of {array.dtype} cannot go to the GPU with the others: it must hold numbers")
    return array


def statistics_of(arrays: Sequence[Array]) -> OperatorStatistics:
    """Of the couplings along each axis and `extra`: real arrays of one shape, all NumPy's or all CuPy's."""
    if on_gpu(arrays[0]):
        from gonogo.multigrid.gpu.statistics import statistics_on_gpu

        return statistics_on_gpu(arrays)
    from gonogo.multigrid.cpu.statistics import statistics_on_cpu

    return statistics_on_cpu(arrays)


def _checked_statistics(first: Array | None, _: None, named: dict[str, Any], dimensions: tuple[int, ...]) -> Any:
    """On the GPU it is returned in a list, which `call` leaves as it is."""
    arrays = dict(zip(named, _on_one_device(list(named.values())), strict=True))
    for name, array in arrays.items():
        if array.ndim not in dimensions or not array.size or array.dtype.kind not in "biuf":
            shape = "(ny, nx)" if dimensions[0] == 2 else "(nz, ny, nx)"
            raise ValueError(f"{name} must be a real array of shape {shape}, not {array.dtype} {array.shape}")
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} has {array.shape}" for name, array in arrays.items())
        raise ValueError(f"The coefficients must have one shape, but {shapes}")
    if not (found := statistics_of(list(arrays.values()))).is_valid:
        for name, array in arrays.items():
            _require(name, array, array >= 0, "finite and not negative")
    if not found.highest:
        raise ValueError("No cell is active: every coupling and extra is zero")
    return found if first is None else [found]


def _require(name: str, array: Array, holds: Array, what: str) -> None:
    xp = array_module(array)
    if not (good := holds & xp.isfinite(array)).all():
        place = tuple(map(int, np.unravel_index(int(good.argmin()), array.shape)))
        index = f"{name}[{', '.join(map(str, place))}]" if place else name
        raise ValueError(f"{name} must be {what}, but {index} is {array[place]}")


def _check_mask(name: str, mask: Array, shape: tuple[int, ...] | None = None) -> None:
    if mask.ndim not in (2, 3) or not mask.size or mask.dtype.kind not in "biuf" or (mask != mask).any():
        raise ValueError(f"{name} must be a 2D or 3D array of numbers without NaN, not {mask.dtype} {mask.shape}")
    if shape and mask.shape != shape:
        raise ValueError(f"{name} must have the mask's shape {shape}, not {mask.shape}")


def _boundaries(axes: Sequence[str], periodic: Iterable[str], outlets: Iterable[str] | None) -> tuple[set, list]:
    if not isinstance(periodic, Iterable):
        raise ValueError(f'periodic must name the axes that wrap round, such as ("x",), not {periodic!r}')
    wrapping = {periodic} if isinstance(periodic, str) else set(periodic)
    for name in wrapping - set(axes):
        raise ValueError(f"A periodic axis of this grid must be {' or '.join(sorted(axes))}, not {name!r}")
    outlets = ([] if "x" in wrapping else ["east"]) if outlets is None else outlets
    sides = [outlets] if isinstance(outlets, str) else list(dict.fromkeys(outlets))
    *first, last = (side for side, (name, _) in SIDES.items() if name in axes)
    for side in sides:
        if side not in (*first, last):
            raise ValueError(f"An outlet must be {', '.join(first)} or {last}, not {side!r}")
        if SIDES[side][0] in wrapping:
            raise ValueError(f"The {side} side cannot be an outlet, since {SIDES[side][0]} is periodic")
    return wrapping, sides


def _widths(axis: str, given: Array, length: int) -> Array:
    if given.shape not in ((), (length,)) or given.dtype.kind not in "iuf":
        raise ValueError(
            f"d{axis} must be a number, or the {length} widths along {axis}, not {given.dtype} {given.shape}"
        )
    try:
        _require(f"d{axis}", given, given > 0, "positive")
    except ValueError as error:
        raise ValueError(f"The cell sizes must be positive: {str(error).partition('but ')[2]}") from None
    return array_module(given).broadcast_to(given.astype(np.float64), (length,))


def _conductivity(k: Array, conducts: Array) -> Array:
    """That of a solid cell is ignored."""
    if k.shape not in ((), conducts.shape) or k.dtype.kind not in "iuf":
        raise ValueError(
            f"k must be a number, or an array of the mask's shape {conducts.shape}, not {k.dtype} {k.shape}"
        )
    k = (array_module(k).where(conducts, k, 1) if k.ndim else k).astype(np.float64)
    _require("k", k, k > 0, "positive and finite")
    return k


def _product(widths: list[Array]) -> Array:
    return widths[0] if len(widths) == 1 else widths[0] * widths[1]


def coarsen(fine: Poisson) -> Poisson:
    """The operator on blocks of 2 cells a side: the couplings that cross a block's face are summed, and so is extra."""
    coarse = Poisson.__new__(Poisson)  # unchecked, since a coarse level may have no active cell
    coarse.statistics = statistics_of(2 * hierarchy.coarsened(fine.operator, list(map(hierarchy.in_pairs, fine.shape))))
    return coarse


def couplings(problem: Poisson) -> scipy.sparse.csr_array:
    """The symmetric matrix of couplings between active cells, in row order. A is the diagonal minus this."""
    count = np.count_nonzero(active := problem.active)
    number = np.cumsum(active, dtype=np.int32).reshape(problem.shape) - 1
    faces = [(c[c > 0], number[c > 0], np.roll(number, -1, axis)[c > 0]) for axis, c in enumerate(problem.couplings)]
    values, first, second = map(np.concatenate, zip(*faces, strict=True))
    indices = np.concatenate([first, second]), np.concatenate([second, first])
    return scipy.sparse.csr_array((np.tile(values, 2), indices), shape=(count, count))
