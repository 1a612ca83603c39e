"""Memory that queued or captured work uses lives until that work is done, and no longer."""

import copy
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import gonogo
from gonogo.gpu import launch
from gonogo.gpu.device import cp
from gonogo.multigrid import Multigrid
from tests.gpu.calls import CALLS, assert_untouched, bystanders, captured, delay, matrix, problem
from tests.multigrid.test_solve import assert_solved

pytestmark = pytest.mark.gpu
every_call = pytest.mark.parametrize("case", CALLS.values(), ids=CALLS)
THREE = {name: CALLS[name] for name in ("cholesky, prepared", "irfft", "vcycle, float64")}
one_of_each = pytest.mark.parametrize("case", THREE.values(), ids=THREE)


@pytest.fixture(autouse=True)
def pool():
    """Empty, so that bystanders get just what a test has dropped."""
    gc.collect()
    delay(1), bystanders()  # loading a kernel may wait for the GPU
    cp.cuda.Device().synchronize()
    cp.get_default_memory_pool().free_all_blocks()
    return cp.get_default_memory_pool()


@every_call
@pytest.mark.parametrize("queued_on_default", [False, True])
def test_queued_work_outlives_what_the_caller_drops(case, queued_on_default):
    streams = cp.cuda.Stream.null, cp.cuda.Stream(non_blocking=True)
    home, busy = streams[::-1] if queued_on_default else streams
    given = case.input(0)
    with home:
        call, on_gpu = case.make(), cp.asarray(given)
        call(on_gpu)
    home.synchronize()
    with busy:
        call(on_gpu).get()
        delay()
        result = call(on_gpu)
    del call, on_gpu
    with home:
        others = bystanders()
    cp.cuda.Device().synchronize()
    case.check(result, given)
    assert_untouched(others)


@every_call
def test_a_graph_owns_all_that_its_call_touches(case):
    with cp.cuda.Stream(non_blocking=True) as stream:
        call, on_gpu = case.make(), cp.asarray(case.input(0))
        call(on_gpu)
        graph, result = captured(stream, lambda: [call(on_gpu), call(on_gpu)][1])  # noqa: F821
        del call
        gonogo.fft.clear_plans()
        gc.collect()
        others = bystanders()
        for seed in (1, 2):
            on_gpu.set(case.input(seed))
            graph.launch(stream)
            case.check(result, case.input(seed))
        assert_untouched(others)


def test_a_captured_transform_survives_other_lengths_and_runs_beside_its_plan():
    case = CALLS["fft, prime"]
    with cp.cuda.Stream(non_blocking=True) as stream:
        first, second = cp.asarray(case.input(0)), cp.asarray(case.input(1))
        gonogo.fft.fft(first)
        graph, result = captured(stream, lambda: gonogo.fft.fft(first))
        stream.synchronize()
        beside = cp.cuda.Stream(non_blocking=True)
        for _ in range(10):
            delay(10**6)
            beside.wait_event(stream.record())
            graph.launch(beside)
            direct = gonogo.fft.fft(second)
            beside.synchronize()
            case.check(direct, case.input(1))
            case.check(result, case.input(0))
        for n in range(100, 120):
            gonogo.fft.fft(cp.ones(n, np.complex64))
        others = bystanders()
        graph.launch(stream)
        case.check(result, case.input(0))
        assert_untouched(others)


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("name", ["lu", "lu, prepared", "fft, prime", "irfft", "vcycle"])
def test_a_streams_first_call_can_be_captured(name, non_blocking):
    case, stream = CALLS[name], cp.cuda.Stream(non_blocking=non_blocking)
    call, on_gpu = case.make(), cp.asarray(case.input(0))
    gonogo.fft.clear_plans()
    if "fft" in name:
        call(on_gpu)
    cp.cuda.Device().synchronize()
    graph, result = captured(stream, lambda: call(on_gpu))
    graph.launch(stream)
    stream.synchronize()
    case.check(result, case.input(0))
    case.check(call(on_gpu), case.input(0))


def test_a_transform_that_cannot_be_planned_in_a_capture_says_so():
    x = cp.ones(10007, complex)
    gonogo.fft.clear_plans()
    with cp.cuda.Stream() as stream:
        stream.begin_capture()
        with pytest.raises(ValueError, match="once before"):
            gonogo.fft.fft(x)
        with suppress(RuntimeError):  # cuFFT's attempt has spoiled the capture
            stream.end_capture()
    assert gonogo.fft.fft(x)[0].item() == pytest.approx(10007)


