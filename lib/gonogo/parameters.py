"""Reads a parameter, whether it comes as text from the command line or as a value from a notebook."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gonogo.results.folders import user_path

Reader = Callable[[str, Any], Any]
"""Takes a parameter's name and value, and returns the value checked and converted, or raises `ValueError`."""


def unknown(what: str, name: str, known: Iterable[str]) -> ValueError:
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return ValueError(f"{name!r} is not a {what}. {hint}Choose from {', '.join(choices)}.")


def integer(least: int) -> Reader:
    def read(name: str, value: Any) -> int:
        text = str(value).strip()
        if not text.isdecimal() or int(text) < least:
            raise ValueError(f"{name} takes whole numbers from {least} up, not {value!r}")
        return int(text)

    return read


def integers(least: int) -> Reader:
    def read(name: str, value: Any) -> list[int]:
        items = value.strip("[]() ").split(",") if isinstance(value, str) else np.atleast_1d(value).tolist()
        if not items:
            raise ValueError(f"{name} needs at least one number")
        return sorted({integer(least)(name, item) for item in items})

    return read


def shapes(name: str, value: Any) -> list[list[int]]:
    """From text such as "64x1000,4096", or from a list of shapes."""
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else [value]
    if any(mark in str(item) for item in items if isinstance(item, str) for mark in "()[]") or not items:
        raise ValueError(f"{name} is written as in 64x1000,4096, not {value!r}")
    sides = [re.split("[xX×]", item) if isinstance(item, str) else np.atleast_1d(item).tolist() for item in items]
    return [[integer(1)(name, side) for side in shape] for shape in sides]


def one_of(*choices: str) -> Reader:
    def read(name: str, value: Any) -> str:
        text = getattr(value, "__name__", str(value))
        if text not in choices:
            raise unknown(f"value of {name}", text, choices)
        return text

    return read


def some_of(*choices: str) -> Reader:
    def read(name: str, value: Any) -> list[str]:
        items = [item.strip() for item in value.split(",")] if isinstance(value, str) else list(value)
        return [one_of(*choices, "none")(name, item) for item in items if item != "none"]

    return read


def between(low: float, high: float) -> Reader:
    def read(name: str, value: Any) -> float:
        with suppress(TypeError, ValueError):
            if low < float(value) < high:
                return float(value)
        raise ValueError(f"{name} takes a number above {low:g} and below {high:g}, not {value!r}")

    return read


def flag(name: str, value: Any) -> bool:
    return one_of("true", "false")(name, str(value).lower()) == "true"


def label(path: Path) -> str:
    """A file's name as part of a case's."""
    return re.sub(r"[^\w.-]", "_", Path(path.name.removesuffix(".gz")).stem)


def file(name: str, value: Any) -> Path:
    return user_path(value).absolute()


def percent(name: str, text: str) -> float:
    """A fraction, from 5 or 5%."""
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} takes a percentage such as 5 or 5%, not {text!r}")
    if 0 < value < 1 and "%" not in text:
        raise ValueError(f"{name} {text} is ambiguous: write {100 * value:g}% or {value:g}%")
    return value / 100


def pairs_of(settings: Sequence[str]) -> dict[str, str]:
    pairs = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not (equals and value):
            raise ValueError(f"--set takes NAME=VALUE, not {setting!r}")
        pairs[name.strip()] = value
    return pairs
