"""Finds the image among a sample's inputs, and where the original lies in it."""

import functools
from dataclasses import replace

from goldrun.checks.answers.reader import TaskSamples
from goldrun.schemas.answers import Placement
from goldrun.schemas.tensors import TensorKey

_SMALLEST_SIDE = 8


def is_channels_last(shape: tuple[int, ...]) -> bool:
    return shape[-1] in (1, 3) and shape[-3] not in (1, 3)


class Frames:
    def __init__(self, samples: TaskSamples) -> None:
        self._samples = samples

    @functools.cached_property
    def input_name(self) -> str | None:
        """Among arrays, it is the first that has the shape of an image."""
        data = self._samples.data
        names = [data.image_input] if data.image_input else [] if data.origins else self._samples.inputs.names
        return next((name for name in names if self._size(name, 0)), None)

    def _size(self, name: str, sample: int) -> tuple[int, int] | None:
        shape = self._samples.inputs.tensors[TensorKey(name, sample)].shape
        if len(shape) not in (3, 4):
            return None
        height, width, channels = shape[-3:] if is_channels_last(shape) else (*shape[-2:], shape[-3])
        is_image = self._samples.data.image_input or (len(shape) == 4 and min(height, width) >= _SMALLEST_SIDE)
        return (height, width) if channels in (1, 3) and is_image else None

    def placement(self, sample: int, original: tuple[int, int] | None = None) -> Placement | None:
        """Where goldrun did not place the image itself, it takes the `original` size to be stretched over the input."""
        if found := self._samples.origin(sample).placement:
            return found
        size = self._size(self.input_name, sample) if self.input_name else None
        return size and replace(Placement(size, size, size), original=original or size)
