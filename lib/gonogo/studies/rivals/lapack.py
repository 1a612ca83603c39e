"""LAPACK's factorizations and solves through SciPy, in Fortran order and with no scan for NaN."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg.blas import get_blas_funcs
from scipy.linalg.lapack import get_lapack_funcs

from gonogo.dense import paths
from gonogo.harness import threads

_THREADED_COPY = 2**21


def require_success(info: int) -> None:
    if info:
        raise np.linalg.LinAlgError(f"the factorization failed at pivot {info}")


class Lapack:
    """LAPACK's factorization, which solves when called.

    It works in `storage`, which is reused as the GPU's pool reuses its blocks, so that no page faults are timed.
    """

    def __init__(self, kind: str, a: np.ndarray, storage: np.ndarray) -> None:
        self._cholesky = kind == "cholesky"
        names = ("potrf", "potrs") if self._cholesky else ("getrf", "getrs")
        factor, self._solve = get_lapack_funcs(names, dtype=a.dtype)
        if a.size > _THREADED_COPY and threads.allowed() > 1:
            threads.copy(a, storage)
        else:
            np.copyto(storage, a)
        self.swaps: np.ndarray | None = None
        if self._cholesky:
            self.factor, info = factor(storage, lower=True, clean=False, overwrite_a=True)
        else:
            self.factor, self.swaps, info = factor(storage, overwrite_a=True)
        require_success(info)

    def __call__(self, b: np.ndarray) -> np.ndarray:
        return (self._solve(self.factor, b, True) if self._cholesky else self._solve(self.factor, self.swaps, b))[0]

    def transposed(self, b: np.ndarray, trans: int) -> np.ndarray:
        return self._solve(self.factor, self.swaps, b, trans)[0] if trans and not self._cholesky else self(b)

    def by_trsv(self) -> Callable[[np.ndarray], np.ndarray]:
        """For one column, two BLAS calls can be several times faster than potrs or getrs."""
        a, trsv = self.factor, get_blas_funcs("trsv", (self.factor,))
        if self.swaps is None:
            return lambda b: trsv(a, trsv(a, b, lower=True), lower=True, trans=2, overwrite_x=True)
        rows = np.argsort(paths.positions(self.swaps))
        return lambda b: trsv(a, trsv(a, b.take(rows, 0), lower=True, diag=True, overwrite_x=True), overwrite_x=True)

    def condition(self, a: np.ndarray) -> float:
        """LAPACK's estimate, in the 1-norm."""
        lange, pocon, gecon = get_lapack_funcs(("lange", "pocon", "gecon"), (a,))
        estimate = partial(pocon, uplo="L") if self._cholesky else gecon
        return 1 / max(estimate(self.factor, lange("1", a))[0], 1e-300)
