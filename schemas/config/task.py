"""The `task` section: what the outputs mean, which answers are right, and the user's own metrics."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from goldrun.schemas.answers import FIGURES, TaskKind
from goldrun.schemas.config.fields import (
    ONE_OR_MORE,
    Fraction,
    HubOrPath,
    LocalPath,
    Seconds,
    Section,
    Source,
    mistake,
    one_of,
)
from goldrun.schemas.config.gates import MetricGate

BoxFormat = Literal["yolo", "yolov5", "detr", "rtdetr", "boxes"]
Decoding = Literal["ctc", "tokens"]
Pooling = Literal["mean", "first", "last"]

#: These keys apply only to some kinds.
_KINDS_OF: dict[str, tuple[TaskKind, ...]] = {
    "label_column": ("classification", "transcription", "embedding"),
    "classes": ("classification", "detection", "segmentation"),
    "k": ("classification", "embedding"),
    "threshold": ("detection", "segmentation"),
    "format": ("detection",),
    "outputs": ("detection",),
    "decoding": ("transcription",),
    "vocabulary": ("transcription",),
    "blank": ("transcription",),
    "normalise": ("transcription",),
    "pooling": ("embedding",),
}
_ClassNames = Annotated[
    Annotated[list[str], Field(min_length=1), Tag("<list>")] | Annotated[HubOrPath, Tag("<path>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list) else "<path>"),
]


def _named_by_function(metrics: Any) -> Any:
    if isinstance(metrics, list):
        names = [str(entry).rpartition(":")[2] for entry in metrics]
        if len(set(names)) < len(names):
            raise mistake("two functions have the same name. Write the list as {name: module:function}.")
        return dict(zip(names, metrics, strict=True))
    return metrics


class BoxOutputs(Section):
    """The outputs of a detector that has several, where their names and shapes do not tell."""

    boxes: str
    """The output with four numbers for each box."""
    scores: str
    """The output with a score for each box, or one for each box and class."""
    classes: str | None = None
    """The output with each box's class."""


class TaskConfig(Section):
    """What the outputs mean, and metrics over all samples."""

    kind: Annotated[TaskKind, one_of(TaskKind, {"ocr": "transcription", "embeddings": "embedding"})] | None = None
    """`classification`, `detection`, `segmentation`, `transcription`, `embedding` or `language`.

    See docs/judge-the-answers.md.
    """
    labels: Source | None = None
    """The right answers. Without a kind, each sample's class: a `.npy` file, or a text file with one on each line."""
    label_column: str | None = None
    """The heading of the column that holds them, in a CSV file."""
    output: str | None = None
    """The output that holds the answers, if the model has several."""
    classes: _ClassNames | None = None
    """The classes' names: a list, a file with one on each line, or a model's repository. The default is the model's."""
    k: Annotated[int, Field(ge=1, le=1000)] | None = None
    """How many of the best classes, or of the nearest neighbours, count. The default is 5."""
    threshold: Fraction | None = None
    """The score from which a box or a pixel counts. The default is 0.25 for YOLO, and otherwise 0.5."""
    format: Annotated[BoxFormat, one_of(BoxFormat, {"yolov8": "yolo", "rt-detr": "rtdetr"})] | None = None
    """How a detector's outputs are read: `yolo`, `yolov5`, `detr`, `rtdetr` or `boxes`. By default they tell."""
    outputs: BoxOutputs | None = None
    """The outputs of a detector that has several."""
    decoding: Annotated[Decoding, one_of(Decoding)] | None = None
    """`ctc` merges repeats and drops blanks, and `tokens` does neither. The default is `ctc` for scores."""
    vocabulary: HubOrPath | None = None
    """A file with a symbol on each line, a `vocab.json`, a `tokenizer.json` or a repository. Default: the model's."""
    blank: int | None = None
    """The class of CTC's blank, where -1 is the last. The default is the vocabulary's padding, or else 0."""
    normalise: bool | None = None
    """True ignores letter case and punctuation when a text is held against its label."""
    pooling: Annotated[Pooling, one_of(Pooling, {"cls": "first"})] | None = None
    """How a vector for each token becomes one: `mean` (the default), `first` or `last`."""
    private: bool = False
    """True keeps the samples' names, pictures, sounds, texts and answers out of reports and the terminal."""
    require_answer: bool = False
    """True makes it an error if there are too few samples to decide a gate."""
    metrics: Annotated[
        dict[str, str],
        BeforeValidator(_named_by_function, json_schema_input_type=list[str] | dict[str, str]),
        ONE_OR_MORE,
    ] = {}
    """Your own metrics, as a list of `module:function` or a mapping from a name to one."""
    folder: LocalPath = Field(default=".", validate_default=True)
    """Where those modules are looked for first. The default is the config's folder."""
    timeout_s: Seconds | None = None
    """Time limit for the process that computes them. The default is `profile.timeout_s`."""

    @property
    def figures(self) -> list[str]:
        """These are the names of the metrics that the kind brings."""
        return [name for name, figure in FIGURES.items() if self.kind in figure.kinds]

    def refusal_of(self, name: str, gate: MetricGate) -> str | None:
        """Says why a gate on one of the kind's figures could not catch a worse build."""
        if FIGURES[name].needs_labels and self.labels is None:
            return "this gate needs the right answers. Set task.labels."
        if name == "top_k" and self.k is None:
            return "needs to know how many classes count. Set task.k."
        if FIGURES[name].is_error and (gate.min, gate.drop) != (None, None):
            return "is better when it is lower. Limit it with `max` or `rise`."
        if not FIGURES[name].is_error and (gate.max, gate.rise) != (None, None):
            return "is better when it is higher. Limit it with `min` or `drop`."
        return None

    @model_validator(mode="after")
    def _names_functions(self) -> Self:
        for name, target in self.metrics.items():
            if not re.fullmatch(r"[\w.]+:\w+", target):
                raise mistake(f"{target!r} is not of the form module:function.", "metrics")
            if name in self.figures:
                raise mistake(f"a {self.kind} task has a metric {name!r} already. Give yours another name.", "metrics")
        return self

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        for key, kinds in _KINDS_OF.items():
            if getattr(self, key) is not None and self.kind not in kinds:
                raise mistake(f"applies only where task.kind is {' or '.join(kinds)}.", key)
        if self.label_column and not self.labels:
            raise mistake("needs the file that has this column. Set task.labels.", "label_column")
        return self
