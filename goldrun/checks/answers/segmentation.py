"""Reads a class for each pixel."""

import math
from dataclasses import dataclass

import numpy as np

from goldrun.checks.answers.frames import Frames
from goldrun.checks.answers.pictures import mask_picture
from goldrun.checks.answers.reader import (
    Array,
    Card,
    Comparison,
    Item,
    Reader,
    TaskSamples,
    are_shares,
    as_shares,
    values_of,
)
from goldrun.data.labels.masks import read_mask
from goldrun.schemas.answers import MASK_FILE
from goldrun.schemas.errors import InputError, first_few
from goldrun.tensors.manifest import TensorFolder

#: In a label, this value marks pixels that do not count, unless the model has one score and it marks the object.
_IGNORED = 255
_CLASSES_OF_A_MAP = 1024


@dataclass(frozen=True)
class Mask:
    classes: Array
    #: The first axis is the class. They are None if the model gives only each pixel's class.
    scores: Array | None


def _shared_and_joined(first: Array, second: Array, classes: int) -> tuple[Array, Array]:
    """Counts, for each class, the pixels that have it in both masks, and those that have it in either."""
    shared, in_first, in_second = (
        np.bincount(x.ravel(), minlength=classes) for x in (first[first == second], first, second)
    )
    return shared, in_first + in_second - shared


class MaskReader(Reader[Mask]):
    usual_outputs = ("logits", "out")

    def __init__(self, samples: TaskSamples, tie_margin: float) -> None:
        super().__init__(samples, tie_margin)
        goldens, self._frames = samples.first_goldens(self.outputs[0]), Frames(samples)
        first = goldens[0]
        self._has_scores, self._are_logits = first.dtype.kind == "f", not are_shares(goldens)
        if first.ndim not in (2, 3, 4) or not first.size:
            raise self.unreadable("a class or a score for each pixel")
        self._is_last = first.ndim == 4 and self._has_classes_last(first.shape)
        self._channels = first.shape[-1 if self._is_last else 1] if first.ndim == 4 else 1
        self._count = max(self._channels, 2) if self._has_scores else _CLASSES_OF_A_MAP
        self._is_binary = self._has_scores and self._channels == 1
        self._threshold = 0.5 if samples.task.threshold is None else samples.task.threshold
        how = f"scores of {self._channels} classes" if self._has_scores else "classes"
        self.reading = (
            f"{self.outputs[0]!r} as {f'scores that count above {self._threshold:g}' if self._is_binary else how}"
        )

    def _has_classes_last(self, shape: tuple[int, ...]) -> bool:
        """The two axes of pixels have the proportions of the input."""
        placement = self._frames.placement(0)
        wanted = placement.canvas[0] / placement.canvas[1] if placement else 1
        if_last, if_first = (abs(math.log(height / width / wanted)) for height, width in (shape[1:3], shape[2:]))
        return if_last < if_first

    def _shares(self, scores: Array) -> Array:
        return as_shares(scores, are_logits=self._are_logits, axis=0)

    def decode(self, side: TensorFolder, sample: int) -> list[Mask]:
        values = values_of(side, self.outputs[0], sample)
        values = np.moveaxis(values, -1, 1) if self._is_last else values.reshape(-1, self._channels, *values.shape[-2:])
        if not self._has_scores:
            return [Mask(each[0].astype(np.int64).clip(0, self._count - 1), None) for each in values]
        if self._is_binary:
            return [Mask((self._shares(each)[1] > self._threshold).astype(np.int64), each) for each in values]
        return [Mask(each.argmax(axis=0), each) for each in values]

    def _changed_pixels(self, actual: Mask, golden: Mask) -> int:
        """Counts the pixels whose class differs by more than a near tie."""
        differs = actual.classes != golden.classes
        if actual.scores is None or golden.scores is None:
            return int(differs.sum())
        ours, right = (self._shares(scores[:, differs]) for scores in (actual.scores, golden.scores))
        chosen, best, pixels = actual.classes[differs], golden.classes[differs], np.arange(differs.sum())
        if self._is_binary:
            return int((np.abs(ours[1] - right[1]) > self.tie_margin).sum())
        lead = np.maximum(right[best, pixels] - right[chosen, pixels], ours[chosen, pixels] - ours[best, pixels])
        return int((lead > self.tie_margin).sum())

    def _against_label(self, masks: tuple[Mask, Mask], item: Item) -> None:
        """Each pixel of the label is held against the output's pixel that covers it."""
        label = read_mask(self.samples.folder / MASK_FILE.format(sample=item.sample)).astype(np.int64)
        if not (placement := self._frames.placement(item.sample, label.shape)):
            raise InputError("`preprocess` makes no image, so the outputs cannot be held against the masks.")
        axes = zip(
            label.shape, placement.scaled, placement.offset, placement.canvas, masks[0].classes.shape, strict=True
        )
        places = [
            (np.floor(((np.arange(own) + 0.5) * scaled / own + offset) * size / canvas).astype(int), size)
            for own, scaled, offset, canvas, size in axes
        ]
        inside = [(place >= 0) & (place < size) for place, size in places]  # A crop leaves some of the label out.
        label = label[np.ix_(*inside)]
        counts = (label != _IGNORED) | self._is_binary
        label = (label > 0).astype(np.int64)[counts] if self._is_binary else label[counts]
        if label.max(initial=0) >= self._count:
            name = self.samples.names[item.sample]
            raise InputError(f"The mask of {name!r} has the class {label.max()}, but the model has only {self._count}.")
        covering = np.ix_(*(place[kept] for (place, _), kept in zip(places, inside, strict=True)))
        ours, right = (_shared_and_joined(mask.classes[covering][counts], label, self._count) for mask in masks)
        self.tally.average("miou", item.group, (ours[0], right[0]), (ours[1], right[1]))

    def _words(self, mask: Mask) -> str:
        shares = np.bincount(mask.classes.ravel(), minlength=2) / mask.classes.size
        if self._is_binary:
            return f"{shares[1]:.1%} marked"
        present = [index for index in np.argsort(-shares, kind="stable").tolist() if shares[index]]
        return first_few([f"{self.samples.class_name(index)} {shares[index]:.0%}" for index in present], 4)

    def compare(self, actual: Mask, golden: Mask, item: Item) -> Comparison:
        shared, joined = _shared_and_joined(actual.classes, golden.classes, self._count)
        pixels, same, changed = golden.classes.size, int(shared.sum()), self._changed_pixels(actual, golden)
        # Class 0 is taken for the background, which would otherwise drown a small object.
        marked = pixels - int(shared[0])
        self.has_answers |= marked > 0
        shared, joined = shared[self._is_binary :], joined[self._is_binary :]
        self.tally.average("same_pixels", item.group, (same, pixels), (pixels, pixels))
        self.tally.average("mask_iou", item.group, (shared, joined), (joined, joined))
        self.tally.average("changed_answers", item.group, (changed, 0), (marked, marked))
        if self.samples.data.has_masks:
            self._against_label((actual, golden), item)
        iou = float(np.mean(shared[joined > 0] / joined[joined > 0])) if joined.any() else 1.0
        difference = f"IoU {iou:.3f}, {pixels - same} of {pixels} pixels changed" if same < pixels else "same pixels"
        return Comparison(self._words(golden), self._words(actual), iou, changed > 0, difference)

    def draw(self, actual: Mask, golden: Mask, item: Item) -> Card:
        differs = actual.classes != golden.classes
        return {
            "golden": {"mask": mask_picture(golden.classes)},
            "actual": {"mask": mask_picture(actual.classes, differs)},
        }
