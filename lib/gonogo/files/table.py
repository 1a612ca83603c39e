"""Reads a table of numbers from delimited text (CSV and the like), as spreadsheets and people save it."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import IO

import numpy as np

from gonogo.files.reading import Limit, lines

_BOOLEANS = {"true": "1", "false": "0"}
_SHEET_ERROR = r"[A-Z/0]+[!?]|N/[A-Z]\b|NV\b"  # after a #, as in #DIV/0! and #N/A. These are cells, as is ###
_SKIPPED = re.compile(rf'[\s,;"]*+$|\s*+(?:%|#(?![#,;]|{_SHEET_ERROR})|##++(?![,;\t]))')
_MISSING = re.compile(rf"[-–—?.]|#(?:#*|{_SHEET_ERROR})|(?i:n/?a|null|none|missing)")
_SCALE = re.compile(r"\s*(?:10?(?:\.0*)?[eE^][-+]?\d+\s*\.?\*|[x×*]\s*10?(?:\.0*)?[eE^][-+]?\d+)\s*")
_NUMERIC = re.compile(r"(?:true|false|nan|inf|[^a-cf-hk-z])*+", re.IGNORECASE)  # no letter that numbers lack
_SAMPLE, _SAMPLE_LENGTH = 50, 2000  # lines, and characters of each


def read_table(stream: IO[str], limit: Limit) -> np.ndarray:
    """The rows in the file's order. Blank lines, comments and lines of text above the numbers are skipped.

    A first pass counts the lines, so that a table past the limit is refused before a number is read.
    """
    remaining, last, sample = 0, "", deque[str](maxlen=_SAMPLE)
    for _, last in _content(stream):
        remaining += 1
        sample.append(last[:_SAMPLE_LENGTH])
    layout = _Layout(sample, last)
    marks = _DecimalMarks(layout.separator)
    table, first = None, 0
    for number, line in _content(stream):
        cells, remaining = layout.cells(line), remaining - 1
        if table is None:
            if _SCALE.fullmatch(line):
                raise ValueError(f"line {number} is {line.strip()!r}, a scale factor: save the numbers in full")
            if layout.is_heading(cells, remaining):
                continue
            limit.check(shape := (remaining + 1, len(cells) - layout.labels))
            table, first = np.empty(shape), number
            if shape[1] == 1 and remaining and re.fullmatch(r"\s*[01]{2,}\s*", line):
                raise ValueError(f"line {number} is a run of digits: separate the cells with commas or spaces")
        cells = cells[layout.labels :]
        row = _row(cells, marks.as_points(cells, number), number, layout.indent + layout.labels)
        if len(row) != table.shape[1]:
            raise ValueError(f"line {number} has {len(row)} numbers, but line {first} has {table.shape[1]}")
        table = table.astype(np.result_type(table, row), copy=False)
        table[-1 - remaining] = row
    if table is None:
        raise ValueError("it has no row of numbers")
    marks.insist_on_one()
    return table


def _content(stream: IO[str]) -> Iterator[tuple[int, str]]:
    for number, line in lines(stream):
        if not _SKIPPED.match(line):
            yield number, line.replace("\xa0", " ").replace("−", "-").rstrip(" \t;")


class _Layout:
    """How a line splits into cells. It is inferred from the last lines, since titles and headers come first."""

    def __init__(self, sample: Sequence[str], last: str) -> None:
        self.separator = _separator([line for line in sample if _NUMERIC.fullmatch(line)] or list(sample))
        self.indent = self.labels = 0  # how many leading columns are empty, and how many hold row labels
        self.indent = next((k for k, cell in enumerate(self.cells(last)) if cell.strip()), 0)
        self._last, self._has_header = self.cells(last), False

    def cells(self, line: str) -> list[str]:
        if '"' in line:
            cells = next(csv.reader([line], delimiter=self.separator or " ", skipinitialspace=True))
        else:
            cells = line.split(self.separator)
        while cells and not cells[-1].strip():
            cells.pop()
        return cells if "".join(cells[: self.indent]).strip() else cells[self.indent :]

    def is_heading(self, cells: list[str], rows_below: int) -> bool:
        """Whether a line is surely a title or a header. Any other is a row, which is read or refused."""
        filled = [cell.strip() for cell in cells[self.labels : _SAMPLE_LENGTH] if cell.strip()]
        values = [value for value in (_number(cell.strip("$€£%()")) for cell in filled) if value is not None]
        same_width = len(cells) == len(self._last)
        if same_width and len(cells) > 1 and not cells[0].strip() and not self.labels:
            # pandas and R leave the corner empty above their row labels.
            numbered = len(values) == len(cells[1:_SAMPLE_LENGTH]) and counts(np.array(values))
            if not values or (numbered and _number(self._last[0]) == values[0] + rows_below - 1):
                self.labels, self._has_header = 1, True
                return True
        words = len(filled) - len(values) - sum(bool(_MISSING.fullmatch(cell)) for cell in filled)
        if not same_width:  # a typo may have joined or split a row's cells
            return 2 * len(values) <= len(filled) or (len(values) < len(filled) and 2 * len(cells) < len(self._last))
        if 2 * words <= len(filled):
            return False
        if values:  # only a title such as "Mask of run 3", whose words happen to be as many as the columns
            return self.separator is None and len(set(filled)) == len(filled)
        if len(filled) > 1 and len(set(filled)) == 1 and not self._has_header:  # below names, these are units
            return not filled[0][0].isalpha()
        self._has_header = True
        return True


def counts(edge: np.ndarray) -> bool:
    """Whether the values count up from 0 or 1, as row or column numbers do."""
    return bool(edge[0] in (0, 1) and (edge == edge[0] + np.arange(len(edge))).all())


def _separator(sample: Sequence[str]) -> str | None:
    """The first separator that most lines have; None means spaces. A comma may be decimal, so it is tried last."""
    spaced = r'\d"? +"?[-+]?[.\d]'
    for separator, pattern in ((";", ";"), (",", r",\t"), ("\t", r"\t"), ("|", r"\|"), (None, spaced), (",", ",")):
        if 2 * sum(bool(re.search(pattern, line.strip())) for line in sample) >= max(len(sample), 1):
            return separator
    return None


class _DecimalMarks:
    """Reads a point or comma in a cell as the decimal mark, and notes whether it may separate thousands instead."""

    def __init__(self, separator: str | None) -> None:
        self._ambiguous = "." if separator == ";" else ","  # semicolons go with decimal commas
        mark = re.escape(self._ambiguous)
        self._decimal_pattern = re.compile(rf"^(?!\s*[-+]?[1-9]\d{{0,2}}{mark}\d{{3}}\s*$).*{mark}", re.MULTILINE)
        self._is_decimal = False
        self._first: dict[str, str] = {}  # where each mark is first seen

    def as_points(self, cells: list[str], number: int) -> list[str]:
        joined = "\n".join(cells)
        for mark in {".", ","} - self._first.keys():
            if mark in joined:
                self._first[mark] = f"line {number} has {next(cell for cell in cells if mark in cell).strip()[:40]!r}"
        if not self._is_decimal and self._ambiguous in joined:
            self._is_decimal = bool(self._decimal_pattern.search(joined))
        return joined.replace(",", ".").split("\n") if "," in joined else cells

    def insist_on_one(self) -> None:
        if len(self._first) == 2:
            found = f"{self._first['.']} and {self._first[',']}, so one of the two marks may be for thousands"
        elif self._ambiguous in self._first and not self._is_decimal:
            found = f"{self._first[self._ambiguous]}, where the mark may be a decimal one or for thousands"
        else:
            return
        raise ValueError(f"{found}: save it as 1234.5, with commas between the cells")


def _row(raw: list[str], cells: list[str], number: int, offset: int) -> np.ndarray:
    if "_" not in "".join(cells):
        with suppress(ValueError):
            return np.array(cells, float)
    values = list(map(_number, cells))
    if None in values:
        column = values.index(None)
        hint = ": save it without thousands separators" if re.search(r"\d[,.' ]\d{3}\b", raw[column]) else ""
        raise ValueError(f"line {number}, column {offset + column + 1} is {raw[column][:40]!r}, not a number{hint}")
    return np.array(values)


@lru_cache(maxsize=64)  # a mask has few values
def _number(cell: str) -> complex | None:
    """A cell's value, or None. It also reads TRUE, FALSE, Fortran's 1d-3, and NumPy's and MATLAB's complex forms."""
    cell = cell.strip().lower().replace(",", ".")
    cell = _BOOLEANS.get(cell, cell).replace("d", "e")
    if "_" not in cell:  # float() would read 1_0 as 10
        with suppress(ValueError):
            return float(cell)
        if re.search(r"[\d.][ij]\)?$", cell):
            with suppress(ValueError):
                return complex(re.sub(r" *([-+]) *", r"\1", cell).replace("i", "j"))
    return None
