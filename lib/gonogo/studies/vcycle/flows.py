"""The pressure solves of real flows: an operator that changes, stretched cells, 3D, and periodic axes."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from operator import getitem
from typing import Any

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.transfer import upload
from gonogo.harness import clocks, threads
from gonogo.harness.case import Case, Exhibit, Implementation, Size, Trial, Workload
from gonogo.harness.inputs import Inputs
from gonogo.harness.placement import CPU, HOST, NUMPY, RESIDENT, Placement, Step
from gonogo.multigrid import gallery
from gonogo.multigrid.hierarchy import halving
from gonogo.multigrid.poisson import Poisson
from gonogo.multigrid.solver import Multigrid
from gonogo.studies.peers import OURS
from gonogo.studies.rivals.mkl import MKL
from gonogo.studies.vcycle import any_grid, direct, exhibits, sparse, two_phase
from gonogo.studies.vcycle.residual import relative_residual
from gonogo.studies.vcycle.stepwise import STEPWISE

RTOL = 1e-8
PYAMG, SUPERLU = Implementation("pyamg_serial", "cpu"), Implementation("superlu_serial", "cpu")
_MOST_SPARSE_CELLS, _MOST_SERIAL_CELLS = 400_000, 2**21  # beyond these they are far behind, and slow to time
_FOOTPRINT = 150  # bytes for each cell
_SIDE = Size("n", "cells a side, n")
_FIXED = {  # title, problem, axes, sizes, and the size in a quick run
    "poisson_stretched": ("A solve on stretched cells", gallery.stretched, 2, (256, 512, 1024), 64),
    "poisson_3d": ("A solve in 3D", gallery.ball, 3, (32, 64, 128, 256), 16),
    "poisson_channel": ("A solve in a periodic channel", gallery.periodic_channel, 3, (32, 64, 128), 16),
}
_DIRECT = {"poisson_stretched": direct.by_eigenvectors, "poisson_channel": direct.by_ffts}
_DIRECT_RIVALS = [
    Implementation(name + suffix, "cpu", count, library=library)  # type: ignore[arg-type]
    for name, library in (("direct", NUMPY), ("mkl_direct", MKL))
    for suffix, count in (("", "all"), ("_mid", "some"), ("_serial", 1))
]


def jobs(quick: bool, rtol: float, seed: int) -> Iterator[Case | Exhibit]:
    for nx in (186,) if quick else (372, 1488, 5952):
        yield from _step_cases(nx, nx // 6, rtol, seed)
    for name, (title, make, axes, sizes, smallest) in _FIXED.items():
        for n in (smallest,) if quick else sizes:
            yield from _fixed_cases(name, title, partial(_made, make, n, seed), n, axes, rtol)
    stretching = partial(exhibits.stretching, 64 if quick else 128, RTOL, seed)
    yield Exhibit("stretching", stretching, "poisson_stretched", needs_gpu=False)
    yield Exhibit("two_phase", partial(two_phase.exhibit, 32 if quick else 128), "poisson_step", needs_gpu=False)


@lru_cache(maxsize=1)
def _made(make: Callable[..., tuple[Poisson, np.ndarray]], *arguments: Any) -> tuple[Poisson, np.ndarray]:
    return make(*arguments)


def _workload(name: str, params: dict[str, Any], cells: int, axes: int, rtol: float, **more: Any) -> Workload:
    """The work counted is what any solver must do: read the coefficients and b, and write x."""
    params = params | ({} if rtol == RTOL else {"rtol": f"{rtol:g}"})
    work = {"flops": 0, "bytes": 8 * (axes + 3) * cells, "footprint": _FOOTPRINT * cells, "copies": 2.5}
    return Workload(name, "float64", params, **work, **more)  # type: ignore[arg-type]


def _fixed_cases(name: str, title: str, made: Callable[[], Any], n: int, axes: int, rtol: float) -> Iterator[Case]:
    def trials() -> list[Trial]:
        problem, b = made()
        return [Trial((rhs,), relative_residual(problem.operator, rhs), rtol) for rhs in (b, -2 * b)]

    def ours(device: str) -> Step:
        solver = Multigrid(problem := made()[0], device)
        out = np.empty(problem.shape) if device == "cpu" else None
        return lambda b: solver.solve(b, rtol=rtol, out=out).x

    def plain() -> Step:
        problem = made()[0]
        return any_grid.solver(cp.asarray(problem.operator), any_grid.coarsening_of(problem), rtol)

    def separable(with_mkl: bool) -> Step:
        return _DIRECT[name](made()[0], with_mkl)

    work = _workload(name, {"n": n}, cells := n**axes, axes, rtol, trials=trials, title=title, size=_SIDE)
    for placement in (HOST, RESIDENT):
        yield work.case(OURS, placement, partial(ours, "gpu"))
        yield work.case(STEPWISE, placement, plain)
    if name in _DIRECT:
        for impl in _DIRECT_RIVALS:
            yield work.case(impl, CPU, partial(separable, impl.library is MKL))
    for impl in work.cpu_variants("numba", always_serial=cells <= _MOST_SERIAL_CELLS):
        yield work.case(impl, CPU, partial(ours, "cpu"))
    if cells <= _MOST_SPARSE_CELLS:
        yield work.case(PYAMG, CPU, lambda: sparse.solver("pyamg", made()[0], rtol))
        if axes == 2:
            yield work.case(SUPERLU, CPU, lambda: sparse.solver("superlu", made()[0], rtol))


class _MovingBubble(Inputs):
    """Before each call, off the clock, the bubble jumps to its mirror image in x = 0.6, where its arrays are."""

    def load(self, trial: Any) -> None:
        super().load(trial)
        nx = trial.inputs[0].shape[1]
        start, stop = round(0.19 * nx), round(0.29 * nx)
        windows = np.s_[:, start:stop], np.s_[:, start : stop - 1]  # of north, and of east, which lies between columns
        self._checked, self._own = (list(map(getitem, arrays, windows)) for arrays in (trial.inputs, self.arguments))
        self._positions = [[window[:, ::way].copy() for window in self._checked] for way in (1, -1)]
        move = self.case.library.upload if self.case.placement is RESIDENT else np.asarray
        self._copies, self._now = [list(map(move, position)) for position in self._positions], 0

    def restore(self) -> None:
        self._now = 1 - self._now
        for window, values in zip(self._own, self._copies[self._now], strict=True):
            window[...] = values
        if self.case.needs_gpu:
            clocks.wait()

    def read(self, result: Any) -> Any:
        """The trial's bubble catches up."""
        for window, values in zip(self._checked, self._positions[self._now], strict=True):
            window[...] = values
        return super().read(result)


