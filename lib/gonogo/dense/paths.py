"""The ways to solve with a triangular factorization, and the guard that chooses one.

Substitution is sequential, so it is latency-bound. A product with an inverted triangle runs at memory bandwidth but
can lose accuracy, so the guard measures its backward error first. This module is independent of the device: the GPU
solver and the CPU baseline run the same programs (lists of triangular products) and use the same guard.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

INVERSE, REFINED, SUBSTITUTION = "inverse", "refined", "substitution"
PRODUCT = "product"  # not a solve: the matrix times a vector, computed from its factors
PLAIN, TRANSPOSE, ADJOINT = 0, 1, 2  # BLAS's codes for `trans`
INPUT, NOTHING = 0, -1

# The factor by which a path's backward error may exceed substitution's on a probe. The overall bound is 10 times
# LAPACK's. The slack covers the factorization's error, and right-hand sides that are worse than the probes.
_MARGINS = {INVERSE: 2.5, REFINED: 4.0}


class Triangle(NamedTuple):
    """One triangle of the factor's array or of the inverse's, and how it is applied."""

    lower: bool
    trans: int
    unit: bool


class TriangularProduct(NamedTuple):
    """slot[target] = slot[addend] ± triangle @ slot[source], with a minus for the factor's triangle."""

    triangle: Triangle
    inverted: bool
    source: int
    target: int
    addend: int = NOTHING


class Program(NamedTuple):
    """Steps over numbered buffers, or slots. Slot 0 is the read-only input. The last step's target is the result."""

    steps: tuple[TriangularProduct, ...]
    pivot_before: bool  # whether LU's row permutation is applied to the input
    pivot_after: bool  # whether its inverse is applied to the result


@cache
def program(path: str, trans: int, lu: bool) -> Program:
    if not lu:
        first, second = Triangle(True, PLAIN, False), Triangle(True, ADJOINT, False)
    else:
        lower, upper = Triangle(True, trans, True), Triangle(False, trans, False)
        first, second = (lower, upper) if trans == PLAIN else (upper, lower)

    def refined(triangle: Triangle, source: int, target: int) -> tuple[TriangularProduct, ...]:
        """Each triangle is refined against itself, so the matrix need not be kept."""
        return (
            TriangularProduct(triangle, True, source, target),
            TriangularProduct(triangle, False, target, 2, addend=source),
            TriangularProduct(triangle, True, 2, target, addend=target),
        )

    steps = {
        INVERSE: (TriangularProduct(first, True, INPUT, 1), TriangularProduct(second, True, 1, 2)),
        REFINED: refined(first, INPUT, 1) + refined(second, 1, 3),
        PRODUCT: (TriangularProduct(second, False, INPUT, 1), TriangularProduct(first, False, 1, 2)),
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
"""Takes a path or PRODUCT, a `trans` code, and right-hand sides in a NumPy array."""


def choose(apply: Apply, n: int, dtype: np.dtype, lu: bool) -> str:
    """The fastest path whose backward error is near substitution's on every probe, for LU transposed too."""
    with np.errstate(all="ignore"):  # an inverse may overflow, and then fails like any other
        probes = [_Probes(apply, n, dtype, trans) for trans in ((PLAIN, ADJOINT) if lu else (PLAIN,))]
        return next((path for path in (INVERSE, REFINED) if all(each.passes(path) for each in probes)), SUBSTITUTION)


def _max_norms(columns: np.ndarray) -> np.ndarray:
    return abs(columns).max(axis=0).astype(float)


class _Probes:
    """Right-hand sides on which multiplying by an inverse is least accurate.

    The residual grows with ‖b‖, but the backward error is relative to ‖A‖ ‖x‖. So a random b is harmless, and the
    worst b is large for its x: an image b = A v, above all of a v that A stretches most. If A is nearly singular,
    rounding inflates the computed x of an image, which would hide an error that another b reveals. So the inverse's
    error is taken relative to the smaller of ‖x‖ and ‖v‖.
    """

    def __init__(self, apply: Apply, n: int, dtype: np.dtype, trans: int) -> None:
        def multiply(x: np.ndarray, how: int) -> np.ndarray:
            return apply(PRODUCT, how, np.asfortranarray(x / _max_norms(x), dtype))

        def unit_vectors(indices: np.ndarray) -> np.ndarray:
            return (np.arange(n)[:, None] == indices).astype(dtype)

        random = np.random.default_rng(0).uniform(-1, 1, (n, 4)).astype(dtype)
        random[:, 0] = 1
        images = multiply(random, trans)
        stretched, rows = np.hsplit(
            multiply(np.hstack([images, unit_vectors(abs(images).argmax(axis=0))]), ADJOINT - trans), 2
        )
        signs = np.sign(rows[:, :2]) + (rows[:, :2] == 0)
        columns = unit_vectors(np.array([*abs(stretched[:, :2]).argmax(axis=0), n // 2, n - 1]))
        self._norm = abs(rows).sum(axis=0, dtype=float).max()  # at most ‖A‖∞, so errors never look too small
        self._b = np.asfortranarray(
            np.hstack([random, images, multiply(np.hstack([stretched[:, :2], signs, columns]), trans)])
        )
        self._known_sizes = np.repeat([np.inf, 1], [4, 12])
        self._apply, self._trans, self._eps = apply, trans, np.finfo(dtype).eps
        self._errors: dict[str, np.ndarray] = {}

    def _error(self, path: str) -> np.ndarray:
        if path not in self._errors:
            x = self._apply(path, self._trans, self._b)
            residual = self._b - self._apply(PRODUCT, self._trans, x)
            sizes = np.minimum(_max_norms(x), self._known_sizes) if path == INVERSE else _max_norms(x)
            self._errors[path] = _max_norms(residual) / (self._norm * sizes + _max_norms(self._b))
        return self._errors[path]

    def passes(self, path: str) -> bool:
        """A step of refinement squares the error. If that starts above √ε, the probes could pass only by luck."""
        if not (np.isfinite(self._norm) and self._error(INVERSE).max() <= np.sqrt(self._eps)):
            return False
        error = self._error(path) / _MARGINS[path]
        return bool(error.max() <= self._eps or (error <= np.fmax(self._error(SUBSTITUTION), self._eps)).all())
