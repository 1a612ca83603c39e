"""The transforms: each checks its arguments, lays the data out for cuFFT, and runs a kept plan."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gonogo.fft import plans
from gonogo.gpu.device import Array, cp
from gonogo.gpu.kernels import Kernels, blocks
from gonogo.gpu.transfer import as_array, check_out, deliver, to_gpu

_THREADS = 256
_LARGEST = 2**31 - 1  # a plan counts its points with 32 bits
_VECTORS = {"F": "float2", "D": "double2"}
KERNELS = Kernels(
    Path(__file__).with_name("scaling.cu"),
    [f"{kernel}<{vector}>" for kernel in ("rescale", "copy_spectrum") for vector in _VECTORS.values()],
)


def fft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None, out: Array | None = None) -> Array:
    """The discrete Fourier transform along one axis."""
    return _transform("fft", a, (n,), (axis,), norm, out)


def ifft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None, out: Array | None = None) -> Array:
    """The inverse of `fft`."""
    return _transform("ifft", a, (n,), (axis,), norm, out)


def rfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None, out: Array | None = None) -> Array:
    """The n // 2 + 1 non-negative frequencies of real input."""
    return _transform("rfft", a, (n,), (axis,), norm, out)


def irfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None, out: Array | None = None) -> Array:
    """The inverse of `rfft`. An odd length must be given as `n`."""
    return _transform("irfft", a, (n,), (axis,), norm, out)


def fft2(
    a: Array,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str | None = None,
    out: Array | None = None,
) -> Array:
    """The discrete Fourier transform over two axes."""
    return _transform("fft", a, *_two_axes(s, axes), norm, out)


def ifft2(
    a: Array,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str | None = None,
    out: Array | None = None,
) -> Array:
    """The inverse of `fft2`."""
    return _transform("ifft", a, *_two_axes(s, axes), norm, out)


def _two_axes(s: Sequence[int] | None, axes: Sequence[int]) -> tuple[tuple[int | None, ...], tuple[int, ...]]:
    if len(axes) != 2 or (s is not None and len(s) != 2):
        raise ValueError(f"s and axes must have two entries each, not {s} and {axes}")
    return (None, None) if s is None else tuple(None if n == -1 else n for n in s), tuple(axes)


class _Layout(NamedTuple):
    """What follows from a call's shapes and types alone. Shapes have the transformed axes last."""

    permutation: tuple[int, ...] | None  # that moves them there, if they are elsewhere
    lengths: tuple[int, ...]
    batch: int
    source_shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    source_type: np.dtype
    target_type: np.dtype
    result_shape: tuple[int, ...]  # with the axes back in place
    factor: float


@lru_cache(maxsize=256)
def _layout(
    kind: str,
    shape: tuple[int, ...],
    dtype: np.dtype,
    sizes: tuple[int | None, ...],
    axes: tuple[int, ...],
    norm: str | None,
) -> _Layout:
    axes = normalize_axis_tuple(axes, len(shape))
    own = [2 * (shape[axis] - 1) if kind == "irfft" else shape[axis] for axis in axes]
    lengths = tuple(default if n is None else operator.index(n) for n, default in zip(sizes, own, strict=True))
    if min(lengths) < 1:
        raise ValueError(f"A transform needs at least one point, not {min(lengths)}")
    if kind == "rfft" and dtype.kind == "c":
        raise ValueError("rfft takes real input: use fft for complex")
    complex_type = np.dtype(np.complex128) if dtype.kind in "biu" else np.promote_types(dtype, np.complex64)
    if complex_type.char not in _VECTORS:
        raise ValueError(f"The GPU has no {dtype}: convert the input to float64 or complex128")
    real_type = np.dtype(complex_type.char.lower())

    others = [axis for axis in range(len(shape)) if axis not in axes]
    leading = tuple(shape[axis] for axis in others)
    full, half = leading + lengths, (*leading, lengths[0] // 2 + 1)
    if math.prod(full) > _LARGEST:
        raise ValueError(f"The transform has {math.prod(full)} points, and the limit is {_LARGEST}")
    source, target = {
        "rfft": ((full, real_type), (half, complex_type)),
        "irfft": ((half, complex_type), (full, real_type)),
    }.get(kind, ((full, complex_type), (full, complex_type)))

    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    power = 0.5 if norm == "ortho" else float((norm == "forward") != kind.startswith("i"))
    permutation = (*others, *axes)
    return _Layout(
        permutation=None if permutation == tuple(range(len(shape))) else permutation,
        lengths=lengths,
        batch=math.prod(leading),
        source_shape=source[0],
        target_shape=target[0],
        source_type=source[1],
        target_type=target[1],
        result_shape=tuple(target[0][i] for i in np.argsort(permutation)),
        factor=math.prod(lengths) ** -power,
    )


def _transform(
    kind: str, a: Array, sizes: tuple[int | None, ...], axes: tuple[int, ...], norm: str | None, out: Array | None
) -> Array:
    a = as_array(a, "The input")
    layout = _layout(kind, a.shape, a.dtype, sizes, axes, norm)
    if out is not None:
        check_out(out, a, layout.result_shape, layout.target_type)

    source = to_gpu(a, layout.source_type)
    if layout.permutation:
        source = source.transpose(layout.permutation)
    if source.shape != layout.source_shape:
        source = _crop_or_pad(source, layout.source_shape)
    elif not source.flags.c_contiguous or (kind == "rfft" and source.data.ptr % layout.target_type.itemsize):
        source = source.copy()  # cuFFT reads real input as pairs, which must be aligned

    target = cp.empty(layout.target_shape, layout.target_type)
    if layout.batch:
        _execute(kind, layout, source, target)
    if layout.permutation:
        target = target.transpose(np.argsort(layout.permutation).tolist())
    return deliver(target, a, out)


def _crop_or_pad(array: Array, shape: tuple[int, ...]) -> Array:
    resized = cp.zeros(shape, array.dtype)
    shared = tuple(slice(min(old, new)) for old, new in zip(array.shape, shape, strict=True))
    resized[shared] = array[shared]
    return resized


def _execute(kind: str, layout: _Layout, source: Array, target: Array) -> None:
    plan = plans.plan(layout.lengths, layout.batch, layout.source_type.char + layout.target_type.char)
    if kind == "irfft":
        spectrum = cp.empty(source.shape, source.dtype)
        _each("copy_spectrum", source, (source, spectrum, source.size, layout.lengths[0], layout.factor))
        plan.fft(spectrum, target, plans.INVERSE)
        return
    plan.fft(source, target, plans.INVERSE if kind == "ifft" else plans.FORWARD)
    if layout.factor != 1:
        _each("rescale", target, (target, target.size, layout.factor))


def _each(kernel: str, values: Array, arguments: tuple) -> None:
    KERNELS[f"{kernel}<{_VECTORS[values.dtype.char]}>"]((blocks(values.size, _THREADS),), (_THREADS,), arguments)
