"""Factorizations on the GPU. `FACTORIZATIONS[impl](kind, overwrite)` returns `factor`, and `factor(a)` the solve.

Matrices and right-hand sides are in Fortran order, which is what cuSOLVER works in. Every
factorization reads its success flag, and none scans its input for NaN.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gonogo.dense import cusolver
from gonogo.dense.solvers import LU, Cholesky
from gonogo.gpu.device import Array, cp
from gonogo.gpu.transfer import duplicate
from gonogo.studies.peers import TORCH
from gonogo.studies.rivals.lapack import require_success

Solve = Callable[[Array], Array]
Factor = Callable[[Array], Solve]
SOLVERS: dict[str, type[Cholesky | LU]] = {"cholesky": Cholesky, "lu": LU}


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
            require_success(routines.potrf(factored, workspace))
            substitute = partial(routines.potrs, factored)
        else:
            pivots = cp.empty(len(a), np.int32)
            require_success(routines.getrf(factored, pivots, workspace))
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
