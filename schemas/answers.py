"""The records of a task: where its samples came from, which figures it has, and what its answers were."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

TaskKind = Literal["classification", "detection", "segmentation", "transcription", "embedding"]


@dataclass(frozen=True)
class Figure:
    """A metric that a kind of task brings. docs/tasks.md defines each."""

    kinds: tuple[TaskKind, ...]
    #: Tables show the figure under this heading. Without one, only the case's page shows it.
    heading: str = ""
    #: Lower is better.
    is_error: bool = False
    needs_labels: bool = False
    #: Tables write its value in this format.
    pattern: str = ".1%"


FIGURES = {
    "changed_answers": Figure(("classification", "detection", "segmentation", "transcription"), is_error=True),
    "mean_kl": Figure(("classification",), "KL", is_error=True, pattern=".2g"),
    "top_k": Figure(("classification",), "top-k", needs_labels=True),
    "same_boxes": Figure(("detection",), "same boxes"),
    "lost_boxes": Figure(("detection",), is_error=True),
    "new_boxes": Figure(("detection",), is_error=True),
    "moved_boxes": Figure(("detection",), is_error=True),
    "box_iou": Figure(("detection",), "box IoU", pattern=".3f"),
    "map": Figure(("detection",), "mAP", needs_labels=True, pattern=".3f"),
    "map50": Figure(("detection",), needs_labels=True),
    "same_pixels": Figure(("segmentation",), "same pixels", pattern=".2%"),
    "mask_iou": Figure(("segmentation",), "mask IoU", pattern=".3f"),
    "miou": Figure(("segmentation",), "mIoU", needs_labels=True, pattern=".3f"),
    "same_text": Figure(("transcription",), "same text"),
    "cer_to_golden": Figure(("transcription",), "CER to golden", is_error=True),
    "wer_to_golden": Figure(("transcription",), is_error=True),
    "cer": Figure(("transcription",), "CER", is_error=True, needs_labels=True),
    "wer": Figure(("transcription",), "WER", is_error=True, needs_labels=True),
    "cosine": Figure(("embedding",)),
    "worst_cosine": Figure(("embedding",), "worst cosine", pattern=".5f"),
    "same_neighbours": Figure(("embedding",), "same neighbours"),
    "recall_at_k": Figure(("embedding",), "recall at k", needs_labels=True),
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
        golden, actual = (text if len(text) <= 100 else f"{text[:100]}…" for text in (self.golden, self.actual))
        both = f"both {golden}" if self.golden == self.actual else f"{sides[0]} {golden}; {sides[1]} {actual}"
        return f"{self.name}: {both} ({self.difference})"


@dataclass(frozen=True)
class TaskSummary:
    kind: TaskKind
    #: This says how the outputs were read.
    reading: str
    #: These are the samples whose answers differ most, the worst first.
    worst: tuple[Answer, ...] = field(default=())
