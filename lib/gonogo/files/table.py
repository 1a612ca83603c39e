"""A grid of numbers as text, however a spreadsheet or a person has saved it."""

import csv
import re
from collections.abc import Sequence

import numpy as np

_WORDS = {"true": "1", "false": "0"}
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's error, such as #DIV/0!
_SAMPLE = 50  # lines


def parse_table(raw_lines: Sequence[bytes]) -> np.ndarray:
    """The rows in the file's order. Blank lines, # comments and lines of text above the numbers are passed over."""
    decoded = (raw.decode(errors="replace").replace("\xa0", " ").replace("−", "-") for raw in raw_lines)
    lines = {n: line for n, line in enumerate(decoded, 1) if line.strip(' \t,;"') and not _COMMENT.match(line)}
    separator = _separator(list(lines.values())[-_SAMPLE:])
    rows: dict[int, np.ndarray] = {}
    for number, line in lines.items():
        cells = _cells(line, separator)
        try:
            rows[number] = np.array(cells, float)
        except ValueError:
            # A title or a header is mostly text. A line that is mostly numbers is a row with a slip in it.
            unread = [k for k, cell in enumerate(cells) if not _is_number(cell)]
            mostly_numbers = 2 * len(unread) <= len(cells) and len(cells) == _width(lines, separator)
            if rows or mostly_numbers:
                where = f"line {number}, column {unread[0] + 1}"
                raise ValueError(f"{where} is {cells[unread[0]][:40]!r}, not a number") from None
    if not rows:
        raise ValueError("it has no row of numbers")
    if all(len(row) == 1 for row in rows.values()) and re.fullmatch(r"\s*[01]{2,}\s*", lines[min(rows)]):
        raise ValueError(f"line {min(rows)} is a run of digits: separate the cells with commas or spaces")
    first, width = next((number, len(row)) for number, row in rows.items())
    for number, row in rows.items():
        if len(row) != width:
            raise ValueError(f"line {number} has {len(row)} numbers, but line {first} has {width}")
    return np.array(list(rows.values()))


def _separator(lines: Sequence[str]) -> str | None:
    """The first that most lines have. A comma comes last, since it may be a decimal one; None is spaces."""
    for separator in ";\t|,":
        if 2 * sum(separator in line.strip() for line in lines) > len(lines):
            spaced = separator == "," and all(re.search(r"\d +[-\d]", line) for line in lines[-2:])
            return None if spaced else separator
    return None


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        cells = line.split()
    elif '"' in line:
        cells = next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.rstrip(f" {separator}").split(separator)
    while cells and not cells[-1].strip():
        cells.pop()
    return [_WORDS.get(cell.strip().lower(), cell.strip().replace(",", ".")) for cell in cells]


def _width(lines: dict[int, str], separator: str | None) -> int:
    return len(_cells(next(reversed(lines.values())), separator))


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
