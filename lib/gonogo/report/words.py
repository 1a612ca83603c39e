"""Figures and verdicts as a reader would say them."""

import math
from typing import Any

import pandas as pd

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
_POWERS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def digits(value: float) -> str:
    """Three significant digits, with an exponent only where zeros would hide them."""
    if not math.isfinite(value):
        return "–"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e9 else f"{rounded:.3g}"


def ratio(value: float) -> str:
    """A speed-up, short enough for a table of many sizes."""
    return f"{value:.2f}×" if 0.01 <= value < 1 else f"{digits(value)}×"


def percent(share: float) -> str:
    return f"{share:.0%}" if 0.095 <= share <= 0.99 or share >= 1 else f"{100 * share:.{2 if share < 0.5 else 3}g}%"


def duration(us: float) -> str:
    if us < 0.9995:
        return f"{digits(1e3 * us)} ns"
    unit, size = ("s", 1e6) if us >= 999_500 else ("ms", 1e3) if us >= 999.5 else ("µs", 1)
    return f"{digits(us / size)} {unit}"


def amount(count: float) -> str:
    """A number of bytes."""
    power = min(int(math.log2(max(count, 1))) // 10, 3)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def size_name(size: int, axis: str) -> str:
    if axis == "kib":
        return amount(1024 * size)
    size = int(size)  # a table gives NumPy's integers
    return "2" + str(size.bit_length() - 1).translate(_POWERS) if size > 8192 and size.bit_count() == 1 else str(size)


def size_phrase(size: int, axis: str) -> str:
    return size_name(size, axis) if axis == "kib" else f"{axis} = {size_name(size, axis)}"


def by_size(table: pd.DataFrame) -> pd.DataFrame:
    """Adds `axis` and `size`, from the first parameter, and `series`: the workload with its other parameters."""
    pairs = [params.split() for params in table.params]
    others = [[pair for pair in own[1:] if not pair.startswith("ny=")] for own in pairs]  # ny follows from nx
    if "dtype" in table:  # a resumed folder may hold a workload in two types, which must not share a line
        mixed = table.groupby("workload")["dtype"].transform("nunique") > 1
        others = [own + [dtype] * both for own, dtype, both in zip(others, table["dtype"], mixed, strict=True)]
    return table.assign(
        axis=[own[0].partition("=")[0] for own in pairs],
        size=[int(own[0].partition("=")[2]) for own in pairs],
        series=[" ".join([workload, *own]) for workload, own in zip(table.workload, others, strict=True)],
    )


def crossover(verdicts: pd.DataFrame) -> str:
    """What the verdicts of one series at one placement come to, such as "GO from n = 512"."""
    rows = verdicts.sort_values("size")
    sizes, said, axis = rows["size"].tolist(), rows.verdict.tolist(), rows.axis.iloc[0]
    if len(said) == 1:
        return f"{said[0]} at {size_phrase(sizes[0], axis)}"
    if len(set(said)) == 1:
        return f"{said[0]} at every size measured"
    if "GO" not in said:
        return "never a clear GO"
    if set(said[(first := said.index("GO")) :]) == {"GO"}:
        return f"GO from {size_phrase(sizes[first], axis)}"
    return "GO only at " + ", ".join(size_phrase(n, axis) for n, word in zip(sizes, said, strict=True) if word == "GO")


def in_order(placements: Any) -> list[str]:
    """`host` first, since that is where most users start."""
    return [name for name in PLACEMENTS if name in set(placements)]


def label(header: Entry) -> str:
    """The machine and the date, which go with every figure."""
    machine = header["machine"]
    if "imported" in header:
        cpus = machine["cores"] and f"{machine['cores']} CPUs"
        return ", ".join(
            filter(None, [f"Imported from {header['imported']}", cpus, machine["cpu"], header["date"][:10]])
        )
    return f"{machine['gpu'] or 'No GPU'}, {machine['cores']} cores of {machine['cpu']}, {header['date'][:10]}"
