"""A LAPACK call for each member, from a compiled loop on every core. LAPACK sees a member as its transpose."""

import ctypes
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from gonogo.dense.cusolver import PREFIXES
from gonogo.harness import threads
from gonogo.harness.inputs import aligned
from gonogo.studies.batches.rival import FACTOR, SUBSTITUTE, Rival
from gonogo.studies.rivals import mkl

_INFO = 16  # integers from one thread's status to the next, so that each has its own cache line


@intrinsic
def _call(context: Any, address: Any, operands: Any) -> Any:
    """A C or Fortran routine, with a tuple of arrays and numbers. Numba cannot cache a call through ctypes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, numba.types.Array) else value
            for kind, value in zip(operands, cgutils.unpack_tuple(builder, arguments[1]), strict=True)
        ]
        routine = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(arguments[0], routine.as_pointer()), values)

    return numba.void(address, operands), generate


@numba.njit(cache=True, _nrt=False)
def _share(
    steps: int, is_lu: bool, a: np.ndarray, b: np.ndarray, x: np.ndarray, work: tuple, thread: int, count: int
) -> int:
    factor, substitute, limit_threads, flag, constants, factors, pivots, statuses = work
    n, one, info, failures = constants[:1], constants[1:], statuses[thread], 0
    if limit_threads and count > 1:
        _call(limit_threads, (np.int32(1),))
    begin = thread * len(a) // count
    for member in range(begin, (thread + 1) * len(a) // count):
        place = begin if steps == FACTOR | SUBSTITUTE else member
        given, m, rows, y = a[member], factors[place], pivots[place], x[member]
        if steps & FACTOR:
            for k in range(len(m)):
                m[k] = given[k]
            _call(factor, (n, n, m, n, rows, info)) if is_lu else _call(factor, (flag, n, m, n, info))
            failures += info[0] != 0
        if steps & SUBSTITUTE:
            for k in range(len(y)):
                y[k] = b[member, k]
            if is_lu:
                _call(substitute, (flag, n, one, m, n, rows, y, n, info))
            else:
                _call(substitute, (flag, n, one, m, n, y, n, info))
    if limit_threads and count > 1:
        _call(limit_threads, (np.int32(count),))
    return failures


@numba.njit(cache=True, parallel=True)
def _all_shares(steps: int, is_lu: bool, a: np.ndarray, b: np.ndarray, x: np.ndarray, work: tuple, count: int) -> int:
    failures = 0
    for thread in numba.prange(count):
        failures += _share(steps, is_lu, a, b, x, work, np.intp(thread), count)
    return failures


class Lapack(Rival):
    """SciPy's routines, or MKL's. With fewer members than threads, the library's own threads may take each in turn."""

    def __init__(self, kind: str, n: int, batch: int, dtype: str, by_mkl: bool = False) -> None:
        super().__init__(kind, n, batch, dtype)
        prefix = PREFIXES[np.dtype(dtype)] + ("ge" if self.is_lu else "po")
        names = f"{prefix}trf", f"{prefix}trs"
        if by_mkl:
            routines = [
                *(getattr(mkl.library(), f"{name}_") for name in names),
                mkl.library().MKL_Set_Num_Threads_Local,
            ]
            addresses = [ctypes.cast(routine, ctypes.c_void_p).value for routine in routines]
        else:
            addresses = [*(get_cython_function_address("scipy.linalg.cython_lapack", name) for name in names), 0]
        self._by_mkl = by_mkl
        self._count = threads.allowed() if batch >= threads.allowed() else 1
        self.factors, self.pivots = aligned((batch, n * n), dtype), aligned((batch, n), np.int32)
        self._work = (
            *addresses,
            np.array([ord("T" if self.is_lu else "L")], np.uint8),
            np.array([n, 1], np.int32),
            self.factors,
            self.pivots,
            aligned((self._count, _INFO), np.int32),
        )

    def run(self, steps: int, a: np.ndarray, b: np.ndarray) -> int:
        arguments = steps, self.is_lu, a.reshape(self.batch, -1), b[..., 0], self.x[..., 0], self._work
        if self._count == 1:
            return _share(*arguments, 0, 1)
        if self._by_mkl:
            return _all_shares(*arguments, self._count)
        with threads.limit(1):  # OpenBLAS has one limit for all threads
            numba.set_num_threads(self._count)
            return _all_shares(*arguments, self._count)
