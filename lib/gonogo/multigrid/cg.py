"""Double-precision conjugate gradients, preconditioned by a single-precision cycle, for the CPU and the GPU.

The cycle is only nearly symmetric once rounded, so each direction is made conjugate to the last one
explicitly (flexible CG). That also allows the cycle's input to be rescaled: it always gets a residual of norm about 1,
which cannot overflow or underflow in single precision. With z the cycle's result and w = A z, one pass gives
z·w, z·q and z·r, and a second updates everything:

    beta = −z·q / p·q,   p·q ← z·w + beta z·q,   alpha = z·r / p·q
    p ← z + beta p,   q ← w + beta q,   x ← x + alpha p,   r ← r − alpha q
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gonogo.gpu.device import Array, on_gpu
from gonogo.multigrid.regions import imbalance

RHS, X, R, P, Q, W = range(6)  # the work vectors
VECTORS = 6

# Columns of the report, which has one row per batch member. LARGEST is max |b|, and SCALE brings that to about 1.
# The rest are squared norms, after that scaling: of b, of its means on sealed regions, of b − A x, and of x.
LARGEST, SCALE, SIZE, IMBALANCE, RESIDUAL, SOLUTION = range(6)
FIGURES = 6

MARGIN = 0.99  # of the allowed squared residual that the recurrence first aims for
NOTHING = 1e-40  # a SIZE below this is the rounding left by removing a constant b's mean
FIRST_CHECK, SLOW_START = 8, 6  # iterations, for `is_behind`
_SUBNORMAL = 1e-280  # a solution whose norm is below this may lose digits as it is scaled back


class Goal(NamedTuple):
    rtol: float
    atol: float
    max_iterations: int
    remove_mean: bool


def is_behind(iterations: int, progress: float) -> bool:
    """Whether the V-cycle is too slow. `progress` is in powers of ten, from the largest residual so far.

    This pace reaches 1e-8 in 22 iterations. It allows for a slow start, which even one bubble brings.
    """
    return iterations >= FIRST_CHECK and progress < (iterations - SLOW_START) / 2


class Passes(ABC):
    """A device's passes over the vectors. They may run asynchronously until `report` is called.

    load_rhs(b)      RHS ← b on active cells. Reports LARGEST, and SCALE as a power of two
    rescale()        RHS ← SCALE · RHS, and `sum_regions` of it. Reports SIZE
    sum_regions(v)   Sums vector v over each sealed region
    remove_means(v)  v ← v − its mean on each sealed region. Reports SIZE, if v is RHS
    guess(x0)        X ← SCALE · x0, or 0 if there is no x0 or b is zero
    residual(x)      R ← RHS − A X − the means of RHS. Reports IMBALANCE, RESIDUAL and SOLUTION. Stores x, if given
    round()          X ← SCALE · (X / SCALE), which is what `store` will leave of it
    store(x)         x ← X / SCALE
    """

    is_sealed: bool  # whether any member has a sealed region
    is_adapted = False  # whether a cycle for hard geometry has replaced the V-cycle, until the next `update`
    labels: Array  # of shape (batch, *grid), as `regions.py` describes them

    @abstractmethod
    def update(self, operators: Sequence[Array], cycle: Any) -> None:
        """Takes each member's operator, and the cycle that preconditions them.

        It finds the regions again only if a coefficient has become zero, or has ceased to be.
        """

    @abstractmethod
    def run(self, name: str, argument: Array | int | None = None) -> None: ...

    @abstractmethod
    def vector(self, which: int) -> Array:
        """A work vector, of shape (batch, *grid)."""

    @abstractmethod
    def start_from_zero(self, goal: Goal) -> np.ndarray | int:
        """`guess` with no x0, and `residual`, where no region is sealed. A device may iterate between the two.

        Returns what is left of each member's `max_iterations`, as `iterate` does.
        """

    @abstractmethod
    def report(self) -> np.ndarray: ...

    @abstractmethod
    def iterate(self, targets: np.ndarray, budgets: np.ndarray) -> np.ndarray:
        """Iterates each member until R's squared norm is at its target or its budget of iterations is spent.

        Returns what is left of the budgets, which may be read after the next `report`.
        """


def solve(
    passes: Passes, b: Array, x0: Array | None, x: Array, is_new: bool, goal: Goal, direct: Callable[[], None] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Stores the solution in x. Returns each member's iterations and true relative residual.

    `direct` solves for RHS into X. That is then the guess, in x0's place. If x `is_new`, so that a failure may spoil
    it, that guess is stored by the pass that finds its residual.
    """
    rtol, atol, limit, remove_mean = goal
    unspent: Any
    was_adapted = passes.is_adapted
    passes.run("load_rhs", b)
    passes.run("rescale")
    if remove_mean and passes.is_sealed:
        for _ in range(2):  # the second round removes the rounding error of a large mean
            passes.run("remove_means", RHS)
            passes.run("sum_regions", RHS)
    if direct:
        direct()
        unspent, report, x0 = limit, _measure(passes, x if is_new else None), None
    elif x0 is None and not passes.is_sealed:
        unspent = passes.start_from_zero(goal)
        report = passes.report().T.copy()
    else:
        passes.run("guess", x0)
        unspent, report = limit, _measure(passes)
    if report.shape[1] == 1 and _is_plainly_solved(figures := report[:, 0].tolist(), rtol):
        if not (direct and is_new):
            passes.run("store", x)
        return np.array([limit - unspent], np.int64).ravel(), np.array([math.sqrt(figures[RESIDUAL] / figures[SIZE])])
    size = np.where(report[SIZE] < NOTHING, np.inf, report[SIZE])
    allowed = np.where(size < np.inf, rtol**2 * report[SIZE], np.inf)
    if atol:
        with np.errstate(over="ignore"):
            allowed = np.maximum(allowed, (atol * report[SCALE]) ** 2)
    _check_input(passes, report, allowed, b, x0 is not None)

    iterations, previous = np.full(len(size), limit - unspent, np.int64), np.inf
    # The recurrence drifts from the true residual, so it restarts from that until that is small enough too.
    while (unsolved := ~(report[RESIDUAL] <= allowed)).any():
        stuck = unsolved & ((iterations >= limit) | ~(report[RESIDUAL] < previous / 2))
        if stuck.any() and passes.is_adapted and not was_adapted and (iterations < limit).all():
            # On a nearly singular region, the V-cycle may have left a constant in x that is large enough to round it.
            passes.run("guess", x0)
            report, previous, was_adapted = _measure(passes), np.inf, True
            continue
        if stuck.any():
            m = int(np.argmax(stuck))
            cause = "max_iterations is reached" if iterations[m] >= limit else "rounding allows no less"
            raise np.linalg.LinAlgError(
                f"{_member_prefix(m, size)}The residual is {np.sqrt(report[RESIDUAL, m] / size[m]):.3g} after "
                f"{iterations[m]} iterations, above rtol={rtol:g}{f' and atol={atol:g}' if atol else ''}: {cause}"
            )
        margin = MARGIN if not iterations.any() else 0.25
        previous = report[RESIDUAL]
        budgets = (limit - iterations) * unsolved  # 0 for the members that are solved
        unspent = passes.iterate(margin * (allowed - report[IMBALANCE]), budgets)
        report = _measure(passes)
        iterations += budgets - unspent.astype(np.int64)
    if not (np.sqrt(report[SOLUTION]) * 1e-308 < report[SCALE]).all():
        raise np.linalg.LinAlgError("The solution overflows double precision: scale b down")
    if (np.sqrt(report[SOLUTION]) < _SUBNORMAL * report[SCALE]).any():
        passes.run("round")
        passes.run("residual")
        if (lost := (report := passes.report().T.copy())[RESIDUAL] > allowed).any():
            m = int(np.argmax(lost))
            raise np.linalg.LinAlgError(
                f"{_member_prefix(m, size)}The solution underflows double precision, which leaves a residual of "
                f"{np.sqrt(report[RESIDUAL, m] / size[m]):.3g}: scale b up"
            )
    passes.run("store", x)
    return iterations, np.sqrt(report[RESIDUAL] / size)


