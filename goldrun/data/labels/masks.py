"""Reads each image's right mask, in which a pixel's value is its class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps

from goldrun.data.labels.matching import SampleFinder
from goldrun.data.media.folders import files_of
from goldrun.data.media.pixels import opened
from goldrun.schemas.errors import InputError


def find_masks(folder: Path, samples: Sequence[str]) -> list[Path]:
    finder = SampleFinder(samples)
    files = {finder.find(f"{name}.") or finder.find(name): file for name, file in files_of("images", folder).items()}
    for sample in (sample for sample in samples if sample not in files):
        raise InputError(f"{folder} has no mask for the sample {sample!r}. Save it as {sample}.png.")
    return [files[sample] for sample in samples]


def read_mask(path: Path) -> NDArray[np.uint16]:
    """A palette's colours are only for the eye, so such a file gives its indices."""
    with opened(path) as image:
        if image.format == "JPEG":
            raise InputError(f"{path} is a JPEG file, which blurs classes into each other. Save masks as PNG.")
        values = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
        raise InputError(f"{path} is in colour. Save it with each pixel's class as its grey level or palette index.")
    return values[..., 0].astype(np.uint16)
