"""The files that goldrun and a user's program exchange: inputs by name, and folders of results."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from goldrun.schemas.config.formats import TensorFormat
from goldrun.schemas.config.root import Config
from goldrun.schemas.dtypes import numpy_dtype
from goldrun.schemas.errors import ConfigError, DeviceError, InputError, LayoutError
from goldrun.schemas.records import InputSet, ModelFacts, Operator, RawDumps
from goldrun.schemas.tensors import RawTensor
from goldrun.store.cache import Cache
from goldrun.tensors.files import FolderReader, named_tensors
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.names import TensorNames
from goldrun.tensors.npy import save_npy, write_elements


def named_inputs(inputs: InputSet, cache: Cache, form: str = "both") -> Path:
    """Returns a folder of `<sample>/<name>.npy` and `.bin`, with slashes in a name as underscores."""

    def make(folder: Path) -> None:
        stored, stems = TensorFolder.read(inputs.folder), dict[str, str]()
        for sample in range(inputs.samples):
            (folder / str(sample)).mkdir()
        for (name, sample, *_), tensor in stored.tensors.items():
            stem, array = name.replace("/", "_"), stored.open(name, sample)
            if stems.setdefault(stem, name) != name:
                raise ConfigError(f"The inputs {stems[stem]!r} and {name!r} would share the file {stem}.npy.")
            if form != "bin":
                save_npy(folder / str(sample) / f"{stem}.npy", array)
            if form != "npy":
                with (folder / str(sample) / f"{stem}.bin").open("wb") as file:
                    write_elements(file, array, numpy_dtype(tensor.dtype))

    return cache.get("named-inputs", (inputs.digest, inputs.samples, form), make).folder


def sizes_of(config: Config, inputs: InputSet) -> dict[str, int]:
    """Returns `dims`, and the named sizes that input files settle for all samples."""
    seen: dict[str, set[int]] = {}
    for (name, *_), tensor in TensorFolder.read(inputs.folder).tensors.items():
        declared = config.inputs[name].shape if name in config.inputs else None
        for dim, size in zip(declared or (), tensor.shape, strict=False):
            if isinstance(dim, str):
                seen.setdefault(dim, set()).add(size)
    return {dim: sizes.pop() for dim, sizes in seen.items() if len(sizes) == 1} | config.dims


def size_variables(sizes: Mapping[str, int]) -> dict[str, str]:
    """Names the sizes as a build's macros, which are also every program's environment variables."""
    return {f"GOLDRUN_DIM_{re.sub('[^A-Za-z0-9]', '_', dim)}": str(size) for dim, size in sizes.items()}


def results_reader(
    formats: Mapping[str, TensorFormat],
    key: str,
    sizes: Mapping[str, int],
    model: ModelFacts | None,
    cache: Cache,
    renames: Mapping[str, str] | None = None,
) -> FolderReader:
    known: dict[str, Operator | None] = dict.fromkeys(named_tensors(formats))
    known |= model.tensors if model else {}
    expected = {spec.name: spec for spec in (model.outputs if model else ())}
    return FolderReader(TensorNames(known, renames), cache, formats, key, sizes, expected)


def collect(reader: FolderReader, folder: Path, parts: Iterable[str], samples: Iterable[int]) -> RawDumps:
    """Reads the tensors in each `<part>/<sample>/`. If a tensor is in two parts, the later one counts."""
    found: dict[tuple[str, int], RawTensor] = {}
    for part in parts:
        for sample in samples:
            try:
                tensors = reader.read(folder / part / str(sample), sample)
            except LayoutError:
                raise
            except InputError as error:
                message = str(error).replace(f"{folder}/", "")
                raise DeviceError(f"The app wrote a file that cannot be read. {message}") from error
            found |= {(name, sample): raw for name, raw in tensors.items()}
    return RawDumps(tuple(found.values()))
