"""Simple passes over GPU memory: copies that measure bandwidth and check the timer, and an exact comparison."""

from pathlib import Path

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels, blocks

FACTOR = 3
_THREADS, _VECTOR_BYTES = 256, 16
_BLOCKS_PER_SM = 4  # this many are resident at once on every GPU
KERNELS = Kernels(Path(__file__).with_suffix(".cu"), ["copy_vectors", "shuttle", "count_differences"])


def filled(mib: int, seed: int) -> tuple[np.ndarray, Array]:
    """A MiB of random odd words, and an array on the GPU that repeats them `mib` times."""
    pattern = np.random.default_rng(seed).integers(2**32, size=2**18, dtype=np.uint32) | 1
    return pattern, cp.tile(cp.asarray(pattern), mib)


def copy(source: Array, target: Array) -> None:
    count = _vector_count(source, target)
    KERNELS["copy_vectors"]((blocks(count, _THREADS),), (_THREADS,), (source, target, count))


def shuttle(words: Array, spare: Array, round_trips: int) -> None:
    """Moves `words` to `spare` and back, in one launch. Each move multiplies them by FACTOR."""
    grid = _BLOCKS_PER_SM * cp.cuda.Device().attributes["MultiProcessorCount"]
    KERNELS["shuttle"]((grid,), (_THREADS,), (words, spare, _vector_count(words, spare), 2 * round_trips))


def _vector_count(first: Array, second: Array) -> int:
    for array in (first, second):
        aligned = array.flags.c_contiguous and not (array.nbytes % _VECTOR_BYTES or array.data.ptr % _VECTOR_BYTES)
        if not (aligned and array.nbytes == first.nbytes > 0):
            raise ValueError(f"A pass takes two contiguous arrays of one size, in aligned {_VECTOR_BYTES}-byte vectors")
    return first.nbytes // _VECTOR_BYTES


def differences(array: Array, reference: Array) -> int:
    """How many 32-bit words differ from the reference's, which repeats if it is shorter.

    CuPy's own reductions would add twenty seconds of compiling to a first report.
    """
    count, words = cp.zeros(1, np.uint64), array.nbytes // 4
    if words:
        arguments = array, reference, words, reference.nbytes // 4, count
        KERNELS["count_differences"]((blocks(words, _THREADS),), (_THREADS,), arguments)
    return int(count.get()[0])
