"""Factor a dense matrix or a stack of them once on the GPU, then solve with it."""

from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np

from gonogo.dense import cusolver, determinant, large_stacks, paths, stacks, subnormal
from gonogo.dense.factor import factorize, failure
from gonogo.dense.products import Products
from gonogo.dense.substitution import substitute
from gonogo.gpu import foreign
from gonogo.gpu.calls import call, home_stream, refuse_capture, thread
from gonogo.gpu.device import Array, array_module, cp, on_gpu, why_no_gpu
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


def _as_matrices(a: Any) -> Array:
    a = as_array(a, "The matrix")
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"The matrix must be square, or a stack of shape (..., n, n), but its shape is {a.shape}")
    if a.shape[-1] > cusolver.LARGEST:
        raise ValueError(f"The matrix has order {a.shape[-1]}, and the limit is {cusolver.LARGEST}")
    return a


def _stack_for(a: Array, dtype: np.dtype, solver: type["_Solver"]) -> stacks.Factors | large_stacks.Solvers:
    if a.shape[-1] > stacks.LARGEST:
        return large_stacks.Solvers(a.shape, dtype, solver)
    return stacks.Factors(a.shape, dtype, solver._lu)


def _into(out: Array | None, x: Array) -> Array:
    if out is None:
        return x
    out[...] = x
    return out


