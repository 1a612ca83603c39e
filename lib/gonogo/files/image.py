"""Reads a mask from an image."""

import warnings
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gonogo.files.reading import GRID

_FORMATS = ("PNG", "BMP", "GIF", "TIFF", "JPEG", "PPM", "WEBP")


def read_image(file: IO[bytes]) -> np.ndarray | None:
    """The fluid pixels, with the image's top as the last row, or None if it is not an image."""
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
        return _fluid(image)[::-1].copy()


def _fluid(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # converting these would clip them at 255
        white = 1 if image.mode == "F" else 2**16 - 1
        grey = colours = np.asarray(image)
        if "transparency" in image.info:
            grey = colours = np.where(grey == image.info["transparency"], white, grey)
        if np.isnan(grey).any():
            raise ValueError("it holds NaN")
    else:
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        white, grey = 255, np.asarray(image.convert("L"))
        colours = np.asarray(image.convert("RGB").convert("RGBX")).view("<u4")[..., 0] & 0xFFFFFF

    nonzero = colours != 0
    has_two_labels = not nonzero.all() and (colours[nonzero] == colours.flat[nonzero.argmax()]).all()
    fluid = nonzero if has_two_labels else grey >= white / 2
    if not fluid.any():
        raise ValueError(
            f"it has no fluid: its greys run from {grey.min():g} to {grey.max():g}, and white is {white}. "
            "Make the fluid white and the solid black"
        )
    return fluid
