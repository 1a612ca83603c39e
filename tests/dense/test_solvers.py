from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gonogo
from gonogo.gpu.device import cp, on_gpu
from tests.dense.systems import assert_solves, system

gpu = pytest.mark.gpu
both_solvers = pytest.mark.parametrize("name", ["Cholesky", "LU"])
prepared = pytest.mark.parametrize("prepare", [False, True])


def solver_of(name, a, prepare):
    solver = getattr(gonogo, name)(a)
    return solver.prepare() if prepare else solver


@gpu
@both_solvers
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("n", [1, 31, 65, 300])
def test_every_source_of_the_matrix(name, dtype, n):
    a, b = system(name, n, dtype)
    solver = getattr(gonogo, name)
    for order in "CF":
        host, device = a.copy(order), cp.asarray(a.copy(order))
        assert_solves(a, solver(host, overwrite=True).solve(b), b)
        assert_solves(a, solver(device).solve(cp.asarray(b)).get(), b)
        assert np.array_equal(host, a) and np.array_equal(device.get(), a)
        assert_solves(a, solver(device, overwrite=True).solve(b), b)
        assert n == 1 or not np.array_equal(device.get(), a)
    spread = np.kron(a[::-1], np.ones((2, 2), dtype))
    assert_solves(a, solver(spread[::-2, ::2]).solve(b), b)
    assert_solves(a, solver(cp.asarray(spread)[::-2, ::2], overwrite=True).solve(b), b)


@gpu
@both_solvers
@prepared
def test_every_form_of_b(name, prepare):
    a, b = system(name, 40)
    solver = solver_of(name, a, prepare)
    for pick in (np.s_[:, 0], np.s_[:, :1], np.s_[:, ::2], np.s_[::-1]):
        device = cp.asarray(np.asfortranarray(b))
        assert_solves(a, solver.solve(b[pick]), b[pick])
        assert_solves(a, solver.solve(device[pick]).get(), b[pick])
        assert np.array_equal(device.get(), b)
    for other in (b + 1j * b[::-1], b[:, 0] + 1j, np.arange(40), b.astype(np.float32)):
        assert_solves(a, solver.solve(other), other)
    assert solver.solve(b[:, :0]).shape == (40, 0)
    for out in (np.empty((40, 3)), np.empty((40, 6))[:, ::2], gonogo.empty_pinned((40, 3))):
        assert solver.solve(b, out=out) is out
        assert_solves(a, out, b)
    assert_solves(a, solver.solve(device, out=device).get(), b)


@gpu
@both_solvers
@prepared
def test_a_later_solve_does_not_change_an_earlier_result(name, prepare):
    a, b = system(name, 40)
    solver = solver_of(name, a, prepare)
    for given in (np.empty((40, 3)), gonogo.empty_pinned((40, 3), order="F"), cp.empty((40, 3))):
        move = cp.asarray if on_gpu(given) else np.asarray
        given[...] = move(b)
        first = solver.solve(given)
        given[...] = move(-b)
        second = solver.solve(given)
        given.fill(0)
        assert_solves(a, cp.asarray(first).get(), b)
        assert_solves(a, cp.asarray(second).get(), -b)


@gpu
@both_solvers
@prepared
def test_a_single_precision_matrix_drops_no_digits_of_b(name, prepare):
    a, b = system(name, 40, "float32")[0], system(name, 40)[1]
    for source in (a.copy(), cp.asarray(a)):
        solver = solver_of(name, source, prepare)
        source.fill(0)
        for other in (b, b + 1j, np.arange(40), (b + 1j).astype(np.complex64), b.astype(np.float32)):
            assert_solves(a, solver.solve(other), other)
            assert_solves(a, solver.solve(cp.asarray(other)).get(), other)


@gpu
def test_small_known_answers():
    assert gonogo.LU([[0, 1], [1, 0]]).solve([1, 2]).tolist() == [2, 1]
    assert gonogo.Cholesky([[2, 1j], [-1j, 2]]).solve([1, 0]) == pytest.approx([2 / 3, 1j / 3])


@gpu
@pytest.mark.parametrize("order", "CF")
def test_cholesky_reads_the_lower_triangle(order):
    a, b = system("Cholesky", 70, "complex128")
    assert_solves(a, gonogo.Cholesky(np.where(np.tri(70), a, np.nan).copy(order)).solve(b), b)


@gpu
def test_failures_are_named():
    with pytest.raises(np.linalg.LinAlgError, match=r"positive definite.*pivot 2"):
        gonogo.Cholesky([[1, 2], [2, 1]])
    with pytest.raises(np.linalg.LinAlgError, match=r"singular.*pivot 2"):
        gonogo.LU([[1, 2], [2, 4]])
    for solver in (gonogo.Cholesky, gonogo.LU):
        for bad in (np.nan, np.inf):
            with pytest.raises(ValueError, match="NaN"):
                solver(np.array([[1, 0], [bad, 1]]))
        with pytest.raises(ValueError, match=r"shape \(2,\)"):
            solver(np.eye(2)).solve(np.ones(3))
        with pytest.raises(ValueError, match="drop digits"):
            solver(cp.eye(2, dtype=np.float32), overwrite=True).solve(np.ones(2))


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (np.ones((2, 3)), "square"),
        (np.ones(4), "square"),
        ([["a"]], "numbers"),
        (np.broadcast_to(1.0, (46341,) * 2), "limit"),
    ],
)
def test_a_bad_matrix_is_refused_before_the_gpu_is_needed(a, message):
    with pytest.raises(ValueError, match=message):
        gonogo.LU(a)


@gpu
@both_solvers
def test_threads_with_their_own_streams(name):
    def work(n):
        a, b = system(name, n)
        with cp.cuda.Stream(non_blocking=True):
            solver = getattr(gonogo, name)(a)
            first = solver.solve(cp.asarray(b))
            solver.solve(cp.asarray(-b))
            assert_solves(a, first.get(), b)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(100, 112)))
