"""The sign and the logarithm of a determinant, from a factor."""

from pathlib import Path
from typing import NamedTuple

from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import C_TYPES, Kernels, blocks
from gonogo.gpu.launch import address

_THREADS, _WARP = 128, 32
KERNELS = Kernels(
    Path(__file__).with_suffix(".cu"),
    [f"log_determinant<{C_TYPES[char]}>" for char in "fdFD"],
    headers=["instructions.cuh", "numbers.cuh", "division.cuh"],
)


class Determinant(NamedTuple):
    """As `numpy.linalg.slogdet` gives it."""

    sign: Array
    logabsdet: Array


def slogdet(factors: Array, swaps: Array | None = None, steps: Array | None = None) -> Determinant:
    """Of one factor or a stack, stored by columns. An LU factor has `swaps` if it is alone, and `steps` in a stack."""
    leading, char = factors.shape[:-2], factors.dtype.char
    signs, logarithms = cp.empty(leading, char), cp.empty(leading, char.lower())
    if signs.size:
        order = (0 if each is None else address(each) for each in (swaps, steps))
        arguments = signs.size, factors.shape[-1], address(factors), *order, signs, logarithms
        KERNELS[f"log_determinant<{C_TYPES[char]}>"]((blocks(signs.size * _WARP, _THREADS),), (_THREADS,), arguments)
    return Determinant(signs, logarithms)
