"""What cuFFT and cuSOLVER keep in a plan or a handle is ready, and serves one stream or graph at a time."""

import numpy as np
import pytest

import gonogo
from gonogo.gpu.device import cp
from tests.dense.systems import assert_solves, system
from tests.gpu.calls import CALLS, captured, delay

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("in_a_graph", [False, True])
def test_a_non_blocking_stream_waits_for_what_planning_left_on_the_default_one(in_a_graph, monkeypatch):
    """cuFFT's tables are late only by microseconds, so the input stands in for them."""
    from nvmath.bindings import cufft

    def planning(*arguments):
        nbytes = make(*arguments)
        with cp.cuda.Stream.null:
            delay(10**9)
            x.data.copy_from_device_async(late.data, x.nbytes)
        return nbytes

    given, stream, make = CALLS["fft"].input(0), cp.cuda.Stream(non_blocking=True), cufft.make_plan_many64
    x, late = cp.zeros(given.shape, given.dtype), cp.asarray(given)
    with stream:
        gonogo.fft.fft(x)  # to load the kernel or to allocate might wait for the whole GPU
    cp.cuda.Device().synchronize()
    gonogo.fft.clear_plans()
    monkeypatch.setattr(cufft, "make_plan_many64", planning)
    if in_a_graph:
        gonogo.fft.fft(x)
        graph, result = captured(stream, lambda: gonogo.fft.fft(x))
        graph.launch(stream)
    else:
        with stream:
            result = gonogo.fft.fft(x)
    cp.cuda.Device().synchronize()
    CALLS["fft"].check(result, given)


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(("name", "trans"), [("Cholesky", 0), ("LU", 0), ("LU", 1), ("LU", 2)])
def test_a_captured_substitution(name, trans, dtype, columns):
    a, b = system(name, 150, dtype, columns)
    solver, on_gpu, stream = getattr(gonogo, name)(a), cp.asarray(b), cp.cuda.Stream()
    graph, x = captured(stream, lambda: solver.solve(on_gpu, trans) if trans else solver.solve(on_gpu))
    graph.launch(stream)
    stream.synchronize()
    assert_solves(a, x.get(), b, trans)


@pytest.mark.parametrize("graphs", [0, 1, 3])
@pytest.mark.parametrize("name", ["Cholesky", "LU"])
def test_substitutions_that_start_together_on_three_streams(name, graphs):
    a, b = system(name, 1000, columns=1)
    solver, on_gpu, expected = getattr(gonogo, name)(a), cp.asarray(b), np.linalg.solve(a, b)
    gate, *streams = (cp.cuda.Stream(non_blocking=True) for _ in range(4))
    cp.cuda.Device().synchronize()
    made = [captured(stream, lambda: solver.solve(on_gpu)) for stream in streams[:graphs]]
    for _ in range(10):
        with gate:
            delay(10**7)
        opened, results = gate.record(), [x for _, x in made]
        for k, stream in enumerate(streams):
            with stream:
                stream.wait_event(opened)
                if k < graphs:
                    made[k][0].launch(stream)
                else:
                    results.append(solver.solve(on_gpu))
        cp.cuda.Device().synchronize()
        assert all(abs(x.get() - expected).max() < 1e-8 * abs(expected).max() for x in results)
