"""Runs a call on NumPy, and notes what CuPy would be asked to do.

Two clocks advance as it goes. The host's pays for Python and for issuing each operation, and the GPU's for the
operation's work. When Python needs a value, the host's clock moves up to the GPU's.
"""

import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NoReturn

import numpy as np
import scipy.sparse

from gonogo.user_code.port import operations, sources
from gonogo.user_code.port.model import Model
from gonogo.user_code.port.snapshot import TWINNED, Placed, library_of
from gonogo.user_code.port.twins import Port, Untried, no_twin

NOT_AN_ARRAY = "Implicit conversion to a NumPy array is not allowed"  # CuPy's words
_DISPATCH_S = 0.3e-6  # of this module's own time around an operation, which no clock in it can see
_COLD_S = 100e-6  # and at most, after an operation whose arrays have pushed the interpreter out of the caches
_LARGE_BYTES = 2**17  # NumPy hands such arrays back to the system, which is slow, where CuPy keeps them in a pool
_NOTHING: frozenset[int] = frozenset()


@dataclass
class Trace:
    """Times are predicted, in microseconds."""

    python_us: float = 0
    issue_us: float = 0
    stalled_us: float = 0  # the host's time in fetching values, beyond the GPU's work that it waits for
    host_us: float = 0
    gpu_us: float = 0
    busy_us: Counter[str] = field(default_factory=Counter)  # the GPU's, by kind
    unmodelled_us: Counter[str] = field(default_factory=Counter)  # by name: SciPy's work, counted at the CPU's time
    sizes: Counter[int] = field(default_factory=Counter)  # how many operations had so many values
    waits: Counter[int] = field(default_factory=Counter)  # by line
    has_vectors: bool = False  # of a factorization, whose signs are free
    reads: set[int] = field(default_factory=set)  # the snapshot's buffers

    @property
    def total_us(self) -> float:
        return max(self.host_us, self.gpu_us)


