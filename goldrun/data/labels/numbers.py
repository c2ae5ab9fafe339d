"""Reads each sample's right class as a number."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.errors import InputError
from goldrun.tensors.npy import open_npy

_MOST_TITLE_LINES = 3
_MOST_CLASSES = 1e9
_CLASS_HEADING = re.compile(r"(class|label|target)(_?(id|index))?", re.IGNORECASE)


def _as_class(field: str) -> int | None:
    """Parses a class number, which numpy.savetxt and spreadsheets may write as a float. Returns None for other text."""
    try:
        number = float(field)
    except ValueError:
        return None
    return int(number) if number.is_integer() and abs(number) < _MOST_CLASSES else None


def _cells(line: str) -> list[str]:
    separator = next((mark for mark in "\t;|," if mark in line), None)
    cells = next(csv.reader([line], delimiter=separator)) if separator else line.rsplit(None, 1)
    return [cell.strip().strip("\"'") for cell in cells]


def _rows(path: Path) -> list[tuple[str, int]]:
    """Returns each row's name, which may be empty, and its class. Titles and a header may come first."""
    try:
        lines = [(n, _cells(line)) for n, line in enumerate(path.read_text("utf-8-sig").splitlines(), start=1)]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path}: not UTF-8 text. Save it as that, or as a .npy file.") from error
    rows: list[tuple[str, int]] = []
    column = None
    for number, cells in ((n, cells) for n, cells in lines if any(cells) and not cells[0].startswith("#")):
        index = max(n for n, cell in enumerate(cells) if cell) if column is None else column
        label = _as_class(cells[index]) if index < len(cells) else None
        if label is not None:
            rows.append((next((cell for n, cell in enumerate(cells) if cell and n != index), ""), label))
        elif column is None and len(rows) <= _MOST_TITLE_LINES and all(name for name, _ in rows):
            rows.clear()  # This is the header, so what came before were titles that end in a number.
            column = next((n for n, cell in enumerate(cells) if _CLASS_HEADING.fullmatch(cell)), None)
        else:
            raise InputError(f"{path}:{number}: {' '.join(cells[index : index + 1])!r} is not a class number.")
    if not rows:
        raise InputError(f"{path}: holds no class numbers. End each line with one, or head their column `class`.")
    return rows


def _from_text(path: Path, samples: Sequence[str]) -> list[int]:
    rows = _rows(path)
    # A title can end in a number too.
    while len(rows) > len(samples) and rows[0][0] and not rows[-1][0]:
        rows.pop(0)
    if not any(name for name, _ in rows):
        return [label for _, label in rows]
    by_name: dict[str, int] = {}
    known = set(samples)
    for name, label in rows:
        sample = name if name in known else PurePath(name).stem
        if sample in known and by_name.setdefault(sample, label) != label:
            raise InputError(f"{path}: gives the sample {sample!r} two different classes. Keep one.")
    if missing := [sample for sample in samples if sample not in by_name]:
        raise InputError(
            f"{path}: has no line for the sample {missing[0]!r}. "
            "Write one class on each line, alone or after the sample's name."
        )
    return [by_name[sample] for sample in samples]


def read_labels(path: Path, samples: Sequence[str]) -> NDArray[np.int64]:
    """Returns the classes, with a row for each sample and a column for each item of its batch."""
    labels = open_npy(path).mapped() if path.suffix.lower() == ".npy" else np.array(_from_text(path, samples))
    if labels.dtype.kind == "c" or not (np.abs(labels.astype(np.float64)) < _MOST_CLASSES).all():
        raise InputError(f"{path}: holds NaN, infinity or a number that is no class. Labels are class numbers.")
    if labels.dtype.kind not in "biu" and not np.array_equal(labels, np.round(labels)):
        raise InputError(f"{path}: holds fractions. Labels are class numbers.")
    if not labels.size or labels.size % len(samples):
        raise InputError(f"{path}: has {labels.size} labels, but there are {len(samples)} samples.")
    if labels.min() < 0:
        raise InputError(f"{path}: holds the class {labels.min()}. Classes count from 0.")
    return labels.astype(np.int64).reshape(len(samples), -1)
