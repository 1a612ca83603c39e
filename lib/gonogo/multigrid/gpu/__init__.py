"""The solver on the GPU, and the launch geometry that its kernels share."""

from collections.abc import Sequence

from gonogo.gpu.kernels import blocks
from gonogo.gpu.launch import multiprocessors

THREADS, MOST_CELLS = 256, 2**31 - 1
_BLOCKS_PER_SM = 4


def striding_blocks(cells: int, batch: int) -> int:
    """For each member, of THREADS threads that stride over its cells."""
    return min(blocks(cells, THREADS), max(_BLOCKS_PER_SM * multiprocessors() // batch, 1))


def as_3d(shape: Sequence[int]) -> tuple[int, ...]:
    return (1,) * (3 - len(shape)) + tuple(shape)
