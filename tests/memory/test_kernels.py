from itertools import accumulate

import numpy as np
import pytest

from gonogo.gpu.device import cp
from gonogo.memory import passes
from gonogo.memory.block import CHOICES, ITEMS, METHODS, OPERATIONS, SHARED_BYTES, BlockKernels, Choice
from gonogo.memory.scale import scale
from gonogo.studies.memory import reference
from tests.gpu.test_compiling import compile_for

TYPES = ("uint32", "int32", "uint64", "int64", "float32", "float64")
# Every method, operation and number of items appears, in a sixth of the kernels.
SOME = [Choice(m, OPERATIONS[(4 * i + j) % 6], n) for i, m in enumerate(METHODS) for j, n in enumerate(ITEMS)]
LAYOUTS = [("uint64", 96, 1999), ("float32", 32, 777), ("float64", 1024, 9001), ("int32", 160, 77)]


def by_hand(source, operation, threads, items, striped):
    """The output and the atomics on each counter, a thread at a time: in Python's integers, or one float at a time."""
    floating, count = source.dtype.kind == "f", len(source)
    modulus = 256**source.itemsize
    output, hits = list(source) if floating else source.tolist(), [0] * count
    for base in range(0, count, threads * items):
        places = [
            [base + (t + i * threads if striped else t * items + i) for i in range(items)] for t in range(threads)
        ]
        held = [[output[p] if p < count else int(operation != "block_scan") for p in own] for own in places]
        for t, x in enumerate(held):
            loaded = list(x)
            for i in range(items):
                if operation == "custom_operation":
                    x[i] += 666
                    for j in range(30):
                        x[i] = x[i] * loaded[j % items] if floating else x[i] * x[j % items] % modulus
                elif operation.startswith("atomics") and base + t * items + i < count:
                    slot = t % 32 if "warp" in operation else t
                    hits[base * ("block" not in operation) + slot * items + i] += 1
        values = [value for x in held for value in x]
        if operation == "block_scan":  # Python's floats are no narrower, so a sum that rounded would show
            values = accumulate(map(float, values) if floating else values)
        for place, value in zip(np.ravel(places), values, strict=True):
            if place < count:
                output[place] = value if floating else value % modulus
    return (output if floating else np.array(output, f"u{source.itemsize}").view(source.dtype).tolist()), hits


def plain_number(value):
    return value.item() if isinstance(value, np.generic) else value


@pytest.mark.parametrize(("dtype", "factor"), [("uint32", -1), ("int32", 2**31), ("int64", 0.5), ("int64", np.nan)])
def test_scale_refuses_a_factor_that_integers_cannot_hold(dtype, factor):
    with pytest.raises(ValueError, match=f"{dtype}.*scale"):
        scale(np.ones(3, dtype), factor)


@pytest.mark.parametrize(("dtype", "threads", "count"), [*LAYOUTS, ("int64", 736, 1)])
@pytest.mark.slow
def test_other_layouts_compile(dtype, threads, count):
    """736 threads make the largest tile of 64-bit items that fits."""
    kernels = BlockKernels(count, dtype, threads, SOME)
    assert len(kernels.kernels.names) == len(SOME) - 2 * (threads == 1024)
    compile_for(kernels.kernels, kernels.kernels.names, "sm_90")


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "threads", "count"), [("uint32", 256, 4096), *LAYOUTS])
def test_block_kernels(dtype, threads, count):
    choices = CHOICES if dtype == "uint32" else SOME
    kernels, source = BlockKernels(count, dtype, threads, choices), reference.elements(count, dtype, 1)
    expected = {}
    for choice in (choice for choice in choices if kernels.shared_bytes(choice) <= SHARED_BYTES):
        key = choice.operation, threads, choice.items, choice.method == "striped"
        output, hits = expected[key] = expected.get(key) or by_hand(source, *key)
        target, counters = cp.zeros(count + 9, dtype), cp.zeros(count + 9, dtype)
        kernels.launch(choice, cp.asarray(source), target, counters, 5)
        assert target.get().tolist() == [*map(plain_number, output), *[0] * 9], choice
        assert counters.get().tolist() == [5 * n for n in hits] + [0] * 9, choice


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TYPES)
def test_scale(dtype):
    for count in (0, 1, 5, 1024, 4099):
        x, factor = np.arange(count + 1, dtype=dtype), 3 if dtype.startswith("u") else -3
        assert np.array_equal(scale(x[1:], 2), 2 * x[1:])
        assert np.array_equal(scale(cp.asarray(x)[1:], factor).get(), factor * x[1:])


@pytest.mark.gpu
def test_passes():
    words = np.random.default_rng(0).integers(2**32, size=2**22 + 4, dtype=np.uint32)
    moved, spare = cp.asarray(words), cp.zeros(len(words), np.uint32)
    passes.copy(moved, spare)
    assert np.array_equal(spare.get(), words)
    passes.shuttle(moved, spare, 2)
    assert np.array_equal(moved.get(), 81 * words)
