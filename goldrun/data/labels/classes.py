"""Gives each sample its right class, or its group, as a number."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from goldrun.data.labels.names import ClassFinder
from goldrun.data.labels.numbers import read_labels
from goldrun.data.labels.texts import CLASS_HEADING, read_text_labels
from goldrun.data.plan import InputPlan
from goldrun.schemas.config.task import TaskConfig
from goldrun.schemas.errors import InputError


def _folder_names(folder: Path, plan: InputPlan) -> list[str] | None:
    """Returns the subfolder that each sample lies in, if the folder is the one that the samples come from."""
    first = next((origin.path for origin in plan.origins[:1]), None)
    if not (first and first.parent.resolve() == (folder / plan.sample_names[0]).parent.resolve()):
        return None
    for name in (name for name in plan.sample_names if "/" not in name):
        raise InputError(f"The sample {name!r} lies directly in {folder}. Move it into the folder of its class.")
    return [name.partition("/")[0] for name in plan.sample_names]


def _in_words(path: Path, task: TaskConfig, plan: InputPlan) -> list[str]:
    if path.is_dir() and (names := _folder_names(path, plan)):
        return names
    is_own = any(origin.path == path for origin in plan.origins[:1])
    heading = task.label_column or CLASS_HEADING
    labels = read_text_labels(path, plan.sample_names, plan.available_names, heading, holds_the_samples=is_own)
    if not all(labels):
        raise InputError(f"{path}: has no label for the sample {plan.sample_names[labels.index('')]!r}.")
    return labels


def read_classes(path: Path, task: TaskConfig, plan: InputPlan, names: Sequence[str]) -> NDArray[np.int64]:
    """Returns a row for each sample, and a column for each item of its batch."""
    is_array = path.suffix.lower() == ".npy"
    if task.kind is None or is_array:
        return read_labels(path, plan.available_names)[: len(plan.sample_names)]
    if not (plan.origins or task.label_column or path.is_dir()):
        with suppress(InputError):  # Arrays may have several items in a sample. Their labels may be names too.
            return read_labels(path, plan.available_names)[: len(plan.sample_names)]
    labels = _in_words(path, task, plan)
    if task.kind == "embedding":
        return np.unique([label.casefold() for label in labels], return_inverse=True)[1].astype(np.int64)[:, None]
    finder = ClassFinder(names)
    try:
        return np.array([[finder.number_of(label)] for label in labels], np.int64)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
