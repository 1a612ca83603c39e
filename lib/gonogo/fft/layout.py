"""Works out a transform's shapes, types and scale factor from its arguments, and caches them."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gonogo.fft.plans import Shape

LARGEST = 2**31 - 1  # points in a call


@dataclass(frozen=True, eq=False, slots=True)
class Layout:
    """The source and the target are cuFFT's input and output. They have the transformed axes last."""

    kind: str
    permutation: tuple[int, ...] | None  # moves those axes last, or None if they already are
    source_shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    source_type: np.dtype
    target_type: np.dtype
    result_shape: tuple[int, ...]  # with the axes back in place
    factor: float
    plan: Shape
    nbytes: int  # of the spectrum, or of either array if both are complex
    target_bytes: int
    as_given: bool  # whether the input has the source's shape, and is not empty


@lru_cache(maxsize=256)
def layout_of(
    kind: str,
    shape: tuple[int, ...],
    dtype: np.dtype,
    sizes: tuple[int | None, ...],
    axes: tuple[int, ...],
    norm: str | None,
) -> Layout:
    axes = normalize_axis_tuple(axes, len(shape))
    default_lengths = [2 * (shape[axis] - 1) if kind == "irfft" else shape[axis] for axis in axes]
    lengths = tuple(default if n is None else n for n, default in zip(sizes, default_lengths, strict=True))
    if min(lengths) < 1:
        raise ValueError(f"A transform needs at least one point, not {min(lengths)}")
    if kind == "rfft" and dtype.kind == "c":
        raise ValueError("rfft takes real input: use fft for complex")
    complex_type = np.dtype(np.complex128) if dtype.kind in "biu" else np.promote_types(dtype, np.complex64)
    if complex_type.char not in "FD":
        raise ValueError(f"The GPU has no {dtype}: convert the input to float64 or complex128")
    real_type = np.dtype(complex_type.char.lower())

    others = [axis for axis in range(len(shape)) if axis not in axes]
    leading = tuple(shape[axis] for axis in others)
    full, half = leading + lengths, (*leading, lengths[0] // 2 + 1)
    if math.prod(full) > LARGEST:
        raise ValueError(f"The transform has {math.prod(full)} points, and the limit is {LARGEST}")
    source, target = {
        "rfft": ((full, real_type), (half, complex_type)),
        "irfft": ((half, complex_type), (full, real_type)),
    }.get(kind, ((full, complex_type), (full, complex_type)))

    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    scaled = kind in (("fft", "rfft") if norm == "forward" else ("ifft", "irfft"))
    power = 0.5 if norm == "ortho" else 1.0 if scaled else 0.0
    permutation = (*others, *axes)
    axes_are_last = permutation == tuple(range(len(shape)))
    return Layout(
        kind=kind,
        permutation=None if axes_are_last else permutation,
        source_shape=source[0],
        target_shape=target[0],
        source_type=source[1],
        target_type=target[1],
        result_shape=tuple(target[0][permutation.index(axis)] for axis in range(len(shape))),
        factor=math.prod(lengths) ** -power,
        plan=Shape(lengths, math.prod(leading), source[1].char + target[1].char),
        nbytes=math.prod(half if "rfft" in kind else full) * complex_type.itemsize,
        target_bytes=math.prod(target[0]) * target[1].itemsize,
        as_given=axes_are_last and shape == source[0] and 0 not in shape,
    )
