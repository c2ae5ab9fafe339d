"""Stores tensors in a folder: `<sample>/<file>.npy`, and a manifest that holds their true names.

A step after the first adds `step-<n>/` below the sample, and a part adds `part-<name>/` above it.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import Shape, StoredTensor, TensorKey
from goldrun.tensors.metrics import measure
from goldrun.tensors.npy import Array, open_npy, save_npy
from goldrun.tensors.operand import Operand

MANIFEST = "manifest.json"
MANIFEST_VERSION = 1

_TENSORS = TypeAdapter(list[StoredTensor])


@dataclass
class TensorFolder:
    folder: Path
    tensors: dict[TensorKey, StoredTensor] = field(default_factory=dict)
    #: This maps the name of each absent tensor to the reason why it is absent.
    skipped: dict[str, str] = field(default_factory=dict)
    _stems: dict[str, str] = field(default_factory=dict)
    _taken: set[str] = field(default_factory=set)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(key.name for key in self.tensors))

    @property
    def samples(self) -> list[int]:
        return sorted({tensor.sample for tensor in self.tensors.values()})

    def add(self, tensor: StoredTensor) -> None:
        self.tensors[tensor.key] = tensor

    def open(self, name: str, sample: int, step: int = 0, part: str = "") -> Array:
        tensor = self.tensors[TensorKey(name, sample, step, part)]
        return open_npy(self.folder / tensor.file, tensor.dtype)

    def _stem(self, name: str) -> str:
        """Returns a file stem for the name: the name itself if that is safe, or else a cleaned one with a hash."""
        if name not in self._stems:
            stem = re.sub(r"[^A-Za-z0-9_.-]", "_", name).lstrip("._-")[-100:]
            # Some file systems ignore letter case.
            if stem != name or not stem or stem.lower() in self._taken:
                stem += "~" + hashlib.sha256(name.encode()).hexdigest()[:12]
            self._stems[name] = stem
            self._taken.add(stem.lower())
        return self._stems[name]

    def place(self, name: str, sample: int, step: int = 0, part: str = "") -> str:
        """Returns a file for the tensor, in a folder that exists."""
        home = Path(f"part-{self._stem(part)}" if part else "", str(sample), f"step-{step}" if step else "")
        (self.folder / home).mkdir(parents=True, exist_ok=True)
        return f"{home.as_posix()}/{self._stem(name)}.npy"

    def write(self) -> None:
        tensors = _TENSORS.dump_python(list(self.tensors.values()), mode="json", exclude_defaults=True)
        manifest = {"format_version": MANIFEST_VERSION, "tensors": tensors, "skipped": self.skipped}
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / MANIFEST).write_text(json.dumps(manifest))

    @classmethod
    def read(cls, folder: Path) -> "TensorFolder":
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format_version"] > MANIFEST_VERSION:
                raise InputError(f"{folder / MANIFEST}: written by a newer goldrun. Upgrade this one.")
            tensors = _TENSORS.validate_python(manifest["tensors"])
            return cls(folder, {t.key: t for t in tensors}, manifest["skipped"])
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{folder / MANIFEST}: not a goldrun manifest. Restore or remove it.") from error

    @classmethod
    def read_or_empty(cls, folder: Path) -> "TensorFolder":
        return cls.read(folder) if folder.exists() else cls(folder)


def operand(folder: TensorFolder, name: str, sample: int, step: int = 0, part: str = "") -> Operand:
    stored = folder.tensors[TensorKey(name, sample, step, part)]
    return Operand(folder.open(*stored.key), stored.quantisation, stored.dtype)


def constant_shapes(tensors: Iterable[StoredTensor]) -> dict[str, Shape]:
    """Gives the shape of each tensor that has the same one in all samples."""
    seen: dict[str, set[Shape]] = {}
    for tensor in tensors:
        seen.setdefault(tensor.name, set()).add(tensor.shape)
    return {name: shapes.pop() for name, shapes in seen.items() if len(shapes) == 1}


def save_sample(folder: Path, tensors: Mapping[str, NDArray[Any]]) -> TensorFolder:
    """Writes a folder that holds one sample."""
    saved = TensorFolder(folder)
    for name, values in tensors.items():
        save_npy(folder / (file := saved.place(name, 0)), values)
        saved.add(
            StoredTensor(name, 0, file, "string" if values.dtype.kind == "U" else values.dtype.name, values.shape)
        )
    saved.write()
    return saved


def tensor_distance(new: TensorFolder, key: TensorKey, old: TensorFolder, old_key: TensorKey) -> float:
    """Returns a tensor's distance from an old one. It is infinite if the tensor has gone or is reshaped."""
    if key not in new.tensors or new.tensors[key].shape != old.tensors[old_key].shape:
        return math.inf
    sides = operand(new, *key), operand(old, *old_key)
    if math.isnan(distance := measure(*sides).relative_euclidean_distance):
        return 0 if np.array_equal(sides[0].whole(), sides[1].whole(), equal_nan=True) else math.inf
    return distance


def largest_distance(new: TensorFolder, old: TensorFolder) -> float:
    """Returns the largest distance of an old tensor from the new one."""
    return max((tensor_distance(new, key, old, key) for key in old.tensors), default=0.0)
