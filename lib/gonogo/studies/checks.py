"""Measures of how far a result is from right. Each is computed on the host, and NaN in gives NaN out."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import get_blas_funcs
from scipy.linalg.lapack import get_lapack_funcs

from gonogo.harness.case import Trial

Error = Callable[[np.ndarray], float]
_CHUNK = 2**15  # differences of this many stay in the cache


def _shaped(shape: tuple[int, ...], error: Error) -> Error:
    """Broadcasting must not rescue a result of the wrong shape."""
    return lambda result: error(result) if result.shape == shape else math.inf


def widen(array: np.ndarray) -> np.ndarray:
    return array.astype(np.promote_types(array.dtype, np.float64), copy=False)


def backward_error(a: np.ndarray, b: np.ndarray) -> Error:
    """The largest ‖b − Ax‖∞ / (‖A‖∞‖x‖∞ + ‖b‖∞) of any column, in double precision."""
    a, b = widen(a), widen(b)
    norm, gemm = get_lapack_funcs("lange", (a,))("I", a), get_blas_funcs("gemm", (a,))

    def error(x: np.ndarray) -> float:
        residual = gemm(-1, a, widen(x), 1, b)
        return np.max(abs(residual).max(axis=0) / (norm * abs(widen(x)).max(axis=0) + abs(b).max(axis=0)))

    return _shaped(b.shape, error)


def relative_l2(reference: np.ndarray) -> Error:
    flat = reference.ravel()

    def distance(other: np.ndarray | None) -> float:
        total = 0.0
        for start in range(0, flat.size, _CHUNK):
            part = flat[start : start + _CHUNK] - (0 if other is None else other[start : start + _CHUNK])
            numbers = part.view(part.real.dtype)
            total += np.einsum("i,i", numbers, numbers)
        return math.sqrt(total)

    norm = distance(None)
    return _shaped(reference.shape, lambda result: distance(result.ravel()) / norm)


def relative_max(reference: np.ndarray, axis: tuple[int, ...] | None = None) -> Error:
    """max|result − reference| / max|reference| over `axis`, at its worst."""
    scale = abs(reference).max(axis=axis)
    return _shaped(reference.shape, lambda result: np.max(abs(result - reference).max(axis=axis) / scale))


def mismatches(reference: np.ndarray) -> Error:
    return _shaped(reference.shape, lambda result: int(np.count_nonzero(result != reference)))


def insist(trial: Trial, result: np.ndarray) -> None:
    """For an exhibit, whose figures must come from a right result just as a case's do."""
    if not (error := trial.error(result)) <= trial.tolerance:
        raise ArithmeticError(f"error {error:.3g}, where {trial.tolerance:.3g} is allowed")
