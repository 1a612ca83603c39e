"""Which way of loading and storing reaches the bandwidth, and does one pass over memory pay?"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.gpu.pinned import empty_pinned
from gonogo.harness import threads
from gonogo.harness.case import Case, Trial, Workload
from gonogo.harness.placement import HOST, RESIDENT, Step
from gonogo.memory.block import ITEMS, METHODS, OPERATIONS, THREADS, BlockKernel
from gonogo.memory.scale import scale
from gonogo.studies import block_reference, parameters, upstream
from gonogo.studies.checks import mismatches
from gonogo.studies.peers.libraries import LIBRARIES
from gonogo.studies.peers.scale import doubling
from gonogo.studies.systems import uniform

PARAMETERS = {
    "sizes": parameters.wholes(1),
    "mib": parameters.whole(1),
    "trials": parameters.whole(1),
    "seed": parameters.whole(0),
}
KERNELS = Kernels(Path(__file__).with_name("compare.cu"), ["count_differences"])
_SIZES_KIB = (64, 256, 1024, 4096, 16384, 131072, 524288)
_DOUBLE: dict[str, Step] = {"gonogo": partial(scale, factor=2), "cupy": lambda x: x * 2, "torch": lambda x: x * 2}


def jobs(
    quick: bool, sizes: Sequence[int] | None = None, mib: int | None = None, trials: int | None = None, seed: int = 0
) -> Iterator[Case]:
    for kib in sizes or (_SIZES_KIB[:5:2] if quick else _SIZES_KIB):
        yield from _scale_cases(kib, seed)
    mib = mib or (8 if quick else 128)
    yield _memcpy_case(mib, trials, seed)
    for operation in OPERATIONS:
        for items in ITEMS:
            for method in sorted(METHODS, key="striped".__eq__):  # those that share a reference come together
                yield _block_case(mib, method, operation, items, trials, seed)


def _doubled(x: np.ndarray) -> np.ndarray:
    y = np.empty_like(x)
    threads.in_parts(lambda part: np.multiply(x[part], 2, y[part]), len(x))
    return y


def _scale_cases(kib: int, seed: int) -> Iterator[Case]:
    count = kib * 256

    def trials() -> list[Trial]:
        inputs = [uniform((count,), "float32", seed, variant) for variant in (0, 1)]
        return [Trial((x,), mismatches(_doubled(x)), 0) for x in inputs]

    work = Workload("scale", "float32", {"kib": kib}, trials, flops=count, bytes=8 * count)
    for placement in (HOST, RESIDENT):
        for impl, library in LIBRARIES.items():
            if impl in _DOUBLE:
                yield work.case(impl, placement, partial(_DOUBLE.__getitem__, impl), library)
    yield from work.on_cpu("numba", partial(doubling, count))


@lru_cache(maxsize=2)
def _words(mib: int, seed: int, variant: int) -> np.ndarray:
    """Pinned, since every case uploads them."""
    return threads.copy(block_reference.words(mib * 2**18, seed, variant), empty_pinned(mib * 2**18, np.uint32))


@lru_cache(maxsize=2)
def _expected(mib: int, seed: int, variant: int, operation: str, items: int, striped: bool) -> Array:
    """NumPy's answer, kept on the GPU: comparing there spares every check a long download."""
    return cp.asarray(block_reference.stored(_words(mib, seed, variant), operation, items, striped))


def _differences(words: Array, reference: Array) -> int:
    """CuPy's own reductions would add twenty seconds of compiling to a first report."""
    count = cp.zeros(1, np.uint64)
    KERNELS["count_differences"](
        (blocks(words.size, THREADS),), (THREADS,), (words, reference, words.size, reference.size, count)
    )
    return int(count.get()[0])


def _on_words(
    name: str, params: dict, error: Callable[..., int], traffic: int, batches: int | None, seed: int
) -> Workload:
    return Workload(
        name,
        "uint32",
        params,
        lambda: [Trial((_words(params["mib"], seed, variant),), partial(error, variant), 0) for variant in (0, 1)],
        flops=0,
        bytes=traffic,
        read=lambda result, library: result,
        by_events=True,
        batches=batches,
        upstream=upstream.hipcub(name, params),
    )


def _memcpy_case(mib: int, batches: int | None, seed: int) -> Case:
    def set_up() -> Step:
        target = cp.zeros(mib * 2**18, np.uint32)
        return lambda source: target.data.copy_from_device_async(source.data, source.nbytes) or target

    def error(variant: int, target: Array) -> int:
        return _differences(target, _expected(mib, seed, variant, "no_operation", 1, False))

    return _on_words("memcpy", {"mib": mib}, error, 2 * mib * 2**20, batches, seed).case("vendor", RESIDENT, set_up)


def _block_case(mib: int, method: str, operation: str, items: int, batches: int | None, seed: int) -> Case:
    count = mib * 2**18
    tiles = count // (THREADS * items)
    first, others = block_reference.hits(operation, items, tiles)
    changes_words = operation in ("block_scan", "custom_operation")
    reference = (operation, items, method == "striped") if changes_words else ("no_operation", 1, False)

    def set_up() -> Step:
        kernel = BlockKernel(method, operation, items)
        target, counters = cp.zeros(count, np.uint32), cp.zeros(count, np.uint32)
        launches = 0

        def launch(source: Array) -> tuple[Array, Array, int]:
            nonlocal launches
            kernel(source, target, counters)
            launches += 1
            return target, counters, launches

        return launch

    def error(variant: int, result: tuple[Array, Array, int]) -> int:
        """The counters are never reset, so they vouch for every launch so far."""
        target, counters, launches = result
        totals = cp.asarray((np.stack([first, others]) * block_reference.INCREMENT * launches).astype(np.uint32))
        tile = THREADS * items
        wrong_counters = _differences(counters[:tile], totals[0]) + _differences(counters[tile:], totals[1])
        return _differences(target, _expected(mib, seed, variant, *reference)) + wrong_counters

    touched = int(np.count_nonzero(first) + (tiles - 1) * np.count_nonzero(others))
    params = {"mib": mib, "block": THREADS, "method": method, "operation": operation, "items": items}
    return _on_words("block_kernel", params, error, 8 * (count + touched), batches, seed).case(
        "gonogo", RESIDENT, set_up
    )
