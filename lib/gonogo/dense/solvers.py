"""Factor a dense matrix once on the GPU, then solve with it."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from gonogo.dense import cusolver
from gonogo.dense.columns import to_columns
from gonogo.gpu.device import Array, cp
from gonogo.gpu.transfer import as_array, check_out, deliver, to_gpu


def _working_type(dtype: np.dtype) -> np.dtype:
    working = np.dtype(np.float64) if dtype.kind in "biu" else np.promote_types(dtype, np.float32)
    if working not in cusolver.PREFIXES:
        raise ValueError(f"The GPU has no {dtype}: convert the matrix to float64 or complex128")
    return working


class _Solver(ABC):
    _lower_only: ClassVar[bool]
    _failure: ClassVar[str]

    def __init__(self, a: Array, *, overwrite: bool = False) -> None:
        a = as_array(a, "The matrix")
        if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
            raise ValueError(f"The matrix must be square and not empty, but its shape is {a.shape}")
        if len(a) > cusolver.LARGEST:
            raise ValueError(f"The matrix has order {len(a)}, and the limit is {cusolver.LARGEST}")
        dtype = _working_type(a.dtype)
        self._routines = cusolver.routines(dtype)
        on_device = to_gpu(a, dtype)
        self._factor, not_finite = to_columns(on_device, overwrite or on_device is not a, self._lower_only)
        pivot = self._decompose()
        if not_finite[0]:
            raise ValueError("The matrix holds NaN or infinity")
        if pivot:
            raise np.linalg.LinAlgError(self._failure.format(pivot=pivot, n=len(a)))

    @abstractmethod
    def _decompose(self) -> int:
        """Factors in place and waits. Returns 0, or the pivot that failed, from 1."""

    @abstractmethod
    def _substitute(self, x: Array) -> None:
        """Turns right-hand sides in Fortran order into solutions."""

    def solve(self, b: Array, *, out: Array | None = None) -> Array:
        """The x with a @ x = b, for b of shape (n,) or (n, columns).

        NumPy in gives NumPy out. CuPy in gives CuPy out, and does not wait for the GPU.
        """
        b = as_array(b, "b")
        n, own = len(self._factor), self._factor.dtype
        if b.ndim not in (1, 2) or len(b) != n:
            raise ValueError(f"b must have shape ({n},) or ({n}, columns), not {b.shape}")
        dtype = own if b.dtype == own else self._result_type(b.dtype)
        if out is not None:
            check_out(out, b, b.shape, dtype)

        x = to_gpu(b, dtype)
        if x is b or not x.flags.f_contiguous:
            x = x.copy("F")
        if x.size and dtype == own:
            self._substitute(x)
        elif x.size:  # a real matrix solves the real and imaginary parts as columns of their own
            columns = x.reshape((n, -1), order="F")
            parts = cp.asfortranarray(cp.hstack([columns.real, columns.imag]))
            self._substitute(parts)
            real, imaginary = cp.hsplit(parts, 2)
            x = (real + 1j * imaginary).astype(dtype, copy=False).reshape(b.shape, order="F")
        return deliver(x, b, out)

    def _result_type(self, given: np.dtype) -> np.dtype:
        own = self._factor.dtype
        result = np.promote_types(own, given)
        if np.finfo(result).eps < np.finfo(own).eps:
            raise ValueError(f"A {own} factor would drop digits of a {given} b: convert b, or factor in {result}")
        return result


class Cholesky(_Solver):
    """The Cholesky factorization of a symmetric or Hermitian positive definite matrix.

    `a` is a NumPy or CuPy array, of which the lower triangle is read. With `overwrite=True` a CuPy array's
    memory becomes the factor's, and must then be left alone.
    """

    _lower_only = True
    _failure = "The matrix is not positive definite: pivot {pivot} of {n} is not positive"

    def _decompose(self) -> int:
        return self._routines.potrf(self._factor, self._routines.potrf_workspace(self._factor))

    def _substitute(self, x: Array) -> None:
        self._routines.potrs(self._factor, x)


class LU(_Solver):
    """The LU factorization of a square matrix, with partial pivoting. It takes what `Cholesky` takes."""

    _lower_only = False
    _failure = "The matrix is singular: pivot {pivot} of {n} is zero"

    def _decompose(self) -> int:
        self._pivots = cp.empty(len(self._factor), np.int32)
        return self._routines.getrf(self._factor, self._pivots, self._routines.getrf_workspace(self._factor))

    def _substitute(self, x: Array) -> None:
        self._routines.getrs(self._factor, self._pivots, x)
