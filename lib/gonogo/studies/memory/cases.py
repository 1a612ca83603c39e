"""`scale`, which gets the verdict, and the block kernels with memcpy as their yardstick."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numba
import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.pinned import empty_pinned
from gonogo.harness import threads
from gonogo.harness.case import Case, Exhibit, Size, Skip, Trial, Workload
from gonogo.harness.placement import HOST, RESIDENT, Step
from gonogo.memory.block import ITEMS, METHODS, OPERATIONS, SHARED_BYTES, THREADS, BlockKernels, Choice
from gonogo.memory.passes import differences
from gonogo.memory.scale import scale
from gonogo.studies.checks import mismatches
from gonogo.studies.memory import exhibits, reference
from gonogo.studies.peers import ON_GPU, OURS, VENDOR
from gonogo.studies.systems import uniform

_SIZES_KIB = (64, 256, 1024, 4096, 16384, 131072, 524288)
_LEVELS_MIB = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512)
_DOUBLE: dict[str, Step] = {"gonogo": partial(scale, factor=2), "cupy": lambda x: x * 2, "torch": lambda x: x * 2}
_UNCHANGED = "no_operation", 1, False
# Each workload's title, and its benchmark in hipCUB's suite.
_TILED = {
    "memcpy": ("A copy within the GPU", "device_memory_memcpy<data_type:int,size:megabytes<int>({mib})>."),
    "block_kernel": (
        "A block’s load and store",
        "device_memory<method:{method},operation:{operation},data_type:int,size:megabytes<int>({mib}),"
        "block_size:{block},items_per_thread:{items}>.",
    ),
}


def jobs(
    quick: bool,
    sizes: Sequence[int] | None = None,
    mib: int | None = None,
    elements: int | None = None,
    dtype: str | None = None,
    block: int = THREADS,
    trials: int | None = None,
    seed: int = 0,
) -> Iterator[Case | Exhibit]:
    if mib and elements:
        raise ValueError("Set either mib or elements, not both")
    size = {"elements": elements} if elements else {"mib": mib or (8 if quick else 128)}
    kind = np.dtype(dtype or "uint32")
    tiles = _Tiles(BlockKernels(elements or size["mib"] * 2**20 // kind.itemsize, kind, block), size, trials, seed)

    for kib in sizes or (_SIZES_KIB[:5:2] if quick else _SIZES_KIB):
        yield from _scale_cases(kib, np.dtype(dtype or "float32"), seed)
    yield Exhibit("levels", partial(exhibits.levels, _LEVELS_MIB[::2] if quick else _LEVELS_MIB, seed), "scale")
    yield tiles.memcpy_case()
    for operation in OPERATIONS:
        for items in ITEMS:
            for method in sorted(METHODS, key="striped".__eq__):  # those that share a reference come together
                yield tiles.block_case(Choice(method, operation, items))
    yield Exhibit("nvbench", exhibits.clock_check, "memcpy")


def _doubled(x: np.ndarray) -> np.ndarray:
    y = np.empty_like(x)
    threads.in_parts(lambda part: np.multiply(x[part], 2, y[part]), len(x))
    return y


def _scale_cases(kib: int, dtype: np.dtype, seed: int) -> Iterator[Case]:
    count = kib * 1024 // dtype.itemsize

    def values(variant: int) -> np.ndarray:
        if dtype.kind == "f":
            return uniform((count,), dtype.name, seed, variant)
        return reference.elements(count, dtype, seed, variant)

    def trials() -> list[Trial]:
        return [Trial((x,), mismatches(_doubled(x)), 0) for x in map(values, (0, 1))]

    work = Workload(
        "scale",
        dtype.name,
        {"kib": kib},
        trials,
        flops=count,
        bytes=2 * 1024 * kib,
        copies=4,
        title="One pass over memory",
        size=Size("kib", "array size", unit_bytes=1024),
    )
    for placement in (HOST, RESIDENT):
        for impl in ON_GPU:
            if impl.name in _DOUBLE and (impl.name, dtype.kind) != ("torch", "u"):  # it has no wide unsigned arithmetic
                yield work.case(impl, placement, partial(_DOUBLE.__getitem__, impl.name))
    yield from work.on_cpu("numba", partial(doubling, count, dtype))


@lru_cache(maxsize=2)
def _source(count: int, dtype: np.dtype, seed: int, variant: int) -> np.ndarray:
    """Pinned, since every case uploads it."""
    return threads.copy(reference.elements(count, dtype, seed, variant), empty_pinned(count, dtype))


@lru_cache(maxsize=2)
def _expected(source: tuple, block: int, operation: str, items: int, striped: bool) -> Array:
    """NumPy's answer for `_source(*source)`, kept on the GPU."""
    return cp.asarray(reference.stored(_source(*source), operation, block, items, striped))


