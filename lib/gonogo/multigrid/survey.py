"""One pass over a problem's arrays, on the device that holds them. It copies them, and finds what set-up must know."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gonogo.gpu.device import Array, on_gpu

SAMPLES, STRIDE = 32, 13
"""Sample s of a plane is at the place s along the first other axis, and STRIDE · s along the second, of SAMPLES evenly
spaced places: place p on an axis of n cells is (2 (p mod SAMPLES) + 1) n // (2 SAMPLES)."""


class Survey(NamedTuple):
    """An axis of one cell has no couplings: they would join a cell to itself, and the copy has zeros for them.

    `anisotropy` has an entry for each plane of each axis in turn. A cell's strength along an axis is the logarithm of
    the larger of its two couplings there. Its anisotropy is that strength, less the mean of those along the other axes
    of more than one cell. A plane's is the median (the lower of two) over those of its samples whose strengths are all
    finite, and NaN if there is none, or no two such axes.
    """

    operator: Array  # float64, of shape (axes + 1, *grid)
    is_valid: bool  # every coefficient is finite and not negative. If not, the rest means nothing
    lowest: float  # of the diagonals that are not zero, or infinity
    highest: float
    periodic: tuple[bool, ...]  # whether any coupling joins an axis's last plane to its first
    anisotropy: np.ndarray
    pattern: int | None = None  # on the GPU, a 64-bit hash of which coefficients are zero


def survey(arrays: Sequence[Array]) -> Survey:
    """Of the couplings along each axis and `extra`: real arrays of one shape, all NumPy's or all CuPy's."""
    if on_gpu(arrays[0]):
        from gonogo.multigrid.survey_gpu import survey_on_gpu

        return survey_on_gpu(arrays)
    from gonogo.multigrid.survey_cpu import survey_on_cpu

    return survey_on_cpu(arrays)
