"""Compares arrays on the GPU, bit for bit. Checks then need no long download."""

from pathlib import Path

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels, blocks

_THREADS = 256
KERNELS = Kernels(Path(__file__).with_suffix(".cu"), ["count_differences"])


def differences(array: Array, reference: Array) -> int:
    """How many 32-bit words differ from the reference's, which repeats if it is shorter.

    CuPy's own reductions would add twenty seconds of compiling to a first report.
    """
    count, words = cp.zeros(1, np.uint64), array.nbytes // 4
    if words:
        arguments = array, reference, words, reference.nbytes // 4, count
        KERNELS["count_differences"]((blocks(words, _THREADS),), (_THREADS,), arguments)
    return int(count.get()[0])
