"""The records of a task: where its samples came from, which figures it has, and what its answers were."""

from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

TaskKind = Literal["classification", "detection", "segmentation", "transcription", "embedding", "language"]


@dataclass(frozen=True)
class Figure:
    """A metric that a kind of task brings. docs/judge-the-answers.md defines each."""

    kinds: tuple[TaskKind, ...]
    #: The report explains it in these words.
    meaning: str
    #: Tables show the figure under this heading. Without one, only the case's page shows it.
    heading: str = ""
    #: Lower is better.
    is_error: bool = False
    needs_labels: bool = False
    #: Tables write its value in this format.
    pattern: str = ".1%"


def _of(kind: TaskKind, meaning: str, heading: str = "", **more: Any) -> Figure:
    return Figure((kind,), meaning, heading, **more)


FIGURES = {
    "changed_answers": Figure(
        ("classification", "detection", "segmentation", "transcription"),
        "changed by more than a near tie",
        is_error=True,
    ),
    "mean_kl": _of("classification", "divergence from the golden's probabilities", "KL", is_error=True, pattern=".2g"),
    "top_k": _of("classification", "the label is among the best k", "top-k", needs_labels=True),
    "same_boxes": _of("detection", "found on both sides, in the same place", "same boxes"),
    "lost_boxes": _of("detection", "found only by the golden", is_error=True),
    "new_boxes": _of("detection", "found only by the device", is_error=True),
    "moved_boxes": _of("detection", "found on both sides, with an IoU under 0.8", is_error=True),
    "box_iou": _of("detection", "mean overlap of the paired boxes", "box IoU", pattern=".3f"),
    "map": _of("detection", "COCO's mean average precision", "mAP", needs_labels=True, pattern=".3f"),
    "map50": _of("detection", "the same at an IoU of 0.5", needs_labels=True),
    "same_pixels": _of("segmentation", "have the golden's class", "same pixels", pattern=".2%"),
    "mask_iou": _of("segmentation", "mean overlap with the golden's masks", "mask IoU", pattern=".3f"),
    "miou": _of("segmentation", "mean overlap with the labels", "mIoU", needs_labels=True, pattern=".3f"),
    "same_text": _of("transcription", "texts equal to the golden's", "same text"),
    "cer_to_golden": _of("transcription", "characters that differ from the golden's", "CER to golden", is_error=True),
    "wer_to_golden": _of("transcription", "words that differ from the golden's", is_error=True),
    "cer": _of("transcription", "character error rate against the labels", "CER", is_error=True, needs_labels=True),
    "wer": _of("transcription", "word error rate against the labels", "WER", is_error=True, needs_labels=True),
    "cosine": _of("embedding", "mean similarity to the golden's embedding"),
    "worst_cosine": _of("embedding", "the least similar sample's", "worst cosine", pattern=".5f"),
    "same_neighbours": _of("embedding", "of the k nearest samples, those that the golden has too", "same neighbours"),
    "recall_at_k": _of("embedding", "one of the k nearest has the sample's label", "recall at k", needs_labels=True),
}


@dataclass(frozen=True)
class Placement:
    """Where an image lies in its tensor. Every pair is a height and a width, or a top and a left, in pixels."""

    original: tuple[int, int]
    #: The whole image is scaled to this size.
    scaled: tuple[int, int]
    #: The tensor has this size.
    canvas: tuple[int, int]
    #: The scaled image's corner lies here in the tensor. It is negative for a crop.
    offset: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Origin:
    """What a sample was before it became a tensor."""

    path: Path | None = None
    placement: Placement | None = None
    text: str | None = None
    #: A recording's sample starts and ends at these seconds.
    span_s: tuple[float, float] | None = None


@dataclass(frozen=True)
class Colours:
    """How to turn an input's values back into pixels from 0 to 1: multiply by `gain`, then add `bias`."""

    gain: tuple[float, ...]
    bias: tuple[float, ...]
    is_bgr: bool
    channels_last: bool


@dataclass(frozen=True)
class LabelledBox:
    #: This is a class of the model, or else one of `TaskData.category_ids`.
    category: int
    #: These are the left, top, width and height, in the original image's pixels.
    box: tuple[float, float, float, float]
    is_crowd: bool = False


@dataclass(frozen=True)
class TaskData:
    """What a task needs beside the tensors. A run fixes it in a folder, with the files named below."""

    #: It is empty if the inputs were arrays.
    origins: tuple[Origin, ...] = ()
    #: A model with a larger batch gets so many copies of each image, recording or text.
    copies: int = 1
    #: This input holds the images, if one does.
    image_input: str | None = None
    colours: Colours | None = None
    classes: tuple[str, ...] = ()
    #: This is empty where the folder has a TOKENIZER_FILE.
    vocabulary: tuple[str, ...] = ()
    blank: int | None = None
    #: One of the next three has each sample's label, unless that is a class. Masks lie in the folder.
    transcripts: tuple[str, ...] | None = None
    boxes: tuple[tuple[LabelledBox, ...], ...] | None = None
    has_masks: bool = False
    #: These are a COCO file's categories, where they could not be matched to the model's classes by name.
    category_ids: tuple[int, ...] = ()


TASK_FILE, TOKENIZER_FILE, MASK_FILE = "task.json", "tokenizer.json", "mask-{sample}.png"


def _excerpt(text: str, start: int) -> str:
    end = start + 100
    return f"{'…' if start else ''}{text[start:end]}{'…' if len(text) > end else ''}"


@dataclass(frozen=True)
class Answer:
    """One sample's answers, in words. They are None for a private set."""

    sample: int
    name: str
    golden: str | None
    actual: str | None
    #: This says how well the two agree, where 1 is fully.
    score: float
    #: They differ by more than a near tie.
    changed: bool
    #: This says in a few words how they differ, and quotes no data.
    difference: str = ""
    label: str | None = None

    def quoted(self, sides: tuple[str, str] = ("golden", "device")) -> str:
        """Returns a line for the terminal or a summary."""
        if self.golden is None or self.actual is None:
            return f"{self.name}: {self.difference}"
        pairs = enumerate(zip_longest(self.golden, self.actual))
        alike = next((index for index, (ours, theirs) in pairs if ours != theirs), 0)
        start = alike - 20 if alike > 60 else 0  # A long text is quoted from shortly before its first difference.
        golden, actual = (_excerpt(text, start) for text in (self.golden, self.actual))
        both = f"both {golden}" if self.golden == self.actual else f"{sides[0]} {golden}; {sides[1]} {actual}"
        return f"{self.name}: {both} ({self.difference})"


@dataclass(frozen=True)
class TaskSummary:
    kind: TaskKind
    #: This says how the outputs were read.
    reading: str
    #: These are the samples whose answers differ most, the worst first.
    worst: tuple[Answer, ...] = field(default=())
