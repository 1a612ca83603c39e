"""A bubble that rises in a closed box: a whole two-phase flow solver, in NumPy or CuPy.

The grid is staggered. Along each axis, a velocity's entry i is on the face after cell i, as a coupling's is. The last
faces are walls, so nothing that `roll` brings round from the far side counts. There is no viscosity or surface tension.
"""

import statistics
from functools import partial
from typing import Any

import numpy as np

from gonogo.gpu.device import Array, cp, why_no_gpu
from gonogo.gpu.transfer import to_host
from gonogo.harness import clocks, threads
from gonogo.harness.case import Trial
from gonogo.multigrid.poisson import Poisson
from gonogo.multigrid.solver import Multigrid
from gonogo.studies.checks import relative_max

_GAS_DENSITY = 1e-3
_COURANT = 0.2  # of a velocity of 1, where the box is 1 wide and gravity is 1
_DURATION = 0.5
_AGREEMENT, _DIVERGENCE = 1e-4, 1e-7
_PIXELS = 32  # across the picture


class Flow:
    """Lengths are in cells, and times in steps."""

    def __init__(self, nx: int, device: str) -> None:
        xp = self._xp = cp if device == "gpu" else np
        y, x = (np.indices((2 * nx, nx)) + 0.5) / nx
        faces = np.ones((2, 2 * nx, nx))
        faces[0, -1] = faces[1, :, -1] = 0
        self.gas = xp.asarray(np.clip(0.5 + nx * (0.25 - np.hypot(x - 0.5, y - 0.5)), 0, 1))  # its part of each cell
        self.velocity, self.pressure = [xp.zeros(x.shape), xp.zeros(x.shape)], xp.zeros(x.shape)
        self._open, self._extra = [xp.asarray(each) for each in faces], xp.zeros(x.shape)
        self._gravity = _COURANT**2 / nx, 0
        self._solver = Multigrid(Poisson.from_couplings(self._open, self._extra), device)

    def advect(self) -> None:
        """Moves the gas and the momentum, adds gravity, and makes the new density's couplings."""
        roll, old = self._xp.roll, self.velocity
        self.gas = self._upwind(self.gas, old)
        carried = [self._upwind(own, [(w + roll(w, -1, axis)) / 2 for w in old]) for axis, own in enumerate(old)]
        self.velocity = [(w - g) * is_open for w, g, is_open in zip(carried, self._gravity, self._open, strict=True)]
        density = 1 - (1 - _GAS_DENSITY) * self.gas
        self._couplings = [2 * is_open / (density + roll(density, -1, axis)) for axis, is_open in enumerate(self._open)]
        self._b = -self.divergence()

    def solve(self) -> None:
        self._solver.update(Poisson.from_couplings(self._couplings, self._extra))
        self.pressure = self._solver.solve(self._b, self.pressure, remove_mean=True).x

    def project(self) -> None:
        for axis, couplings in enumerate(self._couplings):
            self.velocity[axis] -= couplings * (self._xp.roll(self.pressure, -1, axis) - self.pressure)

    def divergence(self) -> Array:
        v, u = self.velocity
        return v - self._xp.roll(v, 1, 0) + u - self._xp.roll(u, 1, 1)

    def _upwind(self, values: Array, velocity: list[Array]) -> Array:
        xp, moved = self._xp, values
        for axis, w in enumerate(velocity):
            rise = xp.roll(values, -1, axis) - values
            moved = moved - xp.minimum(w, 0) * rise - xp.roll(xp.maximum(w, 0) * rise, 1, axis)
        return moved


def exhibit(nx: int) -> dict[str, Any]:
    """The median time of each part of a step on each device, in microseconds, and the gas before and after."""
    steps, times, gas = round(_DURATION * nx / _COURANT), {}, {}
    for device in ["cpu"] if why_no_gpu() else ["cpu", "gpu"]:
        with threads.limit(threads.cores()):
            flow, read = Flow(nx, device), to_host if device == "gpu" else np.asarray
            start = read(flow.gas)
            parts = {"advection": flow.advect, "update and solve": flow.solve, "projection": flow.project}
            timers = [partial(clocks.wall_us, clocks.waited(p) if device == "gpu" else p) for p in parts.values()]
            samples = [[timer() for timer in timers] for _ in range(steps)]
        medians = map(statistics.median, zip(*samples, strict=True))
        times[device] = {name: round(us, 1) for name, us in zip(parts, medians, strict=True)}
        Trial((), float, _DIVERGENCE).check(abs(flow.divergence()).max() / abs(flow.velocity[0]).max())
        gas[device] = read(flow.gas)
    found = {"nx": nx, "ny": 2 * nx, "steps": steps, "cores": threads.cores(), "times": times}
    if "gpu" in gas:
        found["difference"] = Trial((), relative_max(gas["cpu"]), _AGREEMENT).check(gas["gpu"])[0]
    return found | {"start": _picture(start), "end": _picture(gas[device])}


def _picture(gas: np.ndarray) -> list[list[int]]:
    """In percent."""
    block = gas.shape[1] // _PIXELS
    return np.rint(100 * gas.reshape(-1, block, _PIXELS, block).mean(axis=(1, 3))).astype(int).tolist()