class Tracer(Port):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.trace, self._model, self._inside = Trace(), model, False
        self.resumed, self._unseen_s = perf_counter(), 0.0

    def start(self) -> None:
        self.trace, self.resumed = Trace(), perf_counter()

    def buffer(self, stored: np.ndarray, number: int) -> Any:
        return Traced(self, np.array(stored), frozenset([number]))

    def view(self, buffer: Any, placed: Placed) -> Any:
        return Traced(self, super().view(buffer._value, placed), buffer._buffers)

    def sparse(self, kind: str, shape: tuple[int, ...], data: Any, *indices: Any) -> Any:
        matrix = super().sparse(kind, shape, data, *indices)
        return Traced(self, matrix._value, data._buffers.union(*(part._buffers for part in indices)))

    def twin(self, name: str) -> Any:
        """Off the clock, since it may import a module."""
        start, resumed = perf_counter(), self.resumed
        found = super().twin(name)
        self.resumed = resumed + perf_counter() - start
        return found

    def function(self, name: str, original: Any) -> Any:
        return Function(self, original, name) if name in self._model.twins else no_twin(name)

    def generator(self, rng: Any) -> Any:
        return Function(self, rng, "numpy.random.Generator")

    def own(self, value: Any) -> Any:
        return value._value if isinstance(value, Traced) else value

    def wait(self) -> None:
        self._python()
        self.resumed = perf_counter()

    def run(self, name: str, function: Callable[..., Any], arguments: tuple, options: dict[str, Any]) -> Any:
        """One operation. What it calls in turn, such as a user's callback, is part of it."""
        if not (inside := self._inside):
            self._python()
        traced: list[Traced] = []
        arguments, options = _plain(arguments, traced), {key: _plain(each, traced) for key, each in options.items()}
        if inside:
            self.trace.reads.update(*(each._buffers for each in traced))
            return function(*arguments, **options)
        steps = _counting(name, options)
        self._inside, start = True, perf_counter()
        try:
            result = function(*arguments, **options)
            elapsed_us = 1e6 * (perf_counter() - start)
            self._unseen_s = _DISPATCH_S + min(elapsed_us / 1e6 / 4, _COLD_S)
            return self._note(
                name, function, arguments, traced, result, elapsed_us, len(steps) or operations.ITERATIONS
            )
        finally:
            del arguments, options
            self._inside, self.resumed = False, perf_counter()

    def _python(self) -> None:
        elapsed_us = 1e6 * max(perf_counter() - self.resumed - self._unseen_s, 0)
        self.trace.python_us += elapsed_us
        self.trace.host_us += elapsed_us

    def _note(
        self, name: str, function: Any, arguments: tuple, traced: list["Traced"], result: Any, cpu_us: float, steps: int
    ) -> Any:
        operands, short = [each._value for each in traced], name.rpartition(".")[2]
        kind = _indexing(short, arguments) if short in ("getitem", "setitem") and operands else ""
        if kind == "view" or (not kind and _is_view(short, operands, result)):
            self._issue("view", 0)
            return self._traced(name, result, traced[0]._buffers if traced else _NOTHING)

        self.trace.reads.update(*(each._buffers for each in traced))
        if library_of(result) == "pandas":
            raise Untried(f"line {_users_line()} hands a pandas object to {name}, which CuPy would refuse")
        self.trace.has_vectors |= short in operations.SIGN_FREE and isinstance(result, tuple)
        if short in _CONVERSIONS:
            self._issue("wait", np.asarray(operands[0]).nbytes if isinstance(operands[0], np.ndarray) else 8)
            return result
        if kind in ("elementwise", "strided"):  # an assignment to a slice
            operands, result = operands[1:], np.asarray(arguments[0][arguments[1]])
        if not operands and isinstance(result, np.ndarray) and short in ("array", "asarray"):
            kind = "upload"
        elementwise = short in _OPERATORS or isinstance(function, np.ufunc) or ".special." in name
        try:
            kind = kind or operations.kind_of(name, elementwise, operands, result) or ""
            kind = "elementwise" if kind == "power" and _is_square(arguments) else kind
            work = operations.work_of(kind, name, operands, result) if kind else 0
        except (AttributeError, IndexError, ValueError):  # its arguments are not what that name usually takes
            kind, work = "other", 0
        if kind:
            self._issue(kind, work, steps / operations.ITERATIONS if kind == "sparse iteration" else 1)
        else:
            self.trace.unmodelled_us[name] += round(cpu_us)
            self.trace.host_us = self.trace.total_us + cpu_us
        if kind != "view":
            self.trace.sizes[max((_size(value) for value in (*operands, result)), default=1)] += 1
        return None if short == "setitem" else self._traced(name, result, _NOTHING, traced)

    def _issue(self, kind: str, work: float, times: float = 1) -> None:
        trace, cost = self.trace, self._model.costs[kind]
        issue_us, busy_us = times * cost.issue_us, times * cost.gpu_us(work)
        if kind != "view":
            trace.busy_us[kind] += round(busy_us)
        if cost.waits:
            trace.waits[_users_line()] += 1
            trace.stalled_us += issue_us
            trace.host_us = trace.gpu_us = trace.total_us + issue_us + busy_us
            return
        trace.issue_us += issue_us
        trace.host_us += issue_us
        trace.gpu_us = trace.total_us + busy_us if busy_us else trace.gpu_us

    def _traced(self, name: str, result: Any, buffers: frozenset[int], operands: Any = ()) -> Any:
        """As in CuPy, a reduction's result stays an array."""
        if isinstance(result, tuple | list):
            parts = [self._traced(name, part, buffers) for part in result]
            return result._make(parts) if hasattr(result, "_make") else type(result)(parts)
        if isinstance(result, np.ndarray | np.number | np.bool_) or scipy.sparse.issparse(result):
            in_place = (each for each in operands if each._value is result)
            return next(in_place, Traced(self, result, buffers))
        if library_of(result) in TWINNED and not isinstance(result, np.dtype | np.generic | type):
            return Function(self, result, name)
        return result


def _plain(value: Any, traced: list["Traced"]) -> Any:
    if isinstance(value, Traced):
        traced += [value] if type(value) is Traced or value._buffers else []
        return value._value
    if type(value) in (tuple, list):
        return type(value)([_plain(part, traced) for part in value])
    if type(value) is slice:
        return slice(
            *(int(part) if isinstance(part, Traced) else part for part in (value.start, value.stop, value.step))
        )
    return value


def _counting(name: str, options: dict[str, Any]) -> list[None]:
    """A list that grows by one for each iteration of a Krylov solver."""
    steps: list[None] = []
    if (
        name.startswith("scipy.sparse")
        and name.rpartition(".")[2] in operations.KINDS["sparse iteration"].names.split()
    ):
        users = options.get("callback") or (lambda _: None)
        options["callback"] = lambda x: steps.append(None) or users(x)  # type: ignore[func-returns-value]
    return steps


def _size(value: Any) -> int:
    return getattr(value, "size", 1) if isinstance(getattr(value, "size", 1), int) else 1


def _is_square(arguments: tuple) -> bool:
    return len(arguments) > 1 and isinstance(arguments[1], int | float) and arguments[1] == 2


