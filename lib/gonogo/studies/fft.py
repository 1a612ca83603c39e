"""When does a transform pay, counting plans and transfers?"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import scipy.fft

from gonogo.fft.layout import LARGEST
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

_LINES, _PLANES = ("fft", "ifft", "rfft", "irfft", "fft_cold"), ("fft2", "fft2_roundtrip")
PARAMETERS = {
    "sizes": parameters.wholes(2),
    "sides": parameters.wholes(2),
    "shapes": parameters.shapes,
    "transforms": parameters.some_of(*_LINES, *_PLANES),
    "dtype": parameters.one_of("complex64", "complex128", "float32", "float64"),
    "seed": parameters.whole(0),
}
_CALLS = {"fft_cold": ("fft",), "fft_prime": ("fft",), "fft2_roundtrip": ("fft2", "ifft2")}
_LARGEST_COLD = 2**20
_PRIMES = (1021, 65521, 1048573)  # the largest below 2¹⁰, 2¹⁶ and 2²⁰
_BATCH, _BATCHED = 64, (2**10, 2**14)
_PAGE_FAULTS = 2**21  # bytes from which a new result array may cost the CPU rival much of its time

Shape = tuple[int, ...]


def jobs(
    quick: bool,
    sizes: Sequence[int] | None = None,
    sides: Sequence[int] | None = None,
    shapes: Sequence[Sequence[int]] | None = None,
    transforms: Sequence[str] | None = None,
    dtype: str = "complex64",
    seed: int = 0,
) -> Iterator[Case | Exhibit]:
    dtype = np.promote_types(dtype, np.complex64).name  # a real type names the precision
    chosen: list[tuple[str, Shape]]
    if sizes or sides or shapes:  # whoever sets any of these wants no more than those
        chosen = [(name, (n,)) for name in _LINES for n in sizes or ()]
        chosen += [(name, (n, n)) for name in _PLANES for n in sides or ()]
        chosen += [(name, _folded(name, shape)) for name in transforms or ["fft"] for shape in shapes or ()]
    else:
        chosen = _defaults(quick)
    chosen = [(name, shape) for name, shape in dict.fromkeys(chosen) if not transforms or name in transforms]
    if not chosen:
        raise ValueError("None of these transforms applies: sizes are for the 1D ones, and sides for the 2D ones")
    for name, shape in chosen:
        yield from _cases(name, shape, dtype, seed)
    if lengths := sorted(shape[0] for name, shape in chosen if name == "fft" and len(shape) == 1):
        yield Exhibit("phases", lambda: [_phases(n, dtype, seed) for n in lengths], "fft")


def _defaults(quick: bool) -> list[tuple[str, Shape]]:
    lengths = [2**k for k in (range(10, 19, 4) if quick else range(10, 23, 2))]
    sides = [2**k for k in (range(6, 11, 2) if quick else range(6, 13))]
    return [
        *((name, (n,)) for name in _LINES for n in lengths if name != "fft_cold" or n <= _LARGEST_COLD),
        *(("fft_prime", (n,)) for n in _PRIMES[: 1 if quick else None]),
        *(("fft", (_BATCH, n)) for n in _BATCHED[: 1 if quick else None]),
        *((name, (n, n)) for name in _PLANES for n in sides),
    ]


def _rank(name: str) -> int:
    return 2 if name in _PLANES else 1


def _folded(name: str, shape: Sequence[int]) -> Shape:
    """A user's shape, with the axes before the transformed ones as one batch."""
    text, rank = "x".join(map(str, shape)), _rank(name)
    if len(shape) < rank or min(shape[-rank:]) < 2:
        raise ValueError(f"{name} needs {('a last axis', 'two last axes')[rank - 1]} of 2 or more, which {text} lacks")
    if math.prod(shape) > LARGEST:
        raise ValueError(f"The shape {text} has {math.prod(shape)} points, and the limit is {LARGEST}")
    batch = math.prod(shape[:-rank])
    return (*[batch] * (batch > 1), *shape[-rank:])


def _trial(name: str, shape: Shape, dtype: str, seed: int, variant: int) -> Trial:
    x = uniform(shape, np.finfo(dtype).dtype.name if "rfft" in name else dtype, seed, variant)
    if name == "irfft":
        x = scipy.fft.rfft(x)
    reference = widen(x)
    for call in _CALLS.get(name, (name,)):
        reference = IMPLEMENTATIONS["scipy"](call, shape, False)(reference)
    points = math.prod(shape[-_rank(name) :])
    return Trial((x,), relative_l2(reference), 2 * math.log2(points) * float(np.finfo(dtype).eps))


def _cases(name: str, shape: Shape, dtype: str, seed: int) -> Iterator[Case]:
    calls, n, item = _CALLS.get(name, (name,)), shape[-1], np.dtype(dtype).itemsize
    points, batch = math.prod(shape[-_rank(name) :]), math.prod(shape[: -_rank(name)])
    params = {"n": n} | ({"rows": shape[-2]} if name in _PLANES and shape[-2] != n else {})
    params |= {"batch": batch} if batch > 1 else {}
    one_call = n * item // 2 + (n // 2 + 1) * item if "rfft" in name else 2 * points * item
    work = Workload(
        name,
        dtype,
        params,
        lambda: [_trial(name, shape, dtype, seed, variant) for variant in (0, 1)],
        flops=round((2.5 if "rfft" in name else 5) * points * math.log2(points)) * batch * len(calls),
        bytes=one_call * batch * len(calls),
        steps=len(calls),
        upstream=upstream.eigen(name, params),
    )

    def steps(impl: str) -> list[Step]:
        return [IMPLEMENTATIONS[impl](call, shape, name == "fft_cold") for call in calls]

    for placement in (HOST, PINNED, RESIDENT):
        for impl, library in LIBRARIES.items():
            yield work.case(impl, placement, partial(steps, impl), library)
    yield from work.on_cpu("scipy", partial(steps, "scipy"))
    if "rfft" not in name and batch * points * item >= _PAGE_FAULTS:
        yield work.case("scipy_inplace", CPU, partial(scipy_in_place, calls, shape, dtype))


def _phases(n: int, dtype: str, seed: int) -> dict[str, float]:
    """The three parts of a transform from the host, each timed with its own wait."""
    trial = _trial("fft", (n,), dtype, seed, 0)
    up = waited(partial(upload, trial.inputs[0]))
    transform = waited(partial(fft, up()))
    down = partial(to_host, transform())
    insist(trial, down())
    calls: dict[str, Step] = {"upload": up, "transform": transform, "download": down}
    return {"n": n} | {name: round(typical_us(call), 2) for name, call in calls.items()}
