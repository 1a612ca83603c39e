"""Figures and names as a reader would say them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from gonogo.results.record import Entry

PLACEMENTS = {
    "host": "NumPy arrays in and out of every call",
    "host_once": "one upload first and one download last",
    "upload": "input from the host, result stays on the GPU",
    "upload_inplace": "as upload, reusing the uploaded buffer",
    "pinned": "as host, in page-locked buffers",
    "download": "input on the GPU, result to the host",
    "overlapped": "as download, copied while the next call computes",
    "resident": "input and result stay on the GPU",
}
LIMITS = {"launch": "launch overhead", "link": "PCIe", "memory": "memory bandwidth", "arithmetic": "arithmetic"}
_BYTE_UNITS = "B", "KiB", "MiB", "GiB"
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def number(value: float) -> str:
    """Three significant digits, with an exponent only where zeros would hide them."""
    if not math.isfinite(value):
        return "–"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e9 else f"{rounded:.3g}"


def ratio(value: float) -> str:
    """A speed-up, short enough for a table of many sizes."""
    return f"{value:.2f}×" if 0.01 <= value < 1 else f"{number(value)}×"


def percent(share: float) -> str:
    return f"{share:.0%}" if 0.095 <= share <= 0.99 or share >= 1 else f"{100 * share:.{2 if share < 0.5 else 3}g}%"


def duration(us: float) -> str:
    """A time in microseconds, in the unit that suits it."""
    if us < 0.9995:
        return f"{number(1e3 * us)} ns"
    unit, size = ("s", 1e6) if us >= 999_500 else ("ms", 1e3) if us >= 999.5 else ("µs", 1)
    return f"{number(us / size)} {unit}"


def joules(value: float) -> str:
    return f"{number(value)} J" if value >= 1 else f"{number(1e3 * value)} mJ"


def byte_size(count: float) -> str:
    power = min(int(math.log2(max(count, 1))) // 10, 3)
    return f"{count / 1024**power:.4g} {_BYTE_UNITS[power]}"


def size_value(size: float, unit_bytes: float = 0) -> str:
    """As on an axis: 4096, 2¹⁶ or 4 MiB."""
    if unit_bytes:
        return byte_size(unit_bytes * size)
    size = int(size)
    return (
        f"2{str(size.bit_length() - 1).translate(_SUPERSCRIPTS)}"
        if size > 8192 and size.bit_count() == 1
        else str(size)
    )


def rough_size(size: float, low: int, high: int, unit_bytes: float = 0) -> str:
    """A size between two measured ones, to two digits: 1,300,000 or 2.2 MiB. Rounding does not take it past them."""
    power = min(int(math.log2(size * unit_bytes)) // 10, 3) if unit_bytes else 0
    unit = 1024**power / unit_bytes if unit_bytes else 1
    rounded = float(f"{size / unit:.2g}")
    if not low < rounded * unit < high:
        return size_value(low if rounded * unit <= low else high, unit_bytes)
    return f"{rounded:g} {_BYTE_UNITS[power]}" if unit_bytes else f"{rounded:,.0f}"


def size_of(row: Any) -> str:
    """The size in a row of timings or verdicts, as in a sentence: n = 4096, or 4 MiB."""
    value = size_value(row["size"], row["size_unit_bytes"])
    return value if row["size_unit_bytes"] else f"{row['size_name']} = {value}"


def listed(names: Sequence[str]) -> str:
    *others, last = names if len(names) <= 3 else (*names[:3], f"{len(names) - 3} more")
    return f"{', '.join(others)} and {last}" if others else last


def subject(verdict: Any) -> str:
    return f"{verdict.title} ({verdict.variant})" if verdict.variant else verdict.title


def interval(verdict: Any) -> str:
    return f"{number(verdict.low)} to {number(verdict.high)}"


def in_order(placements: Iterable[str]) -> list[str]:
    """The GPU's placements among these, from the most transfers to the fewest."""
    present = set(placements)
    return [name for name in PLACEMENTS if name in present]


def machine_and_date(header: Entry) -> str:
    """They go with every figure."""
    machine = header["machine"]
    if "imported" in header:
        cpus = machine["cores"] and f"{machine['cores']} CPUs"
        parts = [f"Imported from {header['imported']}", cpus, machine["cpu"], header["date"][:10]]
        return ", ".join(filter(None, parts))
    return f"{machine['gpu'] or 'No GPU'}, {machine['cores']} cores of {machine['cpu']}, {header['date'][:10]}"
