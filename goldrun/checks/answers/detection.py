"""Matches a detector's boxes with the golden's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from goldrun.checks.answers.average_precision import AveragePrecision
from goldrun.checks.answers.box_formats import BoxDecoder, Boxes, Detections, overlaps
from goldrun.checks.answers.frames import Frames
from goldrun.checks.answers.reader import Array, Card, Comparison, Item, Reader, TaskSamples, chosen_output
from goldrun.schemas.answers import LabelledBox, Placement
from goldrun.schemas.config.task import TaskConfig
from goldrun.schemas.errors import ConfigError, InputError, first_few, suggest
from goldrun.schemas.records import Score
from goldrun.tensors.manifest import TensorFolder

#: Two boxes of one class are the same object from the first IoU on. Below the second, it has moved.
_SAME_OBJECT, _SAME_PLACE = 0.5, 0.8
_MOST_DRAWN = 50


@dataclass(frozen=True)
class _Side:
    """One side's boxes, each with what became of it on the other side."""

    boxes: Boxes
    #: This is each box's IoU with its partner, or 0 if it has none.
    iou: Array
    #: A near tie explains why the box has no partner in its place.
    is_tied: Array


class BoxReader(Reader[Detections]):
    def __init__(self, samples: TaskSamples, tie_margin: float) -> None:
        super().__init__(samples, tie_margin)
        self._decoder, self._frames = BoxDecoder(samples, self.outputs), Frames(samples)
        self.outputs, self.lengths_vary = self._decoder.outputs, self._decoder.format == "boxes"
        default = 0.25 if "yolo" in self._decoder.format else 0.5
        self._threshold = default if samples.task.threshold is None else samples.task.threshold
        self._precision = AveragePrecision()
        names = " and ".join(map(repr, self.outputs))
        self.reading = f"{names} in the format {self._decoder.format}, with scores from {self._threshold:g}"

    @classmethod
    def choose_outputs(cls, task: TaskConfig, outputs: Sequence[str]) -> tuple[str, ...]:
        named = task.outputs.model_dump(exclude_none=True) if task.outputs else {}
        for key in (key for key, name in named.items() if name not in outputs):
            problem = f"the model has no such output. {suggest(named[key], outputs)}"
            raise ConfigError(problem, key=("task", "outputs", key))
        return tuple(named.values()) or ((chosen_output(task, outputs, ()),) if task.output else tuple(outputs))

    def _placement(self, sample: int) -> Placement:
        path = self.samples.origin(sample).path
        if self.samples.data.boxes is None or self.samples.origin(sample).placement or path is None:
            return self._frames.placement(sample) or Placement((1, 1), (1, 1), (1, 1))
        from goldrun.data.media.pixels import upright_size

        if found := self._frames.placement(sample, upright_size(path)):
            return found
        raise InputError("`preprocess` makes no image, so the boxes cannot be held against the labels.")

    def decode(self, side: TensorFolder, sample: int) -> list[Detections]:
        placement = self._placement(sample)
        # With a mask of its padding, DETR gives shares of the image alone.
        is_masked = self._decoder.format == "detr" and ("pixel_mask", sample, 0, "") in self.samples.inputs.tensors
        size = placement.scaled if is_masked and placement.offset == (0, 0) else placement.canvas
        lowest = 0 if self.samples.data.boxes else self._threshold - self.tie_margin
        return self._decoder.decode(side, sample, size, lowest)

    def _side(self, own: Boxes, iou: Array, other: Detections) -> _Side:
        """A box is tied if the other side has it too, with nearly its score, but under the threshold or suppressed."""
        is_tied = np.zeros(len(own), bool)
        for hidden in (other.kept[other.kept.scores < self._threshold], other.suppressed):
            is_near = np.abs(own.scores[:, None] - hidden.scores[None]) <= self.tie_margin
            is_tied |= (is_near & (overlaps(own, hidden) >= _SAME_PLACE)).any(axis=1)
        # A model that leaves out weak boxes, or names only the best class, does not show the other half of a tie.
        return _Side(own, iou, is_tied | ((iou == 0) & (own.scores - self._threshold < self.tie_margin / 2)))

    def _sides_of_input(self, sample: int) -> Array:
        return np.tile(self._placement(sample).canvas[::-1], 2)

    def _matched(self, actual: Detections, golden: Detections, sample: int) -> tuple[_Side, _Side]:
        ours, right = (side.kept[side.kept.scores >= self._threshold] for side in (actual, golden))
        iou = overlaps(ours, right)
        iou[iou < _SAME_OBJECT] = 0
        rows, columns = linear_sum_assignment(iou, maximize=True)
        our_iou, right_iou = np.zeros(len(ours)), np.zeros(len(right))
        our_iou[rows] = right_iou[columns] = iou[rows, columns]
        of_golden = self._side(right, right_iou, actual)
        # A small box loses much of its overlap through a pixel or two, which is all that a narrow type can tell apart.
        shifts = np.abs(ours.corners[rows] - right.corners[columns]) / self._sides_of_input(sample)
        of_golden.is_tied[columns] |= (iou[rows, columns] > 0) & (shifts <= self.tie_margin / 10).all(axis=1)
        return self._side(ours, our_iou, golden), of_golden

    def _words(self, classes: Sequence[int]) -> str:
        counts = Counter(map(self.samples.class_name, classes)).most_common()
        return first_few([f"{count} {name}" for name, count in counts], 6, " and {count} more classes") or "nothing"

    def _labels(self, sample: int) -> list[LabelledBox]:
        """COCO numbers its 80 classes up to 90. A model with as many classes as the file has counts them from 0."""
        data, count = self.samples.data, self._decoder.class_count
        labels = list(data.boxes[sample]) if data.boxes else []
        if data.category_ids and len(data.category_ids) == count:
            labels = [replace(each, category=data.category_ids.index(each.category)) for each in labels]
        for each in (each for each in labels if count and each.category >= count):
            raise InputError(f"task.labels has the class {each.category}, but the model has only {count} classes.")
        return labels

    def _in_original(self, boxes: Boxes, sample: int) -> Boxes:
        placement = self._placement(sample)
        offset, scaled, original = (
            np.tile(x[::-1], 2) for x in (placement.offset, placement.scaled, placement.original)
        )
        return replace(boxes, corners=(boxes.corners - offset) * original / scaled)

    def compare(self, actual: Detections, golden: Detections, item: Item) -> Comparison:
        ours, right = self._matched(actual, golden, item.sample)
        is_new, is_lost, is_off = ours.iou == 0, right.iou == 0, right.iou < _SAME_PLACE
        counts = {"lost": int(is_lost.sum()), "new": int(is_new.sum()), "moved": int((is_off & ~is_lost).sum())}
        total, matched = len(right.boxes) + counts["new"], len(right.boxes) - counts["lost"]
        changed = int((is_off & ~right.is_tied).sum() + (is_new & ~ours.is_tied).sum())
        self.has_answers |= total > 0
        self.tally.count("same_boxes", item.group, total - sum(counts.values()), total, total)
        for word, count in counts.items():
            self.tally.count(f"{word}_boxes", item.group, count, 0, total)
        self.tally.count("changed_answers", item.group, changed, 0, total)
        self.tally.average("box_iou", item.group, (right.iou.sum(), matched), (matched, matched))
        label = None
        if self.samples.data.boxes is not None:
            labels = self._labels(item.sample)
            sides = (self._in_original(side.kept, item.sample) for side in (actual, golden))
            self._precision.add(item.group, next(sides), next(sides), labels)
            label = self._words([each.category for each in labels])
        events = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        lead = f"{events}{'' if changed else ', by a near tie'}" if events else "same boxes"
        difference = f"{lead}, mean IoU {right.iou.sum() / matched:.3f}" if matched else lead
        words = [self._words(side.boxes.classes.tolist()) for side in (right, ours)]
        return Comparison(words[0], words[1], right.iou.sum() / total if total else 1, changed > 0, difference, label)

    def draw(self, actual: Detections, golden: Detections, item: Item) -> Card:
        ours, right = self._matched(actual, golden, item.sample)
        size = self._sides_of_input(item.sample)

        def drawn(side: _Side, alone: str) -> Card:
            boxes = [
                {
                    "corners": (side.boxes.corners[index] / size).clip(0, 1).round(4).tolist(),
                    "name": f"{self.samples.class_name(int(side.boxes.classes[index]))} {side.boxes.scores[index]:.0%}",
                    "fate": alone if not side.iou[index] else "moved" if side.iou[index] < _SAME_PLACE else "same",
                }
                for index in np.argsort(side.iou, kind="stable")[:_MOST_DRAWN][::-1]
            ]
            return {"boxes": boxes}

        return {"golden": drawn(right, "lost"), "actual": drawn(ours, "new")}

    def scores(self) -> dict[str, Score]:
        return super().scores() | self._precision.scores(self.samples.data.copies)