class _Tiles:
    """The cases that share one array: memcpy and the block kernels."""

    def __init__(self, kernels: BlockKernels, size: dict[str, int], batches: int | None, seed: int) -> None:
        self._kernels, self._size, self._batches = kernels, size, batches
        self._sources = [(kernels.count, kernels.dtype, seed, variant) for variant in (0, 1)]

    def memcpy_case(self) -> Case:
        kernels = self._kernels

        def set_up() -> Step:
            target = cp.zeros(kernels.count, kernels.dtype)
            return lambda source: target.data.copy_from_device_async(source.data, source.nbytes) or target

        def error(source: tuple, target: Array) -> int:
            return differences(target, _expected(source, kernels.threads, *_UNCHANGED))

        return self._workload("memcpy", {}, error, kernels.count).case(VENDOR, RESIDENT, set_up)

    def block_case(self, choice: Choice) -> Case:
        kernels, (method, operation, items) = self._kernels, choice
        count, dtype = kernels.count, kernels.dtype
        hits = reference.hits(count, operation, kernels.threads, items)
        expected = (operation, items, method == "striped") if operation in reference.CHANGING else _UNCHANGED

        def set_up() -> Step:
            if (needed := kernels.shared_bytes(choice)) > SHARED_BYTES:
                raise Skip(f"the tile needs {needed} bytes of shared memory, and a kernel may declare {SHARED_BYTES}")
            increments = reference.increments(dtype, int(hits[0][1].max()))
            target, counters = (cp.zeros(hits[-1][0].stop, dtype) for _ in range(2))  # longer, to catch an overrun
            total = 0

            def launch(source: Array) -> tuple[Array, Array, int]:
                nonlocal total
                kernels.launch(choice, source, target, counters, increment := next(increments))
                total += increment
                return target, counters, total

            return launch

        def error(source: tuple, result: tuple[Array, Array, int]) -> int:
            """The counters are never reset, so they check every launch so far."""
            target, counters, total = result
            pairs = [(target[:count], _expected(source, kernels.threads, *expected))]
            pairs += [(target[count:], cp.zeros(1, dtype))]
            pairs += [(counters[span], cp.asarray((tile * total).astype(dtype))) for span, tile in hits]
            return sum(differences(*pair) for pair in pairs)

        touched = sum((span.stop - span.start) // len(tile) * int(np.count_nonzero(tile)) for span, tile in hits)
        params = {"block": kernels.threads} | choice._asdict()
        return self._workload("block_kernel", params, error, count + touched).case(OURS, RESIDENT, set_up)

    def _workload(self, name: str, params: dict, error: Callable[..., int], moved: int) -> Workload:
        """`moved` elements are each read and written."""
        params, dtype = self._size | params, self._kernels.dtype
        title, hipcub_name = _TILED[name]
        in_hipcub = (params.get("mib"), params.get("block", THREADS)) == (128, THREADS)
        in_hipcub &= dtype.name in ("uint32", "int32")
        return Workload(
            name,
            dtype.name,
            params,
            lambda: [Trial((_source(*source),), partial(error, source), 0) for source in self._sources],
            flops=0,
            bytes=2 * moved * dtype.itemsize,
            copies=3,
            read=lambda result, library: result,
            by_events=True,
            batches=self._batches,
            upstream={"resident": hipcub_name.format_map(params)} if in_hipcub else {},
            title=title,
            size=Size(next(iter(self._size))),
        )


@numba.njit(cache=True)
def _serial(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    for i in range(len(x)):
        y[i] = x[i] + x[i]
    return y


@numba.njit(cache=True, parallel=True)
def _threaded(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    for i in numba.prange(len(x)):
        y[i] = x[i] + x[i]
    return y


def doubling(count: int, dtype: np.dtype) -> Step:
    """It writes to one buffer. A new one would cost more in page faults than the pass, and flatter the GPU."""
    y = np.empty(count, dtype)
    loop = _threaded if threads.allowed() > 1 else _serial
    return lambda x: loop(x, y)
