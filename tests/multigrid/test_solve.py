import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

import gonogo
from gonogo.gpu.device import cp
from gonogo.multigrid import Multigrid, Poisson, channel, reference
from gonogo.results.folders import PROJECT
from tests.multigrid.test_vcycle import DEVICES, random_problem

both_devices = pytest.mark.parametrize("device", DEVICES)
FULL = np.ones((128, 128), bool)


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def residual(problem, x, b):
    b = np.where(problem.active, b, 0)
    return np.linalg.norm(b - reference.apply(problem, x)) / np.linalg.norm(b)


def assert_solved(problem, result, b, rtol=1e-8):
    assert result.x.dtype == np.float64
    assert result.residual == pytest.approx(residual(problem, result.x, b), rel=1e-2, abs=1e-14)
    assert result.residual <= rtol
    assert not result.x[~problem.active].any()


def with_pockets():
    """Two rings seal pockets off, and one fluid cell lies inside solid."""
    active = FULL.copy()
    active[20:51, 21:50] = active[80:87, 9:16] = active[99:102, 99:102] = False
    active[21:50, 22:49] = active[81:86, 10:15] = active[100, 100] = True
    return active


def balanced(b, active):
    """b with zero mean on each piece of `active` that does not reach the last column."""
    pieces, count = scipy.ndimage.label(active)
    means = np.append(0, scipy.ndimage.mean(b, pieces, range(1, count + 1)))
    means[pieces[:, -1]] = 0
    return b - means[pieces]


def thin_walls():
    active = FULL.copy()
    for k, column in enumerate(range(5, 125, 9)):
        active[slice(2, None) if k % 2 else slice(-2), column] = False
    return Poisson.from_mask(active)


def jumps():
    unit = Poisson.from_mask(FULL)
    k = np.kron(10.0 ** np.random.default_rng(0).integers(-3, 4, (19, 19)), np.ones((7, 7)))[:129, :129]
    here = k[:-1, :-1]
    east, north = 2 / (1 / here + 1 / k[:-1, 1:]), 2 / (1 / here + 1 / k[1:, :-1])
    return Poisson(unit.east * east, unit.north * north, unit.extra * here)


HARD = {
    "129x127": lambda: Poisson.from_mask(np.ones((127, 129))),
    "5x3": lambda: Poisson.from_mask(np.ones((3, 5))),
    "1x1": lambda: Poisson.from_mask([[1]]),
    "thin walls": thin_walls,
    "wide cells": lambda: Poisson.from_mask(FULL, dx=100),
    "tall cells": lambda: Poisson.from_mask(FULL, dy=100),
    "jumps": jumps,
}


