"""Reads a user's matrix."""

from os import PathLike

import numpy as np

from gonogo.files.formats import read_numbers
from gonogo.files.limits import MATRIX
from gonogo.files.reading import reading


def read_matrix(path: str | PathLike[str]) -> np.ndarray:
    """A Matrix Market or Harwell–Boeing file, a table in text, or a .mat, .npy or .npz file, as a dense array.

    It is float64 or complex128, unless a NumPy or MATLAB file holds single precision.
    """
    with reading(path, "a matrix") as file:
        a = read_numbers(file, path, MATRIX)
        double = "complex128" if a.dtype.kind == "c" else "float64"
        a = a.astype(a.dtype.name if a.dtype.name in ("float32", "complex64") else double, copy=False)
        return a if isinstance(a, np.ndarray) else a.toarray()
