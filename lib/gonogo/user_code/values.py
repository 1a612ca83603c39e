"""A function's arguments and results: arrays and numbers, in any nest of tuples, lists and dicts."""

import math
from collections.abc import Callable, Iterator
from numbers import Number
from typing import Any

import numpy as np

from gonogo.gpu import transfer
from gonogo.gpu.device import cp, on_gpu

Named = dict[str, np.ndarray]
"""Arrays on the host, by how a user would write them: `result[1]`."""


def leaves(nest: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(nest, tuple | list | dict):
        for key, part in nest.items() if isinstance(nest, dict) else enumerate(nest):
            yield from leaves(part, f"{name}[{key!r}]")
    elif nest is not None:
        yield name, nest


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: mapped(function, part) for key, part in nest.items()}
    if isinstance(nest, tuple | list):
        parts = [mapped(function, part) for part in nest]
        return nest._make(parts) if hasattr(nest, "_make") else type(nest)(parts)
    return function(nest)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or on_gpu(value)


def arrays(arguments: tuple) -> dict[str, Any]:
    return {name: value for name, value in leaves(arguments, "inputs") if is_array(value)}


def upload(value: Any, plain: bool = False) -> Any:
    """By gonogo's copy, or if `plain` by CuPy's."""
    if not isinstance(value, np.ndarray):
        return value
    return cp.asarray(value) if plain else transfer.upload(value)


def download(value: Any, plain: bool = False, out: np.ndarray | None = None) -> Any:
    """As `upload`, and also for another library's GPU array, such as PyTorch's."""
    if not on_gpu(value):
        if not hasattr(value, "__cuda_array_interface__"):
            return value
        value = cp.asarray(value)
    return value.get(order="A", out=out) if plain else transfer.to_host(value, out)


def host_copy(value: Any) -> Any:
    return value.copy(order="A") if isinstance(value, np.ndarray) else value


def results(returned: Any) -> Named:
    """Copies, since a function may write its next result over this one."""
    named = {}
    for name, value in leaves(returned, "result"):
        array = np.array(download(value))
        if array.dtype.kind not in "biufc":
            raise TypeError(f"{name} is a {type(value).__name__}, and only dense arrays and numbers can be checked")
        named[name] = array
    return named


def check_arguments(arguments: tuple) -> None:
    """Any other object could hold state that is not put back between calls, or data that is never uploaded."""
    for name, value in leaves(arguments, "inputs"):
        if on_gpu(value):
            raise ValueError(f"{name} is a CuPy array. Return NumPy arrays: gonogo makes the GPU's copies")
        plain = type(value) is np.ndarray and value.dtype.kind in "biufc"
        if not (plain or isinstance(value, Number | np.generic | np.dtype | type | str | slice)):
            kind = f"NumPy array of {value.dtype}" if type(value) is np.ndarray else type(value).__name__
            raise ValueError(
                f"{name} is a {kind}, and gonogo can copy only dense NumPy arrays of numbers, numbers and strings. "
                "Pass the arrays that it holds: for a sparse matrix, its data, indices and indptr"
            )
    if not arrays(arguments):
        raise ValueError("inputs must return the function's arguments, with at least one NumPy array among them")


def altered(now: np.ndarray, before: np.ndarray) -> int:
    """How many elements differ."""
    return int(np.count_nonzero((now != before) & ~(np.isnan(now) & np.isnan(before))))


def default_tolerance(reference: np.ndarray, inputs: Named) -> float:
    """Half the digits of the least precise type involved; integers must be equal."""
    if reference.dtype.kind not in "fc":
        return 0.0
    types = [array.dtype for array in (reference, *inputs.values()) if array.dtype.kind in "fc"]
    return math.sqrt(max(float(np.finfo(dtype).eps) for dtype in types))


def errors(found: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Each element's difference, over the reference's largest finite size.

    NaN and infinity are right only where the reference has the same.
    """
    with np.errstate(all="ignore"):
        wide = np.result_type(found, reference, np.float64)
        same = (found == reference) | (np.isnan(found) & np.isnan(reference))
        scale = np.abs(reference[np.isfinite(reference)].astype(wide)).max(initial=0)
        # Integers beyond 2⁵³ can differ and still be equal as floats.
        relative = np.maximum(np.abs(found.astype(wide) - reference) / scale, np.finfo(float).tiny)
        return np.where(same, 0, np.where(np.isnan(relative), np.inf, relative))


def where_it_differs(name: str, found: np.ndarray, reference: np.ndarray, errors: np.ndarray, limit: float) -> str:
    worst = np.unravel_index(errors.argmax(), errors.shape)
    place = f"{name}[{', '.join(map(str, worst))}]" if worst else name
    types = f" It is {found.dtype}, and cpu's is {reference.dtype}." if found.dtype != reference.dtype else ""
    count = f"{np.count_nonzero(errors > limit):,} of {errors.size:,} values differ by more than is allowed"
    return (
        f"{place} is {found[worst]!s} where cpu gave {reference[worst]!s}: a relative error of {errors[worst]:.3g}, "
        f"with a tolerance of {limit:.3g}. {count}.{types}"
    )
