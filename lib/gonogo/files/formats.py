"""Reads a 2D array from a file in any supported format, which is detected from the content."""

import re
from os import PathLike, fspath
from typing import IO

import numpy as np
import scipy.sparse

from gonogo.files import arrays
from gonogo.files.limits import MATRIX, Limit
from gonogo.files.market import BANNER, read_market
from gonogo.files.reading import head, is_text, text
from gonogo.files.table import counts, read_table

_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_BANNER_SEARCH = 2**16  # characters in which a Matrix Market banner is looked for


def read_numbers(file: IO[bytes], path: str | PathLike[str], limit: Limit) -> np.ndarray | scipy.sparse.sparray:
    start = head(file)
    if start.startswith(arrays.NPY):
        return arrays.read_npy(file, limit)
    if start.startswith(arrays.ZIP):
        return arrays.Archive(file).only_array(limit)
    if _PICKLE.match(start):
        raise ValueError("it holds pickled Python objects, which could run code when read: use numpy.save")
    if not is_text(file):
        if start[257:262] == b"ustar":
            raise ValueError("it is a tar archive: unpack it")
        nor_image = "" if limit is MATRIX else ", and not an image"
        raise ValueError(f"it is not Matrix Market, a table in text, .npy or .npz{nor_image}")
    stream = text(file)
    # The name counts too: a .mtx file that has lost its banner would be misread as a table of three columns.
    if BANNER.search(stream.read(_BANNER_SEARCH)) or re.search(r"(?i)\.mtx(\.gz)?$", fspath(path)):
        return read_market(stream, limit)
    table = read_table(stream, limit)
    _refuse_numbering(table, limit is MATRIX)
    return table


def _refuse_numbering(table: np.ndarray, is_matrix: bool) -> None:
    """Refuses a first row or column that may be an index. A square matrix, though, may well start 1, 2, 3."""
    for name, (edge, *rest) in (("line", table), ("column", table.T)):
        may_be_data = is_matrix and (len(rest) + 1 == len(edge) or (edge[0] != 0 and len(rest) != len(edge)))
        if len(edge) > 2 and counts(edge) and not may_be_data:
            first = ", ".join(f"{value:g}" for value in edge[:3].real)
            raise ValueError(f"its first {name} counts {first}…: remove the numbering, or if it is data save as .npy")
