"""The pressure solver on real flows: 3D, periodic axes, stretched cells, and coefficients that change."""

import copyreg
import pickle
from itertools import product

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from gonogo.gpu.device import cp, on_gpu
from gonogo.multigrid import Multigrid, Poisson, reference
from gonogo.multigrid.cpu.cycle import cpu_cycle
from gonogo.multigrid.poisson import coarsenings, statistics_of
from gonogo.multigrid.statistics import SAMPLES, STRIDE
from tests.multigrid.test_solve import assert_solved, both_devices, noise, residual
from tests.multigrid.test_vcycle import error

SIDES = {"z": ("bottom", "top"), "y": ("south", "north"), "x": ("west", "east")}
AWKWARD = [
    (1, 9),
    (9, 1),
    (2, 2),
    (2, 37),
    (37, 2),
    (3, 3, 3),
    (1, 1, 41),
    (41, 1, 1),
    (7, 1, 9),
    (2, 2, 2),
    (2, 19, 1),
]


def names_of(shape):
    return "zyx"[-len(shape) :]


def random_flow(rng, shape, periodic=None):
    """The arguments of `from_mask`."""
    names = names_of(shape)
    periodic = [name for name in names if rng.random() < 0.4] if periodic is None else list(periodic)
    active = rng.random(shape) >= rng.choice([0, 0.1, 0.4])
    fixed = rng.random(shape) < rng.choice([0, 0.02])
    active.flat[:2], fixed.flat[:2] = True, False
    return {
        "active": active,
        "k": rng.uniform(0.2, 5, shape),
        "fixed": fixed,
        "periodic": periodic,
        "outlets": [side for name in names if name not in periodic for side in SIDES[name] if rng.random() < 0.25],
        **{
            f"d{name}": np.exp(rng.choice([0, 1.5]) * np.sin(np.linspace(0, rng.uniform(1, 6), n)))
            * rng.uniform(1, 1.2, n)
            for name, n in zip(names, shape, strict=True)
        },
    }


def random_shape(rng, axes):
    return tuple(rng.integers(2, 60 if axes == 2 else 17, axes).tolist())


def assembled(flow):
    """The finite-volume matrix, face by face."""
    shape, k, fixed = flow["active"].shape, flow["k"], flow["fixed"]
    fluid, names = flow["active"] & ~fixed, names_of(shape)
    widths, number = [flow[f"d{name}"] for name in names], np.arange(fluid.size).reshape(shape)
    entries = []
    for cell, axis, way in product(map(tuple, np.argwhere(fluid).tolist()), range(len(shape)), (-1, 1)):
        area = np.prod([widths[other][cell[other]] for other in range(len(shape)) if other != axis])
        resistance, index = widths[axis][cell[axis]] / (2 * k[cell]), cell[axis] + way
        if names[axis] in flow["periodic"]:
            index %= shape[axis]
        if not 0 <= index < shape[axis]:
            if SIDES[names[axis]][way > 0] in flow["outlets"]:
                entries.append((area / resistance, number[cell], number[cell]))
        elif (beyond := (*cell[:axis], index, *cell[axis + 1 :])) != cell and (fluid[beyond] or fixed[beyond]):
            coupling = area / (resistance + widths[axis][index] / (2 * k[beyond]))
            entries.append((coupling, number[cell], number[cell]))
            if fluid[beyond]:
                entries.append((-coupling, number[cell], number[beyond]))
    values, rows, columns = zip(*entries, strict=True)
    return scipy.sparse.csr_array((values, (rows, columns)), (fluid.size, fluid.size))


def direct_solution(matrix, b):
    """With zero mean, as b is given, on each region whose rows sum to zero. An inactive cell is such a region."""
    regions = connected_components(matrix)[1]
    sealed = np.bincount(regions, matrix.sum(axis=1)) <= 1e-13 * np.bincount(regions, matrix.diagonal())

    def centred(values):
        return values - (sealed * np.bincount(regions, values) / np.bincount(regions))[regions]

    pins = np.zeros(b.size)
    pins[np.unique(regions, return_index=True)[1]] = sealed
    return centred(spsolve((matrix + scipy.sparse.diags_array(pins)).tocsc(), centred(b.ravel()))).reshape(b.shape)


