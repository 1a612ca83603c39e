"""Dense factorizations. `FACTORIZATIONS[impl](kind, overwrite)` returns `factor`, and `factor(a)` returns `solve`.

Matrices and right-hand sides are in Fortran order, which is what LAPACK and cuSOLVER work in. Every
factorization reads its success flag, and none scans its input for NaN.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg.blas import get_blas_funcs
from scipy.linalg.lapack import get_lapack_funcs

from gonogo.dense import cusolver, paths
from gonogo.dense.solvers import LU, Cholesky
from gonogo.gpu.device import Array, cp
from gonogo.gpu.transfer import duplicate
from gonogo.harness import threads
from gonogo.studies.peers.libraries import TORCH

Solve = Callable[[Array], Array]
Factor = Callable[[Array], Solve]
SOLVERS: dict[str, type[Cholesky | LU]] = {"cholesky": Cholesky, "lu": LU}
_THREADED_COPY = 2**21


def _succeeded(info: int) -> None:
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
        _succeeded(info)

    def __call__(self, b: np.ndarray) -> np.ndarray:
        return (self._solve(self.factor, b, True) if self._cholesky else self._solve(self.factor, self.swaps, b))[0]

    def transposed(self, b: np.ndarray, trans: int) -> np.ndarray:
        return self._solve(self.factor, self.swaps, b, trans)[0] if trans and not self._cholesky else self(b)

    def by_trsv(self) -> Solve:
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


def _gonogo(kind: str, overwrite: bool) -> Factor:
    solver = SOLVERS[kind]
    return lambda a: solver(a, overwrite=overwrite).solve


def _cupy(kind: str, overwrite: bool) -> Factor:
    import cupyx
    from cupyx.scipy.linalg import lu_factor, lu_solve, solve_triangular

    def cholesky(a: Array) -> Solve:
        with cupyx.errstate(linalg="raise"):
            upper = cp.linalg.cholesky(a.T).T  # CuPy works in C order, so the transposes spare it two copies
        return lambda b: solve_triangular(upper, solve_triangular(upper, b, trans="C"), overwrite_b=True)

    def lu(a: Array) -> Solve:
        return partial(lu_solve, lu_factor(a, overwrite_a=overwrite, check_finite=False), check_finite=False)

    return cholesky if kind == "cholesky" else lu


def _vendor(kind: str, overwrite: bool) -> Factor:
    workspace = None

    def factor(a: Array) -> Solve:
        nonlocal workspace
        routines = cusolver.routines(a.dtype)
        factored = a if overwrite else duplicate(a, "F")
        if workspace is None:
            workspace = routines.potrf_workspace(factored) if kind == "cholesky" else routines.getrf_workspace(factored)
        if kind == "cholesky":
            _succeeded(routines.potrf(factored, workspace))
            substitute = partial(routines.potrs, factored)
        else:
            pivots = cp.empty(len(a), np.int32)
            _succeeded(routines.getrf(factored, pivots, workspace))
            substitute = partial(routines.getrs, factored, pivots)

        def solve(b: Array) -> Array:
            substitute(x := duplicate(b, "F"))
            return x

        return solve

    return factor


def _torch(kind: str, overwrite: bool) -> Factor:
    torch = TORCH.torch

    def cholesky(a: Array) -> Solve:
        lower = torch.linalg.cholesky(a)
        return lambda b: torch.cholesky_solve(b, lower)

    return cholesky if kind == "cholesky" else lambda a: partial(torch.linalg.lu_solve, *torch.linalg.lu_factor(a))


FACTORIZATIONS = {"gonogo": _gonogo, "cupy": _cupy, "vendor": _vendor, "torch": _torch}
CHOLESKY_IN_PLACE = ("gonogo", "vendor")
