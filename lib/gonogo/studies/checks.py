"""Measures of how far a result is from right. Each is computed on the host, and NaN in gives NaN out."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg.blas import get_blas_funcs
from scipy.linalg.lapack import get_lapack_funcs

from gonogo import compat
from gonogo.harness.threads import copy, in_parts

__getattr__ = compat.released_names(__name__)

Error = Callable[[np.ndarray], float]
_CHUNK = 2**15  # differences of this many stay in the cache


def shaped(shape: tuple[int, ...], error: Error) -> Error:
    """Broadcasting must not rescue a result of the wrong shape."""
    return lambda result: error(result) if result.shape == shape else math.inf


def widen(array: np.ndarray) -> np.ndarray:
    wide = np.promote_types(array.dtype, np.float64)
    return array if array.dtype == wide else copy(array, np.empty_like(array, wide))


def backward_error(a: np.ndarray, b: np.ndarray) -> Error:
    """The largest ‖b − Ax‖∞ / (‖A‖∞‖x‖∞ + ‖b‖∞) of any column, in double precision."""
    a, b = widen(a), widen(b)
    norm, gemm = get_lapack_funcs("lange", (a,))("I", a), get_blas_funcs("gemm", (a,))

    def error(x: np.ndarray) -> float:
        residual = gemm(-1, a, widen(x), 1, b)
        return np.max(abs(residual).max(axis=0) / (norm * abs(widen(x)).max(axis=0) + abs(b).max(axis=0)))

    return shaped(b.shape, error)


def relative_l2(reference: np.ndarray) -> Error:
    flat = reference.ravel()

    def squares(other: np.ndarray, part: slice) -> np.ndarray:
        """The sums of |reference − other|² and of |reference|²."""
        totals = np.zeros(2)
        for start in range(part.start, min(part.stop, flat.size), _CHUNK):
            chunk = slice(start, min(start + _CHUNK, part.stop))
            for k, values in enumerate((flat[chunk] - other[chunk], flat[chunk])):
                totals[k] += np.einsum("i,i", *[values.view(values.real.dtype)] * 2)
        return totals

    def error(result: np.ndarray) -> float:
        difference, size = np.sum(in_parts(partial(squares, result.ravel()), flat.size), axis=0)
        return np.sqrt(difference / size)

    return shaped(reference.shape, error)


def relative_max(reference: np.ndarray, axis: tuple[int, ...] | None = None) -> Error:
    """max|result − reference| / max|reference| over `axis`, at its worst."""
    scale = abs(reference).max(axis=axis)
    return shaped(reference.shape, lambda result: np.max(abs(result - reference).max(axis=axis) / scale))


def mismatches(reference: np.ndarray) -> Error:
    """For a flat array."""

    def error(result: np.ndarray) -> float:
        return sum(in_parts(lambda part: int(np.count_nonzero(result[part] != reference[part])), len(reference)))

    return shaped(reference.shape, error)
