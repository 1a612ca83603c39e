from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

import gonogo
from gonogo.gpu.device import cp

gpu = pytest.mark.gpu
both = pytest.mark.parametrize("name", ["Cholesky", "LU"])


def system(name, n, dtype="float64", columns=3):
    rng = np.random.default_rng(n)
    m, b = (rng.normal(size=(*shape, 2)) @ [1, 1j if "complex" in dtype else 0] for shape in ((n, n), (n, columns)))
    a = m.conj().T @ m + np.eye(n) if name == "Cholesky" else m
    return a.astype(dtype), b.astype(dtype)


def backward_error(a, x, b):
    a, x = a.astype(complex), x.astype(complex)
    return (abs(b - a @ x).max(0) / (abs(a).sum(1).max() * abs(x).max(0) + abs(b).max(0))).max()


def assert_solves(a, x, b):
    lapack = scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b)
    assert (x.shape, x.dtype) == (b.shape, np.result_type(a, b))
    assert backward_error(a, x, b) <= 10 * max(backward_error(a, lapack, b), np.finfo(a.dtype).eps)


@gpu
@both
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("n", [1, 31, 65, 300])
def test_every_source_of_the_matrix(name, dtype, n):
    a, b = system(name, n, dtype)
    solver = getattr(gonogo, name)
    for order in "CF":
        host, on_gpu = a.copy(order), cp.asarray(a.copy(order))
        assert_solves(a, solver(host, overwrite=True).solve(b), b)
        assert_solves(a, solver(on_gpu).solve(cp.asarray(b)).get(), b)
        assert np.array_equal(host, a) and np.array_equal(on_gpu.get(), a)
        assert_solves(a, solver(on_gpu, overwrite=True).solve(b), b)
        assert n == 1 or not np.array_equal(on_gpu.get(), a)
    spread = np.kron(a[::-1], np.ones((2, 2), dtype))
    assert_solves(a, solver(spread[::-2, ::2]).solve(b), b)
    assert_solves(a, solver(cp.asarray(spread)[::-2, ::2], overwrite=True).solve(b), b)


@gpu
@both
def test_every_form_of_b(name):
    a, b = system(name, 40)
    solver = getattr(gonogo, name)(a)
    for pick in (np.s_[:, 0], np.s_[:, :1], np.s_[:, ::2], np.s_[::-1]):
        on_gpu = cp.asarray(np.asfortranarray(b))
        assert_solves(a, solver.solve(b[pick]), b[pick])
        assert_solves(a, solver.solve(on_gpu[pick]).get(), b[pick])
        assert np.array_equal(on_gpu.get(), b)
    for other in (b + 1j * b[::-1], b[:, 0] + 1j, np.arange(40), b.astype(np.float32)):
        assert_solves(a, solver.solve(other), other)
    assert solver.solve(b[:, :0]).shape == (40, 0)
    for out in (np.empty((40, 3)), np.empty((40, 6))[:, ::2], gonogo.empty_pinned((40, 3))):
        assert solver.solve(b, out=out) is out
        assert_solves(a, out, b)
    assert_solves(a, solver.solve(on_gpu, out=on_gpu).get(), b)


@gpu
@both
def test_hard_matrices(name):
    points = np.linspace(0, 1, 200)
    for a in (scipy.linalg.hilbert(10), np.exp(-10 * np.subtract.outer(points, points) ** 2) + 1e-10 * np.eye(200)):
        b = a @ np.ones((len(a), 1))
        assert_solves(a, getattr(gonogo, name)(a).solve(b), b)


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
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite: pivot 2"):
        gonogo.Cholesky([[1, 2], [2, 1]])
    with pytest.raises(np.linalg.LinAlgError, match="singular: pivot 2"):
        gonogo.LU([[1, 2], [2, 4]])
    for solver in (gonogo.Cholesky, gonogo.LU):
        for bad in (np.nan, np.inf):
            with pytest.raises(ValueError, match="NaN or infinity"):
                solver(np.array([[1, 0], [bad, 1]]))
        with pytest.raises(ValueError, match=r"shape \(2,\)"):
            solver(np.eye(2)).solve(np.ones(3))
        with pytest.raises(ValueError, match="drop digits"):
            solver(np.eye(2, dtype=np.float32)).solve(np.ones(2))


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
@both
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


@gpu
def test_results_stay_the_users_past_the_pinned_pools_limit(monkeypatch):
    from gonogo.gpu import pinned

    monkeypatch.setattr(pinned, "LIMIT", 2**16)
    monkeypatch.setattr(pinned, "_pool", pinned._Pool())
    solver = gonogo.LU(np.eye(4))
    solver.solve(np.ones((4, 2000)))  # its block must make room for smaller ones
    kept = [solver.solve(np.full(4, k))[1:] for k in range(40)]
    assert [x[0] for x in kept] == list(range(40))
    assert [pinned.is_pinned(x) for x in kept] == [True] * 16 + [False] * 24
    assert gonogo.download(cp.arange(3)).result().tolist() == [0, 1, 2]
    del kept
    assert pinned.is_pinned(solver.solve(np.ones(4)))
    assert pinned._pool.held == 2**16


@gpu
def test_a_download_holds_the_values_at_its_call():
    x = cp.arange(2**22, dtype=np.float64).reshape(2048, -1)
    expected = np.arange(2.0**22).reshape(2048, -1)
    pending = [gonogo.download(view) for view in (x, x.T, x[::2], x[:0])]
    x.fill(0)
    gonogo.download(x)  # dropped in mid-copy
    for download, values in zip(pending, (expected, expected.T, expected[::2], expected[:0]), strict=True):
        assert np.array_equal(download.result(), values)
    with pytest.raises(ValueError, match="CuPy array"):
        gonogo.download(expected)