def _step_cases(nx: int, ny: int, rtol: float, seed: int) -> Iterator[Case]:
    """Every call takes north, east, extra and b, and sets itself up for them."""

    def trials() -> list[Trial]:
        problem, b = gallery.bubble(nx, ny, seed, centre=0.59)
        arrays = threads.copy(problem.operator, np.empty_like(problem.operator))
        return [Trial((*arrays, rhs), relative_residual(arrays, rhs), rtol) for rhs in (b, -2 * b)]

    def ours(placement: Placement) -> Step:
        solver, out = None, np.empty((ny, nx)) if placement is CPU else None

        def step(*inputs: Array) -> Array:
            nonlocal solver
            *couplings, extra = map(upload, inputs[:-1]) if placement is HOST else inputs[:-1]
            problem = Poisson.from_couplings(couplings, extra)
            if solver:
                solver.update(problem)
            else:
                solver = Multigrid(problem, "cpu" if placement is CPU else "gpu")
            return solver.solve(inputs[-1], rtol=rtol, out=out).x

        return step

    def plain(north: Array, east: Array, extra: Array, b: Array) -> Array:
        return any_grid.solver(cp.stack([north, east, extra]), halving((ny, nx)), rtol)(b)

    def pyamg(north: Array, east: Array, extra: Array, b: Array) -> Array:
        return sparse.solver("pyamg", Poisson(east, north, extra), rtol)(b)

    size, title = Size("nx", "grid width nx (cells)", dependent=("ny",)), "A new operator and its solve"
    more = {"trials": trials, "title": title, "size": size, "inputs": _MovingBubble}
    work = _workload("poisson_step", {"nx": nx, "ny": ny}, nx * ny, 2, rtol, **more)
    for placement in (HOST, RESIDENT):
        yield work.case(OURS, placement, partial(ours, placement))
        yield work.case(STEPWISE, placement, lambda: plain)
    for impl in work.cpu_variants("numba", always_serial=nx * ny <= _MOST_SERIAL_CELLS):
        yield work.case(impl, CPU, partial(ours, CPU))
    if nx * ny <= _MOST_SPARSE_CELLS:
        yield work.case(PYAMG, CPU, lambda: pyamg)
