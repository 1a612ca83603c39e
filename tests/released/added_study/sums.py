"""Does a running sum pay on the GPU?"""

from collections.abc import Iterator, Sequence

import numpy as np

from gonogo.gpu.device import cp
from gonogo.harness.case import Case, Trial, Workload
from gonogo.harness.placement import CPU, HOST, RESIDENT
from gonogo.studies import parameters
from gonogo.studies.checks import relative_max

PARAMETERS = {"sizes": parameters.wholes(1)}


def jobs(quick: bool, sizes: Sequence[int] | None = None) -> Iterator[Case]:
    for n in sizes or ([2**12, 2**16] if quick else [2**12, 2**16, 2**20, 2**24]):
        yield from _cases(n)


def _cases(n: int) -> Iterator[Case]:
    def trials() -> list[Trial]:
        inputs = np.random.default_rng(0).random((2, n))
        return [Trial((x,), relative_max(x.cumsum(dtype=np.longdouble)), n * 2**-52) for x in inputs]

    work = Workload("cumsum", "float64", {"n": n}, trials, flops=n, bytes=16 * n)
    for placement in (HOST, RESIDENT):
        yield work.case("cupy", placement, lambda: cp.cumsum)
    yield work.case("numpy_serial", CPU, lambda: np.cumsum)
