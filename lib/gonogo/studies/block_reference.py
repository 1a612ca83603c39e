"""What the block kernels must compute, in NumPy."""

import numpy as np

from gonogo.harness import threads
from gonogo.memory.block import THREADS

INCREMENT = 666
_PRODUCTS = 30
_WARP = 32
_CHUNK = 2**20  # words: whole tiles, and enough that threads do not queue for Python's lock


def words(count: int, *seed: int) -> np.ndarray:
    """Random words, 15 in 16 of them odd: products of even ones overflow to zero, which would hide faults."""
    values = np.random.default_rng(seed).integers(2**32, size=count, dtype=np.uint32)
    return values & ~np.uint32(1) | (values >= 2**28)


def stored(source: np.ndarray, operation: str, items: int, striped: bool) -> np.ndarray:
    """The kernel's output."""
    if operation not in ("block_scan", "custom_operation"):
        return source
    result = np.empty_like(source)

    def work_on(start: int) -> None:
        chunk = result[start : start + _CHUNK]
        chunk[:] = source[start : start + _CHUNK]
        held = chunk.reshape(-1, items, THREADS).swapaxes(1, 2) if striped else chunk.reshape(-1, THREADS, items)
        if operation == "block_scan":
            held[...] = held.reshape(len(held), -1).cumsum(axis=1, dtype=np.uint32).reshape(held.shape)
            return
        x = np.moveaxis(held, 2, 0).copy()
        for i in range(items):
            x[i] += INCREMENT
            for j in range(_PRODUCTS):
                x[i] *= x[j % items]
        held[...] = np.moveaxis(x, 0, 2)

    list(threads.pool().map(work_on, range(0, len(source), _CHUNK)))
    return result


def hits(operation: str, items: int, tiles: int) -> tuple[np.ndarray, np.ndarray]:
    """How often one launch adds to each counter of the first tile, and to each of every other tile."""
    active = np.arange(THREADS) if operation.startswith("atomics") else np.arange(0)
    slots = active % _WARP if operation == "atomics_inter_warp_collision" else active
    a_block = np.bincount((slots[:, None] * items + np.arange(items)).ravel(), minlength=THREADS * items)
    return (tiles * a_block, 0 * a_block) if operation == "atomics_inter_block_collision" else (a_block, a_block)
