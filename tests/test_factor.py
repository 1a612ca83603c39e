"""The factors themselves, on every path: our kernels with and without clusters, and cuSOLVER."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

import gonogo
from gonogo.dense import factor
from gonogo.gpu.device import cp
from systems import assert_solves, system

pytestmark = pytest.mark.gpu
both = pytest.mark.parametrize("name", ["Cholesky", "LU"])
real = pytest.mark.parametrize("dtype", ["float32", "float64"])
SIZES = [1, 2, 31, 33, 64, 65, 129, 257, 515, 1138]


@pytest.fixture(params=["kernels", "cusolver"])
def any_path(request, monkeypatch):
    if request.param == "cusolver":
        monkeypatch.setattr(factor, "_launch", lambda *_: None)


def factorize(a, lu):
    return factor.factorize(cp.asarray(a), lu, False, cp.cuda.runtime.getDevice())


@real
@pytest.mark.parametrize("n", SIZES)
def test_cholesky_reproduces_the_matrix(n, dtype):
    a, _ = system("Cholesky", n, dtype)
    lower = np.tril(factorize(a, lu=False).factor.get()).astype(float)
    assert (abs(lower @ lower.T - a) <= (4 + 2 * n**0.5) * np.finfo(dtype).eps * (abs(lower) @ abs(lower.T))).all()


@real
@pytest.mark.parametrize("n", SIZES)
def test_lu_reproduces_the_matrix_with_true_partial_pivoting(n, dtype):
    a, _ = system("LU", n, dtype)
    found = factorize(a, lu=True)
    packed, swaps = found.factor.get().astype(float), found.swaps.get() - 1
    lower, upper = np.tril(packed, -1) + np.eye(n), np.triu(packed)
    swapped = scipy.linalg.lapack.dlaswp(a.astype(float), swaps)
    assert (abs(lower @ upper - swapped) <= (4 + n**0.5) * np.finfo(dtype).eps * (abs(lower) @ abs(upper))).all()
    assert abs(lower).max() <= 1
    assert dtype == "float32" or np.array_equal(swaps, scipy.linalg.lu_factor(a)[1])


@pytest.mark.parametrize("n", [64, 1024])
def test_ties_and_near_ties_go_as_in_lapack(n):
    exact = np.random.default_rng(0).permutation(scipy.linalg.hadamard(n)).astype(float)
    near = system("LU", n)[0]
    near[:, 0] = 1 + np.random.default_rng(0).permutation(n) * 2.0**-52
    for a in (exact, near):
        assert np.array_equal(factorize(a, lu=True).swaps.get() - 1, scipy.linalg.lu_factor(a)[1])


@real
@pytest.mark.parametrize(("n", "pivot"), [(1, 1), (40, 1), (40, 40), (200, 65), (700, 130), (700, 699)])
def test_the_first_bad_pivot_is_named(any_path, dtype, n, pivot):
    spd, general = system("Cholesky", n, dtype)[0], system("LU", n, dtype)[0]
    for column in (pivot - 1, n - 1):
        spd[column, column] = -1
        general[:, column] = 0
    with pytest.raises(np.linalg.LinAlgError, match=f"not positive definite: pivot {pivot} of {n} "):
        gonogo.Cholesky(spd)
    with pytest.raises(np.linalg.LinAlgError, match=f"singular: pivot {pivot} of {n} "):
        gonogo.LU(general)


@both
@pytest.mark.parametrize("n", [5, 700])
def test_nan_is_named_and_leaves_nothing_behind(any_path, name, n):
    a, b = system(name, n)
    for where in (np.s_[0, 0], np.s_[-1, n // 2], np.s_[:]):
        spoilt = a.copy()
        spoilt[where] = np.nan
        with pytest.raises(ValueError, match="NaN or infinity"):
            getattr(gonogo, name)(spoilt)
    assert_solves(a, getattr(gonogo, name)(a).solve(b), b)


@both
@pytest.mark.parametrize(
    ("dtype", "power"), [("float32", -124), ("float32", 118), ("float64", -1020), ("float64", 1010)]
)
def test_matrices_at_the_ends_of_the_range(name, dtype, power):
    a, _ = system(name, 70, dtype)
    expected, scaled = (factorize(m, name == "LU").factor.get().astype(float) for m in (a, np.ldexp(a, power)))
    part = np.triu if name == "LU" else np.tril
    back = np.ldexp(part(scaled), -power if name == "LU" else -power // 2)
    assert abs(back - part(expected)).max() <= 1000 * np.finfo(dtype).eps * abs(part(expected)).max()


@both
def test_factorizations_that_compete_for_the_gpu(name):
    a, b = system(name, 1500)

    def work(_):
        with cp.cuda.Stream(non_blocking=True):
            on_gpu = cp.asarray(a)
            return [getattr(gonogo, name)(on_gpu).solve(b) for _ in range(4)]

    with ThreadPoolExecutor(6) as pool:
        first, *others = (x for results in pool.map(work, range(6)) for x in results)
    assert_solves(a, first, b)
    assert all(np.array_equal(x, first) for x in others)
