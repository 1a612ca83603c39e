"""Marks the functions that move data, so that a traced call can show them as ranges in a profiler.

The decorator only records the function in a table, without wrapping it, so untraced calls pay nothing.
"""

from collections.abc import Callable
from types import CodeType
from typing import Literal, TypeVar

F = TypeVar("F", bound=Callable[..., object])

PHASES: dict[CodeType, str] = {}


def phase(name: Literal["upload", "download"]) -> Callable[[F], F]:
    def mark(function: F) -> F:
        PHASES[function.__code__] = name
        return function

    return mark
