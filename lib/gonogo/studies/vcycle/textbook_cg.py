"""Conjugate gradients as a plain port has them: in array operations, with a look at each iteration's residual."""

from collections.abc import Callable

import numpy as np

from gonogo.gpu.device import Array, array_module
from gonogo.harness.case import Skip
from gonogo.harness.placement import Step

_MOST_ITERATIONS = 2000


def _dot(u: Array, v: Array) -> Array:
    return (u * v).sum()


def conjugate_gradients(apply: Step, cycle: Step, rtol: float, dot: Callable[[Array, Array], Array] = _dot) -> Step:
    """`cycle` works in single precision. For a batch, `dot` gives a number for each member."""

    def solve(b: Array, x0: Array | None = None) -> Array:
        xp = array_module(b)
        x, r = (xp.zeros_like(b), b.copy()) if x0 is None else (x0.copy(), b - apply(x0))
        target = (0.99 * rtol) ** 2 * dot(b, b)
        p = q = pq = None
        for _ in range(_MOST_ITERATIONS):
            if not (running := (size := dot(r, r)) > target).any():
                return x
            z = cycle((r / xp.sqrt(size)).astype(np.float32)).astype(np.float64)
            p = z if p is None else z - dot(z, q) / pq * p
            pq = dot(p, q := apply(p))
            alpha = running * dot(p, r) / pq
            x += alpha * p
            r -= alpha * q
        raise Skip(f"the plain port did not converge in {_MOST_ITERATIONS} iterations")

    return solve
