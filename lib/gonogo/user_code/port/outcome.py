"""What a replayed call left behind, and whether a port left the same."""

import operator
import re
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Number
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from gonogo.gpu.device import on_gpu
from gonogo.user_code import values
from gonogo.user_code.nests import is_sparse, leaves
from gonogo.user_code.port.replay import Replay
from gonogo.user_code.port.snapshot import is_users_object
from gonogo.user_code.port.twins import Absent

_NUMBER = re.compile(r"(?<![\w.])[-+]?\d+\.?\d*(?:e[-+]?\d+)?")
_PRINTED = "printed number"
_NUMBERS = int, float, complex, np.number, np.bool_
_CHUNK = 2**18
_ROUNDING = 1000  # machine epsilons of the largest result. A residual is all rounding, and has no digits to compare


def _parts(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"{name}[{key!r}]", part) for key, part in list(value.items()) if not _holds_values(key))
    elif isinstance(value, tuple | list | deque):
        yield from ((f"{name}[{index}]", part) for index, part in enumerate(value))
    elif isinstance(value, FunctionType):
        for variable, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                yield variable, cell.cell_contents
    elif isinstance(value, SimpleNamespace) or (is_users_object(value) and not isinstance(value, type | ModuleType)):
        slots = (slot for kind in type(value).__mro__ for slot in vars(kind).get("__slots__", ()))
        names = (*getattr(value, "__dict__", ()), *(slot for slot in slots if hasattr(value, slot)))
        yield from ((f"{name}.{attribute}", getattr(value, attribute)) for attribute in names)


def _holds_values(key: object) -> bool:
    """A key whose repr would differ between two copies."""
    return not isinstance(key, Number | str | tuple | bytes)


class _Series(list):
    """A list of numbers, such as a history of residuals. It is compared as one array."""


def _is_scalar(value: Any) -> bool:
    return isinstance(value, _NUMBERS) or (values.is_array(value) and not value.ndim and value.dtype.kind in "biufc")


