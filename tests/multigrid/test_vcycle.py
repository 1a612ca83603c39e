from functools import cache

import numba
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import gonogo
from gonogo.gpu.device import cp
from gonogo.multigrid import Multigrid, Poisson, channel, reference
from gonogo.multigrid.cpu.cycle import cpu_cycle
from gonogo.multigrid.poisson import coarsen

# Whichever CPU test runs first waits about 20 s for Numba, unless its cache is filled.
DEVICES = [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("gpu", marks=pytest.mark.gpu)]


def error(z, expected):
    return abs(z - expected).max() / abs(expected).max()


@cache
def solved_channel(nx):
    problem, b = channel(nx, nx // 6, seed=3)
    return problem, b, reference.vcycle(problem, b)


def random_problem(rng, ny, nx, solid=0.15):
    """A random mask, with random couplings, and enough `extra` that no sealed pocket is singular."""
    active = rng.random((ny, nx)) >= solid
    active[0, -1] = True
    unit = Poisson.from_mask(active)
    east, north, extra = rng.uniform(0.5, 2, (3, ny, nx))
    return Poisson(unit.east * east, unit.north * north, unit.extra + 0.02 * extra * active)


@pytest.mark.parametrize(
    ("nx", "cells", "figures"),
    [
        (372, [22612, 5664, 1467, 373, 96, 24],
         [0.054532729995438185, 29.0328803964878, 143.327403803, 35.9648200054, 97.0765877045]),
        (744, [90451, 22636, 5672, 1467, 373, 96, 24],
         [0.008487025833354523, 116.687598307902, 128.137066922, 12.9619902468, 86.9583490107]),
    ],
)  # fmt: skip
def test_the_reference_gives_the_known_figures(nx, cells, figures):
    problem, b, z = solved_channel(nx)
    assert [b.sum(), problem.diagonal.sum(), abs(z).max(), z[0, 0], z[nx // 12, nx // 2]] == pytest.approx(
        figures, 1e-10
    )
    for count in cells:
        assert (problem.active.sum(), reference.is_coarsest(problem)) == (count, count == cells[-1])
        problem = coarsen(problem)


def test_from_mask_on_stretched_cells():
    problem = Poisson.from_mask([[1, 1], [1, 0]], dx=2, dy=1, outlets=("west", "north"))
    assert problem.east.tolist() == [[0.5, 0], [0, 0]]
    assert problem.north.tolist() == [[2, 0], [0, 0]]
    assert problem.extra.tolist() == [[1, 0], [5, 0]]


@pytest.mark.parametrize(
    ("device", "nx"),
    [pytest.param("cpu", nx, marks=pytest.mark.slow) for nx in (372, 744, 1488)]
    + [pytest.param("gpu", nx, marks=pytest.mark.gpu) for nx in (372, 744, 1488, 5952)],
)
def test_the_channel(device, nx):
    problem, b, z = solved_channel(nx)
    result = Multigrid(problem, device).vcycle(b)
    assert result.dtype == np.float32
    assert error(result, z) < 1e-5


@pytest.mark.parametrize("device", DEVICES)
@given(ny=st.integers(1, 130), nx=st.integers(1, 130), batch=st.integers(1, 3), seed=st.integers(0, 99))
def test_members_with_their_own_masks_and_coefficients(device, ny, nx, batch, seed):
    rng = np.random.default_rng(seed)
    solid_fractions = rng.choice([0, 0.2, 0.7, 0.99], batch)  # so that the members have different numbers of levels
    problems = [random_problem(rng, ny, nx, solid) for solid in solid_fractions]
    b = np.where([problem.active for problem in problems], rng.normal(size=(batch, ny, nx)), np.nan)
    for problem, member_b, z in zip(problems, b, Multigrid(problems, device).vcycle(b), strict=True):
        assert error(z, reference.vcycle(problem, member_b)) < 1e-5
        assert not z[~problem.active].any()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 3001), (3001, 1), (257, 1023), (1001, 1203)])
def test_awkward_shapes(device, shape):
    rng = np.random.default_rng(1)
    problem, b = random_problem(rng, *shape), rng.normal(size=shape)
    assert error(Multigrid(problem, device).vcycle(b), reference.vcycle(problem, b)) < 1e-5


@pytest.mark.parametrize("device", DEVICES)
def test_pockets_that_vanish_on_the_next_level(device):
    active = np.zeros((60, 60), bool)
    active[::2, 0::4] = active[::2, 1::4] = True
    problem = Poisson.from_mask(active, outlets=())
    b = np.tile([1.0, -1.0], (60, 30))
    assert error(Multigrid(problem, device).vcycle(b), reference.vcycle(problem, b)) < 1e-5


