"""The tuned CPU rivals against NumPy and SciPy, and that they are what their names say."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.fft
import scipy.sparse

from gonogo import studies
from gonogo.dense import paths
from gonogo.harness import threads
from gonogo.harness.case import Skip, caveats
from gonogo.harness.inputs import aligned
from gonogo.harness.measure import measure, measure_again
from gonogo.multigrid import gallery
from gonogo.multigrid.poisson import couplings
from gonogo.studies.fft.fftw import FFTW
from gonogo.studies.fft.peers import by_fftw, by_mkl
from gonogo.studies.rivals import mkl
from gonogo.studies.rivals.crout import Crout
from gonogo.studies.rivals.inverse import Prepacked
from gonogo.studies.rivals.lapack import Lapack
from gonogo.studies.rivals.mkl import MKL
from gonogo.studies.rivals.packed import ByColumns, PackedTriangle
from gonogo.studies.rivals.wavefront import Wavefront
from gonogo.studies.systems import System, uniform
from gonogo.studies.vcycle import direct
from tests.dense.systems import assert_solves, gaussian, kahan
from tests.facts import stating

TYPES = ["float32", "float64", "complex64", "complex128"]


@pytest.fixture(autouse=True)
def installed():
    try:
        MKL.load(), FFTW.load()
    except Skip as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.slow
def test_a_triangles_product(dtype):
    rng = np.random.default_rng(0)
    for n in (1, 16, 33, 150):
        for lower, trans, unit in ((True, 0, False), (True, 0, True), (True, 2, False), (False, 0, False)):
            a, b = uniform((n, n), dtype, 0).T, uniform((int(rng.integers(1, 20)), n), dtype, 1)
            triangle = (np.tril if lower else np.triu)(a).astype(complex)
            triangle[np.diag_indices(n)] = 1 if unit else triangle.diagonal()
            expected = (triangle.conj().T if trans else triangle) @ b.T
            with threads.limit(int(rng.integers(1, 4))):
                multiply, bound = PackedTriangle(a, paths.Triangle(lower, trans, unit)), 4 * n * np.finfo(dtype).eps
                assert abs(multiply(b).T - expected).max() < bound
                assert abs(multiply(b, b, -1).T - (b.T - expected)).max() < bound
                assert abs(multiply(b, multiply(b), 1).T - 2 * expected).max() < 2 * bound


def test_a_large_triangle_is_packed_on_all_cores():
    a, b = uniform((777, 777), "float64", 0).T, uniform((3, 777), "float64", 1)
    with threads.limit(threads.cores()):
        assert abs(PackedTriangle(a, paths.Triangle(True, 0, False))(b).T - np.tril(a) @ b.T).max() < 1e-12


@pytest.mark.parametrize("kind", ["cholesky", "lu"])
@pytest.mark.slow
def test_a_prepacked_solve_is_guarded_on_hard_matrices(kind):
    taken = set()
    for jitter in (100, 1e-2, 1e-4, 1e-6, 1e-12):
        points = np.linspace(0, 1, 100)
        a = np.asfortranarray(np.exp(-30 * np.subtract.outer(points, points) ** 2) + jitter * np.eye(100))
        solver, b = (
            Prepacked(Lapack(kind, a, np.empty_like(a)), PackedTriangle),
            np.asfortranarray(a @ uniform((100, 9), "d", 0)),
        )
        x = solver(b)
        assert (abs(a @ x - b).max(0) / (abs(a).sum(1).max() * abs(x).max(0) + abs(b).max(0))).max() < 3e-15
        taken.add(solver.path)
    assert {paths.INVERSE, paths.REFINED} <= taken


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES[:2])
def test_the_wavefront_is_as_accurate_as_lapack(dtype):
    easy = [(kind, System(kind, n, dtype, 0).matrix()) for kind in ("cholesky", "lu") for n in (1, 16, 33, 400)]
    for count, (kind, a) in enumerate([*easy, ("cholesky", gaussian(200, 10, 1e-4)), ("lu", kahan(100, 0.3))]):
        a = np.asfortranarray(a, dtype)
        with threads.limit(1 + count % 3):
            solve = Wavefront(Lapack(kind, a, np.empty_like(a)))
            for columns in (1, 16, 19):
                b = a @ uniform((len(a), columns), dtype, 1)
                assert_solves(a, solve(b), b)
                assert_solves(a, solve(b[:, 0]), b[:, 0])
            y = solve(b).copy("F")
            assert_solves(a, solve(solve(b)), y)  # in a chain, the input is the last result


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "n"), [("cholesky", 37), ("cholesky", 64), ("lu", 37)])
def test_threads_that_take_whole_columns_solve(kind, n):
    a = System("cholesky", n, "float64", 0).matrix()
    a = a[::-1].copy("F") if kind == "lu" else a
    with threads.limit(3):
        solve = ByColumns(Lapack(kind, a, np.empty_like(a)))
        assert solve.path == paths.INVERSE
        for columns in (5, 16, 31):
            b = uniform((columns, n), "float64", 1).T
            assert_solves(a, solve(b), b)


@pytest.mark.slow
def test_crouts_order_pivots_and_leaves_nothing_of_the_last_matrix():
    for n in (1, 16, 37, 130):
        crout, b = Crout(n, "float64"), uniform((n, 2), "float64", 9)
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            crout.factor(np.zeros((n, n)))
        for a in (uniform((n, n), "float64", 0).T, np.eye(n)[::-1], kahan(n, 0.3)):
            assert_solves(a, crout.factor(a)(a @ b), a @ b)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("kind", ["cholesky", "lu"])
def test_mkl_factors_and_solves(kind, dtype):
    system = System(kind, 37, dtype, 0)
    factor = system.mkl()
    for variant, columns in ((0, 1), (1, 5)):
        a, b = system.matrix(variant), system.rhs(columns, variant)
        expected = np.linalg.solve(a.astype(complex), b)
        assert abs(factor(a)(b) - expected).max() < 1e4 * np.finfo(dtype).eps * abs(expected).max()
    with pytest.raises(np.linalg.LinAlgError, match="pivot 1"):
        factor(np.zeros_like(a))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, "all"])
@pytest.mark.parametrize("n", [12, 15])
@pytest.mark.parametrize(
    ("make", "solver"), [(gallery.stretched, direct.by_eigenvectors), (gallery.periodic_channel, direct.by_ffts)]
)
def test_a_direct_pressure_solve(make, solver, n, count):
    problem, b = make(n, 0)
    a = scipy.sparse.diags_array(problem.diagonal.ravel()) - couplings(problem)
    with threads.limit(threads.count(count)):
        solve = solver(problem)
        for rhs in (b, b[::-1].copy()):
            kept = rhs.copy()
            assert np.linalg.norm(a @ solve(rhs).ravel() - kept.ravel()) < 1e-10 * np.linalg.norm(kept)
            assert np.array_equal(rhs, kept)


@pytest.mark.parametrize("dtype", TYPES[2:])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "fft2", "ifft2"])
def test_a_transform_is_scipys_and_keeps_its_input(name, dtype):
    for shape in ((6, 10), (2, 3, 15)):
        values = uniform(shape, np.finfo(dtype).dtype.name if "rfft" in name else dtype, 0)
        values = scipy.fft.rfft(values) if name == "irfft" else values
        expected = getattr(scipy.fft, name)(values, **({"n": shape[-1]} if name == "irfft" else {}))
        x = threads.copy(values, aligned(values.shape, values.dtype))
        for step in (
            by_mkl(name, shape, dtype, False),
            by_mkl(name, shape, dtype, True),
            by_fftw(name, shape, dtype, 9),
        ):
            assert abs(step(x) - expected).max() < 100 * np.finfo(dtype).eps and np.array_equal(x, values)


@pytest.fixture
def efforts(monkeypatch, tmp_path):
    """The last flag of each plan that FFTW makes, starting with no wisdom."""
    import pyfftw

    def noting(*arguments, **options):
        made = plan(*arguments, **options)
        found.append(arguments[4][-1].removeprefix("FFTW_"))
        return made

    found, plan = [], pyfftw.FFTW
    monkeypatch.setattr(pyfftw, "FFTW", noting)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return found


def test_a_plan_is_measured_once_unless_its_wisdom_is_damaged(efforts, tmp_path):
    for limit_s in (0, 99, 99, 0):
        by_fftw("fft", (96,), "complex64", limit_s)
    (wisdom,) = (tmp_path / "gonogo/fftw").iterdir()
    wisdom.write_bytes(wisdom.read_bytes()[:50])
    by_fftw("fft", (96,), "complex64", 99)
    assert efforts == ["ESTIMATE", "MEASURE", "WISDOM_ONLY", "WISDOM_ONLY", "MEASURE"]


def test_wisdom_lasts_for_the_run_if_the_cache_cannot_be_written(efforts, tmp_path):
    (tmp_path / "gonogo").touch()
    for _ in range(2):
        by_fftw("fft", (98,), "complex64", 99)
    assert efforts == ["MEASURE", "WISDOM_ONLY"]


def test_planning_that_is_cut_off_is_a_caveat_and_larger_plans_get_no_time(efforts):
    for n in (2**15, 2**16, 2**14):
        with caveats() as found:
            by_fftw("fft", (n,), "complex64", 0.002)
        assert stating(found.pop(), "planning", "0.002 s")
    assert efforts == ["MEASURE", "ESTIMATE", "ESTIMATE", "MEASURE", "ESTIMATE"]


@pytest.mark.parametrize(("best_us", "effort"), [(1e9, "MEASURE"), (1e-9, "ESTIMATE"), (None, "ESTIMATE")])
def test_only_a_plan_that_could_win_is_measured_and_only_in_the_first_round(efforts, best_us, effort):
    jobs = studies.plan("fft", sizes=[64], transforms=["fft"], planning_s=99).jobs
    case = next(job for job in jobs if "/fftw_serial/" in job.name)
    trials = case.workload.trials()
    outcome = measure(case, trials, best_us=best_us) if best_us else measure_again([case], trials)[0]
    assert (outcome["status"], efforts[-1]) == ("ok", effort) and "caveats" not in outcome


def test_mkl_follows_the_thread_limit():
    for count in (1, threads.cores()):
        with threads.limit(count):
            assert mkl.library().MKL_Set_Num_Threads_Local(count) == count


MKL_FIRST = """
from gonogo.studies.fft.peers import by_fftw, by_mkl
by_mkl("fft", (64,), "complex64", False)
by_fftw("fft", (64,), "complex64", 9)
import pyfftw
print(pyfftw.export_wisdom()[1].decode())
"""


@pytest.mark.slow
def test_mkls_fftw_interface_does_not_take_fftws_place():
    assert "fftwf_codelet" in subprocess.check_output([sys.executable, "-c", MKL_FIRST], text=True)