def _indexing(short: str, arguments: tuple) -> str:
    if not isinstance(arguments[0], np.ndarray):
        return ""
    parts = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:2]
    fancy = [np.asarray(part) for part in parts if isinstance(part, np.ndarray | np.generic | list)]
    if any(part.dtype == bool for part in fancy):
        return "elementwise" if short == "setitem" and not np.ndim(arguments[2]) and len(parts) == 1 else "mask"
    if short == "getitem":
        return "gather" if fancy else "view"
    return "scatter" if fancy else "elementwise" if np.asarray(arguments[0][arguments[1]]).flags.forc else "strided"


def _is_view(short: str, operands: list[Any], result: Any) -> bool:
    if short in _CONVERSIONS or short in _OPERATORS or not operands:
        return False
    if short in ("T", "shape", "ndim", "size", "real", "imag", "transpose", "issparse", "iscomplexobj", "result_type"):
        return True
    first = operands[0]
    if not (isinstance(result, np.ndarray) and isinstance(first, np.ndarray)):
        return False
    return short.startswith("as") if result is first else result.base is not None and np.may_share_memory(result, first)


def _users_line() -> int:
    frame = sys._getframe(1)
    while frame.f_back and not sources.is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_lineno


class Traced:
    """Stands where CuPy's array or sparse matrix would. `_buffers` are the snapshot's that it is a view of."""

    __slots__ = "_buffers", "_tracer", "_value"
    __array_ufunc__ = None  # so that NumPy's scalars leave arithmetic to this class
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tracer: Tracer, value: Any, buffers: frozenset[int]) -> None:
        self._tracer, self._value, self._buffers = tracer, value, buffers

    def __del__(self) -> None:
        if isinstance(self._value, np.ndarray) and self._value.nbytes > _LARGE_BYTES:
            start = perf_counter()
            del self._value
            self._tracer.resumed += perf_counter() - start

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self._value, name)
        if callable(found):
            unbound = getattr(type(self._value), name)
            return lambda *arguments, **options: self._tracer.run(
                f"ndarray.{name}", unbound, (self, *arguments), options
            )
        if isinstance(found, np.ndarray | np.generic) or scipy.sparse.issparse(found):
            return self._tracer.run("ndarray.T", lambda _: found, (self,), {})
        return found

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self._value)))  # type: ignore[index]

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(NOT_AN_ARRAY)

    def __deepcopy__(self, _: object) -> Any:
        return self.copy()


class Function(Traced):
    """One of NumPy's or SciPy's functions, classes or other objects, such as a generator or an interpolator."""

    __slots__ = ("_name",)

    def __init__(self, tracer: Tracer, value: Any, name: str) -> None:
        super().__init__(tracer, value, _NOTHING)
        self._name = name

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._tracer.run(self._name, self._value, arguments, options)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._value, name)
        if name.startswith("__"):
            return found
        if callable(found):
            return Function(self._tracer, found, f"{self._name}.{name}")
        return self._tracer._traced(self._name, found, _NOTHING)

    def __getitem__(self, key: Any) -> Any:
        return self._tracer.run(self._name, self._value.__getitem__, (key,), {})

    def __instancecheck__(self, value: Any) -> bool:
        is_array = self._value is np.ndarray and type(value) is Traced and not scipy.sparse.issparse(value._value)
        return is_array or isinstance(self._tracer.own(value), self._value)


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_OPERATORS = {
    name: getattr(operator, f"__{name}__")
    for name in (*_BINARY, *(f"i{name}" for name in _BINARY), "lt", "le", "eq", "ne", "gt", "ge")
} | {name: getattr(operator, name) for name in ("neg", "pos", "abs", "invert", "getitem", "setitem")}
_CONVERSIONS: dict[str, Any] = {
    **{kind.__name__: kind for kind in (bool, int, float, complex, str, repr, format)},
    "index": operator.index,
    "item": None,
    "tolist": None,
}


def _method(name: str, function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, *others: Any) -> Any:
        return self._tracer.run(name, function, (*others, self) if reflected else (self, *others), {})

    return method


for _name, _function in (_OPERATORS | _CONVERSIONS).items():
    if _function:
        setattr(Traced, f"__{_name}__", _method(f"ndarray.{_name}", _function))
for _name in _BINARY:
    setattr(Traced, f"__r{_name}__", _method(f"ndarray.{_name}", _OPERATORS[_name], reflected=True))
Traced.__round__ = lambda self, *digits: round(float(self), *digits)  # type: ignore[attr-defined]
