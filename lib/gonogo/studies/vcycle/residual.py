"""The true residual of a solve, on all cores and with no code of the solver's. NumPy's takes seconds at 256³."""

import math
from collections.abc import Sequence

import numba
import numpy as np
from scipy.linalg.blas import dnrm2

from gonogo.harness.threads import in_parts
from gonogo.studies.checks import Error, shaped


def relative_residual(operator: Sequence[np.ndarray] | np.ndarray, b: np.ndarray) -> Error:
    """‖b − Ax‖₂ / ‖b‖₂, whatever b's scale. `operator` holds the couplings along each axis, and then `extra`."""
    norm, nx = dnrm2(b.ravel()), b.shape[-1]

    def error(x: np.ndarray) -> float:
        # A 2D grid is one plane. Its cells are their own neighbours along z, so any couplings serve there.
        arrays = list(map(_as_3d, (operator[0], *operator[-3:], b, x)))
        squares = in_parts(lambda cells: _squares(*arrays, norm, cells.start // nx, cells.stop // nx), b.size)
        return math.sqrt(sum(squares))

    return shaped(b.shape, error)


def _as_3d(values: np.ndarray) -> np.ndarray:
    """Always of one type, so that Numba compiles once."""
    view = np.ascontiguousarray(values, np.float64).reshape(-1, *values.shape[-2:])
    view.flags.writeable = False
    return view


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _squares(
    top: np.ndarray,
    north: np.ndarray,
    east: np.ndarray,
    extra: np.ndarray,
    b: np.ndarray,
    x: np.ndarray,
    norm: float,
    first_row: int,
    last_row: int,
) -> float:
    """An index one past the end is written as its negative twin, and so wraps round as −1 does."""
    (nz, ny, nx), total = x.shape, 0.0
    for row in range(first_row, min(last_row, nz * ny)):
        k, j = divmod(row, ny)
        for i in range(nx):
            own = x[k, j, i]
            product = extra[k, j, i] * own
            product += east[k, j, i] * (own - x[k, j, i + 1 - nx]) + east[k, j, i - 1] * (own - x[k, j, i - 1])
            product += north[k, j, i] * (own - x[k, j + 1 - ny, i]) + north[k, j - 1, i] * (own - x[k, j - 1, i])
            product += top[k, j, i] * (own - x[k + 1 - nz, j, i]) + top[k - 1, j, i] * (own - x[k - 1, j, i])
            total += ((b[k, j, i] - product) / norm) ** 2
    return total