def assert_direct(device, flow):
    problem, b = Poisson.from_mask(**flow), noise(flow["active"].shape)
    x = Multigrid(problem, device).solve(np.where(problem.active, b, np.nan), rtol=1e-11, remove_mean=True).x
    assert error(x, direct_solution(assembled(flow), b)) < 1e-7
    assert not x[flow["fixed"] | ~flow["active"]].any()


def grounded(flow):
    """With enough `extra` that no region is singular, where 50 sweeps would magnify single precision's rounding."""
    problem = Poisson.from_mask(**flow)
    return Poisson.from_couplings(problem.couplings, problem.extra + 0.01 * problem.diagonal)


def assert_cycle(device, problem):
    b = np.where(problem.active, noise(problem.shape), np.nan)
    z = Multigrid(problem, device).vcycle(b)
    assert error(z, reference.vcycle(problem, b)) < 1e-5
    assert not z[~problem.active].any()


@both_devices
@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("seed", range(12))
def test_random_flows(device, axes, seed):
    rng = np.random.default_rng([axes, seed])
    flow = random_flow(rng, random_shape(rng, axes))
    assert_direct(device, flow)
    assert_cycle(device, grounded(flow))


@both_devices
@pytest.mark.parametrize("shape", AWKWARD, ids=str)
def test_every_choice_of_periodic_axes_on_short_and_odd_ones(device, shape):
    rng = np.random.default_rng(shape)
    for periodic in product(*(("", name) for name in names_of(shape))):
        flow = random_flow(rng, shape, "".join(periodic))
        assert_direct(device, flow)
        assert_cycle(device, grounded(flow))


@both_devices
@pytest.mark.parametrize(
    ("shape", "periodic"),
    [((45, 1301), "xy"), ((301, 257), "y"), ((37, 75, 131), ""), ((41, 61, 95), "xyz"), ((48, 40, 64), "xz")],
    ids=str,
)
def test_the_cycle_on_grids_of_many_tiles(device, shape, periodic):
    assert_cycle(device, grounded(random_flow(np.random.default_rng(shape), shape, periodic)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "periodic"), [((91, 203), "xy"), ((33, 701), "y"), ((21, 30, 33), ""), ((29, 27, 31), "xyz")], ids=str
)
def test_every_way_to_share_the_cpu_work(shape, periodic):
    rng = np.random.default_rng(shape)
    flow = random_flow(rng, shape, periodic)
    problems = [
        grounded(flow),
        grounded(flow | {"k": 1.0}),
        Poisson.from_couplings(np.zeros((len(shape), *shape)), rng.random(shape) < 1e-3),
    ]
    coarsening = coarsenings([problems[0].statistics])[1]
    b = np.where([problem.active for problem in problems], noise((3, *shape)), np.nan).astype(np.float32)
    expected = [reference.Cycle(problem.operator, coarsening)(each) for problem, each in zip(problems, b, strict=True)]
    for batch, threads, split in product((1, 3), (1, 2, 7, 16), (False, True)):
        cycle, z = cpu_cycle(coarsening, batch, threads, split), np.empty_like(b[:batch])
        cycle.update([problem.operator for problem in problems[::-1][:batch]])
        cycle(np.full_like(z, np.nan), z)  # nothing may be left of this
        cycle.update([problem.operator for problem in problems[:batch]])
        cycle(b[:batch], z)
        assert max(map(error, z, expected)) < 1e-5


def tanh_widths(n, strength=3):
    return np.diff(np.tanh(strength * np.linspace(-1, 1, n + 1)) / np.tanh(strength)) / 2


