"""Every public call that works on GPU arrays, with its reference, and the means to catch memory that is given away."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

import gonogo
from gonogo.gpu.device import cp
from gonogo.multigrid import Multigrid, channel, reference

MARK = 7.0


class Call(NamedTuple):
    make: Callable  # returns the callable, which alone holds its solver
    shape: tuple
    dtype: str
    expected: Callable
    order: str = "C"

    def input(self, seed):
        parts = np.random.default_rng(seed).normal(size=(*self.shape, 2))
        return (parts @ [1, 1j if "complex" in self.dtype else 0]).astype(self.dtype, order=self.order)

    def check(self, result, given):
        result, expected = cp.asnumpy(result), self.expected(given)
        assert result.shape == expected.shape
        assert abs(result - expected).max() < 1e-4 * abs(expected).max()


@cache
def matrix(name):
    m = np.random.default_rng(0).normal(size=(90, 90))
    return m @ m.T + 90 * np.eye(90) if name == "Cholesky" else (m + 30 * np.eye(90))[::-1]


@cache
def problem():
    return channel(186, 31, 0)[0]


def _solve(name, prepare, shape, dtype="float64"):
    def make():
        solver = getattr(gonogo, name)(matrix(name))
        return (solver.prepare() if prepare else solver).solve

    return Call(make, shape, dtype, lambda b: np.linalg.solve(matrix(name), b))


def _solve_stack(name, n, shape):
    stack = np.arange(1, 7).reshape(2, 1, 3, 1, 1) * matrix("Cholesky")[:n, :n]
    return Call(lambda: getattr(gonogo, name)(stack).solve, shape, "float64", lambda b: np.linalg.solve(stack, b))


def _transform(name, shape, dtype, **options):
    def call(x, **out):
        return getattr(gonogo.fft, name)(x, **options, **out)

    return Call(lambda: call, shape, dtype, lambda x: getattr(np.fft, name)(x, **options))


def _cycle(dtype, order):
    return Call(lambda: Multigrid(problem()).vcycle, (31, 186), dtype, lambda b: reference.vcycle(problem(), b), order)


CALLS = {
    "cholesky": _solve("Cholesky", False, (90,)),
    "lu": _solve("LU", False, (90, 3)),
    "lu, converted b": _solve("LU", False, (90, 3), "float32"),
    "cholesky, prepared": _solve("Cholesky", True, (90, 3)),
    "lu, prepared": _solve("LU", True, (90,)),
    "lu, prepared, complex b": _solve("LU", True, (90,), "complex128"),
    "lu, stack": _solve_stack("LU", 7, (2, 1, 3, 7, 1)),
    "cholesky, broadcast stack": _solve_stack("Cholesky", 40, (2, 4, 1, 40, 5)),
    "fft": _transform("fft", (4096,), "complex64"),
    "fft, prime": _transform("fft", (10007,), "complex128"),
    "ifft, padded": _transform("ifft", (30, 20), "float32", n=64, axis=0),
    "irfft": _transform("irfft", (2049,), "complex64"),
    "fft2": _transform("fft2", (64, 48), "float64"),
    "irfft2": _transform("irfft2", (20, 17), "complex64"),
    "rfftn, two plans": _transform("rfftn", (3, 4, 5, 6), "float32"),
    "vcycle": _cycle("float32", "C"),
    "vcycle, float64": _cycle("float64", "C"),
    "vcycle, Fortran order": _cycle("float32", "F"),
}


@cache
def _spin():
    source = 'extern "C" __global__ void spin(long long n) { for (long long t = clock64(); clock64() - t < n;); }'
    return cp.RawKernel(source, "spin")


def delay(cycles=10**8):
    """Keeps the current stream busy, by default for a twentieth of a second."""
    _spin()((1,), (1,), (cycles,))


def bystanders():
    """Marked arrays that take up what the pool has free for the current stream."""
    pool, arrays = cp.get_default_memory_pool(), []
    for size in 2 ** np.arange(18, 6, -1):
        total = pool.total_bytes()
        while pool.total_bytes() == total and len(arrays) < 400:
            arrays.append(cp.full(size, MARK, np.float32))
    return arrays


def assert_untouched(arrays):
    assert all((array.get() == MARK).all() for array in arrays)


def captured(stream, work):
    """The graph of `work`, and what that returned."""
    with stream:
        stream.begin_capture()
        try:
            result = work()
        finally:
            graph = stream.end_capture()
    return graph, result
