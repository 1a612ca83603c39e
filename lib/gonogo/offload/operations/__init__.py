"""The list of operations that go to the GPU. Each module here adds its own with `offer`.

An operation takes the arguments of the function that it stands for. It may raise anything that NumPy might, or
`StaysOnCpu`, until it has written to an argument. NumPy is then called instead, and gives its own result or error.
"""

import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple


class Operation(NamedTuple):
    run: Callable | None = None  # does it on the GPU
    shortcut: Callable | None = None  # is tried first, for what takes no work, and may return NotImplemented
    size: Callable | None = None  # the number of values that it works on, if that is not its largest array's
    reads: int = 0  # how many of the first arguments NumPy's function only reads, and keeps no view of
    writes: bool = False  # to its first argument
    as_ufunc: Callable | None = None  # gives the ufunc, operands and `out` that it comes to, where it is no more
    creates: bool = False  # it may be large with no large array among its arguments
    why_not: str = ""  # if it has no `run`


_offered: dict[Any, Operation] = {}
_of_scipy: dict[str, dict[str, Operation]] = {}  # by name and module, as SciPy is slow to import


def offer(*functions: Any, **fields: Any) -> Callable[[Any], Any]:
    """A decorator for an operation's `run`. A function of SciPy is given by its full name."""

    def register(run: Any) -> Any:
        for function in functions:
            if isinstance(function, str):
                module, _, name = function.rpartition(".")
                _of_scipy.setdefault(name, {})[module] = Operation(run, **fields)
            else:
                _offered[function] = Operation(run, **fields)
        return run

    return register


def find(function: Any) -> Operation | None:
    try:
        operation = _offered.get(function)
    except TypeError:  # it cannot be hashed
        return None
    if operation is None:
        name = str(getattr(function, "__name__", ""))
        for module, candidate in _of_scipy.get(name, {}).items():
            if getattr(sys.modules.get(module), name, None) is function:
                operation = _offered[function] = candidate
    return operation


def named(name: str) -> Any:
    """The function with this full name, from a package that has been imported."""
    package, _, rest = name.partition(".")
    return attrgetter(rest)(sys.modules[package])


def listed() -> set[Any]:
    """All that have a `run`."""
    of_scipy = {f"{module}.{name}" for name, modules in _of_scipy.items() for module in modules}
    return {function for function, operation in _offered.items() if operation.run} | of_scipy