@both_devices
@pytest.mark.parametrize(("axes", "sizes"), [(2, (32, 64, 128)), (3, (16, 32, 64))])
def test_a_manufactured_solution_is_second_order_on_a_stretched_grid(device, axes, sizes):
    errors = []
    for n in sizes:
        widths = tanh_widths(n, 1.5)
        *others, x = np.ix_(*[np.cumsum(widths) - widths / 2] * axes)
        exact, volumes = np.cos(np.pi * x / 2) * np.ones((n,) * axes), widths
        for place, width in zip(others, np.ix_(*[widths] * axes), strict=False):
            exact, volumes = exact * np.cos(np.pi * place), volumes * width
        problem = Poisson.from_mask(np.ones(exact.shape), **{f"d{name}": widths for name in names_of(exact.shape)})
        b = np.pi**2 * (axes - 0.75) * exact * volumes
        errors.append(abs(Multigrid(problem, device).solve(b, rtol=1e-10).x - exact).max())
    assert -np.diff(np.log2(errors)) == pytest.approx(2, abs=0.15)


def box(shape, **options):
    return Poisson.from_mask(np.ones(shape), **options)


def shaped(shape, is_fluid, **options):
    centres = ((index + 0.5) / n for index, n in zip(np.indices(shape), shape, strict=True))
    return Poisson.from_mask(is_fluid(*centres), **options)


STRETCHED = {
    "towards the walls": lambda: box((256, 256), dx=tanh_widths(256), dy=tanh_widths(256)),
    "along one axis": lambda: box((96, 200), dx=1 / 200, dy=tanh_widths(96)),
    "wide": lambda: box((128, 128), dx=100),
    "tall": lambda: box((128, 128), dy=100),
    "3D, towards the walls": lambda: box((40, 40, 40), dx=tanh_widths(40), dy=tanh_widths(40), dz=tanh_widths(40)),
    "3D, flat": lambda: box((32, 32, 32), dz=0.02),
    "3D, long": lambda: box((32, 32, 32), dy=50),
    "3D channel": lambda: box((33, 48, 40), dx=0.15, dy=2 * tanh_widths(48, 2), dz=0.1, periodic=["x", "z"]),
    "rough widths": lambda: box((256, 256), dx=10 ** np.random.default_rng(0).uniform(0, 2, 256), dy=10),
    "an elbow": lambda: shaped((256, 256), lambda y, x: (x > 0.8) | (y < 0.2), dx=2 / 256, dy=tanh_widths(256)),
    "a duct between the sampled cells": lambda: shaped((256, 256), lambda y, x: abs(y - 0.53) < 0.01, dx=100),
    "3D, a thin pipe": lambda: shaped((48, 48, 48), lambda z, y, x: np.hypot(y - 0.2, z - 0.2) < 0.07, dx=30),
}


def iterations(solver, problem):
    b = noise(problem.shape) * problem.active
    b -= b[problem.active].mean() * problem.active
    assert_solved(problem, result := solver.solve(b), b)
    return result.iterations


@both_devices
@pytest.mark.parametrize("name", STRETCHED)
def test_stretched_cells_take_few_iterations_however_the_problem_was_built(device, name):
    problem = STRETCHED[name]()
    from_arrays = Poisson.from_couplings([7 * each for each in problem.couplings], 7 * problem.extra)
    assert iterations(Multigrid(problem, device), problem) <= 35
    assert iterations(Multigrid(from_arrays, device), from_arrays) <= 35
    solver = Multigrid(uniform := box(problem.shape), device)
    for each, limit in ((uniform, 9), (problem, 35), (uniform, 9)):
        solver.update(each)
        assert iterations(solver, each) <= limit


@both_devices
@pytest.mark.parametrize("shape", [(64, 90), (20, 24, 30)], ids=str)
def test_members_that_are_stretched_differently_each_take_few_iterations(device, shape):
    problems, b = [box(shape, dx=50), box(shape), box(shape), box(shape, dy=50)], noise((4, *shape))
    solver = Multigrid(problems, device)
    for members in (problems, problems[::-1]):
        solver.update(members)
        result = solver.solve(b)
        assert max(map(residual, members, result.x, b)) <= 1e-8
        assert (result.iterations <= [35, 9, 9, 35]).all()


