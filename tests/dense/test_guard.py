"""The guard and the programs of the fast solve, run by BLAS. The GPU runs the same ones in test_prepared.py."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from gonogo.dense import paths
from gonogo.studies.rivals.inverse import Inverted
from gonogo.studies.rivals.lapack import Lapack
from tests.dense.systems import assert_solves, awkward_columns, gaussian, kahan, system, within_bound


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """On matrices this small, BLAS's spinning threads make the tests up to ten times slower if the cores are busy."""
    with threadpool_limits(1, "blas"):
        yield


def inverted(kind, a):
    return Inverted(Lapack(kind, a, np.empty_like(a, order="F")))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(("name", "trans"), [("Cholesky", 0), ("LU", 0), ("LU", 1), ("LU", 2)])
def test_programs_multiply_and_solve(name, trans, dtype):
    a, b = system(name, 37, dtype)
    solver, matrix = inverted(name.lower(), a), (a, a.T, a.conj().T)[trans]
    for columns in (b, b[:, :1], b[:, 0]):
        for path in (paths.PRODUCT, paths.INVERSE, paths.REFINED, paths.SUBSTITUTION):
            expected = matrix @ columns if path == paths.PRODUCT else np.linalg.solve(matrix, columns)
            difference = solver.apply(path, trans, columns) - expected
            assert abs(difference).max() < 1e4 * np.finfo(dtype).eps * abs(expected).max()


@pytest.mark.parametrize(
    ("kind", "a", "path"),
    [
        ("cholesky", gaussian(200, 10, 200), "inverse"),
        ("cholesky", gaussian(60, 100, 1e-10), "refined"),
        ("lu", system("LU", 400)[0], "refined"),
        ("lu", kahan(300, 0.3), "substitution"),
    ],
)
def test_the_guard_takes_the_fastest_path_that_is_accurate(kind, a, path):
    solver, b = inverted(kind, a), awkward_columns(a)
    assert solver.path == path
    assert_solves(a, solver(b), b)
    if path != "inverse":
        assert not within_bound(a, solver.apply("inverse", 0, b), b)


@pytest.mark.parametrize("kind", ["cholesky", "lu"])
def test_a_hilbert_matrix(kind):
    a = scipy.linalg.hilbert(10)
    assert_solves(a, inverted(kind, a)(b := awkward_columns(a)), b)


@pytest.mark.parametrize("seed", range(12))
def test_a_badly_scaled_matrix_with_its_own_columns_as_b(seed):
    scales = 10 ** np.random.default_rng(seed).uniform(-4, 4, 40)
    a = gaussian(40, 30, 1e-10) * np.outer(scales, scales)
    assert_solves(a, inverted("cholesky", a)(a), a)


def test_an_inverse_that_overflows_is_not_used():
    a = (np.eye(200) - np.tri(200, k=-1).T).astype(np.float32)
    assert inverted("lu", a).path == "substitution"


@given(
    kind=st.sampled_from(["cholesky", "lu"]),
    dtype=st.sampled_from(["float32", "float64", "complex128"]),
    n=st.integers(1, 120),
    hardness=st.floats(0, 0.8),
    scale=st.sampled_from([1e-20, 1, 1e20]),
)
def test_the_bound_holds_at_any_condition_and_scale(kind, dtype, n, hardness, scale):
    left, _, right = np.linalg.svd(system("LU", n, "complex128" if "complex" in dtype else "float64")[0])
    values = scale * np.geomspace(1, float(np.finfo(dtype).eps) ** hardness, n)
    a = ((left * values) @ (right if kind == "lu" else left.conj().T)).astype(dtype)
    solver = inverted(kind, a)
    for trans in range(3 if kind == "lu" else 1):
        b = awkward_columns((a, a.T, a.conj().T)[trans])
        assert_solves(a, solver.apply(solver.path, trans, b), b, trans)
