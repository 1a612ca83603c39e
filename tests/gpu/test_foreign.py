"""PyTorch's and JAX's GPU arrays, in and out of every call. Neither is a dependency."""

import os
import time

import numpy as np
import pytest

import gonogo
from gonogo.gpu.device import cp
from gonogo.multigrid import Multigrid
from tests.gpu.calls import CALLS, delay, matrix, problem

pytestmark = pytest.mark.gpu
every_call = pytest.mark.parametrize("case", CALLS.values(), ids=CALLS)
in_one_process = pytest.mark.xdist_group("foreign")  # these libraries are slow to start


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    return module


@pytest.fixture
def jax():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip("jax")
    if module.default_backend() != "gpu":
        pytest.skip("this JAX cannot use the GPU")
    return module


@in_one_process
@every_call
def test_a_tensor_comes_back_as_one_ordered_on_its_stream(torch, case):
    call, given = case.make(), case.input(0)
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            values = torch.from_numpy(given).cuda()
            call(values), torch.zeros_like(values).copy_(values)  # loading a kernel may wait
            late = torch.zeros_like(values)
            torch.cuda._sleep(10**7)
            result = call(late.copy_(values))
            assert type(result) is torch.Tensor and result.is_cuda
            case.check(result.cpu().numpy(), given)
            out = torch.zeros_like(result)
            assert call(values, out=out) is out
            case.check(out.cpu().numpy(), given)


@in_one_process
@pytest.mark.parametrize("name", ["lu", "lu, prepared", "irfft", "vcycle, float64"])
def test_a_call_in_pytorchs_graph(torch, name):
    case, graph, stream = CALLS[name], torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        call, values = case.make(), torch.from_numpy(case.input(0)).cuda()
        call(values)
    with torch.cuda.graph(graph, stream=stream):
        result = 2 * call(values)
    values.copy_(torch.from_numpy(case.input(1)))
    graph.replay()
    case.check(result.cpu().numpy() / 2, case.input(1))


@in_one_process
def test_tensors_are_not_copied_and_odd_ones_are_taken_or_refused(torch):
    a = torch.from_numpy(matrix("Cholesky")).cuda()
    solver = gonogo.Cholesky(a, overwrite=True)
    assert np.allclose(np.tril(a.T.cpu().numpy()), np.linalg.cholesky(matrix("Cholesky")))
    z = torch.full((90,), 1 + 2j, dtype=torch.complex128, device="cuda")
    CALLS["cholesky"].check(solver.solve(z.conj()).cpu().numpy(), np.full(90, 1 - 2j))
    assert gonogo.download(z).result().tolist() == [1 + 2j] * 90
    assert type(solver.solve(z.cpu())) is np.ndarray
    with pytest.raises(ValueError, match="same kind"):
        solver.solve(z, out=cp.empty(90, complex))
    with pytest.raises(ValueError, match="gradients"):
        solver.solve(z.requires_grad_())

    b = torch.from_numpy(CALLS["vcycle, float64"].input(0)).cuda()
    first = Multigrid(problem()).solve(b)
    assert type(first.x) is torch.Tensor and first.residual <= 1e-8
    assert Multigrid(problem()).solve(b, first.x, rtol=1e-7).iterations == 0


@in_one_process
@every_call
def test_a_jax_array_comes_back_as_one(jax, case):
    given = case.input(0)
    result = case.make()(jax.numpy.asarray(given))
    assert isinstance(result, jax.Array) and [device.platform for device in result.devices()] == ["gpu"]
    case.check(np.asarray(result), given)
    case.check(np.asarray(2 * result) / 2, given)


@in_one_process
@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize("shape", [(9, 9), (2, 9, 9)])
def test_solve_slogdet_and_lower_give_the_matrixs_kind(request, library, shape):
    module, a = request.getfixturevalue(library), np.broadcast_to(matrix("Cholesky")[:9, :9], shape).astype("f")
    given = module.from_numpy(a).cuda() if library == "torch" else module.numpy.asarray(a)
    solver = gonogo.Cholesky(given)
    results = gonogo.solve(given, given), solver.lower(), *solver.slogdet()
    for result, expected in zip(results, (np.eye(9), np.linalg.cholesky(a), *np.linalg.slogdet(a)), strict=True):
        assert type(result) is type(given) and np.allclose(result.tolist(), expected, atol=1e-4)


@in_one_process
def test_jax_arrays_are_never_changed_or_rounded(jax):
    a = jax.numpy.asarray(matrix("Cholesky"))
    solver = gonogo.Cholesky(a, overwrite=True)
    assert np.array_equal(cp.from_dlpack(a).get(), matrix("Cholesky").astype(np.float32))
    with pytest.raises(ValueError, match="changed"):
        solver.solve(a, out=a)
    with pytest.raises(ValueError, match=r"jax\.jit"):
        jax.jit(solver.solve)(a)
    assert Multigrid(problem()).solve(jax.numpy.ones(problem().shape)).x.dtype == np.float64


@in_one_process
def test_an_input_that_jax_drops_lives_until_the_call_has_run(jax):
    case = CALLS["fft"]
    call, given = case.make(), case.input(0)
    values = jax.numpy.asarray(given)
    call(values), values * 0, delay(1)
    values = (values + 0).block_until_ready()
    delay()
    result = call(values)
    del values
    others = [jax.numpy.asarray(0 * given).block_until_ready() for _ in range(8)]
    case.check(np.asarray(result), given)
    assert not any(np.asarray(other).any() for other in others)


@in_one_process
def test_a_result_that_jax_has_yet_to_read_is_not_given_away(jax):
    case, square = CALLS["fft"], jax.numpy.eye(4096)

    @jax.jit
    def slowly_read(y, m):
        for _ in range(40):
            m = jax.numpy.matmul(m, m, precision="highest")
        return y * m[0, 0]

    call, given = case.make(), case.input(0)
    values, zeros = jax.numpy.asarray(given), jax.numpy.asarray(0 * given)
    slowly_read(call(values), square).block_until_ready()
    late = slowly_read(call(values), square)
    time.sleep(0.02)  # JAX has queued its work
    others = [call(zeros) for _ in range(4)], [cp.zeros(given.shape, given.dtype) for _ in range(8)]
    case.check(np.asarray(late), given)
    del others
