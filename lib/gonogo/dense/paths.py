"""The ways to solve with a triangular factorization, and the guard that chooses one.

Substitution waits on its own results, while a product with an inverted triangle runs at the memory's speed but
can lose accuracy. Nothing here knows where the factors are: the GPU and the CPU rival run the same programs
and are judged by the same guard.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

INVERSE, REFINED, SUBSTITUTION = "inverse", "refined", "substitution"
PRODUCT = "product"  # no solve: the matrix times a vector, through its factors
PLAIN, TRANSPOSE, ADJOINT = 0, 1, 2  # as BLAS counts them
INPUT, NOTHING = 0, -1

# How far a path's error may pass substitution's on a probe. The promise is 10 times LAPACK's, and the rest of that
# is kept for the factorization's own error and for right-hand sides that are worse than the probes.
_MARGINS = {INVERSE: 2.5, REFINED: 4.0}


class Triangle(NamedTuple):
    """One triangle of the factor's array or of the inverse's, and how it is applied."""

    lower: bool
    trans: int
    unit: bool


class Step(NamedTuple):
    """slot[target] = slot[addend] ± triangle @ slot[source], with a minus for the factor's triangle."""

    triangle: Triangle
    inverted: bool
    source: int
    target: int
    addend: int = NOTHING


class Program(NamedTuple):
    """Slot 0 is the input, which no step writes, and the last step's target is the result."""

    steps: tuple[Step, ...]
    pivot_before: bool  # whether the input's rows first go into the order of the pivots
    pivot_after: bool  # whether the result's rows come out of that order


@cache
def program(path: str, trans: int, lu: bool) -> Program:
    if not lu:
        first, second = Triangle(True, PLAIN, False), Triangle(True, ADJOINT, False)
    else:
        first, second = (Triangle(True, trans, True), Triangle(False, trans, False))[:: -1 if trans else 1]

    def refined(triangle: Triangle, source: int, target: int) -> tuple[Step, ...]:
        """Each triangle is refined against itself, so the matrix need not be kept."""
        return (
            Step(triangle, True, source, target),
            Step(triangle, False, target, 2, addend=source),
            Step(triangle, True, 2, target, addend=target),
        )

    steps = {
        INVERSE: (Step(first, True, INPUT, 1), Step(second, True, 1, 2)),
        REFINED: refined(first, INPUT, 1) + refined(second, 1, 3),
        PRODUCT: (Step(second, False, INPUT, 1), Step(first, False, 1, 2)),
    }[path]
    before = (trans == PLAIN) != (path == PRODUCT)
    return Program(steps, lu and before, lu and not before)


def positions(swaps: np.ndarray) -> np.ndarray:
    """Where each row ends up after LAPACK's row interchanges, counted from 0."""
    rows = list(range(len(swaps)))
    for row, other in enumerate(swaps.tolist()):
        rows[row], rows[other] = rows[other], rows[row]
    return np.argsort(rows).astype(np.int32)


Apply = Callable[[str, int, np.ndarray], np.ndarray]
"""Takes a path or PRODUCT, a way to transpose, and columns on the host."""


def choose(apply: Apply, n: int, dtype: np.dtype, lu: bool) -> str:
    """The fastest path whose backward error is near substitution's on every probe, for LU transposed too."""
    with np.errstate(all="ignore"):  # an inverse may overflow, and then fails like any other
        probes = [_Probes(apply, n, dtype, trans) for trans in ((PLAIN, ADJOINT) if lu else (PLAIN,))]
        return next((path for path in (INVERSE, REFINED) if all(each.passes(path) for each in probes)), SUBSTITUTION)


def _largest(columns: np.ndarray) -> np.ndarray:
    return abs(columns).max(axis=0).astype(float)


class _Probes:
    """Right-hand sides that expose an inverse.

    Its error grows with b, and is judged against x. So random b is harmless, and the worst b is the largest for
    its x: the image of a vector, and above all of one that the matrix stretches most. On a nearly singular matrix
    rounding inflates the x of an image, which would hide an error that another b reveals. So the inverse is judged
    against the vector that the image came from.
    """

    def __init__(self, apply: Apply, n: int, dtype: np.dtype, trans: int) -> None:
        def times(x: np.ndarray, how: int) -> np.ndarray:
            return apply(PRODUCT, how, np.asfortranarray(x / _largest(x), dtype))

        def units(places: np.ndarray) -> np.ndarray:
            return (np.arange(n)[:, None] == places).astype(dtype)

        plain = np.random.default_rng(0).uniform(-1, 1, (n, 4)).astype(dtype)
        plain[:, 0] = 1
        images = times(plain, trans)
        stretched, rows = np.hsplit(times(np.hstack([images, units(abs(images).argmax(axis=0))]), ADJOINT - trans), 2)
        signs = np.sign(rows[:, :2]) + (rows[:, :2] == 0)
        columns = units(np.array([*abs(stretched[:, :2]).argmax(axis=0), n // 2, n - 1]))
        self._norm = abs(rows).sum(axis=0, dtype=float).max()  # at most ‖A‖∞, so errors never look too small
        self._b = np.asfortranarray(
            np.hstack([plain, images, times(np.hstack([stretched[:, :2], signs, columns]), trans)])
        )
        self._known_sizes = np.repeat([np.inf, 1], [4, 12])
        self._apply, self._trans, self._eps = apply, trans, np.finfo(dtype).eps
        self._errors: dict[str, np.ndarray] = {}

    def _error(self, path: str) -> np.ndarray:
        if path not in self._errors:
            x = self._apply(path, self._trans, self._b)
            residual = self._b - self._apply(PRODUCT, self._trans, x)
            sizes = np.minimum(_largest(x), self._known_sizes) if path == INVERSE else _largest(x)
            self._errors[path] = _largest(residual) / (self._norm * sizes + _largest(self._b))
        return self._errors[path]

    def passes(self, path: str) -> bool:
        """A step of refinement squares the error. From above √ε it would suit the probes only by luck."""
        if not (np.isfinite(self._norm) and self._error(INVERSE).max() <= np.sqrt(self._eps)):
            return False
        error = self._error(path) / _MARGINS[path]
        return bool(error.max() <= self._eps or (error <= np.fmax(self._error(SUBSTITUTION), self._eps)).all())
