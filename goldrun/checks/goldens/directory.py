"""Goldens from a user's folder of files, which are tied to tensors by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from goldrun.data.files import visible_entries
from goldrun.schemas.config.root import Config, DirectoryGolden
from goldrun.schemas.errors import InputError
from goldrun.schemas.records import ModelFacts, Operator
from goldrun.schemas.tensors import RawTensor, StoredTensor
from goldrun.store.cache import Cache
from goldrun.tensors.dump_formats import dumped_samples
from goldrun.tensors.elements import open_logical, open_stored
from goldrun.tensors.files import FolderReader, named_tensors
from goldrun.tensors.manifest import MANIFEST, TensorFolder
from goldrun.tensors.names import TensorNames
from goldrun.tensors.npy import Array, ArrayFile


@dataclass
class _UserFolder(TensorFolder):
    """Reads a user's files where they lie, and undoes a device's layout when a tensor is opened."""

    #: Each tensor and sample has its file and, if that file holds every sample, its index there.
    sources: dict[tuple[str, int], tuple[RawTensor, int | None]] = field(default_factory=dict)

    def include(self, raw: RawTensor, rank: int | None, samples: int) -> None:
        """Adds a file's tensor. A file with one more axis than `rank` holds every sample."""
        stored = open_stored(raw)
        shape = (raw.packing and raw.packing.shape) or stored.shape
        stacked = rank is not None and len(shape) == rank + 1
        for sample in range(min(shape[0], samples)) if stacked else [raw.sample]:
            self.sources[raw.name, sample] = raw, sample if stacked else None
            own = shape[1:] if stacked else shape
            self.add(StoredTensor(raw.name, sample, str(raw.path), stored.dtype.name, own, raw.quantisation))

    def open(self, name: str, sample: int, step: int = 0, part: str = "") -> Array:
        raw, index = self.sources[name, sample]
        array, _ = open_logical(raw)
        return array if index is None else array.item(index) if isinstance(array, ArrayFile) else array[index, ...]


def _sample_folders(folder: Path, samples: Sequence[str]) -> dict[int, Path]:
    if len(dumped := dumped_samples(folder)) > 1:
        return {sample: home for sample, (home, _) in enumerate(dumped[: len(samples)])}
    present = {entry.name: entry for entry in visible_entries(folder) if entry.is_dir()}
    by_name = {index: present[name] for index, name in enumerate(samples) if name in present}
    return by_name or {index: present[str(index)] for index in range(len(samples)) if str(index) in present}


def _ranks(model: ModelFacts | None, produced: Sequence[TensorFolder]) -> dict[str, int]:
    declared = {spec.name: len(spec.shape) for spec in (model.outputs if model else ()) if spec.shape is not None}
    return declared | {tensor.name: len(tensor.shape) for folder in produced for tensor in folder.tensors.values()}


def open_goldens(
    folder: Path,
    samples: Sequence[str],
    config: Config,
    model: ModelFacts | None,
    cache: Cache,
    *produced: TensorFolder,
) -> TensorFolder:
    """Reads a folder that has a manifest, a folder for each sample, or a file for each tensor.

    The model and what the device `produced` say which tensors could be meant, and what their ranks are.
    """
    if not isinstance(config.golden, DirectoryGolden) or (folder / MANIFEST).exists():
        return TensorFolder.read(folder)
    ranks = _ranks(model, produced)
    known: Mapping[str, Operator | None] = {
        **dict.fromkeys((*named_tensors(config.golden.tensors), *ranks)),
        **(model.tensors if model else {}),
    }
    outputs = {spec.name: spec for spec in (model.outputs if model else ())}
    reader = FolderReader(TensorNames(known), cache, config.golden.tensors, dims=config.dims, expected=outputs)
    goldens, by_sample = _UserFolder(folder), _sample_folders(folder, samples)
    for sample, home in (by_sample or {0: folder}).items():
        for name, raw in reader.read(home, sample).items():
            goldens.include(raw, None if by_sample else ranks.get(name), len(samples))
    if not goldens.tensors:
        raise InputError(f"{folder} holds no goldens. Save each tensor there as <name>.npy.")
    return goldens
