"""LU with a subnormal pivot. cuSOLVER's solve would multiply by its reciprocal, which overflows."""

from pathlib import Path

from gonogo.gpu.device import Array
from gonogo.gpu.kernels import C_TYPES, Kernels

LOST = 2  # what `inspect` reports if a pivot is NaN or infinite
_THREADS = 256
KERNELS = Kernels(
    Path(__file__).with_suffix(".cu"),
    [f"{kernel}<{C_TYPES[char]}>" for kernel in ("inspect", "substitute") for char in "fdFD"],
    headers=["instructions.cuh", "numbers.cuh"],
)


def inspect(factor: Array, flag: int) -> None:
    """Writes 1 to the address `flag` if a pivot is subnormal, or LOST."""
    KERNELS[f"inspect<{C_TYPES[factor.dtype.char]}>"]((1,), (_THREADS,), (factor, len(factor), flag))


def substitute(factor: Array, swaps: Array, x: Array, trans: int) -> None:
    """As getrs: x is in Fortran order, and holds b at first."""
    n = len(factor)
    KERNELS[f"substitute<{C_TYPES[x.dtype.char]}>"]((x.size // n,), (_THREADS,), (factor, swaps, x, n, trans))
