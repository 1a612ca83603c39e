"""What the CPU rivals share. Each splits a stack among the cores, and works in arrays that it keeps."""

from collections.abc import Callable

import numpy as np

from gonogo.harness.inputs import aligned

FACTOR, SUBSTITUTE = 1, 2  # what a run does. With both, no factor is kept


class Rival:
    """For stacks of shape (batch, n, n) in C order, with one column each."""

    def __init__(self, kind: str, n: int, batch: int, dtype: str) -> None:
        self.is_lu, self.batch, self.x = kind == "lu", batch, aligned((batch, n, 1), dtype)

    def run(self, steps: int, a: np.ndarray, b: np.ndarray) -> int:
        """Writes any solution to `x`. Returns 0, unless a member is singular or not positive definite."""
        raise NotImplementedError

    def solve(self, a: np.ndarray, b: np.ndarray, steps: int = FACTOR | SUBSTITUTE) -> np.ndarray:
        if self.run(steps, a, b):
            raise np.linalg.LinAlgError("a member's factorization failed")
        return self.x

    def factor(self, a: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Returns the solve."""
        self.solve(a, self.x, FACTOR)
        return lambda b: self.solve(a, b, SUBSTITUTE)
