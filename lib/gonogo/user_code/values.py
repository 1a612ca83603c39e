"""A function's arguments and results: how they are copied, moved to and from the GPU, and compared."""

import math
import sys
from collections.abc import Collection
from copy import deepcopy
from functools import partial
from importlib import import_module
from numbers import Number
from typing import Any

import numpy as np

from gonogo.gpu import foreign, transfer
from gonogo.gpu.device import cp, on_gpu
from gonogo.user_code import nests
from gonogo.user_code.layouts import copy_as_given
from gonogo.user_code.nests import leaves, mapped

LIBRARIES = "cupy", "torch", "jax"
Named = dict[str, np.ndarray]
"""Arrays on the host, by how a user would write them: `result[1]`."""


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or on_gpu(value)


def arrays(arguments: tuple) -> dict[str, Any]:
    return {name: value for name, value in leaves(arguments, "inputs") if is_array(value)}


def upload(value: Any, plain: bool = False) -> Any:
    """By gonogo's copy, or if `plain` by CuPy's."""
    if not isinstance(value, np.ndarray):
        return value
    return cp.asarray(value) if plain else transfer.upload(value)


def as_array(value: Any) -> Any:
    """Another library's array as CuPy's or NumPy's, with no copy. Anything else comes back as it is."""
    if is_array(value):
        return value
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = value.detach()
        return foreign.as_cupy(value) if value.is_cuda else value.resolve_conj().resolve_neg().numpy()
    if foreign.library_of(value):
        return foreign.as_cupy(value)
    if hasattr(value, "__cuda_array_interface__"):
        return cp.asarray(value)
    return np.asarray(value) if hasattr(value, "__dlpack__") else value


def download(value: Any, plain: bool = False, out: np.ndarray | None = None) -> Any:
    """As `upload`, and also for another library's GPU array."""
    if not on_gpu(value := as_array(value)):
        return value
    return value.get(order="A", out=out) if plain else transfer.to_host(value, out)


def for_library(value: Any, library: str) -> Any:
    """A CuPy array as one of `library`'s, which is one of LIBRARIES."""
    if library == "cupy" or not on_gpu(value):
        return value
    import_module(library)
    return (foreign.TORCH if library == "torch" else foreign.JAX).from_cupy(value)


def cupy_generator(rng: np.random.Generator) -> Any:
    return cp.random.default_rng(int(deepcopy(rng).integers(2**63)))


def host_copy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return copy_as_given(value, partial(np.copy, order="A"))
    return deepcopy(value) if isinstance(value, np.random.Generator) else value


def on_host(returned: Any) -> Any:
    """A copy, since a function may write its next result over this one."""

    def copied(value: Any) -> Any:
        return np.array(value) if isinstance(value := download(value), np.ndarray) else value

    return mapped(copied, returned)


def results(returned: Any, name: str = "result", strict: bool = True) -> Named:
    """The arrays and numbers that are compared, in a nest on the host. If `strict`, it may hold nothing else."""
    if nests.is_optimize_result(returned):  # the rest tells how the search went, which a right port need not repeat
        returned = {key: returned[key] for key in ("x", "fun") if key in returned}
    elif nests.is_sparse(returned):  # the order of its entries, and stored zeros, mean nothing
        matrix = returned.tocsr(copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return results(np.array(matrix.shape), f"{name}.shape") | dict(leaves(matrix, name))
    if parts := nests.parts(returned, name):
        return {key: array for part, value in parts for key, array in results(value, part, strict).items()}
    if returned is None or isinstance(returned, tuple | list | dict):
        return {}
    if (array := np.asarray(returned)).dtype.kind in "biufc":
        return {name: array}
    if strict:
        kind = type(returned).__name__
        raise TypeError(f"{name} is a {kind}, and only dense arrays and numbers can be checked, unless you pass check=")
    return {}


def check_arguments(arguments: tuple, library: str) -> None:
    """Any other object could hold state that is not put back between calls, or data that is never uploaded."""
    for name, value in leaves(arguments, "inputs"):
        if on_gpu(value):
            raise ValueError(f"{name} is a CuPy array. Return NumPy arrays: gonogo makes the GPU's copies")
        if nests.is_sparse(value):
            raise ValueError(
                f"{name} is a {type(value).__name__}: convert it to two axes in CSR, CSC, COO or DIA format"
            )
        plain = type(value) is np.ndarray and value.dtype.kind in "biufc"
        if not (plain or isinstance(value, Number | np.generic | np.dtype | type | str | slice | np.random.Generator)):
            kind = f"NumPy array of {value.dtype}" if type(value) is np.ndarray else type(value).__name__
            raise ValueError(
                f"{name} is a {kind}, and gonogo can copy only NumPy arrays of numbers, sparse matrices, random "
                "generators, numbers and strings. Pass those that it holds, in a tuple, list, dict or dataclass"
            )
    if library != "cupy" and nests.holds_sparse(arguments):
        raise ValueError(f'A sparse matrix needs arrays="cupy". For {library}, pass its data, indices and indptr')
    if not arrays(arguments):
        raise ValueError("inputs must return the function's arguments, with at least one NumPy array among them")


def altered(now: np.ndarray, before: np.ndarray) -> int:
    """How many elements differ."""
    return int(np.count_nonzero((now != before) & ~(np.isnan(now) & np.isnan(before))))


def default_tolerance(reference: np.ndarray, input_types: Collection[np.dtype]) -> float:
    """Half the digits of the least precise type involved; integers must be equal."""
    if reference.dtype.kind not in "fc":
        return 0.0
    types = [dtype for dtype in (reference.dtype, *input_types) if dtype.kind in "fc"]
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
