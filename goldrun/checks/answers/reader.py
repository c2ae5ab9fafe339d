"""What every kind of task is given, and what it must provide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.intervals import Tally
from goldrun.data.labels.names import short_name
from goldrun.schemas.answers import Origin, TaskData
from goldrun.schemas.config.task import TaskConfig
from goldrun.schemas.errors import ConfigError, InputError, suggest
from goldrun.schemas.records import Score
from goldrun.schemas.tensors import TensorKey
from goldrun.tensors.manifest import TensorFolder, operand

Array = NDArray[Any]
#: A card is what the report's gallery draws of one sample. gallery.js reads it.
Card = dict[str, Any]
Decoded = TypeVar("Decoded")

#: So many of the first goldens are looked at, to tell what an output holds.
_LOOKED_AT = 16


@dataclass(frozen=True)
class TaskSamples:
    """A case's samples, as a task sees them."""

    task: TaskConfig
    data: TaskData
    #: The task's files lie here.
    folder: Path
    names: Sequence[str]
    inputs: TensorFolder
    outputs: TensorFolder
    goldens: TensorFolder
    output_names: Sequence[str]
    #: These are the right classes, with a row for each sample.
    classes: Array | None = None

    def origin(self, sample: int) -> Origin:
        return self.data.origins[sample] if self.data.origins else Origin()

    def class_name(self, index: int) -> str:
        return short_name(self.data.classes[index]) if 0 <= index < len(self.data.classes) else f"class {index}"

    def golden_shape(self, name: str) -> tuple[int, ...]:
        return self.goldens.tensors[TensorKey(name, 0)].shape

    def first_goldens(self, name: str) -> list[Array]:
        return [values_of(self.goldens, name, sample) for sample in range(min(len(self.names), _LOOKED_AT))]


@dataclass(frozen=True)
class Item:
    """One of a sample's answers. A sample has several if it is a batch."""

    sample: int
    index: int
    #: The item adds to this group of the tally.
    group: int


@dataclass(frozen=True)
class Comparison:
    """The fields are those of an Answer."""

    golden: str
    actual: str
    score: float
    changed: bool
    difference: str
    label: str | None = None


def values_of(side: TensorFolder, name: str, sample: int) -> Array:
    """NaN and infinity fail by themselves, so here they only must not spoil the sums."""
    values = operand(side, name, sample).whole()
    if values.dtype.kind == "U":
        raise InputError(f"The output {name!r} holds text, not numbers. Remove task.kind, or set task.output.")
    return values if values.dtype.kind in "biu" else np.nan_to_num(values.astype(np.float32), posinf=1e30, neginf=-1e30)


def chosen_output(task: TaskConfig, outputs: Sequence[str], usual: Sequence[str]) -> str:
    """Returns the output that the config names, or the only one, or else the first of the `usual` ones."""
    if task.output is not None and task.output not in outputs:
        raise ConfigError(f"the model has no such output. {suggest(task.output, outputs)}", key=("task", "output"))
    if found := task.output or (outputs[0] if len(outputs) == 1 else next((x for x in usual if x in outputs), None)):
        return found
    problem = f"is needed, to say which output holds the answers. Use one of: {', '.join(outputs)}."
    raise ConfigError(problem, key=("task", "output"))


def are_shares(goldens: Sequence[Array]) -> bool:
    """Tells scores from 0 to 1 apart from logits."""
    return all(each.min(initial=0) >= -1e-3 and each.max(initial=0) <= 1 + 1e-3 for each in goldens)


def sigmoid(logits: Array) -> Array:
    shares: Array = (1 + np.tanh(logits / 2)) / 2
    return shares


def softmax(logits: Array, axis: int = -1) -> Array:
    powers = np.exp(logits - logits.max(axis=axis, keepdims=True))
    shares: Array = powers / powers.sum(axis=axis, keepdims=True)
    return shares


def as_shares(scores: Array, *, are_logits: bool, axis: int = -1) -> Array:
    """Returns each class's probability. A single score is that of the second of two classes."""
    if scores.shape[axis] > 1:
        return softmax(scores, axis) if are_logits else scores.clip(0, None)
    shares = sigmoid(scores) if are_logits else scores.clip(0, 1)
    return np.concatenate([1 - shares, shares], axis)


class Reader(ABC, Generic[Decoded]):
    """Reads one kind of answer from the outputs. It sees each sample once, in order, and keeps only sums."""

    #: A model with several outputs usually has its answers in one of these.
    usual_outputs: ClassVar[tuple[str, ...]] = ("logits",)

    def __init__(self, samples: TaskSamples, tie_margin: float) -> None:
        """Two scores are a near tie if they are within `tie_margin` of each other, as probabilities."""
        self.samples, self.tie_margin, self.tally = samples, tie_margin, Tally()
        #: The answers are read from these outputs.
        self.outputs = self.choose_outputs(samples.task, samples.output_names)
        #: This says how they are read.
        self.reading = ""
        #: Their length is part of the answer, so it may differ from the golden's.
        self.lengths_vary = False
        #: Some sample had an answer, such as a box, on either side.
        self.has_answers = False

    @classmethod
    def choose_outputs(cls, task: TaskConfig, outputs: Sequence[str]) -> tuple[str, ...]:
        """Raises ConfigError if the names alone show that the answers cannot be read."""
        return (chosen_output(task, outputs, cls.usual_outputs),)

    @abstractmethod
    def decode(self, side: TensorFolder, sample: int) -> Sequence[Decoded]:
        """Returns an answer for each item of the sample. Raises InputError if the outputs hold no such answers."""

    @abstractmethod
    def compare(self, actual: Decoded, golden: Decoded, item: Item) -> Comparison:
        """Adds the item to the tally."""

    @abstractmethod
    def draw(self, actual: Decoded, golden: Decoded, item: Item) -> Card:
        """Returns what the gallery shows of the two answers, under the keys `golden` and `actual`."""

    def scores(self) -> dict[str, Score]:
        return self.tally.scores(self.samples.data.copies)

    def unreadable(self, wanted: str) -> InputError:
        shapes = ", ".join(f"{name!r} {list(self.samples.golden_shape(name))}" for name in self.outputs)
        return InputError(f"The output {shapes} does not hold {wanted}. Check task.kind and task.output.")
