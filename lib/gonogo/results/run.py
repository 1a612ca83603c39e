"""A run: a folder of records, and the tables derived from them."""

import math
from functools import cached_property
from os import PathLike
from pathlib import Path

import pandas as pd

from gonogo.results import record, verdicts
from gonogo.results.record import Record
from gonogo.results.timings import timings


class Run:
    """`timings` has a row a case, and `verdicts` a row for each workload, size and placement."""

    def __init__(self, folder: Path, records: dict[str, Record], threshold: float | None = None) -> None:
        self.folder = folder
        self.records = records
        self._threshold = threshold

    @cached_property
    def timings(self) -> pd.DataFrame:
        return timings(self.records.values())

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        rows = []
        for study, own in self.records.items():
            threshold = self._threshold or own.sweep.get("threshold", verdicts.THRESHOLD)
            rows += verdicts.verdict_rows(
                self.timings[self.timings.study == study], own.header["machine"]["cores"], threshold
            )
        return pd.DataFrame(rows, columns=verdicts.COLUMNS)

    def study(self, name: str) -> "Run":
        """The part of the run that one study measured."""
        if name not in self.records:
            raise ValueError(f"The run in {self.folder} has no {name} study")
        return Run(self.folder, {name: self.records[name]}, self._threshold)


def load(folder: str | PathLike[str], *, threshold: float | None = None) -> Run:
    """The run in a folder. A `threshold` replaces the one that its verdicts were stored with."""
    folder = Path(folder)
    if not folder.is_dir():
        raise ValueError(f"There is no folder {folder}")
    records = {own.study: own for own in map(record.read, sorted(folder.glob("*.jsonl")))}
    if not records:
        raise ValueError(f"{folder} is not a run: it has no .jsonl file")
    return Run(folder, records, None if threshold is None else verdicts.check_threshold(threshold))


def save_tables(run: Run, folder: Path) -> None:
    counts = dict.fromkeys(["samples", "flops", "bytes"], "Int64")
    for name, table in (("timings", run.timings.astype(counts)), ("verdicts", run.verdicts)):
        record.write_whole(folder / f"{name}.csv", table.to_csv(index=False, float_format="%.6g").encode())


def with_params(table: pd.DataFrame, *names: str) -> pd.DataFrame:
    """The table with a column for each of these parameters, so that `n=64` can be queried as `n == 64`."""
    pairs = [dict(pair.split("=", 1) for pair in params.split()) for params in table.params]
    columns = {name: [own.get(name, math.nan) for own in pairs] for name in names}
    return table.assign(**{name: [int(v) if str(v).isdecimal() else v for v in own] for name, own in columns.items()})
