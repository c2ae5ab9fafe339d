"""A folder of tensors: `<sample>/<file>.npy`, and a manifest that holds their true names."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import StoredTensor
from goldrun.tensors.npy import Array, open_npy

MANIFEST = "manifest.json"
MANIFEST_VERSION = 1

_TENSORS = TypeAdapter(list[StoredTensor])


@dataclass
class TensorFolder:
    folder: Path
    #: By name and sample.
    tensors: dict[tuple[str, int], StoredTensor] = field(default_factory=dict)
    #: Why each of these tensors is absent.
    skipped: dict[str, str] = field(default_factory=dict)
    _stems: dict[str, str] = field(default_factory=dict)
    _taken: set[str] = field(default_factory=set)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.tensors))

    def add(self, tensor: StoredTensor) -> None:
        self.tensors[tensor.name, tensor.sample] = tensor

    def open(self, name: str, sample: int) -> Array:
        tensor = self.tensors[name, sample]
        return open_npy(self.folder / tensor.file, tensor.dtype)

    def place(self, name: str, sample: int) -> str:
        """A file for the tensor, in a folder that exists. A name that is safe as a file name is kept."""
        if name not in self._stems:
            stem = re.sub(r"[^A-Za-z0-9_.-]", "_", name).lstrip("._-")[-100:]
            # Some file systems ignore letter case.
            if stem != name or not stem or stem.lower() in self._taken:
                stem += "~" + hashlib.sha256(name.encode()).hexdigest()[:12]
            self._stems[name] = stem
            self._taken.add(stem.lower())
        (self.folder / str(sample)).mkdir(parents=True, exist_ok=True)
        return f"{sample}/{self._stems[name]}.npy"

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
            return cls(folder, {(t.name, t.sample): t for t in tensors}, manifest["skipped"])
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{folder / MANIFEST}: not a goldrun manifest. Restore or remove it.") from error

    @classmethod
    def read_or_empty(cls, folder: Path) -> "TensorFolder":
        return cls.read(folder) if folder.exists() else cls(folder)
