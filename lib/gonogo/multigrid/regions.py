"""Sealed regions: connected cells with no `extra`, so pure Neumann. There x is fixed only up to a constant."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from gonogo.multigrid.poisson import Poisson, couplings

INACTIVE, OPEN = -1, 0


class Regions:
    """`labels` has shape (batch, ny, nx), and numbers the sealed regions of all members from 1."""

    def __init__(self, problems: Sequence[Poisson]) -> None:
        self.labels = np.full((len(problems), *problems[0].shape), INACTIVE, np.int32)
        sizes = [np.inf]
        for labels, problem in zip(self.labels, problems, strict=True):
            active = problem.active
            count, parts = connected_components(couplings(problem), connection="strong")  # it is symmetric
            sealed = np.bincount(parts[problem.extra[active] > 0], minlength=count) == 0
            labels[active] = np.where(sealed, len(sizes) - 1 + np.cumsum(sealed), OPEN)[parts]
            sizes += np.bincount(parts)[sealed].tolist()
        self.weights = 1 / np.array(sizes)  # they turn a region's sum into its mean, and the open cells' into 0

    @property
    def any(self) -> bool:
        return len(self.weights) > 1

    def sums(self, values: np.ndarray, member: int = 0) -> np.ndarray:
        """The sum of one member's values over each sealed region."""
        sealed = self.labels[member] > OPEN
        return np.bincount(self.labels[member][sealed], values[sealed], len(self.weights))

    def centred(self, values: np.ndarray, member: int = 0) -> np.ndarray:
        """One member's values, minus their mean on each sealed region."""
        return values - (self.sums(values, member) * self.weights)[np.maximum(self.labels[member], OPEN)]

    def imbalance(self, b: np.ndarray, member: int = 0) -> str:
        """An error message for the sealed region where b is furthest from summing to zero."""
        sums = self.sums(b, member)
        worst = np.argmax(abs(sums) * np.sqrt(self.weights))
        cells = np.argwhere(self.labels[member] == worst)
        return (
            f"b sums to {sums[worst]:.6g} over a sealed region of {len(cells)} cells, from "
            f"[{cells[0, 0]}, {cells[0, 1]}] on. With no outlet it must sum to zero: "
            "mend b, or set remove_mean=True to subtract its mean there"
        )
