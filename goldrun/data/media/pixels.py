"""Decodes image files with Pillow, upright and without transparency, and scales them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from goldrun.schemas.config.inputs import Resample
from goldrun.schemas.errors import InputError

#: Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
#: These EXIF orientations turn the image on its side.
_SIDEWAYS = (5, 6, 7, 8)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Whatever is wrong with the file, at first or while it is decoded, is an InputError that names it."""
    Image.init()
    formats = [each for each in _FORMATS if each in Image.OPEN]
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=formats) as image:
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has too many pixels. Scale it down, or move it away.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        why = error.strerror if isinstance(error, OSError) and error.strerror else "it is damaged, or is no image"
        raise InputError(f"{path} cannot be read: {why}. Replace it, or move it away.") from error


def upright_size(path: Path) -> tuple[int, int]:
    """Returns the height and the width. TIFF's reader turns the image by itself."""
    with opened(path) as image:
        is_sideways = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
        return (image.width, image.height) if is_sideways else (image.height, image.width)


def decode(path: Path, *, grey: bool = False) -> Image.Image:
    """Returns an image from 0 to 255 in the mode RGB or L. Deeper grey files keep their precision in the mode F."""
    with opened(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode == "F":
            return Image.fromarray(np.asarray(image) * np.float32(255))
        if image.mode.startswith("I"):
            return Image.fromarray(np.asarray(image, np.float32) / np.float32(257))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("L" if grey else "RGB")


def _interpolated(values: NDArray[np.float32], axis: int, length: int) -> NDArray[np.float32]:
    count = values.shape[axis]
    positions = np.clip((np.arange(length) + 0.5) * count / length - 0.5, 0, count - 1)
    before = positions.astype(int)
    weights = (positions - before).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1 - axis))
    low, high = values.take(before, axis), values.take(np.minimum(before + 1, count - 1), axis)
    blended: NDArray[np.float32] = low + (high - low) * weights
    return blended


def scaled(image: Image.Image, size: tuple[int, int], resample: Resample) -> NDArray[np.float32]:
    """Returns the pixels as height, width and channel. OpenCV blends only the nearest four, even when it shrinks."""
    if resample == "opencv":
        values = _interpolated(_interpolated(np.asarray(image, np.float32), 0, size[0]), 1, size[1])
        return np.atleast_3d(values if image.mode == "F" else np.floor(values + np.float32(0.5)))
    return np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling[resample.upper()]), np.float32))
