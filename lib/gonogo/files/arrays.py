"""NumPy's .npy and .npz files. Every header is checked before any data is read, and nothing is unpickled."""

import math
import zipfile
from typing import IO

import numpy as np
import scipy.sparse
from numpy.lib import format as npy

from gonogo.files.reading import Limit, sides

NPY, ZIP = npy.MAGIC_PREFIX, (b"PK\x03\x04", b"PK\x05\x06")
_MAX_ARRAYS = 1000


def _header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], np.dtype]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(file)
    file.seek(0)
    if dtype.hasobject:
        raise ValueError(f"{name} holds pickled Python objects, which could run code when read: save a plain array")
    return shape, dtype


def read_npy(file: IO[bytes], limit: Limit, name: str = "it") -> np.ndarray:
    shape, dtype = _header(file, name)
    if dtype.kind not in "biufc":
        raise ValueError(f"{name} holds {dtype}, not numbers")
    limit.check(shape)
    try:
        return npy.read_array(file, allow_pickle=False)
    except ValueError:
        raise ValueError(f"{name} is cut off: its header promises {sides(shape)} numbers") from None


def check_indices(matrix: scipy.sparse.sparray) -> None:
    """SciPy trusts the indices that it has read, and would write outside the array."""
    if hasattr(matrix, "indptr"):
        matrix.check_format(full_check=True)
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("its indptr is not in order")


class Archive:
    """A .npz file. `shapes` maps each array's name to its shape."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        try:
            self._zip = zipfile.ZipFile(file)
        except zipfile.BadZipFile:
            raise ValueError("it starts as a .npz file, but is cut off or damaged") from None
        names = [name.removesuffix(".npy") for name in self._zip.namelist() if name.endswith(".npy")]
        if not names:
            raise ValueError("it is a zip file with no NumPy array: unpack it, or save a spreadsheet as CSV")
        if len(names) > _MAX_ARRAYS:
            raise ValueError(f"it holds {len(names)} arrays, and the limit is {_MAX_ARRAYS}")
        headers = {name: _header(self._zip.open(f"{name}.npy"), name) for name in names}
        self.shapes = {name: shape for name, (shape, _) in headers.items()}
        self._bytes = {name: math.prod(shape) * dtype.itemsize for name, (shape, dtype) in headers.items()}

    def read(self, name: str, limit: Limit) -> np.ndarray:
        return read_npy(self._zip.open(f"{name}.npy"), limit, name)

    def only_array(self, limit: Limit) -> np.ndarray | scipy.sparse.sparray:
        """The sparse matrix that SciPy saved, or the one 2D array, or failing that the one 3D array of a grid."""
        if {"format", "shape", "data"} <= self.shapes.keys():
            return self._sparse(limit)
        by_axes = ([name for name, shape in self.shapes.items() if len(shape) == axes] for axes in limit.dimensions)
        found = next(filter(None, by_axes), [])
        if len(found) != 1:
            listing = ", ".join(f"{name} {shape}" for name, shape in list(self.shapes.items())[:10])
            raise ValueError(f"it holds {listing}, and must hold exactly one {limit.kind} array")
        return self.read(found[0], limit)

    def _sparse(self, limit: Limit) -> scipy.sparse.sparray:
        if self.shapes["shape"] != (2,) or max(self._bytes["shape"], self._bytes["format"]) > 16:
            raise ValueError("it is not a 2D matrix as scipy.sparse.save_npz writes one")
        rows, columns = npy.read_array(self._zip.open("shape.npy")).tolist()
        limit.check((rows, columns))
        # Repeated entries and padded diagonals may outnumber the cells, but not by much.
        if max(self._bytes.values()) > (max_bytes := 64 * rows * columns + 2**26):
            raise ValueError(
                f"it holds an array of more than {max_bytes} bytes, the limit for {rows} × {columns} cells"
            )
        self._file.seek(0)
        try:
            matrix = scipy.sparse.load_npz(self._file)
        except KeyError as error:
            raise ValueError(f"a part of its sparse matrix is missing: {error.args[0]}") from None
        check_indices(matrix)
        if matrix.dtype.kind not in "biufc":
            raise ValueError(f"it holds {matrix.dtype}, not numbers")
        return matrix