class _Solver:
    _lu: ClassVar[bool]
    _stack: stacks.Factors | large_stacks.Solvers | None = None  # in place of `_factor`

    def __init__(self, a: Array, *, overwrite: bool = False) -> None:
        self._kind = foreign.kind_of(a)
        call(self._factorize, a, None, overwrite and self._kind != foreign.JAX.name)

    def _factorize(self, a: Array, out: None, overwrite: bool) -> None:
        a = _as_matrices(a)
        if a.shape == (0, 0):
            raise ValueError("The matrix must be square and not empty, but its shape is (0, 0)")
        self._shape, self._n, self._dtype = a.shape, a.shape[-1], _working_type(a.dtype)
        self._device, self._stream = cp.cuda.runtime.getDevice(), home_stream()
        if thread.capturing:
            refuse_capture("A factorization")
        self._path, self._prepared = paths.SUBSTITUTION, False
        self._products: Products | None = None
        self._in_double: Self | None = None

        if a.ndim > 2:
            self._stack = _stack_for(a, self._dtype, type(self))
        source = self._stack.factor(a) if self._stack else to_gpu(a, self._dtype, lower_only=not self._lu)
        self._matrix = None  # a single-precision matrix is kept, to factor it again if a b is in double
        if self._dtype.char in "fF" and not (overwrite and on_gpu(a)):
            self._matrix = duplicate(a, "F" if a.flags.f_contiguous else "C") if source is a else source
        if self._stack:
            if self._matrix is not None:  # it is copied after the factorization's wait, and `a` may change next
                cp.cuda.get_current_stream().synchronize()
            return
        in_place = self._matrix is None and (overwrite or source is not a)
        self._factor, self._swaps, pivot, finite, self._subnormal = factorize(source, self._lu, in_place, self._device)
        if pivot or not finite:
            raise failure(self._lu, pivot if finite else 0, self._n)

    def __getstate__(self) -> dict[str, Any]:
        """CuPy copies and pickles in C order, so arrays in Fortran order travel transposed."""
        refuse_capture("Copying a solver")
        if self._stack:
            return vars(self) | {"_stream": None}
        inverse = self._products and (self._products.arrays[1].T, self._products.arrays[2])
        return vars(self) | {"_factor": self._factor.T, "_products": inverse, "_stream": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        refuse_capture("Copying a solver")
        vars(self).update(state)
        self._stream = home_stream()
        if self._stack:
            self._device = self._stack.device
            return self._stream.synchronize()
        self._factor = self._factor.T
        self._device = self._factor.device.id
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
        the inverses, the same with one step of iterative refinement each, or still substitution. A stack is
        left as it is.
        """
        if not (self._prepared or self._stack):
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
        shape = stacks.solution_shape(self._shape, b.shape)
        self._check_device()
        if b.dtype != self._dtype:
            return self._solve_converted(b, shape, trans, out)
        if out is not None:
            check_out(out, b, shape, b.dtype)
        if self._stack:
            x = stacks.empty_solution(shape, b.dtype, b, out)
            if x.size:
                self._stack.solve(b, trans, x)
            return deliver(x, b, out)
        if b.ndim > 2:  # all of the stack's columns in one solve
            rows_first = (xp := array_module(b)).moveaxis(b, -2, 0)
            x = self._solve(rows_first.reshape(n, b.size // n), None, trans)
            return _into(out, xp.moveaxis(x.reshape(rows_first.shape), 0, -2))
        path = self._path if 0 < b.size <= n * _MAX_COLUMNS[self._path] else paths.SUBSTITUTION
        return self._apply(self._products, path, trans, b, out)

    def _apply(self, products: Products | None, path: str, trans: int, b: Array, out: Array | None = None) -> Array:
        if products is not None and path != paths.SUBSTITUTION:
            return products.apply(path, trans, b, out)
        x = duplicate(b, "F") if on_gpu(b) else to_gpu(b, self._dtype, "F")
        if x.size and self._subnormal:
            subnormal.substitute(self._factor, self._swaps, x, trans)
        elif x.size:
            substitute(self._factor, self._swaps, x, trans)
        return deliver(x, b, out)

    def _solve_converted(self, b: Array, shape: tuple[int, ...], trans: int, out: Array | None) -> Array:
        """For a b of another type than the matrix. The result has NumPy's promoted type, at its full precision."""
        dtype = _working_type(np.promote_types(self._dtype, b.dtype))
        if np.finfo(dtype).eps < np.finfo(self._dtype).eps:
            return self._double(b.dtype)._solve(b, out, trans)
        if dtype == self._dtype:
            return self._solve(b.astype(dtype), out, trans)
        if out is not None:
            check_out(out, b, shape, dtype)
        # A real matrix solves the real and imaginary parts as separate columns.
        parts = b.astype(dtype, order="C").reshape(b.shape if b.ndim > 1 else (self._n, 1)).view(self._dtype)
        return _into(out, self._solve(parts, None, trans).copy("C").view(dtype).reshape(shape))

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

    def slogdet(self) -> determinant.Determinant:
        """The determinant's sign and the logarithm of its absolute value, as `numpy.linalg.slogdet` gives them.

        They are the kind of array that the matrix was.
        """
        return call(self._slogdet, foreign.sample_of(self._kind), None)

    def _slogdet(self, sample: Array, out: None) -> determinant.Determinant:
        self._check_device()
        found = self._stack.slogdet() if self._stack else determinant.slogdet(self._factor, self._swaps)
        return found if on_gpu(sample) else determinant.Determinant(*(part.get()[()] for part in found))


class Cholesky(_Solver):
    """The Cholesky factorization of a symmetric or Hermitian positive definite matrix, or of a stack (..., n, n).

    Only the lower triangle of `a` is read. With `overwrite=True` the memory of a single matrix from CuPy or PyTorch
    becomes the factor's, and must then be left alone.
    """

    _lu = False

    def solve(self, b: Array, *, out: Array | None = None) -> Array:
        """The x with a @ x = b, for b of shape (n,) or (..., n, columns). Leading axes broadcast.

        x is the kind of array that b is. A call on a GPU array does not wait.
        """
        return call(self._solve, b, out, paths.PLAIN)

    def lower(self) -> Array:
        """A copy of the lower triangular L with a = L @ Lᴴ, as the kind of array that the matrix was."""
        return call(self._lower, foreign.sample_of(self._kind), None)

    def _lower(self, sample: Array, out: None) -> Array:
        self._check_device()
        return deliver(self._stack.lower() if self._stack else cp.tril(self._factor), sample, None)


class LU(_Solver):
    """The LU factorization of a square matrix, with partial pivoting. It takes what `Cholesky` takes."""

    _lu = True

    def solve(self, b: Array, trans: str | int = "N", *, out: Array | None = None) -> Array:
        """As `Cholesky.solve`. `trans` "T" or 1 solves with the transpose, and "H" or 2 with its conjugate."""
        try:
            how = _TRANS[trans]
        except (KeyError, TypeError):
            raise ValueError(f'trans must be "N", "T" or "H", not {trans!r}') from None
        return call(self._solve, b, out, how)


def solve(a: Array, b: Array) -> Array:
    """The x with a @ x = b, as `numpy.linalg.solve` gives it, for one matrix or a stack.

    x is the kind of array that b is. The call waits for the GPU, to raise if a matrix is singular.
    With no GPU, SciPy does the work.
    """
    return call(_solve, b, None, a)


def _solve_by_scipy(a: np.ndarray, b: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """With the GPU's types and errors."""
    from scipy.linalg import get_lapack_funcs

    sides, gesv = b[:, None] if b.ndim == 1 else b, get_lapack_funcs("gesv", dtype=dtype)
    x = np.empty((*shape, 1) if b.ndim == 1 else shape, dtype)
    matrices, sides = np.broadcast_to(a, (*x.shape[:-1], a.shape[-1])), np.broadcast_to(sides, x.shape)
    for index in np.ndindex(x.shape[:-2]) if x.size else ():
        if not np.isfinite(matrices[index]).all():
            raise failure(True, 0, a.shape[-1], index)
        *_, x[index], pivot = gesv(matrices[index], sides[index])
        if pivot:
            raise failure(True, pivot, a.shape[-1], index)
    return x.reshape(shape)


def _solve(b: Array, out: None, a: Array) -> Array:
    if on_gpu(a) and on_gpu(b) and not thread.capturing and (x := stacks.solve_as_given(a, b)) is not None:
        return x
    a, b = _as_matrices(foreign.as_cupy(a)), as_array(b, "b")
    shape = stacks.solution_shape(a.shape, b.shape)
    dtype = _working_type(np.promote_types(_working_type(a.dtype), _working_type(b.dtype)))
    if why_no_gpu():
        return _solve_by_scipy(a, b, shape, dtype)
    if thread.capturing:
        refuse_capture("A factorization")
    if a.ndim == 2 and a.size and 0 not in shape:
        real = dtype if a.dtype.kind == "c" else np.finfo(dtype).dtype  # a complex b needs no complex factor
        return LU(a.astype(real, copy=False))._solve(b.astype(dtype, copy=False), None, paths.PLAIN)
    x = stacks.empty_solution(shape, dtype, b)
    if x.size and stacks.fits_registers(a.shape[-1], dtype):
        stacks.solve_in_registers(a, b, x)
    elif x.size:
        (factors := _stack_for(a, dtype, LU)).factor(a)
        factors.solve(b, paths.PLAIN, x)
    return deliver(x, b, None)
