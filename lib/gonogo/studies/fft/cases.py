"""1D, 2D and 3D transforms, with plans that are reused and with a new one in each call."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import scipy.fft

from gonogo.fft.layout import LARGEST
from gonogo.fft.transforms import fft
from gonogo.gpu.transfer import to_host, upload
from gonogo.harness import threads
from gonogo.harness.case import Case, Exhibit, Implementation, Size, Trial, Workload
from gonogo.harness.clocks import typical_us, waited
from gonogo.harness.placement import CPU, HOST, PINNED, RESIDENT, Step
from gonogo.harness.worker import shared_array
from gonogo.studies import peers
from gonogo.studies.checks import relative_l2, widen
from gonogo.studies.fft import TRANSFORMS_1D, TRANSFORMS_2D, rank_of
from gonogo.studies.fft.fftw import FFTW, Transform, could_win
from gonogo.studies.fft.peers import IMPLEMENTATIONS, by_fftw, by_mkl, scipy_in_place
from gonogo.studies.peers import ON_GPU
from gonogo.studies.rivals.mkl import MKL
from gonogo.studies.systems import uniform

_LENGTHS, _SIDES = [2**k for k in range(10, 23, 2)], [2**k for k in range(6, 13)]
# Each workload's title, and its benchmark in Eigen's suite.
_WORKLOADS = {
    "fft": ("A 1D Fourier transform", "GpuFFT_1D_C2C_Fwd"),
    "ifft": ("An inverse 1D transform", "GpuFFT_1D_C2C_Inv"),
    "rfft": ("A real 1D transform", "GpuFFT_1D_R2C_Fwd"),
    "irfft": ("An inverse real 1D transform", "GpuFFT_1D_C2R_Inv"),
    "fft_cold": ("A 1D transform with a new plan", "GpuFFT_1D_ColdStart"),
    "fft_prime": ("A 1D transform of prime length", ""),
    "fft2": ("A 2D Fourier transform", "GpuFFT_2D_C2C_Fwd"),
    "fft2_roundtrip": ("A 2D transform and its inverse", "GpuFFT_2D_C2C_Roundtrip"),
    "rfft2": ("A real 2D transform", ""),
    "rfftn": ("A real 3D transform", ""),
}
_CALLS = {"fft_cold": ("fft",), "fft_prime": ("fft",), "fft2_roundtrip": ("fft2", "ifft2")}
_LARGEST_COLD = 2**20
_PRIMES = (1021, 65521, 1048573)  # the largest below 2¹⁰, 2¹⁶ and 2²⁰
_REAL_SIDES = {"rfft2": (256, 1024, 4096), "rfftn": (64, 128, 256)}
_BATCH, _BATCHED = 64, (2**10, 2**14)
_ALL_THREADS_POINTS = 2**18  # from here fewer threads are far behind, and not worth the time that FFTW takes to plan
_PAGE_FAULT_BYTES = 2**21  # from this size a new result array may cost the CPU rival much of its time

Shape = tuple[int, ...]


def jobs(
    quick: bool,
    sizes: Sequence[int] | None = None,
    sides: Sequence[int] | None = None,
    shapes: Sequence[Sequence[int]] | None = None,
    transforms: Sequence[str] | None = None,
    dtype: str = "complex64",
    seed: int = 0,
    planning_s: float = 60,
) -> Iterator[Case | Exhibit]:
    dtype = np.promote_types(dtype, np.complex64).name  # a real type names the precision
    chosen: list[tuple[str, Shape]]
    if sizes or sides or shapes:  # setting any of these leaves the defaults out
        chosen = [(name, (n,)) for name in TRANSFORMS_1D for n in sizes or ()]
        chosen += [(name, (n, n)) for name in TRANSFORMS_2D for n in sides or ()]
        chosen += [(name, _batched_shape(name, shape)) for name in transforms or ["fft"] for shape in shapes or ()]
    else:
        chosen = _defaults(quick)
    chosen = [(name, shape) for name, shape in dict.fromkeys(chosen) if not transforms or name in transforms]
    if not chosen:
        raise ValueError("None of these transforms applies: sizes are for 1D, sides for 2D, and shapes for any")
    for name, shape in chosen:
        yield from _cases(name, shape, dtype, seed, planning_s)
    if lengths := sorted(shape[0] for name, shape in chosen if name == "fft" and len(shape) == 1):
        yield Exhibit("phases", lambda: [_phases(n, dtype, seed) for n in lengths], "fft")


def _defaults(quick: bool) -> list[tuple[str, Shape]]:
    lengths, sides = (_LENGTHS[:5:2], _SIDES[:5:2]) if quick else (_LENGTHS, _SIDES)
    return [
        *((name, (n,)) for name in TRANSFORMS_1D for n in lengths if name != "fft_cold" or n <= _LARGEST_COLD),
        *(("fft_prime", (n,)) for n in _PRIMES[: 1 if quick else None]),
        *(("fft", (_BATCH, n)) for n in _BATCHED[: 1 if quick else None]),
        *((name, (n, n)) for name in TRANSFORMS_2D if name not in _REAL_SIDES for n in sides),
        *((name, (n,) * rank_of(name)) for name, own in _REAL_SIDES.items() for n in own[: 1 if quick else None]),
    ]


def _batched_shape(name: str, shape: Sequence[int]) -> Shape:
    """A user's shape, with the axes before the transformed ones as one batch."""
    text, rank = "x".join(map(str, shape)), rank_of(name)
    if len(shape) < rank or min(shape[-rank:]) < 2:
        axes = ("a last axis", "two last axes", "three last axes")[rank - 1]
        raise ValueError(f"{name} needs {axes} of 2 or more, which {text} lacks")
    if math.prod(shape) > LARGEST:
        raise ValueError(f"The shape {text} has {math.prod(shape)} points, and the limit is {LARGEST}")
    batch = math.prod(shape[:-rank])
    return (batch, *shape[-rank:]) if batch > 1 else tuple(shape[-rank:])


