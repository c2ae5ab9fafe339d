"""Top-1 and top-5 accuracy, and agreement with the goldens, over all samples."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.intervals import GROUPS, Tally
from goldrun.checks.tensors import Pairing
from goldrun.schemas.config.root import Config
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.errors import ConfigError, InputError, suggest
from goldrun.schemas.records import Score
from goldrun.schemas.tensors import TensorKey
from goldrun.tensors.manifest import operand

_NAME_OF_SCORES = re.compile(r"logit|score|prob|class|softmax", re.IGNORECASE)


def as_rows(scores: NDArray[Any]) -> NDArray[Any]:
    """Returns a row of class scores for each item. Classes lie along the last axis that is longer than 1."""
    classes = next((size for size in reversed(scores.shape) if size > 1), 1)
    return scores.reshape(-1, classes)


def ranks(rows: NDArray[Any], classes: NDArray[Any]) -> NDArray[Any]:
    """Counts the classes that rank above the given one. Ties go to the lower index; a row with NaN ranks last."""
    own = np.take_along_axis(rows, classes[:, None], axis=1)
    before = (rows > own) | ((rows == own) & (np.arange(rows.shape[1]) < classes[:, None]))
    return np.where(np.isnan(rows).any(axis=1), np.inf, before.sum(axis=1))


def check_labels(output: str, labels: NDArray[Any], items: int, classes: int) -> None:
    """Raises InputError unless one sample's labels fit an output that scores so many items in so many classes."""
    scored = f"The output {output!r} scores {items} items in {classes} classes, but a sample has"
    if labels.size != items:
        is_one_hot = labels.size == items * classes and labels.max() <= 1
        advice = "If they are one-hot, save their argmax." if is_one_hot else "Check task.labels and task.output."
        raise InputError(f"{scored} {labels.size} labels. {advice}")
    if labels.max() >= classes:
        advice = "Classes count from 0." if labels.max() == classes else "Check task.labels and task.output."
        raise InputError(f"{scored} the label {labels.max()}. {advice}")


class AccuracyCounter:
    def __init__(self, output: str) -> None:
        self._output, self._items, self._tally = output, 0, Tally()

    def add(self, actual: NDArray[Any], golden: NDArray[Any], labels: NDArray[Any] | None) -> None:
        sides = as_rows(actual), as_rows(golden)
        items, classes = sides[1].shape
        if classes < 2:
            raise InputError(f"The output {self._output!r} holds one number, not class scores. Use task.metrics.")
        questions = {"top1_agreement": (sides[1].argmax(axis=1), 1)}
        if labels is not None:
            check_labels(self._output, labels, items, classes)
            questions |= {"top1": (labels, 1), "top5": (labels, 5)}
        for name, (answers, k) in questions.items():
            ours, right = (ranks(rows, answers) < k for rows in sides)
            for first in range(min(items, GROUPS)):
                part = slice(first, None, GROUPS)
                self._tally.count(name, self._items + first, ours[part].sum(), right[part].sum(), ours[part].size)
        self._items += items

    def scores(self) -> dict[str, Score]:
        return self._tally.scores()


def scores_output(config: Config, outputs: Sequence[str]) -> str | None:
    """Returns the output that holds class scores, if the config asks for anything that needs one."""
    task, gates = config.task, config.gates
    if task.output is not None and task.output not in outputs:
        raise ConfigError(f"the model has no such output. {suggest(task.output, outputs)}", key=("task", "output"))
    if task.output is not None or (task.labels is None and gates.top1_drop is None and gates.top1_agreement is None):
        return task.output
    if len(outputs) > 1:
        raise ConfigError(
            f"is needed, to say which output holds the class scores. Use one of: {', '.join(outputs)}.",
            key=("task", "output"),
        )
    return outputs[0]


def _looks_like_scores(pairing: Pairing) -> bool:
    """Embeddings and coordinates have the same shape as class scores, so the shape alone is not enough."""
    name = pairing.output_names[0]
    first = pairing.goldens.tensors[TensorKey(name, 0)]
    if not (len(pairing.output_names) == 1 and is_float(first.dtype) and len(first.shape) == 2 and first.shape[1] > 1):
        return False
    if _NAME_OF_SCORES.search(name) or (
        name in pairing.operators and "softmax" in pairing.operators[name].op_type.lower()
    ):
        return True
    rows = operand(pairing.goldens, name, 0).whole().astype(np.float64)
    return bool((rows >= 0).all() and np.allclose(rows.sum(axis=1), 1, atol=0.02))


def accuracy_scores(config: Config, pairing: Pairing, labels: NDArray[Any] | None) -> dict[str, Score]:
    """Scores the classifier's output, if there is one. Every output must exist in its golden's shape."""
    output = scores_output(config, pairing.output_names)
    if output is None and not _looks_like_scores(pairing):
        return {}
    name = output or pairing.output_names[0]
    counter = AccuracyCounter(name)
    for sample in range(pairing.samples):
        actual, golden = (operand(side, name, sample).whole() for side in (pairing.outputs, pairing.goldens))
        if actual.shape != golden.shape and output is None:
            return {}  # It is a set of varying size, and holds no class scores.
        if actual.shape != golden.shape:
            raise InputError(f"The output {name!r} has another shape than its golden, so it holds no class scores.")
        if golden.size > 1 or output is not None:
            counter.add(actual, golden, None if labels is None else labels[sample])
    return counter.scores()
