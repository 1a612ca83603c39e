"""Launches the CUB block kernels."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gonogo.gpu.device import Array
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.memory import c_type

WARP, THREADS, MOST_THREADS = 32, 256, 1024
SHARED_BYTES = 48 * 1024  # the limit on a kernel's static shared memory, on every GPU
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


class Choice(NamedTuple):
    method: str
    operation: str
    items: int


CHOICES = tuple(map(Choice._make, product(METHODS, OPERATIONS, ITEMS)))


class BlockKernels:
    """The block kernels for arrays of one size and type, one per `Choice`. They compile together, on first use."""

    def __init__(
        self, count: int, dtype: DTypeLike, threads: int = THREADS, choices: Iterable[Choice] = CHOICES
    ) -> None:
        if threads not in range(WARP, MOST_THREADS + 1, WARP):
            raise ValueError(f"A block takes a multiple of {WARP} threads, up to {MOST_THREADS}, not {threads}")
        if not 0 < blocks(count, threads) < 2**31:
            raise ValueError(f"Blocks of {threads} threads take 1 to {threads * (2**31 - 1)} elements, not {count}")
        self.count, self.dtype, self.threads = count, np.dtype(dtype), threads
        layout = f"{c_type(dtype)}, {threads}, {'true' if count % (threads * max(ITEMS)) else 'false'}"
        self._names = {
            choice: "block_kernel<{}, method::{}, {}, {}>".format(layout, *choice)
            for choice in choices
            if self.shared_bytes(choice) <= SHARED_BYTES
        }
        self.kernels = Kernels(Path(__file__).with_suffix(".cu"), self._names.values())

    def shared_bytes(self, choice: Choice) -> int:
        """A transposing method's shared memory. From eight items on, CUB pads the tile against bank conflicts."""
        tile = self.threads * choice.items if choice.method.endswith("transpose") else 0
        padding = tile // WARP if choice.items >= 8 else 0
        return (tile + padding) * self.dtype.itemsize

    def launch(self, choice: Choice, source: Array, target: Array, counters: Array, increment: int) -> None:
        """Reads `source` and writes `target`. The atomic operations add `increment` to `counters`."""
        if choice not in self._names:
            raise ValueError(f"There is no block kernel for {choice} in blocks of {self.threads} threads")
        for array in (source, target, counters):
            if array.dtype != self.dtype or not array.flags.c_contiguous or array.size < self.count:
                raise ValueError(f"These kernels take three contiguous {self.dtype} arrays of {self.count} elements")
        grid = blocks(self.count, self.threads * choice.items)
        arguments = source, target, counters, self.count, self.dtype.type(increment)
        self.kernels[self._names[choice]]((grid,), (self.threads,), arguments)


KERNELS = BlockKernels(2**25, np.uint32).kernels  # the study's default ones, for the test that compiles every file