def _trial(name: str, shape: Shape, dtype: str, seed: int, variant: int) -> Trial:
    x = uniform(shape, np.finfo(dtype).dtype.name if "rfft" in name else dtype, seed, variant)
    if name == "irfft":
        x = scipy.fft.rfft(x)
    (call, *undone), wide = _CALLS.get(name, (name,)), partial(widen, x)
    transform = IMPLEMENTATIONS["scipy"](call, shape, False)
    if undone:
        reference = x
    elif len(shape) == 1:  # SciPy has only one thread for it
        reference = shared_array(lambda: transform(wide()), call, shape, dtype, seed, variant)
    else:
        reference = transform(copy := wide(), overwrite_x=copy is not x)
    points = math.prod(shape[-rank_of(name) :])
    return Trial((x,), relative_l2(reference), 2 * math.log2(points) * float(np.finfo(dtype).eps))


def _cases(name: str, shape: Shape, dtype: str, seed: int, planning_s: float) -> Iterator[Case]:
    calls, n, item = _CALLS.get(name, (name,)), shape[-1], np.dtype(dtype).itemsize
    points, batch = math.prod(shape[-rank_of(name) :]), math.prod(shape[: -rank_of(name)])
    others = zip(("rows", "planes"), shape[-2 : -rank_of(name) - 1 : -1], strict=False)
    params = {"n": n} | {axis: length for axis, length in others if length != n}
    params |= {"batch": batch} if batch > 1 else {}
    one_call = points * item // 2 + points // n * (n // 2 + 1) * item if "rfft" in name else 2 * points * item
    title, benchmark = _WORKLOADS[name]
    eigen_sizes = _SIDES if name in TRANSFORMS_2D else _LENGTHS[:-1] if name == "fft_cold" else _LENGTHS
    work = Workload(
        name,
        dtype,
        params,
        lambda: [_trial(name, shape, dtype, seed, variant) for variant in (0, 1)],
        flops=round((2.5 if "rfft" in name else 5) * points * math.log2(points)) * batch * len(calls),
        bytes=one_call * batch * len(calls),
        steps=len(calls),
        upstream=peers.eigen(params, {"host": benchmark} if benchmark else {}, n=eigen_sizes),
        title=title,
        size=Size("n"),
    )

    def steps(impl: str) -> list[Step]:
        return [IMPLEMENTATIONS[impl](call, shape, name == "fft_cold") for call in calls]

    def planned(limit_s: float) -> list[Transform]:
        return [by_fftw(call, shape, dtype, limit_s) for call in calls]

    def planning_limit(impl: Implementation) -> tuple[float]:
        with threads.limit(threads.count(impl.threads)):
            return (planning_s if could_win(partial(planned, 0), shape[-rank_of(name) :]) else 0,)

    for placement in (HOST, PINNED, RESIDENT):
        for impl in ON_GPU:
            yield work.case(impl, placement, partial(steps, impl.name))
    cold = name == "fft_cold"
    yield from work.on_cpu(
        "mkl", lambda: [by_mkl(call, shape, dtype, cold) for call in calls], library=MKL, always_serial=False
    )
    for impl in () if cold else work.cpu_variants("fftw", FFTW):  # a measured plan is never for a single call
        if impl.threads == "all" or batch * points < _ALL_THREADS_POINTS:
            yield work.case(impl, CPU, planned, given=partial(planning_limit, impl))
    yield from work.on_cpu("scipy", partial(steps, "scipy"), primary=True)
    if "rfft" not in name and batch * points * item >= _PAGE_FAULT_BYTES:
        yield work.case(
            Implementation("scipy_inplace", "cpu", "all"), CPU, partial(scipy_in_place, calls, shape, dtype)
        )


def _phases(n: int, dtype: str, seed: int) -> dict[str, float]:
    """The three parts of a transform from the host, each timed with its own wait."""
    trial = _trial("fft", (n,), dtype, seed, 0)
    up = waited(partial(upload, trial.inputs[0]))
    transform = waited(partial(fft, up()))
    down = partial(to_host, transform())
    trial.check(down())
    calls: dict[str, Step] = {"upload": up, "transform": transform, "download": down}
    return {"n": n} | {name: round(typical_us(call), 2) for name, call in calls.items()}