@both_devices
@pytest.mark.parametrize(
    ("shape", "periodic"),
    [
        ((128, 128), "x"),
        ((65, 127), "xy"),
        ((257, 257), ""),
        ((48, 48, 48), ""),
        ((65,) * 3, ""),
        ((31, 32, 33), "xyz"),
    ],
    ids=str,
)
def test_uniform_cells_take_at_most_nine_iterations(device, shape, periodic):
    problem = box(shape, periodic=list(periodic))
    assert iterations(Multigrid(problem, device), problem) <= 9


@both_devices
def test_extra_in_every_cell_takes_few_iterations(device):
    problem = Poisson.from_couplings(box((256, 256)).couplings, np.full((256, 256), 1e-3))
    assert iterations(Multigrid(problem, device), problem) <= 9


@both_devices
def test_an_update_notices_cells_where_the_statistics_saw_none(device):
    solver = Multigrid(shaped((256, 256), lambda y, x: abs(y - 0.53) < 0.01), device)
    solver.update(problem := box((256, 256), dx=100))
    assert iterations(solver, problem) <= 35


def changing_flows(shape):
    """Walls across x cut the box into rooms."""
    whole, one_wall, two_walls, puddle = np.ones((4, *shape), bool)
    one_wall[..., 7] = two_walls[..., 7] = two_walls[..., 15] = False
    puddle[3:] = puddle[:, 3:] = puddle[..., 3:] = False  # so few cells that the finest level is the coarsest
    return [
        Poisson.from_mask(whole),
        Poisson.from_mask(whole, k=np.random.default_rng(0).uniform(0.5, 2, shape)),
        Poisson.from_mask(one_wall),
        Poisson.from_mask(one_wall, outlets=["east", "west"]),
        Poisson.from_mask(two_walls, outlets=[]),
        Poisson.from_mask(two_walls, periodic="x"),
        Poisson.from_mask(puddle, outlets="west"),
        Poisson.from_mask(one_wall, periodic=["x", "y"]),
        Poisson.from_mask(whole),
    ]


@both_devices
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("shape", [(70, 91), (14, 17, 23)], ids=str)
def test_an_update_equals_a_new_solver(device, batch, shape):
    flows, b = changing_flows(shape), noise((batch, *shape))
    solver = Multigrid(flows[:1] * batch, device)
    for step in range(len(flows)):
        problems = [flows[step - 2 * member] for member in range(batch)]
        solver.update(problems)
        new = Multigrid(problems, device)
        assert max(map(error, solver.vcycle(b), new.vcycle(b))) < 1e-5
        updated, expected = (each.solve(b, rtol=1e-10, remove_mean=True) for each in (solver, new))
        assert updated.iterations == pytest.approx(expected.iterations, abs=1)
        assert max(map(error, updated.x, expected.x)) < 1e-7


@pytest.mark.gpu
@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("shape", [(12, 23), (70, 91), (14, 17, 23)], ids=str)
def test_updates_from_gpu_arrays_keep_their_order_whether_or_not_the_zeros_stay(shape, non_blocking):
    def reweighted(flow, seed):
        arrays = flow.operator * np.random.default_rng(seed).uniform(0.8, 1.2, flow.operator.shape) * 3**seed
        return Poisson.from_couplings(list(cp.asarray(arrays[:-1])), cp.asarray(arrays[-1]))

    flows, b = changing_flows(shape), noise(shape)
    with cp.cuda.Stream(non_blocking=True) if non_blocking else cp.cuda.Stream.null:
        solver, there = Multigrid(reweighted(flows[0], 0)), cp.asarray(b, np.float32)
        for flow in flows:
            *earlier, problem = (reweighted(flow, seed) for seed in range(3))
            assert {each.statistics.pattern for each in earlier} == {problem.statistics.pattern}
            for each in (*earlier, problem):
                solver.update(each)
            z, x = solver.vcycle(there), solver.solve(b, rtol=1e-10, remove_mean=True).x
            assert error(x, Multigrid(problem, "cpu").solve(b, rtol=1e-10, remove_mean=True).x) < 1e-7
            cycle = reference.Cycle(problem.operator.get(), solver._coarsenings[0])
            assert error(z.get(), cycle(b)) < 1e-4


