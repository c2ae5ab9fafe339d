"""Fills an input with images, and its pixel mask if the model takes one."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray

from goldrun.data.files import LazyArray, SampleFiles
from goldrun.data.media.folders import files_of
from goldrun.data.media.geometry import place
from goldrun.data.media.pixels import decode, scaled, upright_size
from goldrun.data.media.processors import with_image_defaults
from goldrun.data.media.slots import Slot
from goldrun.schemas.answers import Colours, Origin, Placement
from goldrun.schemas.config.inputs import InputConfig
from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import Shape, TensorSpec

_MOST_PIXELS = 1 << 27
_LETTERBOX_GREY = 114
_NEEDED_FIT = {
    "longest_edge": ("keep",),
    "multiple_of": ("keep",),
    "shrink": ("keep",),
    "shortest_edge": ("keep", "crop"),
}


def takes_channels_last(sizes: Sequence[int | None]) -> bool:
    return sizes[-1] in (1, 3) and sizes[-3] not in (1, 3)


def _settled(slot: Slot, given: InputConfig) -> InputConfig:
    """Returns the config with the preprocessor's and the model's defaults for everything that it leaves out."""
    layout = given.layout or ("nhwc" if takes_channels_last(slot.sizes) else "nchw")
    height, width, channels = slot.sizes if layout == "nhwc" else (*slot.sizes[1:], slot.sizes[0])
    if channels not in (1, 3, None):
        raise InputError(f"as {layout} the input has {channels} channels, not 1 or 3. Set `layout` or `preprocess`.")
    own, fixed_size = given, (height, width) if height and width else None
    # An integer input takes pixels as they are, since such a model does the rest itself.
    given = with_image_defaults(slot.name, given, fixed_size)
    if slot.dtype.kind in "iu":
        given = given.model_copy(update={"scale": own.scale or 255, "mean": own.mean, "std": own.std})
    size = given.size or (None if given.fit == "keep" else fixed_size)
    if size is None and height and given.fit in (None, "line"):
        size, given = (height, 1), given.model_copy(update={"fit": "line"})
    fit = given.fit or ("keep" if size is None else "crop" if given.shortest_edge else "stretch")
    if (size is None) != (fit == "keep"):
        raise InputError("`fit: keep` takes no `size`." if size else f"`fit: {fit}` needs `size`, as [height, width].")
    for key in (key for key, fits in _NEEDED_FIT.items() if getattr(own, key) is not None and fit not in fits):
        raise InputError(f"`{key}` has no effect with `fit: {fit}`. Use {' or '.join(_NEEDED_FIT[key])}, or remove it.")
    colour = given.channels or ("grey" if channels == 1 else "rgb")
    if colour == "grey" and max(len(given.mean or ()), len(given.std or ())) > 1:
        raise InputError("a grey image has one channel. Write one number for `mean`, and one for `std`.")
    return given.model_copy(update={"layout": layout, "size": size, "fit": fit, "channels": colour})


@dataclass(frozen=True)
class _ImageMaker:
    slot: Slot
    #: It is settled.
    given: InputConfig

    @property
    def channels(self) -> int:
        return 1 if self.given.channels == "grey" else 3

    @property
    def colours(self) -> Colours:
        given = self.given
        mean, std = (np.broadcast_to(x, self.channels) / (given.scale or 1) for x in (given.mean or 0, given.std or 1))
        return Colours(tuple(std.tolist()), tuple(mean.tolist()), given.channels == "bgr", given.layout == "nhwc")

    def placement(self, path: Path) -> Placement:
        width = self.slot.sizes[1 if self.given.layout == "nhwc" else 2]
        found = place(upright_size(path), self.given, can_widen=width is None)
        if max(height * width for height, width in (found.scaled, found.canvas)) > _MOST_PIXELS:
            raise InputError(f"{path} would be scaled to {list(found.scaled)}, which is too large. Move it away.")
        return found

    def shape(self, placement: Placement) -> Shape:
        is_last = self.given.layout == "nhwc"
        return self.slot.shape((*placement.canvas, self.channels) if is_last else (self.channels, *placement.canvas))

    def _normalised(self, pixels: NDArray[Any]) -> NDArray[Any]:
        given = self.given
        levels = (pixels * np.float64((given.scale or 1) / 255)).astype(np.float32)
        values: NDArray[Any] = (levels - np.array(given.mean or 0, np.float32)) / np.array(given.std or 1, np.float32)
        return values

    def tensor(self, path: Path, placement: Placement) -> NDArray[Any]:
        given = self.given
        pixels = scaled(decode(path, grey=self.channels == 1), placement.scaled, given.resample or "bilinear")
        fill = _LETTERBOX_GREY if given.fill is None and given.fit == "letterbox" else given.fill
        canvas = np.zeros((*placement.canvas, self.channels), np.float32)
        if fill is not None:
            canvas[:] = self._normalised(np.full(self.channels, fill))
        inside, of_image = overlap(placement)
        canvas[inside] = self._normalised(pixels[of_image][..., :: -1 if given.channels == "bgr" else 1])
        return self.slot.filled(canvas if given.layout == "nhwc" else canvas.transpose(2, 0, 1))


def overlap(placement: Placement) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Returns the part of the tensor that the image covers, and the same part of the scaled image."""
    axes = list(zip(placement.offset, placement.scaled, placement.canvas, strict=True))
    inside = tuple(slice(max(offset, 0), min(offset + length, room)) for offset, length, room in axes)
    return inside, tuple(slice(max(-offset, 0), min(length, room - offset)) for offset, length, room in axes)


def _pixel_mask(slot: Slot, placement: Placement) -> NDArray[Any]:
    """Marks the image with ones and its padding with zeros, at the size that the model asks for."""
    mask = np.zeros(placement.canvas, bool)
    mask[overlap(placement)[0]] = True
    for axis, size in enumerate(slot.sizes):
        mask = mask.take(np.arange(size) * mask.shape[axis] // size, axis) if size else mask
    return slot.filled(mask)


def read_images(
    path: Path, spec: TensorSpec, given: InputConfig, others: Sequence[TensorSpec], dims: Mapping[str, int]
) -> dict[str, SampleFiles]:
    slot, files = Slot.of(spec, dims, 3, "float32", "an image"), files_of("images", path)
    maker, paths, names = _ImageMaker(slot, _settled(slot, given)), list(files.values()), list(files)
    placement = functools.cache(maker.placement)
    recipe = maker.given.model_dump(exclude={"images", "preprocessor"}), PIL.__version__

    def image(file: Path) -> LazyArray:
        return LazyArray(slot.dtype, lambda: maker.shape(placement(file)), lambda: maker.tensor(file, placement(file)))

    def mask(of: Slot, file: Path) -> LazyArray:
        def shape() -> Shape:
            return of.shape(tuple(fixed or own for fixed, own in zip(of.sizes, placement(file).canvas, strict=True)))

        return LazyArray(of.dtype, shape, lambda: _pixel_mask(of, placement(file)))

    def origin(sample: int) -> Origin:
        return Origin(paths[sample], placement(paths[sample]))

    images = SampleFiles(list(map(image, paths)), paths, names, recipe=recipe, origin=origin, colours=maker.colours)
    found = {spec.name: replace(images, copies=slot.copies)}
    for other in (other for other in others if other.name.lower() == "pixel_mask"):
        mask_slot = Slot.of(other, dims, 2, "int64", "a pixel mask")
        found[other.name] = SampleFiles([mask(mask_slot, file) for file in paths], paths, names, recipe=recipe)
    return found
