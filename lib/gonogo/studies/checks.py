"""Measures of how far a result is from right. Each is computed on the host, and NaN in gives NaN out."""

import math
from collections.abc import Callable

import numba
import numpy as np
from scipy.linalg.lapack import get_lapack_funcs

from gonogo.harness.threads import copy, in_parts

Error = Callable[[np.ndarray], float]
_ROW_SIZE = 512  # for `in_parts`, which then gives a thread at least 512 rows: on fewer, NumPy's product holds the GIL


def shaped(shape: tuple[int, ...], error: Error) -> Error:
    """Broadcasting must not rescue a result of the wrong shape."""
    return lambda result: error(result) if result.shape == shape else math.inf


def widen(array: np.ndarray) -> np.ndarray:
    wide = np.promote_types(array.dtype, np.float64)
    return array if array.dtype == wide else copy(array, np.empty_like(array, wide))


def backward_error(a: np.ndarray, b: np.ndarray) -> Error:
    """The largest ‖b − Ax‖∞ / (‖A‖∞‖x‖∞ + ‖b‖∞) of any column, in double precision."""
    a, b = widen(a), widen(b)
    norm = get_lapack_funcs("lange", (a,))("I", a)

    def error(x: np.ndarray) -> float:
        x = widen(x)

        def of(rows: slice) -> np.ndarray:
            with np.errstate(all="ignore"):  # each thread has its own
                return b[rows] - a[rows] @ x

        residual = np.concatenate(in_parts(of, len(a), _ROW_SIZE))
        return np.max(abs(residual).max(axis=0) / (norm * abs(x).max(axis=0) + abs(b).max(axis=0)))

    return shaped(b.shape, error)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _squares(reference: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """The sums of (reference − other)² and of reference². NumPy's temporaries would take longer than the timings."""
    difference = size = 0.0
    for k in range(len(reference)):
        difference += (reference[k] - other[k]) ** 2
        size += reference[k] ** 2
    return difference, size


def relative_l2(reference: np.ndarray) -> Error:
    def error(result: np.ndarray) -> float:
        least = np.complex64 if "c" in (reference.dtype.kind, result.dtype.kind) else np.float32
        both = (np.asarray(array, np.promote_types(array.dtype, least)).ravel() for array in (reference, result))
        expected, found = (array.view(array.real.dtype) for array in both)
        difference, size = np.sum(in_parts(lambda part: _squares(expected[part], found[part]), len(found)), axis=0)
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
