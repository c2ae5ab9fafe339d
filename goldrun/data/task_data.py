"""Gathers what a task needs beside the tensors, and fixes it in the cache for the length of a run."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from goldrun.data.labels.boxes import read_coco, read_yolo
from goldrun.data.labels.classes import read_classes
from goldrun.data.labels.names import read_class_names
from goldrun.data.labels.texts import TRANSCRIPT_HEADING, read_text_labels
from goldrun.data.labels.vocabulary import read_vocabulary
from goldrun.data.plan import InputPlan
from goldrun.schemas.answers import MASK_FILE, TASK_FILE, TOKENIZER_FILE, TaskData
from goldrun.schemas.config.task import TaskConfig
from goldrun.schemas.errors import ConfigError, InputError
from goldrun.schemas.records import Entry
from goldrun.store.cache import Cache
from goldrun.store.sources import fetched
from goldrun.system.extras import require_extra
from goldrun.system.hashing import file_digest

_TASK_DATA = TypeAdapter(TaskData)


@dataclass(frozen=True)
class TaskFiles:
    data: TaskData
    #: These are the right classes, with a row for each sample and a column for each item of its batch.
    classes: NDArray[np.int64] | None = None
    #: These files are copied beside the data, under these names.
    files: dict[str, Path] = field(default_factory=dict)

    def fixed(self, cache: Cache) -> Entry:
        content = _TASK_DATA.dump_json(self.data)

        def make(folder: Path) -> None:
            (folder / TASK_FILE).write_bytes(content)
            for name, path in self.files.items():
                shutil.copyfile(path, folder / name)

        return cache.get("task", (content, {name: file_digest(path) for name, path in self.files.items()}), make)


def read_task_data(folder: Path) -> TaskData:
    return _TASK_DATA.validate_json((folder / TASK_FILE).read_bytes())


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (InputError, IsADirectoryError) as error:
        raise ConfigError(str(error), key=("task", key)) from error


def _image_sizes(data: TaskData) -> list[tuple[int, int]]:
    from goldrun.data.media.pixels import upright_size

    if not data.image_input:
        raise InputError("boxes and masks are held against the images' own sizes, so an input needs `images`.")
    return [x.placement.original if x.placement else upright_size(x.path) for x in data.origins if x.path]


def _with_masks(found: TaskFiles, folder: Path, samples: list[str]) -> TaskFiles:
    from goldrun.data.labels.masks import find_masks, read_mask

    sizes, masks = _image_sizes(found.data), find_masks(folder, samples)
    for path, size in zip(masks, sizes, strict=True):
        if (shape := read_mask(path).shape) != size:
            raise InputError(f"{path} has the height and width {list(shape)}, but its image has {list(size)}.")
    files = {MASK_FILE.format(sample=sample): path for sample, path in enumerate(masks)}
    return TaskFiles(replace(found.data, has_masks=True), files=files)


def _with_labels(found: TaskFiles, path: Path, task: TaskConfig, plan: InputPlan) -> TaskFiles:
    data, samples = found.data, plan.sample_names
    if task.kind == "transcription":
        texts = read_text_labels(path, samples, plan.available_names, task.label_column or TRANSCRIPT_HEADING)
        if not any(texts):
            raise InputError(f"{path} gives no text for any of these samples. Check task.labels and label_column.")
        return replace(found, data=replace(data, transcripts=tuple(texts)))
    if task.kind == "segmentation":
        return _with_masks(found, path, samples)
    if task.kind != "detection":
        return replace(found, classes=read_classes(path, task, plan, data.classes))
    sizes = _image_sizes(data)
    boxes, ids = (read_yolo(path, samples, sizes), ()) if path.is_dir() else read_coco(path, samples, data.classes)
    if not any(boxes):
        raise InputError(f"{path} has no box in any of these images, so there is no precision to measure.")
    return replace(found, data=replace(data, boxes=boxes, category_ids=ids))


def _without_labels(task: TaskConfig, plan: InputPlan, metadata: Mapping[str, str]) -> TaskFiles:
    if task.kind in ("detection", "segmentation", "transcription"):
        with _blaming("kind"):
            require_extra("tasks")
    with _blaming("classes"):
        copies = max((each.files.copies for each in plan.inputs if each.files), default=1)
        data = TaskData(tuple(plan.origins), copies, classes=read_class_names(task.classes))
    for each in [each for each in plan.inputs if each.config.medium == "images"][:1]:
        data = replace(data, image_input=each.spec.name, colours=each.files.colours if each.files else None)
    if task.kind != "transcription":
        return TaskFiles(data)
    with _blaming("vocabulary"):
        vocabulary = read_vocabulary(task.vocabulary, metadata)
        if vocabulary.tokenizer:
            require_extra("text")
    files = {TOKENIZER_FILE: vocabulary.tokenizer} if vocabulary.tokenizer else {}
    return TaskFiles(replace(data, vocabulary=vocabulary.symbols, blank=vocabulary.blank), files=files)


def gather_task(task: TaskConfig, plan: InputPlan, metadata: Mapping[str, str], cache: Cache) -> TaskFiles:
    """`metadata` is the model's own. A mistake raises ConfigError, with its key."""
    found = _without_labels(task, plan, metadata) if task.kind else TaskFiles(TaskData())
    if task.labels is None:
        return found
    export_name = "labels" if task.kind in ("detection", "segmentation", "transcription") else "labels.npy"
    with fetched(task.labels, ("task", "labels"), cache, export_name=export_name) as path, _blaming("labels"):
        return _with_labels(found, path, task, plan)