@both_devices
@pytest.mark.parametrize("nx", [372, 744])
def test_the_channel_takes_few_iterations(device, nx):
    problem, b = channel(nx, nx // 6)
    result = Multigrid(problem, device).solve(b)
    assert_solved(problem, result, b)
    assert result.iterations in (8, 9)


@both_devices
@pytest.mark.parametrize("name", HARD)
def test_hard_geometry(device, name):
    problem = HARD[name]()
    b = noise(problem.shape)
    assert_solved(problem, Multigrid(problem, device).solve(b), b)


@both_devices
@given(ny=st.integers(1, 70), nx=st.integers(2, 70), batch=st.integers(1, 3), seed=st.integers(0, 99))
def test_random_masks_with_sealed_pockets(device, ny, nx, batch, seed):
    rng = np.random.default_rng(seed)
    masks = rng.random((batch, ny, nx)) > rng.choice([0.1, 0.3, 0.6], (batch, 1, 1))
    masks[:, 0, -1] = True
    problems, b = [Poisson.from_mask(mask) for mask in masks], rng.normal(size=masks.shape)
    result = Multigrid(problems, device).solve(b, remove_mean=True)
    for mask, problem, member_b, x, reported in zip(masks, problems, b, result.x, result.residual, strict=True):
        assert reported == pytest.approx(residual(problem, x, balanced(member_b, mask)), rel=1e-2, abs=1e-13)
        assert reported <= 1e-8
        assert np.allclose(balanced(x, mask), x, atol=1e-10)


@both_devices
def test_members_converge_on_their_own(device):
    rng = np.random.default_rng(0)
    rough = Poisson.from_mask(FULL[:50, :61], k=10 ** noise((50, 61)))
    problems = [rough, random_problem(rng, 50, 61), random_problem(rng, 50, 61)]
    b = noise((3, 50, 61)) * [[[1e-30]], [[1e30]], [[0]]]
    result = Multigrid(problems, device).solve(b)
    alone = [Multigrid(problem, device).solve(member_b) for problem, member_b in zip(problems, b, strict=True)]
    assert result.iterations == pytest.approx([single.iterations for single in alone], abs=1)
    assert result.iterations[0] > result.iterations[1] > result.iterations[2] == 0
    assert max(map(residual, problems[:2], result.x, b)) <= 1e-8


@both_devices
def test_a_closed_domain(device):
    problem, b = Poisson.from_mask(FULL, outlets=()), noise(FULL.shape)
    b -= b.mean()
    solver = Multigrid(problem, device)
    result = solver.solve(b, rtol=1e-12)
    assert_solved(problem, result, b, 1e-12)
    assert abs(result.x.mean()) < 1e-13
    shifted = solver.solve(b, result.x + 5)
    assert (shifted.iterations, shifted.x) == (0, pytest.approx(result.x))
    assert_solved(problem, solver.solve(b.astype(np.float32)), b.astype(np.float32))  # its rounding is no imbalance
    with pytest.raises(ValueError, match=r"163\.84.*16384.*remove_mean"):
        solver.solve(b + 0.01)
    assert solver.solve(b + 1e9, remove_mean=True).x == pytest.approx(result.x, abs=1e-4)
    constant = solver.solve(FULL * 0.1, result.x, remove_mean=True)
    assert (constant.x.any(), constant.iterations, constant.residual) == (False, 0, 0)


@both_devices
def test_each_sealed_pocket_follows_the_same_rules(device):
    active = with_pockets()
    problem, b = Poisson.from_mask(active), balanced(noise(active.shape), active)
    b[100, 100] = np.nan
    solver = Multigrid(problem, device)
    result = solver.solve(b)
    assert_solved(problem, result, b)
    assert max(abs(result.x[21:50, 22:49].mean()), abs(result.x[81:86, 10:15].mean()), abs(result.x[100, 100])) < 1e-13
    b[82, 12] += 2
    b[30, 30] -= 2  # the whole still sums to zero
    with pytest.raises(ValueError, match=r"\b2\b.*\b25\b.*\[81, 10\]"):
        solver.solve(b)


@both_devices
def test_the_scale_of_b_and_of_the_operator_changes_nothing(device):
    unit, b = Poisson.from_mask(FULL), noise(FULL.shape)
    solver = Multigrid(unit, device)
    plain = solver.solve(b)
    for scale in (1e-300, 1e-42, 1e42, 1e300):
        scaled = solver.solve(b * scale)
        assert (scaled.iterations, scaled.x / scale) == (plain.iterations, pytest.approx(plain.x, abs=1e-6))
    for scale in (1e-24, 1e24):
        scaled = Multigrid(Poisson(scale * unit.east, scale * unit.north, scale * unit.extra), device).solve(b)
        assert (scaled.iterations, scaled.x * scale) == (plain.iterations, pytest.approx(plain.x, abs=1e-6))
    zero = solver.solve(0 * b, plain.x)
    assert (zero.x.any(), zero.iterations, zero.residual) == (False, 0, 0)
    with pytest.raises(np.linalg.LinAlgError, match="overflows"):
        solver.solve(FULL * 1e307)


@both_devices
def test_an_initial_guess_saves_iterations_and_may_be_the_output(device):
    problem, b = channel(120, 20)
    solver = Multigrid(problem, device)
    cold = solver.solve(b)
    x, later = cold.x.copy(), b * 1.001
    warm = solver.solve(later, x, out=x)
    assert warm.x is x
    assert 0 < warm.iterations < cold.iterations
    assert_solved(problem, warm, later)
    assert_solved(problem, cold, b)


@both_devices
def test_failures_are_named_and_lose_nothing(device):
    problem, b = channel(120, 20)
    solver, x = Multigrid([problem] * 2, device), np.ones((2, 20, 120))
    good, bad = np.stack([b, b]), np.stack([b, b])
    for value in (np.nan, np.inf):
        bad[1, 0, 0] = value
        with pytest.raises(ValueError, match=r"(?i)member 1.*\bb\b.*NaN"):
            solver.solve(bad)
        with pytest.raises(ValueError, match=r"x0.*NaN"):
            solver.solve(good, bad)
    with pytest.raises(np.linalg.LinAlgError, match=r"residual.*\d.*\b3 iterations.*max_iterations"):
        solver.solve(good, x, max_iterations=3, out=x)
    with pytest.raises(np.linalg.LinAlgError, match="rounding"):
        solver.solve(good, rtol=1e-18, out=x)
    with pytest.raises(ValueError, match="rtol"):
        solver.solve(good, rtol=0)
    assert (x == 1).all()
    assert residual(problem, solver.solve(good).x[1], b) <= 1e-8


@pytest.mark.gpu
@pytest.mark.parametrize("lacking", ["nothing", "early launch", "pinned memory"])
def test_gpu_arrays_on_another_thread_and_stream(lacking, monkeypatch):
    from gonogo.gpu import launch, pinned

    if lacking == "early launch":
        monkeypatch.setattr(launch, "overlaps", lambda: False)
    if lacking == "pinned memory":
        monkeypatch.setattr(pinned, "_results", pinned._Pool(0))
    problem, b = channel(187, 31)
    solver, z = Multigrid(problem), reference.vcycle(problem, b)
    on_gpu, out = cp.asarray(b.astype(np.float32)), gonogo.empty_pinned(b.shape)

    def work():
        for _ in range(3):  # a spare graph, then its own
            assert solver.vcycle(on_gpu).get() == pytest.approx(z, abs=1e-5 * abs(z).max())
            assert solver.vcycle(b) == pytest.approx(z, abs=1e-5 * abs(z).max())
        with cp.cuda.Stream(non_blocking=True):
            assert residual(problem, solver.solve(cp.asarray(np.asfortranarray(b))).x.get(), b) <= 1e-8
            assert solver.solve(b, out=out).x is out
            assert residual(problem, out, b) <= 1e-8
            assert_solved(problem, solver.solve(b), b)
            assert solver.vcycle(on_gpu, out=on_gpu).get() == pytest.approx(z, abs=1e-5 * abs(z).max())

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()


@pytest.mark.gpu
@pytest.mark.parametrize(("axes", "most"), [(2, 150), (3, 170)])
def test_a_solve_holds_few_bytes_per_cell(axes, most):
    problem, b = channel(1488, 248) if axes == 2 else (Poisson.from_mask(np.ones((256,) * 3)), noise((256,) * 3))
    pool = cp.cuda.MemoryPool()
    with cp.cuda.using_allocator(pool.malloc):
        solver = Multigrid(problem)
        result = solver.solve(cp.asarray(b))
    assert 80 < pool.total_bytes() / b.size <= most
    assert residual(problem, result.x.get(), b) <= 1e-8


@pytest.mark.slow
def test_the_manuals_time_loop_keeps_the_flow_free_of_divergence():
    example = re.search(r"```python\n(.*?)```", (PROJECT / "docs/multigrid.md").read_text(), re.DOTALL)[1]
    names = {}
    exec(example.replace('device="gpu"', 'device="cpu"'), names)
    u, v = names["u"], names["v"]
    assert abs(np.diff(u, axis=1) + np.diff(v, axis=0)).max() < 1e-8
    assert u[:, -1].sum() == pytest.approx(62 * np.sin(1))
