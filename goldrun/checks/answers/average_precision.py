"""Computes COCO's mean average precision with pycocotools, an image at a time, so that little stays in memory."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from goldrun.checks.answers.box_formats import Boxes
from goldrun.checks.answers.reader import Array
from goldrun.checks.intervals import GROUPS, estimate
from goldrun.schemas.answers import LabelledBox
from goldrun.schemas.records import Score

_MOST_BOXES, _ANY_AREA = 100, [[0, 1e10]]
_THRESHOLDS = 10
#: Each detection keeps its class, its score, and at each threshold whether it matched and whether it is ignored.
_MATCH = np.dtype([("class", np.int32), ("score", np.float32), ("hit", bool, _THRESHOLDS), ("skip", bool, _THRESHOLDS)])


def _one_image(annotations: list[dict[str, Any]], classes: list[int]) -> COCO:
    coco = COCO()
    numbered = [
        {"id": n, "image_id": 0, "area": 1, "iscrowd": 0, **each} for n, each in enumerate(annotations, start=1)
    ]
    coco.dataset = {"images": [{"id": 0}], "categories": [{"id": each} for each in classes], "annotations": numbered}
    coco.createIndex()
    return coco


def _matches(found: Boxes, labels: Sequence[LabelledBox]) -> Array:
    sized = np.concatenate([found.corners[:, :2], found.corners[:, 2:] - found.corners[:, :2]], axis=1)
    rows = zip(sized.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True)
    detected = [{"bbox": box, "score": score, "category_id": category} for box, score, category in rows]
    right = [{"bbox": list(each.box), "category_id": each.category, "iscrowd": int(each.is_crowd)} for each in labels]
    classes = sorted({*found.classes.tolist()})
    if not classes:
        return np.zeros(0, _MATCH)
    evaluation = COCOeval(_one_image(right, classes), _one_image(detected, classes), "bbox")
    evaluation.params.areaRng, evaluation.params.maxDets = _ANY_AREA, [_MOST_BOXES]
    evaluation.evaluate()
    results = (each for each in evaluation.evalImgs if each)
    matches = [
        (each["category_id"], *match)
        for each in results
        for match in zip(each["dtScores"], each["dtMatches"].T > 0, each["dtIgnore"].T, strict=True)
    ]
    return np.array(matches, _MATCH)


def _accumulated(matches: Array, right: Array) -> tuple[float, float]:
    """Returns mAP and mAP at an IoU of 0.5. To pycocotools, all images are one. `right` has each right box's class."""
    classes, counts = np.unique(right, return_counts=True)
    if not len(classes):
        return np.nan, np.nan
    evaluation = COCOeval(iouType="bbox")
    settings = evaluation._paramsEval = evaluation.params
    settings.imgIds, settings.catIds = [0], classes.tolist()
    settings.areaRng, settings.maxDets = _ANY_AREA, [len(matches) + 1]
    evaluation.evalImgs = [
        {"dtScores": own["score"], "dtMatches": own["hit"].T, "dtIgnore": own["skip"].T, "gtIgnore": np.zeros(count)}
        for own, count in (
            (matches[matches["class"] == each], count) for each, count in zip(classes, counts, strict=True)
        )
    ]
    evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return float(precision.mean()), float(precision[0].mean())


class AveragePrecision:
    def __init__(self) -> None:
        #: Each image has its group, the classes of its right boxes, and the device's and the golden's matches.
        self._images: list[tuple[int, Array, Array, Array]] = []

    def add(self, group: int, actual: Boxes, golden: Boxes, labels: Sequence[LabelledBox]) -> None:
        """The boxes are in the original image's pixels."""
        right = np.array([each.category for each in labels if not each.is_crowd], np.int32)
        with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
            self._images.append((group % GROUPS, right, _matches(actual, labels), _matches(golden, labels)))

    def scores(self, copies: int) -> dict[str, Score]:
        known: dict[tuple[int, ...], list[tuple[float, float]]] = {}

        def on(groups: list[int], figure: int) -> tuple[float, float]:
            if tuple(groups) not in known:
                _, *columns = zip(*(image for image in self._images if image[0] in groups), strict=True)
                right, *sides = map(np.concatenate, columns)
                with contextlib.redirect_stdout(io.StringIO()):
                    known[tuple(groups)] = [_accumulated(side, right) for side in sides]
            actual, golden = known[tuple(groups)]
            return actual[figure], golden[figure]

        groups, count = {image[0] for image in self._images}, sum(len(image[1]) for image in self._images) / copies
        if not count:
            return {}
        return {
            "map": estimate(lambda x: on(x, 0), groups, count),
            "map50": estimate(lambda x: on(x, 1), groups, count),
        }
