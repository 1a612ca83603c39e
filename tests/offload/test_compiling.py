"""Every ufunc's kernel compiles for each kind of number that it is offered for. NVRTC needs no GPU for that."""

import numpy as np
import pytest

from gonogo.offload.device import KERNELS, Operand, elementwise_name, reduction_name
from gonogo.offload.operations import reducing, ufuncs
from tests.gpu.test_compiling import compile_for

TYPES = {"b": "?", "i": "b", "u": "L", "f": "fd", "c": "F"}


def instances():
    for name, (kinds, _) in ufuncs.KERNELS.items():
        count = {"where": 3, "copy": 1, "xlogy": 2}.get(name) or getattr(getattr(np, name, None), "nin", 1)
        for dtype in (np.dtype(char) for kind in kinds for char in TYPES[kind]):
            array, mask = Operand(dtype, dtype), Operand(np.dtype(bool), dtype)
            yield elementwise_name(name, 1, 1, array, [mask, Operand(dtype), array][-count:])
    double = Operand(np.dtype(float), np.dtype(np.int16))
    yield elementwise_name("negative", 2**31, 3, double, [double])
    yield reduction_name("add", 2**31, 2, 2, 1, double)
    for ufunc, kinds in reducing.REDUCIBLE.items():
        for dtype in (np.dtype(char) for kind in kinds for char in TYPES[kind]):
            yield reduction_name(ufunc.__name__, 1, 1, 1, 32, Operand(dtype, dtype))


@pytest.mark.slow
def test_the_loops_compile(request):
    for architecture in request.config.getoption("--architectures").split(","):
        compile_for(KERNELS, list(instances()), architecture)
