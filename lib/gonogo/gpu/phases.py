"""Marks the functions that move data, so that a traced call can show them as ranges in a profiler.

The decorator only records the function in a table, without wrapping it, so untraced calls pay nothing.
"""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, Literal, TypeVar

import nvtx

F = TypeVar("F", bound=Callable[..., object])

PHASES: dict[CodeType, str] = {}


def phase(name: Literal["upload", "download"]) -> Callable[[F], F]:
    def mark(function: F) -> F:
        PHASES[function.__code__] = name
        return function

    return mark


def traced(call: Callable[[], Any], uploads_first: bool) -> Any:
    """Makes the call with a range around each phase.

    A profile hook watches for the functions that move data. The ranges thus come from the very code that is
    timed, and the timed calls, which run without the hook, pay nothing.
    """
    current = None

    def switch(name: str | None) -> None:
        nonlocal current
        if name != current:
            if current:
                nvtx.pop_range()
            if name:
                nvtx.push_range(name)
            current = name

    def hook(frame: FrameType, event: str, argument: object) -> None:
        if name := PHASES.get(frame.f_code):
            if event == "call":
                switch(name)
            elif event == "return":
                switch("compute" if name == "upload" else None)

    before = sys.getprofile()
    switch(None if uploads_first else "compute")
    sys.setprofile(hook)
    try:
        return call()
    finally:
        sys.setprofile(before)
        switch(None)