@both_devices
@pytest.mark.parametrize("shape", [(12, 23), (5, 6, 23)], ids=str)
def test_a_region_that_wraps_round_is_one_region(device, shape):
    apart, joined = changing_flows(shape)[4:6]
    b = np.zeros(shape)
    b[..., 2], b[..., 20] = 1, -1
    solver = Multigrid(joined, device)
    assert_solved(joined, solver.solve(b), b)
    solver.update(apart)
    with pytest.raises(ValueError, match="sealed region"):
        solver.solve(b)
    solver.update(joined)
    assert_solved(joined, solver.solve(b), b)


@pytest.mark.slow
def test_the_cpu_finds_regions_only_when_a_coefficient_becomes_zero_or_ceases_to_be(monkeypatch):
    from gonogo.multigrid.cpu import cg

    flows, calls, label_regions = changing_flows((20, 23)), [], cg.label_regions
    solver = Multigrid(flows[0], "cpu")
    solver.solve(noise((20, 23)))
    monkeypatch.setattr(cg, "label_regions", lambda *arguments: calls.append(1) or label_regions(*arguments))
    solver.update(flows[1])
    assert not calls
    solver.update(flows[2])
    assert calls == [1]


@both_devices
def test_as_many_sealed_regions_as_can_be(device):
    east, zero = np.zeros((2, 128, 128))
    east[:, ::2] = 1
    b = noise(east.shape)
    x = Multigrid(Poisson(east, zero, zero), device).solve(b, remove_mean=True).x
    assert x[:, ::2] == pytest.approx((b[:, ::2] - b[:, 1::2]) / 4, abs=1e-6)
    assert x[:, ::2] == pytest.approx(-x[:, 1::2])


@both_devices
def test_a_failed_update_leaves_the_solver_as_it_was(device, monkeypatch):
    problem, b = box((30, 41)), noise((2, 30, 41))
    solver = Multigrid([problem] * 2, device)
    x, z, other = solver.solve(b).x.copy(), solver.vcycle(b).copy(), box((30, 41), dx=30)

    def no_memory(*_):
        raise MemoryError

    monkeypatch.setattr(Multigrid, "_new_cycle", no_memory)
    for bad, kind, message in [
        ([other], ValueError, r"\(2, 30, 41\).*\(1, 30, 41\)"),
        ([box((30, 40))] * 2, ValueError, r"\(2, 30, 40\)"),
        (box((2, 30, 41)), ValueError, r"\(30, 41\).*\(2, 30, 41\)"),
        ([other, box((30, 41), k=1e-40)], ValueError, "scale"),
        ([other, "problem"], ValueError, "Poisson"),
        ([other] * 2, MemoryError, r"\d bytes"),
    ]:
        with pytest.raises(kind, match=message):
            solver.update(bad)
        assert np.array_equal(solver.vcycle(b), z)
        assert error(solver.solve(b).x, x) < 1e-12


@both_devices
@pytest.mark.parametrize("dx", [1, 30])
def test_an_update_with_no_room_for_its_regions_leaves_the_solver_as_it_was(device, dx, monkeypatch):
    solver, b = Multigrid(problem := box((30, 41)), device), noise((30, 41))
    z, before = solver.vcycle(b).copy(), solver.solve(b)

    def no_memory(*_):
        monkeypatch.undo()
        raise MemoryError

    where = "cpu.cg.label_regions" if device == "cpu" else "gpu.cg.GpuPasses.finish_update"
    monkeypatch.setattr(f"gonogo.multigrid.{where}", no_memory)
    with pytest.raises(MemoryError):
        solver.update(shaped(b.shape, lambda y, x: abs(x - 0.5) > 0.1, dx=dx))
    assert np.array_equal(solver.vcycle(b), z)
    assert_solved(problem, after := solver.solve(b), b)
    assert after.iterations == before.iterations


