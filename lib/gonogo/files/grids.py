"""Reads a user's geometry, or their whole pressure problem."""

import io
import warnings
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gonogo.files.reading import reading, text_lines
from gonogo.files.table import parse_table

MOST_CELLS = 2**27
_PROBLEM_ARRAYS = ("east", "north", "extra", "b", "x0")


def read_mask(path: str | PathLike[str]) -> np.ndarray:
    """The fluid cells of an image, a .npy file or a table of numbers, as a boolean array of shape (ny, nx).

    In an image, light or transparent is fluid and the top is the last row. Elsewhere nonzero is fluid and
    the first line is row 0.
    """
    with reading(path, "a mask"):
        content = Path(path).read_bytes()
        if content.startswith(np.lib.format.MAGIC_PREFIX):
            return _nonzero(np.load(path, mmap_mode="r", allow_pickle=False))  # mapped, so a header cannot allocate
        try:
            return _light(content)
        except UnidentifiedImageError:
            lines = text_lines(content)
        if any(b"\0" in line for line in lines[:9]):
            raise ValueError("it is not an image, a .npy file or a table in text")
        table = parse_table(lines)
        _refuse_numbering(table)
        return _nonzero(table)


def _nonzero(values: np.ndarray) -> np.ndarray:
    if values.ndim != 2 or not 0 < values.size <= MOST_CELLS or values.dtype.kind not in "biuf":
        raise ValueError(f"it holds {values.dtype} {values.shape}, not a 2D grid of 1 to {MOST_CELLS} real numbers")
    if np.isnan(values).any():
        raise ValueError("it holds NaN at [{}, {}]".format(*np.argwhere(np.isnan(values))[0]))
    return np.array(values != 0)


def _refuse_numbering(table: np.ndarray) -> None:
    """Column or row numbers, such as pandas writes, cannot be told from cells for certain."""
    for name, edge in (("line", table[0]), ("column", table[:, 0])):
        if len(edge) > 2 and edge[0] in (0, 1) and (np.diff(edge) == 1).all():
            raise ValueError(f"its first {name} counts {edge[0]:g}, {edge[1]:g}, {edge[2]:g}…: remove the numbering")


def _light(content: bytes) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            image: Image.Image = Image.open(io.BytesIO(content))
        except Image.DecompressionBombError:
            raise ValueError(f"it has more than {MOST_CELLS} pixels") from None
    if image.width * image.height > MOST_CELLS:
        raise ValueError(f"it has more than {MOST_CELLS} pixels")
    image = ImageOps.exif_transpose(image)  # as a viewer shows it
    if image.mode.startswith(("I", "F")):  # converting these would clip them at 255
        values = np.asarray(image)
        light = values >= (0.5 if image.mode == "F" else 2**15)
        if "transparency" in image.info:
            light |= values == image.info["transparency"]
    else:
        on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        light = np.asarray(on_white.convert("L")) >= 128
    return light[::-1].copy()


def read_problem(path: str | PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of a .npz file: east, north and extra, and b and x0 if it has them."""
    with reading(path, "a problem"), Path(path).open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError("it is not a .npz file, such as numpy.savez writes")
        file.seek(0)
        arrays = dict(np.load(file, allow_pickle=False))
        if not set(_PROBLEM_ARRAYS[:3]) <= arrays.keys() <= set(_PROBLEM_ARRAYS):
            raise ValueError(
                f"it holds {', '.join(arrays)}, and must hold east, north and extra, and may hold b and x0"
            )
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or array.ndim != 2 or array.dtype.kind not in "biuf":
                raise ValueError(f"{name} is not a real array of shape (ny, nx)")
            if array.shape != np.shape(arrays["east"]):
                raise ValueError(f"{name} has shape {array.shape}, and east {np.shape(arrays['east'])}")
        return arrays
