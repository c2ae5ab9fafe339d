"""Reads scored boxes from the outputs of the usual detectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from goldrun.checks.answers.reader import Array, TaskSamples, are_shares, sigmoid, softmax, values_of
from goldrun.schemas.config.task import BoxFormat
from goldrun.schemas.errors import InputError
from goldrun.tensors.manifest import TensorFolder

#: These are the settings of Ultralytics' own validation.
_LOWEST_SCORE, _SUPPRESSING_IOU, _MOST_BOXES = 0.001, 0.7, 300
_MOST_CANDIDATES = 3000
#: A model whose coordinates all stay below this gives them as shares of the image.
_LARGEST_SHARE = 3


@dataclass(frozen=True)
class Boxes:
    #: Each row has the left, top, right and bottom, in the input's pixels.
    corners: Array
    scores: Array
    classes: Array

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: Array) -> "Boxes":
        return Boxes(self.corners[chosen], self.scores[chosen], self.classes[chosen])


@dataclass(frozen=True)
class Detections:
    kept: Boxes
    #: A better box of their class hid these.
    suppressed: Boxes


def overlaps(first: Boxes, second: Boxes) -> Array:
    """Returns the intersection over union of every pair. It is 0 for boxes of different classes."""
    a, b = first.corners[:, None], second.corners[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(axis=-1)
    areas = sum((x[..., 2:] - x[..., :2]).clip(0).prod(axis=-1) for x in (a, b))
    iou = np.where((a == b).all(axis=-1), 1, shared / (areas - shared).clip(1e-30))  # A box may have no area.
    return np.where(first.classes[:, None] == second.classes[None], iou, 0)


def _detections(boxes: Boxes, lowest: float, *, suppresses: bool) -> Detections:
    order = np.argsort(-boxes.scores, kind="stable")[:_MOST_CANDIDATES]
    boxes = boxes[order[boxes.scores[order] >= lowest]]
    is_kept = np.ones(len(boxes), bool)
    for index in range(len(boxes)) if suppresses else ():
        if is_kept[index]:
            rivals = index + 1 + np.flatnonzero(boxes.classes[index + 1 :] == boxes.classes[index])
            is_kept[rivals] &= overlaps(boxes[np.array([index])], boxes[rivals])[0] <= _SUPPRESSING_IOU
    return Detections(boxes[np.flatnonzero(is_kept)[:_MOST_BOXES]], boxes[~is_kept])


class BoxDecoder:
    """Works out from the goldens which outputs hold what, and then reads either side in that way."""

    def __init__(self, samples: TaskSamples, outputs: Sequence[str]) -> None:
        self._samples, self._format = samples, samples.task.format
        #: This is the number of classes, where the outputs show it.
        self.class_count: int | None = None
        self.outputs = tuple(outputs) if samples.task.outputs else self._find_outputs(outputs)
        self.format: BoxFormat = self._format or self._find_format()
        if (len(self.outputs) == 1) == self.format.endswith("detr") and self.format != "boxes":
            raise self._unreadable()
        parts = [self._split(samples.goldens, sample) for sample in range(min(len(samples.names), 16))]
        self._are_logits = self.format.endswith("detr") or not are_shares([scores for _, scores, _ in parts])
        self._in_shares = all(np.abs(corners).max(initial=0) < _LARGEST_SHARE for corners, _, _ in parts)
        self._in_shares &= any(corners.any() for corners, _, _ in parts)

    def _unreadable(self) -> InputError:
        shapes = ", ".join(f"{name!r} {list(self._samples.golden_shape(name))}" for name in self._samples.output_names)
        wanted = f"boxes in the format `{self._format}`" if self._format else "boxes in a format that goldrun knows"
        return InputError(f"The outputs {shapes} do not hold {wanted}. Set task.format, and task.output or outputs.")

    def _find_outputs(self, names: Sequence[str]) -> tuple[str, ...]:
        """Returns the one output that holds everything, or else those with the boxes, the scores and the classes."""
        if len(names) == 1:
            return (names[0],)

        def named(*words: str, besides: Sequence[str | None] = ()) -> str | None:
            return next((x for word in words for x in names if word in x.lower() and x not in besides), None)

        fours = [name for name in names if self._samples.golden_shape(name)[-1:] == (4,)]
        boxes = fours[0] if len(fours) == 1 else named("box")
        others = [name for name in names if name != boxes]
        scores = others[0] if len(others) == 1 else named("logit", "score", "conf", besides=[boxes])
        if not (boxes and scores):
            raise self._unreadable()
        return tuple(filter(None, (boxes, scores, named("label", "class", besides=[boxes, scores]))))

    def _find_format(self) -> BoxFormat:
        last = self._samples.first_goldens(self.outputs[-1 if len(self.outputs) < 3 else 1])
        if len(self.outputs) > 1:
            if len(self.outputs) > 2 or last[0].ndim != 3 or are_shares(last):
                return "boxes"
            # Most of DETR's queries find nothing, and give their best score to a last class that says so.
            found_nothing = np.mean([(each.argmax(axis=-1) == each.shape[-1] - 1).mean() for each in last])
            return "detr" if found_nothing > 0.3 else "rtdetr"
        if last[0].ndim not in (2, 3):
            raise self._unreadable()
        if last[0].shape[-1] == 6 and all((each[..., 5] % 1 == 0).all() for each in last):
            return "boxes"
        return "yolo" if last[0].shape[-2] < last[0].shape[-1] else "yolov5"

    def _split(self, side: TensorFolder, sample: int) -> tuple[Array, Array, Array | None]:
        """Returns the coordinates, the scores and any classes. Their axes are the item, the box, and its numbers."""
        first, *others = (values_of(side, name, sample) for name in self.outputs)
        if first.ndim == 2:
            first, others = first[None], [each[None] for each in others]
        if first.ndim != 3:
            raise self._unreadable()
        if others:
            if first.shape[-1] != 4 or any(each.shape[:2] != first.shape[:2] or each.ndim > 3 for each in others):
                raise self._unreadable()
            scores, *classes = (each if each.ndim == 3 else each[..., None] for each in others)
            return first, scores, classes[0][..., 0] if classes else None
        rows = first.swapaxes(1, 2) if self.format == "yolo" else first
        if rows.shape[-1] < (5 if self.format == "yolo" else 6):
            raise self._unreadable()
        if self.format == "boxes":
            return rows[..., :4], rows[..., 4:5], rows[..., 5]
        return rows[..., :4], rows[..., 4:] if self.format == "yolo" else rows[..., 4:5] * rows[..., 5:], None

    def decode(self, side: TensorFolder, sample: int, size: tuple[float, float], lowest: float) -> list[Detections]:
        """`size` is the height and width that shares are shares of. Boxes that score below `lowest` are left out."""
        corners, scores, classes = self._split(side, sample)
        corners = corners.astype(np.float64) * (np.tile(size[::-1], 2) if self._in_shares else 1)
        if self.format != "boxes":
            centres, halves = corners[..., :2], corners[..., 2:] / 2
            corners = np.concatenate([centres - halves, centres + halves], axis=-1)
        if self._are_logits:
            scores = softmax(scores)[..., :-1] if self.format == "detr" else sigmoid(scores)
        suppresses = classes is None and scores.shape[-1] > 1 if self.format == "boxes" else "yolo" in self.format
        if classes is None:
            self.class_count, classes = scores.shape[-1], scores.argmax(axis=-1)
        items = zip(corners, scores.max(axis=-1), classes.clip(-1, 1 << 30).astype(np.int64), strict=True)
        return [_detections(Boxes(*item), max(lowest, _LOWEST_SCORE), suppresses=suppresses) for item in items]
