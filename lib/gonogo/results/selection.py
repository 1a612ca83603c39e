"""Picks cases by name, size or type."""

import re
from collections.abc import Collection
from dataclasses import replace

from gonogo.results.record import Entry, Record


def pattern(only: str | None) -> re.Pattern:
    try:
        return re.compile(only or "")
    except re.error as error:
        raise ValueError(f"The filter {only!r} is not a regular expression: {error}") from None


def matching(cases: Collection[Entry], only: str | None) -> set[str]:
    """The names that match, and those of their CPU rivals."""

    def work(case: Entry) -> tuple[str, ...]:
        return case["workload"], case["dtype"], case["params"]

    matches = pattern(only).search
    matched = [case for case in cases if matches(case["case"])]
    rivalled = {work(case) for case in matched if case["side"] == "gpu"}
    rivals = [case for case in cases if case["side"] == "cpu" and work(case) in rivalled]
    return {case["case"] for case in (*matched, *rivals)}


def part_of(record: Record, only: str | None, sizes: Collection[int] | None, dtype: str | None) -> Record:
    """The record with only these cases, and with settings that say so."""
    names = matching(record.cases.values(), only)
    cases = {
        name: case
        for name, case in record.cases.items()
        if name in names
        and (not sizes or case["parameters"].get(case["size"]["parameter"]) in sizes)
        and dtype in (None, case["dtype"])
    }
    shown = sorted({case["parameters"].get(case["size"]["parameter"], 0) for case in cases.values()})
    chosen = ({"sizes": shown} if sizes else {}) | ({"dtype": dtype} if dtype else {})
    sweeps = [
        {"parameters": old.get("parameters", {}) | chosen, "filter": only or old.get("filter")} for old in record.sweeps
    ]
    return replace(record, cases=cases, sweeps=sweeps)
