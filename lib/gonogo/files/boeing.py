"""Harwell–Boeing and Rutherford–Boeing files (.rua, .rb), as far as SciPy reads them."""

import re
import warnings
from typing import IO

import scipy.io
import scipy.sparse

from gonogo.files.arrays import check_indices
from gonogo.files.limits import Limit

# A title, the counts of lines, and then the matrix's type, rows, columns and entries.
HEADER = re.compile(r".*\n[ \d]+\n([RCPIQ][SUHZR][AE]) +(\d+) +(\d+) +(\d+).*\n *\(", re.IGNORECASE)


def read_boeing(stream: IO[str], header: re.Match[str], limit: Limit) -> scipy.sparse.sparray:
    rows, columns, entries = map(int, header.groups()[1:])
    limit.check((rows, columns))
    stream.seek(0)
    try:
        with warnings.catch_warnings(action="error"):  # NumPy before 2.3 only warns of a number that it cut short
            matrix = scipy.io.hb_read(stream)
        check_indices(matrix)
        if matrix.nnz != entries:
            raise ValueError(f"it has {matrix.nnz} of the {entries} entries of its header")
    except (ValueError, SyntaxError, Warning) as error:
        raise ValueError(
            f"it is a Harwell–Boeing or Rutherford–Boeing file of type {header[1].upper()} that SciPy cannot read "
            f"({str(error).splitlines()[0][:100]}): use its Matrix Market version"
        ) from None
    return scipy.sparse.csc_array(matrix)
