"""Stacks on the GPU. Each implementation reads its success flags, and a factorization returns its solve."""

from functools import partial

import numpy as np

from gonogo.dense import solvers
from gonogo.gpu.device import Array, cp
from gonogo.harness.placement import Step
from gonogo.studies import factorizations
from gonogo.studies.batches.lapack import Lapack
from gonogo.studies.batches.rival import SUBSTITUTE
from gonogo.studies.peers import ON_GPU, TORCH, VENDOR

IMPLEMENTATIONS = [impl for impl in ON_GPU if impl is not VENDOR]  # CuPy's calls are the vendor's batched routines


def solve(impl: str) -> Step:
    if impl != "cupy":
        return solvers.solve if impl == "gonogo" else TORCH.torch.linalg.solve
    import cupyx

    def checked(a: Array, b: Array) -> Array:
        with cupyx.errstate(linalg="raise"):
            return cp.linalg.solve(a, b)

    return checked


def factor(impl: str, kind: str) -> factorizations.Factor:
    if impl != "cupy":
        return factorizations.FACTORIZATIONS[impl](kind, False)
    import cupyx
    from cupy.linalg._decomposition import _lu_factor  # CuPy offers its batched LU only through det and slogdet

    def cholesky(a: Array) -> factorizations.Solve:
        with cupyx.errstate(linalg="raise"):
            return partial(_solve_on_host, cp.linalg.cholesky(a).swapaxes(1, 2), None)

    def lu(a: Array) -> factorizations.Solve:
        factors, pivots, failures = _lu_factor(a, a.dtype)
        if failures.any():
            raise np.linalg.LinAlgError("a member is singular")
        return partial(_solve_on_host, factors, pivots)

    return cholesky if kind == "cholesky" else lu


def _solve_on_host(factors: Array, pivots: Array | None, b: Array) -> np.ndarray:
    """For the check, as CuPy has no solve with a stack of factors."""
    batch, n, _ = factors.shape
    lapack = Lapack("cholesky" if pivots is None else "lu", n, batch, factors.dtype.name)
    lapack.factors[...] = factors.get().reshape(batch, -1)
    if pivots is not None:
        lapack.pivots[...] = pivots.get()
    return lapack.solve(lapack.factors, b.get(), SUBSTITUTE)