@pytest.mark.slow
@given(threads=st.integers(1, 16), split=st.booleans(), batch=st.integers(1, 5))
def test_every_way_to_share_the_cpu_work(threads, split, batch):
    assume(numba.get_num_threads() > 1 or threads == 1)
    rng = np.random.default_rng(threads)
    problems, b = [random_problem(rng, 91, 203) for _ in range(batch)], rng.normal(size=(batch, 91, 203)).astype("f")
    z = np.full_like(b, np.nan)
    cycle = cpu_cycle(problems[0].vcycle_coarsening, batch, threads, split)
    cycle.update([problem.operator for problem in problems])
    cycle(b, z)
    assert error(z, np.stack(list(map(reference.vcycle, problems, b)))) < 1e-5


@pytest.mark.parametrize("device", DEVICES)
def test_inputs_and_earlier_results_are_not_overwritten(device):
    problem, b, z = solved_channel(372)
    cycle, single = Multigrid(problem, device), b.astype(np.float32)
    first = cycle.vcycle(np.asfortranarray(single))
    cycle.vcycle(-b)
    out = np.empty(b.shape, np.float32, "F")
    assert cycle.vcycle(single, out=out) is out
    assert np.array_equal(single, b.astype(np.float32))
    assert cycle.vcycle(single, out=single) is single
    assert max(error(result, z) for result in (first, out, single)) < 1e-5


@pytest.mark.gpu
def test_replays_read_the_new_values():
    rng = np.random.default_rng(3)
    problems = [random_problem(rng, 201, 203, solid) for solid in (0, 0.995, 0.2, 0.2, 0.98, 0, 0.5)]
    cycle, b = Multigrid(problems), rng.normal(size=(7, 201, 203))
    expected = np.stack(list(map(reference.vcycle, problems, b)))
    out = gonogo.empty_pinned(b.shape, np.float32)
    for factor in (1, -2, 3, 4):  # a spare graph, then its own
        assert max(map(error, cycle.vcycle(factor * b, out=out), factor * expected)) < 1e-5


@pytest.mark.gpu
def test_gpu_arrays_pinned_arrays_and_capture():
    problem, b, z = solved_channel(372)
    cycle = Multigrid(problem)
    pinned, out = gonogo.empty_pinned(b.shape, np.float32), gonogo.empty_pinned(b.shape, np.float32)
    pinned[:] = b
    assert error(cycle.vcycle(pinned, out=out), z) < 1e-5
    unaligned = cp.zeros(b.size + 1, np.float32)[1:].reshape(b.shape)
    unaligned[:] = cp.asarray(pinned)
    assert error(cycle.vcycle(unaligned).get(), z) < 1e-5
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        on_gpu, result = cp.zeros(b.shape, np.float32), cp.empty(b.shape, np.float32)
        cycle.vcycle(on_gpu, out=result)
        stream.begin_capture()
        cycle.vcycle(on_gpu, out=result)
        graph = stream.end_capture()
        on_gpu[:] = unaligned
        graph.launch()
        assert error(result.get(), z) < 1e-5


ZERO, ONE = np.zeros((2, 2)), np.ones((2, 2))
SMALL = Poisson(ZERO, ZERO, ONE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Poisson(ZERO, ZERO, -ONE), r"negative.*extra\[0, 0\].*-1"),
        (lambda: Poisson(ZERO * np.nan, ZERO, ONE), "east.*nan"),
        (lambda: Poisson(ONE, ZERO, ONE), "periodic"),
        (lambda: Poisson(ZERO, ZERO, np.ones((2, 3))), "one shape"),
        (lambda: Poisson.from_mask(ZERO), "active"),
        (lambda: Poisson.from_mask(ONE, outlets=["top"]), "'top'"),
        (lambda: Poisson.from_mask(ONE, dx=0), "cell sizes"),
        (lambda: Multigrid([], "cpu"), "at least one"),
        (lambda: Multigrid([SMALL, channel(12, 2)[0]], "cpu"), "one shape"),
        (lambda: Multigrid(SMALL, "tpu"), "'tpu'"),
        (lambda: Multigrid(Poisson(ZERO, ZERO, 1e-40 * ONE), "cpu"), "scale"),
        (lambda: Multigrid(SMALL, "cpu").vcycle(np.ones(4)), r"shape \(2, 2\)"),
        (lambda: Multigrid(SMALL, "cpu").vcycle(ONE, out=ZERO), "float32"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
