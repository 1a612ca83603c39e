"""The user's verdict settings: the speed-up that a GO needs, what they know of their program, and their prices."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

THRESHOLD = 2.0
LARGEST = "largest"  # stands for the size in a baseline that names none


def positive(name: str, value: object) -> float:
    with suppress(ValueError):
        if 0 < (number := float(str(value))) < math.inf:
            return number
    raise ValueError(f"{name} must be a positive number, not {value!r}")


def _share(name: str, value: object) -> float:
    text = str(value).strip()
    with suppress(ValueError):
        if 0 < (share := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            return share
    raise ValueError(f"{name} is this work's part of your run time, above 0 and up to 1 (0.4 or 40%), not {value!r}")


def _baseline(name: str, value: Any) -> dict[str, float]:
    """Milliseconds by size, from a number, a mapping, or text such as 512:3.2,1024:20."""
    if isinstance(value, str) and ":" in value:
        value = dict(pair.partition(":")[::2] for pair in value.split(","))
    if not isinstance(value, Mapping):
        value = {LARGEST: value}
    times = {str(size).strip(): positive(name, ms) for size, ms in value.items()}
    if not times or not all(size.isdecimal() or size == LARGEST for size in times):
        raise ValueError(f"{name} takes a time, or whole sizes with their times such as 512:3.2,1024:20")
    return times


READERS = {"threshold": positive, "share": _share, "baseline_ms": _baseline, "gpu_cost": positive, "cpu_cost": positive}


def checked(**given: object) -> dict[str, Any]:
    """Those that are set, as a record stores them."""
    return {name: READERS[name](name, value) for name, value in given.items() if value is not None}


def whole_gain(speedup: float, share: float) -> float:
    """Amdahl's law: the program's speed-up when `share` of its time gains `speedup`."""
    return 1 / (1 - share + share / speedup)