@both_devices
def test_an_absolute_tolerance(device):
    problem, b = box((40, 50)), 1e3 * noise((40, 50))
    solver, size = Multigrid(problem, device), np.linalg.norm(b)
    for rtol in (0, 1e-12):
        loose = solver.solve(b, rtol=rtol, atol=1e-2)
        assert 1e-5 < np.linalg.norm(b - reference.apply(problem, loose.x)) <= 1e-2
    assert solver.solve(b, atol=1e-30).iterations == solver.solve(b).iterations > loose.iterations
    assert solver.solve(b, atol=1.01 * size).iterations == 0
    for atol in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match="atol"):
            solver.solve(b, atol=atol)


@both_devices
def test_a_solution_that_underflows_is_an_error(device):
    b = noise((20, 20))
    with pytest.raises(np.linalg.LinAlgError, match="underflows"):
        Multigrid(box(b.shape, k=1e24), device).solve(1e-300 * b)


@both_devices
def test_fixed_cells_hold_zero_exactly(device):
    fixed, b = np.zeros((2, 4, 9))
    fixed[:, 0], b[:, -1] = 1, 1  # a unit flux runs along each row
    x = Multigrid(box(b.shape, outlets=(), fixed=fixed), device).solve(b, rtol=1e-12).x
    assert not x[:, 0].any()
    assert x == pytest.approx(np.tile(np.arange(9), (4, 1)), abs=1e-10)


def test_widths_and_conductivities_give_the_couplings():
    problem = box((2, 2), dx=[1, 3], dy=[2, 4], k=[[1, 3], [1, 1]])
    assert problem.east == pytest.approx(np.array([[2, 0], [2, 0]]))
    assert problem.north == pytest.approx(np.array([[1 / 3, 9 / 7], [0, 0]]))
    assert problem.extra == pytest.approx(np.array([[0, 4], [0, 8 / 3]]))


ONES = np.ones((3, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Poisson.from_couplings([ONES, ONES.T], ONES), r"one shape.*couplings\[1\].*\(4, 3\)"),
        (lambda: Poisson.from_couplings([ONES], ONES), "two.*three"),
        (lambda: Poisson.from_couplings([ONES] * 3, ONES), r"\(nz, ny, nx\)"),
        (lambda: Poisson.from_couplings([ONES, -ONES], ONES), r"couplings\[1\]\[0, 0\].*-1"),
        (lambda: Poisson.from_couplings([ONES, ONES], np.inf * ONES), r"extra\[0, 0\].*inf"),
        (lambda: box((3, 4), dy=[1, 1]), "dy.*3 widths"),
        (lambda: box((3, 4), dy=[1, 0, 1]), r"positive.*dy\[1\].*0"),
        (lambda: box((3, 4), dx=[1, 1, np.nan, 1]), r"positive.*dx\[2\].*nan"),
        (lambda: box((2, 3, 4), dz=-1), "positive.*dz.*-1"),
        (lambda: box((3, 4), dz=1), "dz.*2D"),
        (lambda: box((3, 4), k=ONES.T), r"\bk\b.*\(3, 4\)"),
        (lambda: box((3, 4), k=0 * ONES), r"k\[0, 0\].*0"),
        (lambda: box((3, 4), fixed=ONES.T), r"fixed.*\(3, 4\)"),
        (lambda: box((3, 4), fixed=ONES), "active"),
        (lambda: box((3, 4), periodic="x", outlets=["west"]), r"west.*\bx\b.*periodic"),
        (lambda: box((2, 3, 4), periodic="z", outlets=["top"]), r"top.*\bz\b.*periodic"),
        (lambda: box((3, 4), periodic="z"), "periodic.*'z'"),
        (lambda: box((3, 4), periodic=True), "periodic.*axes"),
        (lambda: box((2, 2, 2, 2)), "2D.*3D"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(33, 47), (9, 11, 13)], ids=str)
