"""Direct CPU solvers for separable problems: a transform along the other axes leaves tridiagonal systems in y.

They serve only a box with no obstacle and one conductivity.
"""

from collections.abc import Callable
from itertools import pairwise

import numba
import numpy as np
import scipy.fft
from scipy.linalg import eigh_tridiagonal

from gonogo.harness import threads
from gonogo.harness.placement import Step
from gonogo.multigrid.poisson import Poisson

_CACHED_CELLS = 2**15  # in the planes that are transformed together


def by_eigenvectors(problem: Poisson) -> Step:
    """For a 2D box with any widths and an east outlet. The transforms along x are matrix products."""
    east, widths = problem.east[0], problem.north[0] / problem.north[0, 0]
    north, heights = problem.north[:, 0].copy(), problem.east[:, 0] / east[0]
    diagonal, roots = east + np.roll(east, 1) + problem.extra[0], np.sqrt(widths)
    values, vectors = eigh_tridiagonal(diagonal / widths, -east[:-1] / (roots[:-1] * roots[1:]))
    vectors /= roots[:, None]
    inverses = _eliminated((north + np.roll(north, 1))[:, None, None] + heights[:, None, None] * values, north)
    spectrum, x = np.empty(problem.shape), np.empty(problem.shape)

    def solve(b: np.ndarray) -> np.ndarray:
        _thomas(np.matmul(b, vectors, out=spectrum).reshape(inverses.shape), inverses, north, 0, 1)
        return np.matmul(spectrum, vectors.T, out=x)

    return solve


def by_ffts(problem: Poisson) -> Step:
    """For a channel that is uniform and periodic in x and z.

    Each thread transforms its own planes of constant y, so that both passes of a transform stay in its cache.
    """
    (nz, ny, nx), count = problem.shape, threads.allowed()
    top, north, east = (couplings[0, :, 0].copy() for couplings in problem.couplings)
    along_z, along_x = (4 * np.sin(np.pi * np.arange(n) / n) ** 2 for n in (nz, nx))
    pivots = (north + np.roll(north, 1))[:, None, None] + top[:, None, None] * along_z[:, None]
    pivots = pivots + east[:, None, None] * along_x[: nx // 2 + 1]
    pivots[0, 0, 0] *= 2  # pins the constant mode, which for a b that sums to zero changes no residual
    inverses, spectrum, x = _eliminated(pivots, north), np.empty(pivots.shape, complex), np.empty(problem.shape)
    together = max(_CACHED_CELLS // (nz * nx), 1)

    def in_threads(work: Callable[[int, int], None], length: int) -> None:
        first, *others = pairwise(length * part // count for part in range(count + 1))
        waiting = [threads.pool().submit(work, *bounds) for bounds in others]
        work(*first)
        for each in waiting:
            each.result()

    def by_planes(transform: Callable[[np.ndarray], np.ndarray], source: np.ndarray, target: np.ndarray) -> None:
        def work(start: int, stop: int) -> None:
            for j in range(start, stop, together):
                planes = slice(j, min(j + together, stop))
                target[planes] = transform(source[planes])

        in_threads(work, ny)

    def solve(b: np.ndarray) -> np.ndarray:
        by_planes(lambda planes: scipy.fft.rfft2(planes, workers=1), b.swapaxes(0, 1), spectrum)
        in_threads(lambda start, stop: _thomas(spectrum, inverses, north, start, stop), nz)
        by_planes(lambda planes: scipy.fft.irfft2(planes, (nz, nx), workers=1), spectrum, x.swapaxes(0, 1))
        return x

    return solve


def _eliminated(pivots: np.ndarray, north: np.ndarray) -> np.ndarray:
    """The inverse pivots of the tridiagonal systems, from their diagonals."""
    for j in range(1, len(pivots)):
        pivots[j] -= north[j - 1] ** 2 / pivots[j - 1]
    return 1 / pivots


@numba.njit(cache=True, nogil=True, fastmath=True)
def _thomas(spectrum: np.ndarray, inverses: np.ndarray, north: np.ndarray, start: int, stop: int) -> None:
    """In place along y, for the wavenumbers along z from `start` to `stop`."""
    ny, _, modes = spectrum.shape
    for k in range(start, stop):
        for i in range(modes):
            spectrum[0, k, i] *= inverses[0, k, i]
        for j in range(1, ny):
            for i in range(modes):
                spectrum[j, k, i] = (spectrum[j, k, i] + north[j - 1] * spectrum[j - 1, k, i]) * inverses[j, k, i]
        for j in range(ny - 2, -1, -1):
            for i in range(modes):
                spectrum[j, k, i] += north[j] * inverses[j, k, i] * spectrum[j + 1, k, i]
