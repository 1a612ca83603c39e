"""Reads a user's matrix."""

import io
import re
from os import PathLike
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

from gonogo.dense.cusolver import LARGEST
from gonogo.files.reading import reading, text_lines

_NUMBER = rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_VALUES = {"real": [_NUMBER], "double": [_NUMBER], "complex": [_NUMBER] * 2, "pattern": []}


def read_matrix(path: str | PathLike[str]) -> np.ndarray:
    """A Matrix Market file, plain or gzipped, as a dense float64 or complex128 array."""
    with reading(path, "a Matrix Market file"):
        return _parse(b"".join(line.strip() + b"\n" for line in text_lines(Path(path).read_bytes())))


def _parse(text: bytes) -> np.ndarray:
    rows, columns, entries, layout, field, _ = scipy.io.mminfo(io.BytesIO(text))
    if not 0 < min(rows, columns) <= max(rows, columns) <= LARGEST:
        raise ValueError(f"it is {rows} × {columns}, and a side must be from 1 to {LARGEST}")
    if entries > 2 * len(text):
        raise ValueError(f"it is cut off: the header promises {entries} entries")
    _check_entries(text, layout, field)
    matrix = scipy.io.mmread(io.BytesIO(text))
    dense = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
    return dense.astype(np.result_type(dense, np.float64), copy=False)


def _check_entries(text: bytes, layout: str, field: str) -> None:
    """SciPy stops at the first character of a line that it does not know, so it would read 1,5 as 1."""
    fields = [rb"\d+"] * (2 if layout == "coordinate" else 0) + _VALUES.get(field, [rb"[-+]?\d+"])
    header = re.match(rb"(?:%.*\n|\n)*+.*\n", text)
    stray = re.compile(rb"^(?!" + rb"[ \t]+".join(fields) + rb"$).+", re.MULTILINE)
    if header and (found := stray.search(text, header.end())):
        line = text.count(b"\n", 0, found.start()) + 1
        shown = found[0][:60].decode(errors="replace")
        raise ValueError(f"line {line} is {shown!r}, not {len(fields)} plain numbers with spaces between")
