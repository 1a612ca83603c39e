from itertools import accumulate

import numpy as np
import pytest

from gonogo import studies
from gonogo.gpu.device import cp
from gonogo.memory.block import ITEMS, METHODS, OPERATIONS, THREADS, BlockKernel
from gonogo.memory.scale import scale
from gonogo.studies import block_reference


def by_hand(words, operation, items, striped):
    """The output and the counters, a thread at a time in Python's integers."""
    output, counters = words.tolist(), [0] * len(words)
    for base in range(0, len(words), THREADS * items):
        places = [
            [base + (t + i * THREADS if striped else t * items + i) for i in range(items)] for t in range(THREADS)
        ]
        held = [[output[place] for place in own] for own in places]
        for t, x in enumerate(held):
            for i in range(items):
                if operation == "custom_operation":
                    x[i] += 666
                    for j in range(30):
                        x[i] = x[i] * x[j % items] % 2**32
                elif operation.startswith("atomics"):
                    slot = t % 32 if "warp" in operation else t
                    counters[base * ("block" not in operation) + slot * items + i] += 666
        values = [value for x in held for value in x]
        values = accumulate(values) if operation == "block_scan" else values
        for place, value in zip(np.ravel(places), values, strict=True):
            output[place] = value % 2**32
    return output, counters


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("items", ITEMS)
def test_the_numpy_reference(operation, items):
    words = block_reference.words(3 * THREADS * items, 0)
    first, others = block_reference.hits(operation, items, 3)
    for striped in (False, True):
        output, counters = by_hand(words, operation, items, striped)
        assert block_reference.stored(words, operation, items, striped).tolist() == output
        assert (666 * np.concatenate([first, others, others])).tolist() == counters
        assert np.count_nonzero(output) / len(output) > 0.4  # or zeros would pass for right


@pytest.mark.gpu
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("items", ITEMS)
def test_block_kernels(operation, items):
    words = block_reference.words(3 * THREADS * items, 1)
    expected = {striped: by_hand(words, operation, items, striped) for striped in (False, True)}
    for method in METHODS:
        output, counters = cp.zeros(len(words), np.uint32), cp.zeros(len(words), np.uint32)
        BlockKernel(method, operation, items)(cp.asarray(words), output, counters)
        assert (output.get().tolist(), counters.get().tolist()) == expected[method == "striped"], method


@pytest.mark.gpu
def test_the_studys_check_sees_one_wrong_word_or_counter():
    case = studies.plan("memory", mib=1).jobs[-1]
    first, second = case.workload.trials()
    target, counters, launches = result = case.build()(cp.asarray(first.inputs[0]))
    assert first.error(result) == 0 < second.error(result)
    assert first.error((target, counters, launches + 1)) > 0
    for wrong, (array, place) in enumerate(((target, -1), (counters, 0), (counters, -1)), start=1):
        array[place] += 1
        assert first.error(result) == wrong


@pytest.mark.gpu
@pytest.mark.parametrize("count", [0, 1, 5, 1024, 4099])
def test_scale(count):
    x = np.arange(count + 1, dtype=np.float32)
    assert np.array_equal(scale(x[1:], 2), 2 * x[1:])
    assert np.array_equal(scale(cp.asarray(x)[1:], -3).get(), -3 * x[1:])
