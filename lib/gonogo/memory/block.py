"""Launches the CUB block kernels."""

from itertools import product
from pathlib import Path

import numpy as np

from gonogo.gpu.device import Array
from gonogo.gpu.kernels import Kernels

THREADS = 256
METHODS = ("direct", "striped", "vectorize", "transpose", "warp_transpose")
ITEMS = (1, 2, 4, 8)
OPERATIONS = (
    "no_operation",
    "block_scan",
    "custom_operation",
    "atomics_no_collision",
    "atomics_inter_warp_collision",
    "atomics_inter_block_collision",
)
_NAMES = {key: "block_kernel<method::{}, {}, {}>".format(*key) for key in product(METHODS, OPERATIONS, ITEMS)}
KERNELS = Kernels(Path(__file__).with_suffix(".cu"), _NAMES.values())


class BlockKernel:
    """One way to load, work on and store tiles of 32-bit words."""

    def __init__(self, method: str, operation: str, items: int) -> None:
        if (method, operation, items) not in _NAMES:
            raise ValueError(f"There is no block kernel for {method}, {operation} and {items} items a thread")
        self._kernel = KERNELS[_NAMES[method, operation, items]]
        self._tile = THREADS * items

    def __call__(self, source: Array, target: Array, counters: Array) -> None:
        """Reads `source` and writes `target`. The atomic operations add to `counters`."""
        for array in (source, target, counters):
            if array.dtype != np.uint32 or not array.flags.c_contiguous or array.size != source.size:
                raise ValueError("A block kernel takes three contiguous uint32 arrays of one size")
        if not source.size or source.size % self._tile:
            raise ValueError(f"The size must be a multiple of the tile, {self._tile}, not {source.size}")
        self._kernel((source.size // self._tile,), (THREADS,), (source, target, counters))