def test_cupy_coefficients_stay_on_the_gpu(shape):
    flow = random_flow(np.random.default_rng(shape), shape)
    expected, b = Poisson.from_mask(**flow), noise(shape)
    x = Multigrid(expected, "cpu").solve(b, rtol=1e-11, remove_mean=True).x
    there = {name: cp.asarray(value) if isinstance(value, np.ndarray) else value for name, value in flow.items()}
    from_arrays = Poisson.from_couplings(list(map(cp.asarray, expected.couplings)), cp.asarray(expected.extra))
    for problem in (Poisson.from_mask(**there), from_arrays):
        assert on_gpu(problem.operator)
        assert np.allclose(problem.operator.get(), expected.operator, rtol=1e-13, atol=0)
        for device in ("gpu", "cpu"):
            assert error(Multigrid(problem, device).solve(b, rtol=1e-11, remove_mean=True).x, x) < 1e-7


def plain_anisotropy(operator):
    grid, planes = operator.shape[1:], []
    live = [axis for axis, n in enumerate(grid) if n > 1]
    strengths = {a: np.log(np.maximum(operator[a], np.roll(operator[a], 1, a))) for a in live}
    for axis, n in enumerate(grid):
        if axis not in live or len(live) < 2:
            planes += [np.nan] * n
            continue
        samples = (2 * (step * np.arange(SAMPLES) % SAMPLES) + 1 for step in (1, STRIDE))
        place = tuple(
            np.arange(n)[:, None] if a == axis else next(samples) * m // (2 * SAMPLES) for a, m in enumerate(grid)
        )
        values = strengths[axis][place] - sum(strengths[a][place] for a in live if a != axis) / (len(live) - 1)
        rows = [np.sort(row[np.isfinite(row)]) for row in values]
        planes += [row[(len(row) - 1) // 2] if len(row) else np.nan for row in rows]
    return np.array(planes)


@both_devices
@pytest.mark.parametrize("shape", [*AWKWARD, (1, 1), (97, 131), (23, 40, 37)], ids=str)
def test_the_statistics_equal_plain_ones(device, shape):
    rng, xp, axes = np.random.default_rng(shape), cp if device == "gpu" else np, range(len(shape))
    for zeros, dtype in ((0, np.float32), (0.3, np.float64), (0.9, np.float64), (1, np.float64)):
        arrays = (
            rng.lognormal(size=(len(shape) + 1, *shape)) * (rng.random((len(shape) + 1, *shape)) >= zeros)
        ).astype(dtype)
        np.moveaxis(arrays[wall := rng.choice(axes)], wall, 0)[-1] = 0
        found, operator = statistics_of(list(xp.asarray(arrays))), arrays.astype(np.float64)
        operator[[axis for axis in axes if shape[axis] == 1]] = 0
        diagonal = operator[-1] + sum(operator[axis] + np.roll(operator[axis], 1, axis) for axis in axes)
        assert found.is_valid and found.operator.tolist() == operator.tolist()
        assert found.lowest == pytest.approx(diagonal.min(where=diagonal > 0, initial=np.inf), 1e-12)
        assert found.highest == pytest.approx(diagonal.max(), 1e-12)
        assert found.periodic == tuple(operator[axis].take(-1, axis).any() for axis in axes)
        with np.errstate(all="ignore"):
            assert found.anisotropy == pytest.approx(plain_anisotropy(operator), abs=1e-4, nan_ok=True)
    for bad in (-1e-300, np.nan, np.inf):
        arrays[:] = 1
        arrays.flat[rng.integers(arrays.size)] = bad
        assert not statistics_of(list(xp.asarray(arrays))).is_valid


def test_a_problem_pickled_with_three_named_arrays_still_loads():
    problem = box((3, 4), dx=2)

    class Earlier:
        def __reduce__(self):
            state = {name: getattr(problem, name) for name in ("east", "north", "extra")}
            return copyreg._reconstructor, (Poisson, object, None), state

    assert np.array_equal(pickle.loads(pickle.dumps(Earlier())).operator, problem.operator)
