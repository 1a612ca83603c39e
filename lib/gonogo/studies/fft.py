"""When does a transform pay, counting plans and transfers?"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import scipy.fft

from gonogo.fft.transforms import fft
from gonogo.gpu.transfer import to_host, upload
from gonogo.harness.case import Case, Exhibit, Trial, Workload
from gonogo.harness.clocks import typical_us, waited
from gonogo.harness.placement import CPU, HOST, PINNED, RESIDENT, Step
from gonogo.studies import parameters, upstream
from gonogo.studies.checks import insist, relative_l2, widen
from gonogo.studies.peers.fft import IMPLEMENTATIONS, scipy_in_place
from gonogo.studies.peers.libraries import LIBRARIES
from gonogo.studies.systems import uniform

PARAMETERS = {
    "sizes": parameters.wholes(2),
    "sides": parameters.wholes(2),
    "dtype": parameters.one_of("complex64", "complex128", "float32", "float64"),
    "seed": parameters.whole(0),
}
_CALLS = {"fft_cold": ("fft",), "fft2_roundtrip": ("fft2", "ifft2")}
_LARGEST_COLD = 2**20
_PAGE_FAULTS = 2**21  # bytes from which a new result array may cost the CPU rival much of its time


def jobs(
    quick: bool,
    sizes: Sequence[int] | None = None,
    sides: Sequence[int] | None = None,
    dtype: str = "complex64",
    seed: int = 0,
) -> Iterator[Case | Exhibit]:
    dtype = np.promote_types(dtype, np.complex64).name  # a real type names the precision
    # Whoever sets only the lengths, or only the sides, wants no more than those.
    lengths = sizes or ([] if sides else [2**k for k in (range(10, 19, 4) if quick else range(10, 23, 2))])
    squares = sides or ([] if sizes else [2**k for k in (range(6, 11, 2) if quick else range(6, 13))])
    for name in ("fft", "ifft", "rfft", "irfft", "fft_cold"):
        for n in lengths:
            if name != "fft_cold" or sizes or n <= _LARGEST_COLD:
                yield from _cases(name, n, dtype, seed)
    for name in ("fft2", "fft2_roundtrip"):
        for n in squares:
            yield from _cases(name, n, dtype, seed)
    if lengths:
        yield Exhibit("phases", lambda: [_phases(n, dtype, seed) for n in lengths], "fft")


def _shape(name: str, n: int) -> tuple[int, ...]:
    return (n, n) if name.startswith("fft2") else (n,)


def _trial(name: str, n: int, dtype: str, seed: int, variant: int) -> Trial:
    shape = _shape(name, n)
    x = uniform(shape, np.finfo(dtype).dtype.name if "rfft" in name else dtype, seed, variant)
    if name == "irfft":
        x = scipy.fft.rfft(x)
    reference = widen(x)
    for call in _CALLS.get(name, (name,)):
        reference = IMPLEMENTATIONS["scipy"](call, n, False)(reference)
    return Trial((x,), relative_l2(reference), 2 * math.log2(math.prod(shape)) * float(np.finfo(dtype).eps))


def _cases(name: str, n: int, dtype: str, seed: int) -> Iterator[Case]:
    calls = _CALLS.get(name, (name,))
    points, item = math.prod(_shape(name, n)), np.dtype(dtype).itemsize
    one_call = n * item // 2 + (n // 2 + 1) * item if "rfft" in name else 2 * points * item
    work = Workload(
        name,
        dtype,
        {"n": n},
        lambda: [_trial(name, n, dtype, seed, variant) for variant in (0, 1)],
        flops=round((2.5 if "rfft" in name else 5) * points * math.log2(points)) * len(calls),
        bytes=one_call * len(calls),
        steps=len(calls),
        upstream=upstream.eigen(name, {"n": n}),
    )

    def steps(impl: str) -> list[Step]:
        return [IMPLEMENTATIONS[impl](call, n, name == "fft_cold") for call in calls]

    for placement in (HOST, PINNED, RESIDENT):
        for impl, library in LIBRARIES.items():
            yield work.case(impl, placement, partial(steps, impl), library)
    yield from work.on_cpu("scipy", partial(steps, "scipy"))
    if "rfft" not in name and points * item >= _PAGE_FAULTS:
        yield work.case("scipy_inplace", CPU, partial(scipy_in_place, calls, _shape(name, n), dtype))


def _phases(n: int, dtype: str, seed: int) -> dict[str, float]:
    """The three parts of gonogo's `fft` from the host, each timed with its own wait."""
    trial = _trial("fft", n, dtype, seed, 0)
    up = waited(partial(upload, trial.inputs[0]))
    transform = waited(partial(fft, up()))
    down = partial(to_host, transform())
    insist(trial, down())
    calls: dict[str, Step] = {"upload": up, "transform": transform, "download": down}
    return {"n": n} | {name: round(typical_us(call), 2) for name, call in calls.items()}
