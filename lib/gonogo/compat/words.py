"""`gonogo.report.words`, which is now `gonogo.report.text`."""

import pandas as pd

from gonogo.report import reasons
from gonogo.report.text import PLACEMENTS, duration, in_order, percent, ratio, size_value
from gonogo.report.text import byte_size as amount
from gonogo.report.text import machine_and_date as label
from gonogo.report.text import number as digits

__all__ = ["PLACEMENTS", "amount", "digits", "duration", "in_order", "label", "percent", "ratio"]
__all__ += ["by_size", "crossover", "size_name", "size_phrase"]


def size_name(size: int, axis: str) -> str:
    return size_value(size, 1024 if axis == "kib" else 0)


def size_phrase(size: int, axis: str) -> str:
    return size_name(size, axis) if axis == "kib" else f"{axis} = {size_name(size, axis)}"


def by_size(table: pd.DataFrame) -> pd.DataFrame:
    """Adds `axis` and `size`, from the first parameter, and `series`: the workload with its other parameters."""
    pairs = [params.split() for params in table.params]
    others = [[pair for pair in row[1:] if not pair.startswith("ny=")] for row in pairs]  # ny follows from nx
    if "dtype" in table:  # a resumed folder may hold a workload in two types, which must not share a line
        mixed = table.groupby("workload")["dtype"].transform("nunique") > 1
        others = [row + [dtype] * both for row, dtype, both in zip(others, table["dtype"], mixed, strict=True)]
    return table.assign(
        axis=[row[0].partition("=")[0] for row in pairs],
        size=[int(row[0].partition("=")[2]) for row in pairs],
        series=[" ".join([workload, *row]) for workload, row in zip(table.workload, others, strict=True)],
    )


def crossover(verdicts: pd.DataFrame) -> str:
    units = [1024 if axis == "kib" else 0 for axis in verdicts.axis]
    return reasons.crossover(verdicts.assign(size_name=verdicts.axis, size_unit_bytes=units).sort_values("size"))