def test_a_call_that_waits_refuses_a_capture_and_leaves_it_valid():
    solver, cycle, a = gonogo.LU(matrix("LU")), Multigrid(problem()), cp.asarray(matrix("LU"))
    b, grid = cp.ones(90), cp.ones(problem().shape)
    waiting = [
        lambda: gonogo.LU(a),
        lambda: gonogo.solve(a[None], b),
        solver.prepare,
        lambda: copy.deepcopy(solver),
        lambda: solver.solve(np.ones(90)),
        lambda: gonogo.fft.fft(np.ones(8)),
        lambda: Multigrid(problem()),
        lambda: cycle.solve(grid),
        lambda: cycle.vcycle(np.ones(problem().shape)),
        lambda: gonogo.upload(np.ones(3)),
        lambda: gonogo.download(b),
    ]

    def work():
        for call in waiting:
            with pytest.raises(ValueError, match="captured"):
                call()
        return solver.solve(b)

    solver.solve(b).get()
    graph, x = captured(cp.cuda.Stream(), work)
    graph.launch()
    CALLS["lu"].check(x, np.ones(90))


def settles_at(pool, limit):
    """CUDA tells of a destroyed graph from a thread of its own, a moment later."""
    for _ in range(10):
        cp.cuda.Device().synchronize()
        gc.collect()
        if pool.used_bytes() <= limit:
            return True
        time.sleep(0.05)
    return False


@one_of_each
def test_memory_is_flat_over_graphs_that_are_dropped(case, pool):
    with cp.cuda.Stream(non_blocking=True) as stream:
        call, on_gpu = case.make(), cp.asarray(case.input(0))
        call(on_gpu)
        before, most = pool.used_bytes(), 0
        for _ in range(500):
            captured(stream, lambda: call(on_gpu))[0].launch(stream)
            stream.synchronize()
            most = max(most, pool.used_bytes())
            time.sleep(0.001)  # with every core busy, CUDA's thread would fall over 100 graphs behind
    assert most - before < 200 * on_gpu.nbytes  # with no help from the garbage collector
    assert settles_at(pool, before)


@one_of_each
@pytest.mark.parametrize("on_default", [False, True])
def test_memory_is_flat_over_calls_on_new_arrays(case, on_default, pool):
    from gonogo.gpu import graph

    with cp.cuda.Stream.null if on_default else cp.cuda.Stream(non_blocking=True):
        call, arrays = case.make(), cp.asarray(np.stack([case.input(seed) for seed in range(300)]))
        call(arrays[0])
        before = pool.used_bytes()
        for k in range(10_000):  # each input comes twice in a row, and so gets a graph
            call(arrays[k // 2 % 300])
        for k in (0, 150, 299):
            case.check(call(arrays[k]), case.input(k))
    assert len(graph._graphs) <= graph.MOST_GRAPHS
    assert settles_at(pool, before)


def test_later_arrays_get_graphs_too():
    from gonogo.gpu import graph

    solve, arrays = CALLS["lu, prepared"].make(), cp.ones((2 * graph.MOST_GRAPHS, 90))
    for b in arrays:
        for _ in range(3):
            solve(b)
    cached = {words[0] for _, words in graph._graphs if words}
    assert arrays[-1].data.ptr in cached and arrays[0].data.ptr not in cached


@pytest.mark.parametrize("driver", [12020, 12030])
def test_queued_cycles_each_read_their_own_array(driver, monkeypatch):
    """One graph is updated while its earlier launches wait. Before CUDA 12.3 its edges are the ordinary kind."""
    monkeypatch.setattr(launch, "cuda_version", lambda: driver)
    assert driver >= 12030 or not launch.overlaps()
    case = CALLS["vcycle"]
    call, inputs = case.make(), [cp.asarray(case.input(seed)) for seed in range(6)]
    call(inputs[0])
    delay(10**7)
    for seed, result in enumerate([call(b) for b in inputs]):
        case.check(result, case.input(seed))


@every_call
def test_any_call_can_be_a_threads_first(case):
    call, given = case.make(), case.input(0)
    for argument in (given, cp.asarray(given)) * 2:  # a new thread may get an old one's plans
        with ThreadPoolExecutor(8) as threads:
            for result in threads.map(call, [argument] * 16):
                case.check(result, given)


def test_one_multigrid_serves_several_threads_and_streams():
    case, solver = CALLS["vcycle"], Multigrid(problem())

    def work(seed):
        with cp.cuda.Stream(non_blocking=True) if seed else cp.cuda.Stream.null:
            b = case.input(seed)
            on_gpu = cp.asarray(b)
            delay(10**7)
            for result in [solver.vcycle(on_gpu) for _ in range(20)]:
                case.check(result, b)
            assert_solved(problem(), solver.solve(b.astype(float)), b.astype(float))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


def test_a_pressure_solve_and_a_thread_that_waits_for_the_device_do_not_notice_each_other():
    stop, b = threading.Event(), CALLS["vcycle, float64"].input(0)

    def disturb():
        for n in range(100, 10**6):
            cp.cuda.Device().synchronize()
            if n % 50 == 0:
                assert gonogo.fft.fft(np.ones(n))[0] == pytest.approx(n)
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as threads:
        other = threads.submit(disturb)
        try:
            for _ in range(8):
                assert_solved(problem(), Multigrid(problem()).solve(b), b)
        finally:
            stop.set()
        other.result()
