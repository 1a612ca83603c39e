from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

import gonogo
from gonogo.gpu.device import cp
from tests.dense.systems import assert_solves, awkward_columns, gaussian, kahan, system

pytestmark = pytest.mark.gpu
both_solvers = pytest.mark.parametrize("name", ["Cholesky", "LU"])


@both_solvers
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("n", [1, 17, 65, 600])
def test_any_size_type_and_width(name, dtype, n):
    a, b = system(name, n, dtype, columns=70)
    solver = getattr(gonogo, name)(a)
    assert solver.path == "substitution"
    assert solver.prepare() is solver and solver.path in ("inverse", "refined")
    for width in (1, 3, 16, 70):
        assert_solves(a, solver.solve(b[:, :width]), b[:, :width])
        assert_solves(a, solver.solve(cp.asarray(b[:, :width].copy("F"))).get(), b[:, :width])


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_transposes(dtype):
    a, b = system("LU", 70, dtype)
    plain, prepared = gonogo.LU(a), gonogo.LU(a).prepare()
    for solver in (plain, prepared):
        for trans, how in (("T", 1), (1, 1), ("H", 2), (2, 2)):
            assert_solves(a, solver.solve(b, trans), b, how)
            assert_solves(a, solver.solve(cp.asarray(b[:, 0].copy()), trans=trans).get(), b[:, 0], how)
    with pytest.raises(ValueError, match="trans"):
        plain.solve(b, "X")


@pytest.mark.parametrize(
    ("name", "a", "path"),
    [
        ("Cholesky", gaussian(200, 10, 200), "inverse"),
        ("Cholesky", gaussian(200, 10, 1e-10), "refined"),
        ("Cholesky", scipy.linalg.hilbert(10), "refined"),
        ("LU", scipy.linalg.hilbert(10), "refined"),
        ("LU", kahan(300, 0.3), "substitution"),
    ],
)
def test_hard_matrices(name, a, path):
    solver, b = getattr(gonogo, name)(a), awkward_columns(a)
    assert_solves(a, solver.solve(b), b)
    assert solver.prepare().path == path
    assert_solves(a, solver.solve(b), b)


@both_solvers
def test_more_strips_than_blocks_and_very_wide_b(name):
    a, b = system(name, 333, columns=1500)
    solver = getattr(gonogo, name)(a).prepare()
    for width in (250, 1500):
        assert_solves(a, solver.solve(b[:, :width]), b[:, :width])


@both_solvers
def test_a_loop_of_solves_reuses_memory_but_no_result(name):
    a, b = system(name, 150, columns=12)
    solver, on_gpu = getattr(gonogo, name)(a).prepare(), cp.empty(150)
    kept = []
    for k, column in enumerate(b.T):
        on_gpu.set(column.copy())
        x = solver.solve(on_gpu)
        assert_solves(a, x.get(), column)
        if k % 6 == 5:
            kept.append(x)
    assert_solves(a, kept[0].get(), b[:, 5])


@both_solvers
def test_a_thread_that_is_new_to_cuda_repeats_a_solve(name):
    a, b = system(name, 50)
    solver, on_gpu = getattr(gonogo, name)(a).prepare(), cp.asarray(b)
    for _ in range(4):
        solver.solve(on_gpu)
    with ThreadPoolExecutor(1) as pool:
        assert_solves(a, pool.submit(solver.solve, on_gpu).result().get(), b)


@both_solvers
def test_single_precision_near_underflow(name):
    a, b = system(name, 256, "float32")
    b *= np.float32(1e-34)
    assert_solves(a, getattr(gonogo, name)(a).prepare().solve(b), b)


@both_solvers
def test_at_most_three_matrices_are_held(name):
    a, _ = system(name, 256, "float32")
    pool = cp.get_default_memory_pool()
    before = pool.used_bytes()
    solver = getattr(gonogo, name)(a).prepare()
    assert solver.path != "substitution"
    assert pool.used_bytes() - before < 3.1 * a.nbytes


@both_solvers
@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_a_chain_in_the_users_graph(name, prepare, unit):
    a, b = system(name, 90)
    b = unit * b
    with cp.cuda.Stream(non_blocking=True) as stream:
        solver, on_gpu = getattr(gonogo, name)(a), cp.zeros(b.shape, b.dtype)
        solve = solver.prepare().solve if prepare else solver.solve
        solve(on_gpu)  # kernels load on first use
        stream.begin_capture()  # a wait would now be an error
        x = solve(solve(on_gpu))
        graph = stream.end_capture()
        # If the solver had freed memory that the graph uses, these would take it.
        others = [cp.full(size, 7.0) for size in (b.size, 2 * b.size, 4 * b.size) * 4]
        for values in (b, -2 * b):
            on_gpu.set(values)
            graph.launch(stream)
            assert np.allclose(a @ (a @ x.get()), values)
        assert all((other.get() == 7).all() for other in others)


@both_solvers
@pytest.mark.parametrize("prepare", [False, True])
def test_b_from_a_slow_kernel_is_not_waited_for(name, prepare):
    a, b = system(name, 90)
    late = cp.ElementwiseKernel(
        "T x", "T y", "for (long long t = clock64(); clock64() - t < 200000000;); y = x", "late"
    )
    with cp.cuda.Stream(non_blocking=True) as stream:
        solver, on_gpu = getattr(gonogo, name)(a), cp.asarray(b)
        solve = solver.prepare().solve if prepare else solver.solve
        solve(cp.zeros(b.shape))  # loading a kernel may wait
        x = solve(late(on_gpu))
        pending = gonogo.download(x)
        assert not stream.done
        assert_solves(a, pending.result(), b)


@both_solvers
def test_threads_share_a_solver(name):
    a, b = system(name, 100, columns=24)
    solver = getattr(gonogo, name)(a).prepare()

    def work(column):
        with cp.cuda.Stream(non_blocking=True):
            return [solver.solve(column) for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        for column, results in zip(b.T, pool.map(work, b.T), strict=True):
            assert_solves(a, results[0], column)
            assert all(np.array_equal(x, results[0]) for x in results)
