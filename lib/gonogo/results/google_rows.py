"""Finds the benchmarks in Google Benchmark's JSON or CSV, whatever was printed around them."""

import csv
import json
import math
import re
from pathlib import Path

from gonogo.files import reading
from gonogo.results.record import Entry

_JSON_START = re.compile(r'\{\s*"(?:context|benchmarks)"\s*:')
_C_NON_NUMBER = re.compile(r'(?<=":)\s*-?(?:nan|inf)(?:\(ind\))?(?=\s*[,}])')  # as older versions print them
_STATISTICS = ("mean", "median", "stddev", "cv")
_FITS = ("BigO", "RMS")
_NUMBERS = ("real_time", "bytes_per_second")


def read(path: Path) -> tuple[Entry, dict[str, list[Entry]]]:
    """The context, and the rows that time each benchmark: its repetitions, or failing those its median or mean."""
    with reading.reading(path, "Google Benchmark results") as file:
        content = reading.text(file).read().removesuffix("\x1a")
        lines = content.split("\n")
        context, rows = _json(content) if '"benchmarks"' in content or _JSON_START.search(content) else _csv(lines)
        if not (benchmarks := _grouped(rows)):
            raise ValueError("it holds no benchmark")
    return context, benchmarks


def text(value: object) -> str:
    return "" if value is None else str(value).strip().encode(errors="replace").decode()


def number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def is_set(value: object) -> bool:
    return text(value).lower() in ("true", "1")


def _json(content: str) -> tuple[Entry, list[Entry]]:
    start = re.search(r'(?m)^\s*(\{)\s*"', content) or re.search(f"({_JSON_START.pattern})", content)
    if not start:
        raise ValueError('its JSON does not start with an object that holds "benchmarks"')
    try:
        found, _ = json.JSONDecoder().raw_decode(_C_NON_NUMBER.sub("NaN", content), start.start(1))
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is cut off or damaged at line {error.lineno}: {error.msg}") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    context, rows = found.get("context"), found.get("benchmarks")
    if not isinstance(rows, list):
        raise ValueError('its JSON has no list of "benchmarks"')
    for place, row in enumerate(rows, start=1):
        if not (isinstance(row, dict) and text(row.get("name"))):
            raise ValueError(f"benchmark {place} has no name")
    return context if isinstance(context, dict) else {}, rows


def _csv(lines: list[str]) -> tuple[Entry, list[Entry]]:
    for start, line in enumerate(lines):
        for delimiter in ",;\t":
            columns = [re.sub(r"[ -]", "_", cell.strip(" \"'\xa0").lower()) for cell in line.split(delimiter)]
            if {"name", "real_time", "time_unit"} <= set(columns):
                return _banner("\n".join(lines[:start])), _csv_rows(lines, start + 1, columns, delimiter)
    raise ValueError(
        "it has neither JSON nor a CSV header with name, real_time and time_unit. "
        "Run the benchmark with --benchmark_out=FILE"
    )


def _banner(banner: str) -> Entry:
    date = re.search(r"(?m)^\d{4}-\d\d-\d\d[T ][\d:+-]+", banner)
    cpus = re.search(r"Run on \((\d+) X ([\d.]+) MHz", banner)
    return {"date": date and date[0], "num_cpus": cpus and cpus[1], "mhz_per_cpu": cpus and cpus[2]}


def _csv_rows(lines: list[str], start: int, columns: list[str], delimiter: str) -> list[Entry]:
    reader = csv.reader(
        (line + "\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    needed = 1 + max(map(columns.index, ("name", "real_time", "time_unit")))
    rows = []
    try:
        for cells in reader:
            row = dict(zip(columns, map(str.strip, cells), strict=False))
            if not any(row.values()) or row.get("real_time", "").lower() == "real_time":  # or a second file's header
                continue
            if len(cells) < needed or not row["name"] or any(cells[len(columns) :]):
                raise csv.Error(f"it has {len(cells)} cells or no name, and the header has {len(columns)} cells")
            rows.append(row | {name: _decimal(row[name], delimiter) for name in _NUMBERS if row.get(name)})
    except csv.Error as error:
        raise ValueError(f"line {start + reader.line_num} is not a benchmark's row: {error}") from None
    return rows


def _decimal(cell: str, delimiter: str) -> str:
    """A spreadsheet that separates by semicolons writes decimal commas."""
    value = cell.replace(",", ".") if delimiter == ";" else cell
    if math.isnan(number(value)) and "nan" not in value.lower():
        raise csv.Error(f"{cell!r} is not a plain number")
    return value


def _grouped(rows: list[Entry]) -> dict[str, list[Entry]]:
    names = {text(row["name"]) for row in rows}
    found: dict[str, dict[str, list[Entry]]] = {}
    for row in rows:
        name, statistic = _split(row, names)
        if statistic not in _FITS:
            found.setdefault(name, {}).setdefault(statistic, []).append(row)
    chosen = {name: kinds.get("") or kinds.get("median") or kinds.get("mean") for name, kinds in found.items()}
    return {name: timed for name, timed in chosen.items() if timed}


def _split(row: Entry, names: set[str]) -> tuple[str, str]:
    """The benchmark's name, and which statistic of it the row is, or "" for a repetition."""
    name = text(row["name"])
    base, _, tail = name.rpartition("_")
    if row.get("run_type") == "aggregate":
        return text(row.get("run_name")) or base or name, text(row.get("aggregate_name")) or tail
    if row.get("run_type") or not base:
        return name, ""
    # Without `run_type`, only the other rows' names tell a statistic from a benchmark called BM_running_mean.
    siblings = sum(f"{base}_{statistic}" in names for statistic in _STATISTICS)
    is_statistic = tail in _FITS or siblings > 1 or (tail in _STATISTICS and base in names)
    return (base, tail) if is_statistic else (name, "")