def _is_plainly_solved(figures: list[float], rtol: float) -> bool:
    """Whether one member passes all of `solve`'s checks. In NumPy those take as long as a small direct solve."""
    _, scale, size, imbalance, residual, solution = figures
    in_range = NOTHING <= size < math.inf and _SUBNORMAL <= math.sqrt(solution) / scale < 1e307
    return in_range and residual <= rtol**2 * size and 4 * imbalance <= rtol**2 * size


def _measure(passes: Passes, x: Array | None = None) -> np.ndarray:
    if passes.is_sealed:
        passes.run("sum_regions", X)
        passes.run("remove_means", X)
    passes.run("residual", x)
    return passes.report().T.copy()


def _member_prefix(m: int, batch: np.ndarray) -> str:
    return f"Member {m}: " if len(batch) > 1 else ""


def _check_input(passes: Passes, report: np.ndarray, allowed: np.ndarray, b: Array, guessed: bool) -> None:
    # An imbalance stays in the residual, so it may take up half of what is allowed.
    if np.isfinite(report).all() and (4 * report[IMBALANCE] <= allowed).all():
        return
    for m, figures in enumerate(report.T):
        if not np.isfinite(figures[LARGEST]):
            raise ValueError(f"{_member_prefix(m, allowed)}b holds NaN or infinity on an active cell")
        if guessed and not np.isfinite(figures).all():
            raise ValueError(f"{_member_prefix(m, allowed)}x0 holds NaN or infinity on an active cell, or dwarfs b")
        if 4 * figures[IMBALANCE] > allowed[m]:
            labels, rhs = (x.get() if on_gpu(x) else x for x in (passes.labels[m], b.reshape(passes.labels.shape)[m]))
            raise ValueError(_member_prefix(m, allowed) + imbalance(labels, rhs))
