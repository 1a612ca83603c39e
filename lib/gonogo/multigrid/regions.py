"""Sealed regions: connected cells with no `extra`, so pure Neumann. There x is fixed only up to a constant.

A cell's label is INACTIVE, OPEN, or its sealed region's number. Those run from 1, over all the members of a batch.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from gonogo.multigrid.poisson import Poisson, couplings

INACTIVE, OPEN = -1, 0


def labels_of(problem: Poisson) -> np.ndarray:
    labels, active = np.full(problem.shape, INACTIVE, np.int32), problem.active
    count, parts = connected_components(couplings(problem), connection="strong")  # it is symmetric
    sealed = np.bincount(parts[problem.extra[active] > 0], minlength=count) == 0
    labels[active] = np.where(sealed, np.cumsum(sealed), OPEN)[parts]
    return labels


def _sums_and_sizes(labels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sealed = labels > OPEN
    return np.bincount(labels[sealed], values[sealed], 1), np.maximum(np.bincount(labels[sealed], minlength=1), 1)


def centred(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The values, minus their mean on each sealed region."""
    sums, sizes = _sums_and_sizes(labels, values)
    return values - (sums / sizes)[np.maximum(labels, OPEN)]


def imbalance(labels: np.ndarray, b: np.ndarray) -> str:
    """An error message for the sealed region where b is furthest from summing to zero."""
    sums, sizes = _sums_and_sizes(labels, b)
    cells = np.argwhere(labels == (worst := np.argmax(abs(sums) / np.sqrt(sizes))))
    return (
        f"b sums to {sums[worst]:.6g} over a sealed region of {len(cells)} cells, from "
        f"{cells[0].tolist()} on. With no outlet it must sum to zero: "
        "mend b, or set remove_mean=True to subtract its mean there"
    )
