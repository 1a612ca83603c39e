"""Model problems."""

import numba
import numpy as np

from gonogo.multigrid.poisson import Poisson

_LENGTH, _HEIGHT = 2.5, 0.41
_CENTRE, _RADIUS = 0.2, 0.08
_TIME_STEP = 3.24e-4


def channel(nx: int = 372, ny: int = 62, seed: int = 3) -> tuple[Poisson, np.ndarray]:
    """The pressure problem of a channel with a cylinder and an east outlet, and a random right-hand side."""
    if min(nx, ny) < 1:
        raise ValueError(f"The channel needs at least one cell each way, not {nx} × {ny}")
    dx, dy = _LENGTH / nx, _HEIGHT / ny
    x, y = (np.arange(nx) + 0.5) * dx, (np.arange(ny)[:, None] + 0.5) * dy
    unit = Poisson.from_mask((x - _CENTRE) ** 2 + (y - _CENTRE) ** 2 >= _RADIUS**2, dx, dy, ("east",))
    problem = Poisson(_TIME_STEP * unit.east, _TIME_STEP * unit.north, _TIME_STEP * unit.extra)
    return problem, right_hand_side(problem, seed)


def right_hand_side(problem: Poisson, seed: int) -> np.ndarray:
    """Noise within ±5e-4 on the active cells, from xorshift64 so that any language can reproduce it."""
    noise = _xorshift(np.uint64(seed % 2**64 | 1), problem.east.size).reshape(problem.shape)
    return np.where(problem.active, noise, 0.0)


@numba.njit(cache=True)
def _xorshift(state: np.uint64, count: int) -> np.ndarray:
    values = np.empty(count)
    for i in range(count):
        state ^= state << np.uint64(13)
        state ^= state >> np.uint64(7)
        state ^= state << np.uint64(17)
        values[i] = 1e-3 * ((state >> np.uint64(11)) / 2.0**53 - 0.5)
    return values
