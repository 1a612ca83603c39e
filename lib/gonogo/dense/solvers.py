"""Factor a dense matrix once on the GPU, then solve with it."""

from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np

from gonogo.dense import cusolver, paths, subnormal
from gonogo.dense.factor import factorize
from gonogo.dense.products import Products
from gonogo.gpu import foreign
from gonogo.gpu.calls import call, home_stream, refuse_capture, thread
from gonogo.gpu.device import Array, cp, on_gpu
from gonogo.gpu.transfer import as_array, check_out, deliver, duplicate, to_gpu

_TRANS = {"N": paths.PLAIN, "T": paths.TRANSPOSE, "H": paths.ADJOINT, "C": paths.ADJOINT, 0: 0, 1: 1, 2: 2}
# With more columns than these, substitution has enough parallel work per step to be faster.
_MAX_COLUMNS = {paths.INVERSE: 512, paths.REFINED: 256, paths.SUBSTITUTION: 0}


@cache
def _working_type(dtype: np.dtype) -> np.dtype:
    working = np.dtype(np.float64) if dtype.kind in "biu" else np.promote_types(dtype, np.float32)
    if working not in cusolver.PREFIXES:
        raise ValueError(f"The GPU has no {dtype}: convert to float64 or complex128")
    return working


class _Solver:
    _lu: ClassVar[bool]
    _failure: ClassVar[str]

    def __init__(self, a: Array, *, overwrite: bool = False) -> None:
        call(self._factorize, a, None, overwrite and foreign.library_of(a) is not foreign.JAX)

    def _factorize(self, a: Array, out: None, overwrite: bool) -> None:
        a = as_array(a, "The matrix")
        if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
            raise ValueError(f"The matrix must be square and not empty, but its shape is {a.shape}")
        if len(a) > cusolver.LARGEST:
            raise ValueError(f"The matrix has order {len(a)}, and the limit is {cusolver.LARGEST}")
        self._n, self._dtype = len(a), _working_type(a.dtype)
        self._device, self._stream = cp.cuda.runtime.getDevice(), home_stream()
        if thread.capturing:
            refuse_capture("A factorization")
        self._path, self._prepared = paths.SUBSTITUTION, False
        self._products: Products | None = None
        self._in_double: Self | None = None

        source = to_gpu(a, self._dtype, lower_only=not self._lu)
        self._matrix = None  # a single-precision matrix is kept, to factor it again if a b is in double
        if self._dtype.char in "fF" and not (overwrite and on_gpu(a)):
            self._matrix = duplicate(a, "F" if a.flags.f_contiguous else "C") if source is a else source
        in_place = self._matrix is None and (overwrite or source is not a)
        self._factor, self._swaps, pivot, finite, self._subnormal = factorize(source, self._lu, in_place, self._device)
        if not finite:
            raise ValueError("The matrix holds NaN or infinity")
        if pivot:
            raise np.linalg.LinAlgError(self._failure.format(pivot=pivot, n=len(a)))

    def __getstate__(self) -> dict[str, Any]:
        """CuPy copies and pickles in C order, so arrays in Fortran order travel transposed."""
        refuse_capture("Copying a solver")
        inverse = self._products and (self._products.arrays[1].T, self._products.arrays[2])
        return vars(self) | {"_factor": self._factor.T, "_products": inverse, "_stream": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        refuse_capture("Copying a solver")
        vars(self).update(state)
        self._factor = self._factor.T
        self._device, self._stream = self._factor.device.id, home_stream()
        if inverse := state["_products"]:
            self._products = Products(self._factor, inverse[0].T, inverse[1])
        cusolver.routines(self._dtype).open()
        self._stream.synchronize()  # the copy may solve on another stream

    @property
    def path(self) -> str:
        """How `solve` works: "substitution", or once `prepare` allows it, "inverse" or "refined"."""
        return self._path

    def prepare(self) -> Self:
        """Pays once to make later solves fast, waits, and returns the solver.

        It inverts the triangles and probes their accuracy. `path` then says whether a solve is two products with
        the inverses, the same with one step of iterative refinement each, or still substitution.
        """
        if not self._prepared:
            refuse_capture("Preparing a solver")
            call(self._prepare, self._factor, None)
        return self

    def _prepare(self, factor: Array, out: None) -> None:
        self._check_device()
        products = self._invert()
        path = paths.choose(partial(self._apply, products), self._n, self._dtype, self._lu)
        self._products = None if path == paths.SUBSTITUTION else products
        self._path, self._prepared = path, True

    def _invert(self) -> Products:
        from cupyx.scipy.linalg import solve_triangular

        def inverted(**triangle: bool) -> Array:
            identity = cp.eye(self._n, dtype=self._dtype, order="F")
            return solve_triangular(self._factor, identity, overwrite_b=True, check_finite=False, **triangle)

        inverse = inverted(lower=True, unit_diagonal=self._lu)
        if self._swaps is None:
            return Products(self._factor, inverse, None)
        cp.fill_diagonal(inverse, 0)
        inverse += inverted(lower=False)
        return Products(self._factor, inverse, to_gpu(paths.positions(self._swaps.get() - 1), np.int32))

    def _check_device(self) -> None:
        if (current := cp.cuda.runtime.getDevice()) != self._device:
            raise ValueError(f"The solver is on GPU {self._device}, but the current GPU is {current}")

    def _solve(self, b: Array, out: Array | None, trans: int) -> Array:
        if out is None and self._products and (x := self._products.repeat(self._path, trans, b)) is not None:
            return x
        b, n = as_array(b, "b"), self._n
        if b.ndim not in (1, 2) or len(b) != n:
            raise ValueError(f"b must have shape ({n},) or ({n}, columns), not {b.shape}")
        self._check_device()
        if b.dtype != self._dtype:
            return self._solve_converted(b, trans, out)
        if out is not None:
            check_out(out, b, b.shape, b.dtype)
        path = self._path if 0 < b.size <= n * _MAX_COLUMNS[self._path] else paths.SUBSTITUTION
        return self._apply(self._products, path, trans, b, out)

    def _apply(self, products: Products | None, path: str, trans: int, b: Array, out: Array | None = None) -> Array:
        if products is not None and path != paths.SUBSTITUTION:
            return products.apply(path, trans, b, out)
        x = duplicate(b, "F") if on_gpu(b) else to_gpu(b, self._dtype, "F")
        if x.size and self._subnormal:
            subnormal.substitute(self._factor, self._swaps, x, trans)
        elif x.size and self._lu:
            cusolver.routines(self._dtype).getrs(self._factor, self._swaps, x, trans)
        elif x.size:
            cusolver.routines(self._dtype).potrs(self._factor, x)
        return deliver(x, b, out)

    def _solve_converted(self, b: Array, trans: int, out: Array | None) -> Array:
        """For a b of another type than the matrix. The result has NumPy's promoted type, at its full precision."""
        dtype = _working_type(np.promote_types(self._dtype, b.dtype))
        if np.finfo(dtype).eps < np.finfo(self._dtype).eps:
            return self._double(b.dtype)._solve(b, out, trans)
        if dtype == self._dtype:
            return self._solve(b.astype(dtype), out, trans)
        if out is not None:
            check_out(out, b, b.shape, dtype)
        # A real matrix solves the real and imaginary parts as separate columns.
        parts = b.astype(dtype, order="C").reshape(self._n, b.size // self._n).view(self._dtype)
        x = self._solve(parts, None, trans).copy("C").view(dtype).reshape(b.shape)
        if out is None:
            return x
        out[...] = x
        return out

    def _double(self, given: np.dtype) -> Self:
        matrix = self._matrix
        if self._in_double is None:
            if matrix is None:
                raise ValueError(
                    f"A {self._dtype} factor would drop digits of a {given} b, and the matrix was overwritten: "
                    "convert b, or factor without overwrite=True"
                )
            if thread.capturing:
                raise ValueError(f"A {given} b needs a factor in double precision: solve with one before the capture")
            self._in_double = type(self)(matrix.astype(np.promote_types(self._dtype, np.float64)), overwrite=True)
            self._matrix = None
        return self._in_double


class Cholesky(_Solver):
    """The Cholesky factorization of a symmetric or Hermitian positive definite matrix.

    Only the lower triangle of `a` is read. With `overwrite=True` a CuPy array's or a PyTorch tensor's
    memory becomes the factor's, and must then be left alone.
    """

    _lu = False
    _failure = "The matrix is not positive definite: pivot {pivot} of {n} is not positive"

    def solve(self, b: Array, *, out: Array | None = None) -> Array:
        """The x with a @ x = b, for b of shape (n,) or (n, columns).

        x is the kind of array that b is. A call on a GPU array does not wait.
        """
        return call(self._solve, b, out, paths.PLAIN)


class LU(_Solver):
    """The LU factorization of a square matrix, with partial pivoting. It takes what `Cholesky` takes."""

    _lu = True
    _failure = "The matrix is singular: pivot {pivot} of {n} is zero"

    def solve(self, b: Array, trans: str | int = "N", *, out: Array | None = None) -> Array:
        """As `Cholesky.solve`. `trans` "T" or 1 solves with the transpose, and "H" or 2 with its conjugate."""
        try:
            how = _TRANS[trans]
        except (KeyError, TypeError):
            raise ValueError(f'trans must be "N", "T" or "H", not {trans!r}') from None
        return call(self._solve, b, out, how)
