"""A run: a folder of records, and the tables derived from them."""

import math
import warnings
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from gonogo.results import best_case, record, terms, verdicts
from gonogo.results.record import Record
from gonogo.results.timings import timings


class DamagedRunWarning(UserWarning):
    """A part of a run could not be read, and the rest was."""


class Run:
    """`timings` has a row a case, and `verdicts` a row for each workload, size and placement."""

    def __init__(self, folder: Path | None, records: dict[str, Record], given: dict[str, Any] | None = None) -> None:
        self.folder = folder
        self.records = records
        self.unreadable: list[str] = []  # why each record that is left out could not be read
        self._given = given or {}

    def terms(self, study: str) -> dict[str, Any]:
        """The threshold, and `share` and `baseline_ms` where set: as given to `load`, or else as stored."""
        return {"threshold": terms.THRESHOLD} | self.records[study].terms | self._given

    @cached_property
    def timings(self) -> pd.DataFrame:
        return timings(self.records.values())

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        rows = []
        for study, own in self.records.items():
            if not own.imported:
                cores, threshold = own.header["machine"]["cores"], self.terms(study)["threshold"]
                rows += verdicts.verdict_rows(self.timings[self.timings.study == study], cores, threshold)
        return pd.DataFrame(rows, columns=verdicts.COLUMNS)

    @cached_property
    def bounds(self) -> pd.DataFrame:
        """For `decide`: the best case that any port could reach, at each size and placement."""
        parts = (best_case.best_cases(own, self.terms(study)["threshold"]) for study, own in self.records.items())
        return pd.DataFrame([row for part in parts for row in part], columns=best_case.COLUMNS)

    def study(self, name: str) -> "Run":
        """The part of the run that one study measured."""
        if name not in self.records:
            raise ValueError(f"The run in {self.folder} has no {name} study")
        return Run(self.folder, {name: self.records[name]}, self._given)


def load(
    folder: str | PathLike[str], *, threshold: float | None = None, share: float | None = None, baseline_ms: Any = None
) -> Run:
    """The run in a folder. A `threshold`, `share` or `baseline_ms` replaces the one that it was stored with."""
    folder = Path(folder)
    if not folder.is_dir():
        hint = ": it is a file, and a run is a folder" if folder.exists() else ""
        raise ValueError(f"There is no folder {folder}{hint}")
    run = Run(folder, {}, terms.checked(threshold=threshold, share=share, baseline_ms=baseline_ms))
    errors = []
    for path in sorted(folder.glob("[!.]*.jsonl")):  # macOS leaves a hidden twin beside a file that it copies
        try:
            own = record.read(path)
        except ValueError as error:
            errors.append(error)
            run.unreadable.append(f"{str(error).replace(str(path), path.name)}. It is left out.")
        else:
            run.records[own.study] = own
    if not run.records:
        raise errors[0] if errors else ValueError(f"{folder} is not a run: it has no .jsonl file")
    for damage in filter(None, [*run.unreadable, *(own.damage for own in run.records.values())]):
        warnings.warn(f"In {folder.absolute().name}: {damage}", DamagedRunWarning, stacklevel=2)
    return run


def save_tables(run: Run, folder: Path) -> None:
    counts = run.timings[["samples", "flops", "bytes"]]
    whole = counts.where(counts < 2**63).round().astype("Int64")  # a size that was skipped can count more
    save_csv(run.timings.assign(**whole), folder / "timings.csv")
    save_csv(run.verdicts, folder / "verdicts.csv")
    if run.bounds.empty:
        (folder / "bounds.csv").unlink(missing_ok=True)
    else:
        save_csv(run.bounds, folder / "bounds.csv")


def save_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = table.select_dtypes(exclude=["number", "bool"])
    table = table.assign(**{name: own.replace(r"^(?=[=+\-@\t\r])", "'", regex=True) for name, own in text.items()})
    record.write_whole(path, table.to_csv(index=False, float_format="%.6g").encode())


def with_params(table: pd.DataFrame, *names: str) -> pd.DataFrame:
    """The table with a column for each of these parameters, so that `n=64` can be queried as `n == 64`."""
    pairs = [dict(pair.split("=", 1) for pair in params.split()) for params in table.params]
    columns = {name: [own.get(name, math.nan) for own in pairs] for name in names}
    return table.assign(**{name: [int(v) if str(v).isdecimal() else v for v in own] for name, own in columns.items()})
