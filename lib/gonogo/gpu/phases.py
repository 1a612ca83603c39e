"""Marks the functions that move data, so that a traced call can show them to a profiler.

A mark is an entry in a table and wraps nothing, so it costs an untraced call no time.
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
