"""Dense factorizations. Each function here returns `factor`, and `factor(a)` returns `solve`.

Matrices and right-hand sides are in Fortran order, which is what LAPACK and cuSOLVER work in. Every
factorization reads its success flag, and none scans its input for NaN.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg.blas import get_blas_funcs
from scipy.linalg.lapack import get_lapack_funcs

from gonogo.dense import cusolver
from gonogo.dense.solvers import LU, Cholesky
from gonogo.gpu.device import Array, cp
from gonogo.studies.peers.libraries import TORCH

Solve = Callable[[Array], Array]
Factor = Callable[[Array], Solve]


def _succeeded(info: int) -> None:
    if info:
        raise np.linalg.LinAlgError(f"the factorization failed at pivot {info}")


def lapack(kind: str, n: int, dtype: str, by_trsv: bool = False) -> Factor:
    """LAPACK, in storage that is reused as the GPU's pool reuses its own, so that no page faults are timed.

    `by_trsv` solves one column with two BLAS calls, which can be several times faster than potrs or getrs.
    """
    storage = np.empty((n, n), dtype, "F")
    potrf, potrs, getrf, getrs = get_lapack_funcs(("potrf", "potrs", "getrf", "getrs"), (storage,))
    trsv = get_blas_funcs("trsv", (storage,))

    def cholesky(a: np.ndarray) -> Solve:
        np.copyto(storage, a)
        lower, info = potrf(storage, lower=True, clean=False, overwrite_a=True)
        _succeeded(info)
        if by_trsv:
            return lambda b: trsv(lower, trsv(lower, b, lower=True), lower=True, trans=2, overwrite_x=True)
        return lambda b: potrs(lower, b, lower=True)[0]

    def lu(a: np.ndarray) -> Solve:
        np.copyto(storage, a)
        both, swaps, info = getrf(storage, overwrite_a=True)
        _succeeded(info)
        if not by_trsv:
            return lambda b: getrs(both, swaps, b)[0]
        rows = get_lapack_funcs("laswp")(np.arange(n, dtype=float)[:, None], swaps).ravel().astype(np.intp)
        return lambda b: trsv(
            both, trsv(both, b.take(rows, 0), lower=True, diag=True, overwrite_x=True), overwrite_x=True
        )

    return cholesky if kind == "cholesky" else lu


def _gonogo(kind: str, overwrite: bool) -> Factor:
    solver = Cholesky if kind == "cholesky" else LU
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


def _copy(a: Array) -> Array:
    copy = cp.empty(a.shape, a.dtype, "F")
    copy.data.copy_from_device_async(a.data, a.nbytes)
    return copy


def _vendor(kind: str, overwrite: bool) -> Factor:
    workspace = None

    def factor(a: Array) -> Solve:
        nonlocal workspace
        routines = cusolver.routines(a.dtype)
        own = a if overwrite else _copy(a)
        if workspace is None:
            workspace = routines.potrf_workspace(own) if kind == "cholesky" else routines.getrf_workspace(own)
        if kind == "cholesky":
            _succeeded(routines.potrf(own, workspace))
            substitute = partial(routines.potrs, own)
        else:
            pivots = cp.empty(len(a), np.int32)
            _succeeded(routines.getrf(own, pivots, workspace))
            substitute = partial(routines.getrs, own, pivots)

        def solve(b: Array) -> Array:
            substitute(x := _copy(b))
            return x

        return solve

    return factor


def _torch(kind: str, overwrite: bool) -> Factor:
    torch = TORCH.torch

    def cholesky(a: Array) -> Solve:
        lower = torch.linalg.cholesky(a)
        return lambda b: torch.cholesky_solve(b, lower)

    return cholesky if kind == "cholesky" else lambda a: partial(torch.linalg.lu_solve, *torch.linalg.lu_factor(a))


ON_GPU = {"gonogo": _gonogo, "cupy": _cupy, "vendor": _vendor, "torch": _torch}
CHOLESKY_IN_PLACE = ("gonogo", "vendor")
