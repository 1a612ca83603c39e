"""The factors themselves, on every path: our kernels with and without clusters, and cuSOLVER."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

import gonogo
from gonogo.dense import blocked, factor
from gonogo.gpu import launch
from gonogo.gpu.device import cp, generation
from gonogo.gpu.kernels import Kernels
from tests.dense.systems import assert_solves, system

pytestmark = pytest.mark.gpu
both_solvers = pytest.mark.parametrize("name", ["Cholesky", "LU"])
real = pytest.mark.parametrize("dtype", ["float32", "float64"])
SIZES = [1, 2, 31, 33, 64, 65, 129, 257, 515, 1138]


@pytest.fixture(params=["this GPU", "no clusters", "cuSOLVER"])
def any_path(request, monkeypatch):
    """Our kernels need sm_80, and LU's needs sm_90's clusters for tall panels."""
    if older := {"no clusters": 80, "cuSOLVER": 75}.get(request.param):
        monkeypatch.setattr(factor, "generation", lambda: min(older, generation()))
        monkeypatch.setattr(launch, "overlaps", lambda: False)
    factor._launches.cache_clear()
    yield request.param
    factor._launches.cache_clear()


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


@both_solvers
@pytest.mark.parametrize("n", [200, 500, 600])
def test_every_path_solves_and_is_taken_where_it_fits(any_path, name, n):
    a, b = system(name, n)
    assert_solves(a, getattr(gonogo, name)(a).solve(b), b)
    if generation() == 90:
        by_cusolver = any_path == "cuSOLVER" or (any_path == "no clusters" and name == "LU" and n > 512)
        assert (factor.last_profile() is None) == by_cusolver


@both_solvers
def test_a_gpu_without_the_shared_memory_uses_cusolver(monkeypatch, name):
    monkeypatch.setattr(launch.Launch, "fits", lambda _: False)
    monkeypatch.setattr(factor, "_launches", factor._launches.__wrapped__)
    a, b = system(name, 100)
    assert_solves(a, getattr(gonogo, name)(a).solve(b), b)
    assert factor.last_profile() is None


@both_solvers
def test_the_product_without_tensor_cores(monkeypatch, name):
    """What a GPU before Hopper compiles, run on this one."""
    kernels = getattr(factor, name.upper())
    source = kernels.source.replace("#if __CUDA_ARCH__ >= 900", "#if 0")
    older = type("Older", (Kernels,), {"source": source})(kernels.path, kernels.names, singly=True)
    monkeypatch.setattr(factor, name.upper(), older)
    monkeypatch.setattr(factor, "_launches", factor._launches.__wrapped__)
    monkeypatch.setattr(launch, "overlaps", lambda: False)
    a, b = system(name, 201)
    assert_solves(a, getattr(gonogo, name)(a).solve(b), b)


@both_solvers
@pytest.mark.parametrize(("n", "dtype"), [(2051, "float64"), (4099, "float32")])
def test_large_odd_sizes_from_the_host(name, n, dtype):
    """The upload is threaded, and for Cholesky partial. The second size needs more than eight blocks per cluster."""
    rng = np.random.default_rng(n)
    a, b = rng.uniform(-1, 1, (n, n)).astype(dtype), rng.normal(size=(n, 2)).astype(dtype)
    if name == "Cholesky":
        a = a + a.T + np.diag(np.full(n, 2 * n**0.5, dtype))
    solver = getattr(gonogo, name)(a)
    assert_solves(a, np.hstack([solver.solve(b), solver.prepare().solve(b)]), np.hstack([b, b]))


@real
@pytest.mark.parametrize("n", [20, 700])
def test_equal_rows_cancel_exactly(n, dtype):
    a, _ = system("LU", n, dtype)
    a[-2] = a[3]
    with pytest.raises(np.linalg.LinAlgError, match=rf"pivot {n}\b"):
        gonogo.LU(a)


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
    with pytest.raises(np.linalg.LinAlgError, match=rf"positive definite.*pivot {pivot}\b.*\b{n}\b"):
        gonogo.Cholesky(spd)
    with pytest.raises(np.linalg.LinAlgError, match=rf"singular.*pivot {pivot}\b.*\b{n}\b"):
        gonogo.LU(general)


@both_solvers
@pytest.mark.parametrize("n", [5, 700])
def test_nan_is_named_and_leaves_nothing_behind(any_path, name, n):
    a, b = system(name, n)
    for where in (np.s_[0, 0], np.s_[-1, n // 2], np.s_[:]):
        with_nan = a.copy()
        with_nan[where] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            getattr(gonogo, name)(with_nan)
    assert_solves(a, getattr(gonogo, name)(a).solve(b), b)


@both_solvers
@pytest.mark.parametrize(
    ("dtype", "power"), [("float32", -124), ("float32", 118), ("float64", -1020), ("float64", 1010)]
)
def test_matrices_at_the_ends_of_the_range(name, dtype, power):
    a, _ = system(name, 70, dtype)
    part = np.triu if name == "LU" else np.tril
    expected, scaled = (part(factorize(m, name == "LU").factor.get()).astype(float) for m in (a, np.ldexp(a, power)))
    back = np.ldexp(scaled, -power if name == "LU" else -power // 2)
    assert abs(back - expected).max() <= 1000 * np.finfo(dtype).eps * abs(expected).max()


@both_solvers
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


@both_solvers
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(("n", "where"), [(2, 0), (2, 1), (70, 5), (70, 69), (300, 100)])
def test_a_subnormal_pivot_gives_the_answer_or_an_error(any_path, name, dtype, n, where):
    """Only cuSOLVER's factorization may fail, and never silently."""
    diagonal = np.ones(n, dtype)
    diagonal[where] = np.finfo(dtype).tiny / 256
    try:
        solver = getattr(gonogo, name)(np.diag(diagonal))
    except np.linalg.LinAlgError:
        assert any_path == "cuSOLVER" or "complex" in dtype
        return
    assert solver.solve(diagonal) == pytest.approx(np.ones(n), rel=1e-4)
    assert solver.prepare().solve(diagonal) == pytest.approx(np.ones(n), rel=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("trans", [0, 1, 2])
def test_the_substitution_for_subnormal_pivots_solves_any_system(dtype, trans):
    from gonogo.dense import subnormal

    a, b = system("LU", 300, dtype)
    factored, x = factorize(a, lu=True), cp.asarray(np.asfortranarray(b))
    subnormal.substitute(factored.factor, factored.swaps, x, trans)
    assert_solves(a, x.get(), b, trans)


@pytest.fixture
def narrow_blocks(monkeypatch):
    """The blocked LU of large matrices, at orders that are quick to check."""
    monkeypatch.setattr(blocked, "_WIDTH", 96)
    monkeypatch.setattr(blocked, "_WIDEST_LAST", 100)
    monkeypatch.setattr(factor, "_launches", factor._launches.__wrapped__)


@real
@pytest.mark.parametrize("n", [101, 193, 515, 1138])
def test_lu_by_blocks_of_columns(narrow_blocks, n, dtype):
    assert len(blocked.column_blocks(n)) > 1
    test_lu_reproduces_the_matrix_with_true_partial_pivoting(n, dtype)


@real
@pytest.mark.parametrize("n", [1030, 2051])
def test_lu_with_the_narrow_panels_of_the_tallest_matrices(monkeypatch, narrow_blocks, n, dtype):
    shape = factor._lu_shape
    monkeypatch.setattr(factor, "_lu_shape", lambda m: shape(m) and ((4, 128, -(-m // 512)) if m > 512 else shape(m)))
    test_lu_reproduces_the_matrix_with_true_partial_pivoting(n, dtype)


def test_lu_by_blocks_names_the_first_bad_pivot_and_nan(narrow_blocks):
    a, _ = system("LU", 400)
    a[:, [200, 399]] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"singular.*pivot 201\b.*\b400\b"):
        gonogo.LU(a)
    a[3, 390] = np.inf
    with pytest.raises(ValueError, match="NaN"):
        gonogo.LU(a)


@pytest.mark.parametrize("n", [6001, 9219])
def test_large_lu_has_cusolvers_pivots(n):
    from cupyx.scipy.linalg import lu_factor

    a = cp.random.default_rng(n).standard_normal((n, n))
    found, (expected, swaps) = factorize(a, lu=True), lu_factor(a)
    assert cp.array_equal(found.swaps - 1, swaps)
    assert abs(found.factor - expected).max() <= 1e-9 * abs(expected).max()
