"""Top-1 and top-5 accuracy, and agreement with the goldens, over all samples."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.errors import InputError
from goldrun.schemas.records import Score


def as_rows(scores: NDArray[Any]) -> NDArray[Any]:
    """A row of class scores for each item. Classes lie along the last axis that is longer than 1."""
    classes = next((size for size in reversed(scores.shape) if size > 1), 1)
    return scores.reshape(-1, classes)


def _ranks(rows: NDArray[Any], classes: NDArray[Any]) -> NDArray[Any]:
    """How many classes come before the given one. Ties go to the lower index; a row with NaN is last."""
    own = np.take_along_axis(rows, classes[:, None], axis=1)
    before = (rows > own) | ((rows == own) & (np.arange(rows.shape[1]) < classes[:, None]))
    return np.where(np.isnan(rows).any(axis=1), np.inf, before.sum(axis=1))


class AccuracyCounter:
    def __init__(self, output: str) -> None:
        self._output = output
        self._items = 0
        self._hits: dict[str, NDArray[Any]] = {}

    def add(self, actual: NDArray[Any], golden: NDArray[Any], labels: NDArray[Any] | None) -> None:
        sides = as_rows(actual), as_rows(golden)
        items, classes = sides[1].shape
        if classes < 2:
            raise InputError(f"The output {self._output!r} holds one number, not class scores. Use task.metrics.")
        questions = {"top1_agreement": (sides[1].argmax(axis=1), 1)}
        if labels is not None:
            if labels.size != items or labels.max() >= classes:
                raise InputError(
                    f"The output {self._output!r} scores {items} items in {classes} classes, but a sample has "
                    f"{labels.size} labels, up to class {labels.max()}. Check task.labels and task.output."
                )
            questions |= {"top1": (labels, 1), "top5": (labels, 5)}
        self._items += items
        for name, (answers, k) in questions.items():
            hits = np.array([(_ranks(rows, answers) < k).sum() for rows in sides])
            self._hits[name] = self._hits.get(name, 0) + hits

    def scores(self) -> dict[str, Score]:
        return {name: Score(*(hits / self._items).tolist()) for name, hits in self._hits.items() if self._items}
