"""What the block kernels must compute, in NumPy, and inputs for which that is exact."""

from collections.abc import Iterator
from itertools import chain, cycle, repeat

import numpy as np
from numpy.typing import DTypeLike

from gonogo.harness import threads as cpu
from gonogo.harness.case import Skip
from gonogo.memory.block import ITEMS, MOST_THREADS, WARP

CHANGING = ("block_scan", "custom_operation")  # the operations that change what is stored
_ADDEND, _PRODUCTS = 666, 30
_CHUNK = 2**20  # elements: enough that threads do not queue for the GIL
_SUM_BITS = (2 * MOST_THREADS * max(ITEMS) - 1).bit_length()


def elements(count: int, dtype: DTypeLike, *seed: int) -> np.ndarray:
    """Random elements whose results are exact, and are not all alike.

    Integers are odd 15 times in 16: products of even ones overflow to zero, which would hide faults. Floats lie
    between 1/2 and 2 in size, so thirty products stay in range, and leave enough low bits clear that a tile's
    sum is the same in any order.
    """
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        one = 2 ** (np.finfo(dtype.name).nmant + 1 - _SUM_BITS)
        steps = rng.integers(-3 * one // 2, 3 * one // 2, count, dtype=f"i{dtype.itemsize}").astype(dtype)
        return (steps + np.copysign(dtype.type(one // 2), steps)) / one
    top = 256**dtype.itemsize
    values = rng.integers(top, size=count, dtype=f"u{dtype.itemsize}")
    return (values & (top - 2) | (values >= top // 16)).view(dtype)


def stored(source: np.ndarray, operation: str, threads: int, items: int, striped: bool) -> np.ndarray:
    """The kernel's output. Past the array's end a sum meets zeros, and a product ones."""
    if operation not in CHANGING:
        return source
    tile = threads * items
    result = np.empty(-(-len(source) // tile) * tile, source.dtype)
    result[len(source) :] = operation != "block_scan"
    step = _CHUNK // tile * tile

    def work_on(start: int) -> None:
        chunk, given = result[start : start + step], source[start : start + step]
        chunk[: len(given)] = given
        by_thread = chunk.reshape(-1, items, threads).swapaxes(1, 2) if striped else chunk.reshape(-1, threads, items)
        if operation == "block_scan":
            by_thread[...] = (
                by_thread.reshape(len(by_thread), -1).cumsum(axis=1, dtype=source.dtype).reshape(by_thread.shape)
            )
            return
        x = np.moveaxis(by_thread, 2, 0).copy()
        factors = x.copy() if x.dtype.kind == "f" else x
        for i in range(items):
            x[i] += _ADDEND
            for j in range(_PRODUCTS):
                x[i] *= factors[j % items]
        by_thread[...] = np.moveaxis(x, 0, 2)

    list(cpu.pool().map(work_on, range(0, len(source), step)))
    return result[: len(source)]


def hits(count: int, operation: str, threads: int, items: int) -> list[tuple[slice, np.ndarray]]:
    """How often one launch adds to each counter: spans of whole tiles, each with the tile that repeats in it.

    The spans reach past the array's end, to the next tile's edge, where nothing may be added.
    """
    tile = threads * items
    whole, rest = divmod(count, tile)
    period = WARP * items if operation == "atomics_inter_warp_collision" else tile
    full, last = (
        np.bincount(np.arange(valid * operation.startswith("atomics")) % period, minlength=tile)
        for valid in (tile, rest)
    )
    if operation == "atomics_inter_block_collision":
        return [(slice(0, tile), whole * full + last), (slice(tile, (whole + 1) * tile), 0 * full)]
    return [(slice(0, whole * tile), full), (slice(whole * tile, (whole + 1) * tile), last)]


def increments(dtype: np.dtype, most_hits: int) -> Iterator[int]:
    """What the atomics add in each launch, such that the counters stay exact in any order.

    Integers wrap round. Floats count up in ones, turn back before they would round, and never return to zero.
    """
    if dtype.kind != "f":
        return repeat(_ADDEND)
    run = min(2 ** (np.finfo(dtype).nmant + 1) // max(most_hits, 1) - 1, 1000)
    if run < 1:
        raise Skip(f"{most_hits} atomic additions to one counter cannot be checked in {dtype}")
    return chain([1], cycle([1] * run + [-1] * run))
