"""Works out a transform's shapes, types and scale factor from its arguments, and caches them."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gonogo.fft.plans import Shape

LARGEST = 2**31 - 1  # points in a call
_MOST_AXES = 3  # in one of cuFFT's plans
Axes = tuple[int, ...]  # or their lengths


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
    earlier: "Layout | None"  # the transform whose result is the input, where one plan cannot take all the axes


@lru_cache(maxsize=256)
def layout_of(
    kind: str,
    shape: tuple[int, ...],
    dtype: np.dtype,
    sizes: tuple[int | None, ...],
    axes: tuple[int, ...],
    norm: str | None,
) -> Layout:
    """A size of None is NumPy's default, and -1 the axis's own length. A real transform halves the last of `axes`."""
    axes = normalize_axis_tuple(axes, len(shape), allow_duplicate=True)
    lengths = [shape[axis] if n is None or n == -1 else n for n, axis in zip(sizes, axes, strict=True)]
    if "rfft" in kind and not axes:
        raise ValueError("A real transform needs at least one axis")
    if kind == "irfft" and sizes[-1] is None:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if min(lengths, default=1) < 1:
        raise ValueError(f"A transform needs at least one point, not {min(lengths)}")
    if kind == "rfft" and dtype.kind == "c":
        raise ValueError("rfft takes real input: use fft for complex")
    first, *later = _stages(kind, tuple(lengths), axes)
    layout = _one_plan(shape, dtype, *first, norm, None)
    for stage in later:
        layout = _one_plan(layout.result_shape, layout.target_type, *stage, norm, layout)
    return layout


def _stages(kind: str, lengths: Axes, axes: Axes) -> list[tuple[str, Axes, Axes]]:
    """Transforms of one plan each. They take the axes in NumPy's order, which matters where one is repeated."""

    def fits_a_plan(start: int) -> bool:
        count = len(axes) - start
        degenerate = "rfft" in kind and count > 1 and 1 in lengths[start:]
        return count <= _MOST_AXES and len(set(axes[start:])) == count and not degenerate

    start = next(start for start in range(len(axes) + 1) if fits_a_plan(start))
    last = kind, lengths[start:], axes[start:]
    if not start:
        return [last]
    if kind == "irfft":
        return [*_stages("ifft", lengths[start - 1 :: -1], axes[start - 1 :: -1]), last]
    return [last, *_stages("fft" if kind == "rfft" else kind, lengths[:start], axes[:start])]


def _one_plan(
    shape: Axes, dtype: np.dtype, kind: str, lengths: Axes, axes: Axes, norm: str | None, earlier: Layout | None
) -> Layout:
    complex_type = np.dtype(np.complex128) if dtype.kind in "biu" else np.promote_types(dtype, np.complex64)
    if complex_type.char not in "FD":
        raise ValueError(f"The GPU has no {dtype}: convert the input to float64 or complex128")
    real_type = np.dtype(complex_type.char.lower())

    others = [axis for axis in range(len(shape)) if axis not in axes]
    leading = tuple(shape[axis] for axis in others)
    full = leading + lengths
    half = (*full[:-1], full[-1] // 2 + 1) if "rfft" in kind else full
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
        plan=Shape(lengths or (1,), math.prod(leading), source[1].char + target[1].char),
        nbytes=math.prod(half) * complex_type.itemsize,
        target_bytes=math.prod(target[0]) * target[1].itemsize,
        as_given=axes_are_last and shape == source[0] and 0 not in shape and not earlier,
        earlier=earlier,
    )
