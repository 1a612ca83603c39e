import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gonogo
from gonogo.fft import plans
from gonogo.gpu.device import cp

gpu = pytest.mark.gpu


def signal(shape, dtype):
    values = np.random.default_rng(0).normal(size=(*shape, 2)) @ [9, 9j]
    return (values if "complex" in dtype else values.real).astype(dtype)


def assert_like_numpy(name, x, result, *arguments):
    expected = getattr(np.fft, name)(x.astype(np.promote_types(x.dtype, float)), *arguments)
    assert (result.shape, result.dtype) == (expected.shape, getattr(np.fft, name)(x, *arguments).dtype)
    assert np.linalg.norm(result - expected) <= 20 * np.finfo(result.dtype).eps * np.linalg.norm(expected)


@gpu
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "fft2", "ifft2"])
@given(data=st.data())
def test_agrees_with_numpy(name, data):
    shape = data.draw(st.lists(st.sampled_from([2, 5, 6, 10, 16]), min_size=1 + name.endswith("2"), max_size=3))
    types = ["float32", "float64", "int64"] + ["complex64", "complex128"] * (name != "rfft")
    x = signal(shape, data.draw(st.sampled_from(types))).copy(data.draw(st.sampled_from("CF")))
    axes, lengths = data.draw(st.permutations(range(len(shape)))), st.sampled_from([1, 2, 5, 12])
    if name.endswith("2"):
        arguments = [data.draw(st.none() | st.tuples(lengths, lengths)), axes[:2]]
    else:
        arguments = [data.draw(st.none() | lengths), axes[0]]
    arguments.append(data.draw(st.sampled_from([None, "backward", "ortho", "forward"])))
    transform, on_gpu = getattr(gonogo.fft, name), cp.asarray(x)
    assert_like_numpy(name, x, transform(x, *arguments), *arguments)
    assert_like_numpy(name, x[::-1], transform(on_gpu[::-1], *arguments).get(), *arguments)
    assert_like_numpy(name, x, transform(on_gpu, *arguments).get(), *arguments)
    assert np.array_equal(on_gpu.get(), x)


@gpu
@pytest.mark.parametrize("n", [1009, 4096, 2**17])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_long_unaligned_input_is_left_intact(name, n):
    x = signal((n + 2,), "float32" if name == "rfft" else "complex64")
    on_gpu = cp.asarray(x)
    assert_like_numpy(name, x[1:], getattr(gonogo.fft, name)(on_gpu[1:]).get())
    assert np.array_equal(on_gpu.get(), x)


@gpu
def test_out_and_earlier_results():
    x = signal((64,), "complex64")
    first, out, on_gpu = gonogo.fft.fft(x), gonogo.empty_pinned(64, np.complex64), cp.asarray(x)
    assert gonogo.fft.fft(-x, out=out) is out
    assert gonogo.fft.fft(on_gpu, out=on_gpu) is on_gpu
    for result in (first, -out, on_gpu.get()):
        assert_like_numpy("fft", x, result)
    assert gonogo.fft.fft(np.ones((0, 4))).shape == (0, 4)


@gpu
def test_plans_are_reused_and_bounded():
    gonogo.fft.clear_plans()
    for transform in (gonogo.fft.fft, gonogo.fft.ifft, gonogo.fft.fft):
        transform(np.ones(64))
    assert plans._kept_plan.cache_info().misses == 1
    for batch in range(2, 40):
        gonogo.fft.fft(np.ones((batch, 64)))
    assert plans._kept_plan.cache_info().currsize == plans.KEPT


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gonogo.fft.fft([]), "at least one point"),
        (lambda: gonogo.fft.fft([1], norm="unit"), "'unit'"),
        (lambda: gonogo.fft.fft2([1, 2]), "out of bounds"),
        (lambda: gonogo.fft.rfft([1j]), "real input"),
        (lambda: gonogo.fft.fft([1, 2], out=np.empty(2)), "complex128"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