def _walk(replay: Replay, roots: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Every container, array, sparse matrix and number that the roots lead to, under the first name that does."""
    pending, seen, own = deque(roots.items()), set(), replay.library.own
    while pending:
        name, value = pending.popleft()
        if isinstance(value, Absent):
            continue
        value = own(value)
        if isinstance(value, Number | np.bool_) or values.is_array(value) or is_sparse(value):
            yield name, value
        elif isinstance(value, list) and value and all(map(_is_scalar, series := _Series(map(own, value)))):
            yield name, series
        elif id(value) not in seen:
            seen.add(id(value))
            yield name, value
            pending.extend(_parts(value, name))


class Watch:
    """Made before a call, it gives the call's results after: what it returned, bound to a name, or wrote to.

    A block of statements returns its local variables. Of those and its globals, the names in `unused` are left out.
    """

    def __init__(self, replay: Replay, unused: Collection[str] | None = None) -> None:
        self._replay, self._unused = replay, unused
        self._before = dict(_walk(replay, self._roots(None)))

    def _roots(self, returned: Any) -> dict[str, Any]:
        function, arguments, keywords = self._replay.call
        roots: dict[str, Any] = {}
        for module in self._replay.modules.values():
            prefix = "" if vars(module) is getattr(function, "__globals__", None) else f"{module.__name__}."
            roots |= {prefix + name: value for name, value in vars(module).items() if not name.startswith("__")}
        code = getattr(function, "__code__", None)
        names = code.co_varnames[: code.co_argcount] if code else ()
        roots |= {names[k] if k < len(names) else f"argument {k}": value for k, value in enumerate(arguments)}
        roots |= {"(the function)": function, **keywords}
        return roots | ({"result": returned} if self._unused is None else returned or {})

    def results(self, returned: Any, printed: str, written: Collection[int]) -> "Results":
        """`written` are the buffers whose contents have changed."""
        buffers = [self._replay.library.own(each) for number, each in self._replay.buffers.items() if number in written]
        found, roots = Results(), self._roots(returned)
        used = {name: value for name, value in roots.items() if name not in (self._unused or ())}
        for candidates in (used, roots):
            for name, value in _walk(self._replay, candidates):
                is_array = values.is_array(value) and value.dtype.kind in "biufc"
                if not (is_array or is_sparse(value) or isinstance(value, (*_NUMBERS, _Series))):
                    continue
                if not _is_same(before := self._before.get(name), value):
                    found.values[name] = value
                    holder = before if type(value) is _Series else self._before.get(name.rpartition("[")[0])
                    if isinstance(holder, list | dict) and (before is None or holder is before):
                        found.appended.add(name)
                elif is_array and any(_lies_in(value, buffer) for buffer in buffers):
                    found.values[name] = value
            if found.values:
                return found
        numbers = enumerate(_NUMBER.findall(printed), 1)
        return Results({f"{_PRINTED} {k}": Decimal(number) for k, number in numbers})


def _is_same(before: Any, after: Any) -> bool:
    if type(before) is type(after) is _Series:
        return len(before) == len(after) and all(map(operator.is_, before, after))
    return before is after


def _lies_in(array: Any, buffer: Any) -> bool:
    start, first = (x.data.ptr if on_gpu(x) else x.ctypes.data for x in (buffer, array))
    return on_gpu(array) == on_gpu(buffer) and start <= first < start + buffer.nbytes


def written_buffers(replay: Replay, stored: list[np.ndarray]) -> set[int]:
    """Of a copy on the host."""

    def differs(now: np.ndarray, before: np.ndarray) -> bool:
        return any(
            (now[k : k + 8 * _CHUNK] != before[k : k + 8 * _CHUNK]).any() for k in range(0, len(now), 8 * _CHUNK)
        )

    return {number for number, buffer in replay.buffers.items() if differs(replay.library.own(buffer), stored[number])}


@dataclass
class Results:
    values: dict[str, Any] = field(default_factory=dict)
    appended: set[str] = field(default_factory=set)  # to a list or dict. A loop's further iterations would add more

    def arrays(self, appended: bool) -> list[Any]:
        """What a port must download: once, or of that which was appended."""
        chosen = (value for name, value in self.values.items() if (name in self.appended) == appended)
        parts = (part for value in chosen for _, part in leaves(value, ""))
        return list(
            {id(part): part for part in parts if values.is_array(part) or isinstance(part, np.generic)}.values()
        )

    def differences(self, expected: "Results", any_sign: bool = False) -> dict[str, str]:
        """By name, how these results differ from the CPU's."""
        references = {name: _on_host(value) for name, value in expected.values.items()}
        floats = [x for x in references.values() if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]
        scale, types = max(map(_largest, floats), default=0), {x.dtype for x in floats}
        found = {}
        for name, reference in references.items():
            if name not in self.values and isinstance(expected.values[name], _NUMBERS):
                continue  # Python keeps one object for some numbers, so the port's may only seem unchanged
            if name not in self.values:
                found[name] = f"{name} is missing"
            elif difference := _difference(name, _on_host(self.values[name]), reference, types, scale, any_sign):
                found[name] = difference
        return found


def _on_host(value: Any) -> Any:
    if type(value) is _Series:
        return np.array([each.get() if on_gpu(each) else each for each in value])
    if is_sparse(value):
        matrix = (value.get() if on_gpu(value.data) else value).tocsr()
        probe = np.random.default_rng(0).uniform(-1, 1, matrix.shape[-1])
        return matrix @ probe  # which does not depend on the entries' order, nor on stored zeros
    return value if isinstance(value, Decimal) else value.get() if on_gpu(value) else np.asarray(value)


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (flat[start : start + _CHUNK] for start in range(0, array.size, _CHUNK))


def _largest(array: np.ndarray) -> float:
    return max((float(np.abs(part).max(initial=0, where=np.isfinite(part))) for part in _chunks(array)), default=0)


def _difference(name: str, found: Any, reference: Any, types: set[np.dtype], scale: float, any_sign: bool) -> str:
    if isinstance(reference, Decimal):
        unit = Decimal(1).scaleb(int(reference.as_tuple().exponent))
        close = isinstance(found, Decimal) and abs(found - reference) <= max(unit, abs(reference) / 10**6)
        return "" if close else f"{name} is {found}, and the CPU's is {reference}"
    if found.shape != reference.shape:
        return f"{name} has shape {found.shape}, and the CPU's has {reference.shape}"
    tolerance = values.default_tolerance(reference, types)
    allowed = tolerance and max(tolerance * _largest(reference), _ROUNDING * tolerance**2 * scale)
    for got, wanted in zip(_chunks(found), _chunks(reference), strict=True):
        with np.errstate(all="ignore"):
            wrong = got != wanted
            if allowed:
                gap = abs(abs(got) - abs(wanted)) if any_sign else abs(got - wanted)
                wrong &= ~((gap <= allowed) | (np.isnan(got) & np.isnan(wanted)))
        if wrong.any():
            return f"{name} has {got[wrong.argmax()]} where the CPU has {wanted[wrong.argmax()]}"
    return ""
