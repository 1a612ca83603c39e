"""Reads a mask from an image."""

import warnings
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gonogo.files.limits import GRID

_FORMATS = ("PNG", "BMP", "GIF", "TIFF", "JPEG", "PPM", "WEBP")


def read_light(file: IO[bytes]) -> np.ndarray | None:
    """The light or transparent pixels, with the image's top as the last row, or None if it is not an image."""
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of large images and of damaged metadata
        try:
            image: Image.Image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            file.seek(0)
            return None
        except Image.DecompressionBombError:
            raise ValueError(f"it has more pixels than the limit, {GRID.cells} cells") from None
        GRID.check((image.height, image.width))
        if getattr(image, "is_animated", False) and image.format != "MPO":  # a camera's JPEG, with its preview
            raise ValueError("it holds several pictures: save the one that is the mask")
        ImageOps.exif_transpose(image, in_place=True)  # rotated as a viewer shows it
        return _light(image)[::-1].copy()


def _light(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # converting these would clip them at 255
        values = np.asarray(image)
        light = values >= (0.5 if image.mode == "F" else 2**15)
        return light | (values == image.info["transparency"]) if "transparency" in image.info else light
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("L")) >= 128
