"""Finds the samples in an input's file or folder."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.answers import Colours, Origin
from goldrun.schemas.config.root import MAX_SAMPLES
from goldrun.schemas.dtypes import numpy_dtype
from goldrun.schemas.errors import InputError, suggest
from goldrun.schemas.sizes import size_of
from goldrun.schemas.tensors import Shape, TensorSpec
from goldrun.store.cache import Cache
from goldrun.tensors.names import file_stems
from goldrun.tensors.npy import Array, ArrayFile, open_npy
from goldrun.tensors.npz import cached_npz

_SUFFIXES = (".bin", ".npz", ".npy")


@dataclass(frozen=True)
class LazyArray:
    """A sample that is decoded only when it is written. Finding its shape reads no more than a file's header."""

    dtype: np.dtype[Any]
    find_shape: Callable[[], Shape]
    make: Callable[[], NDArray[Any]]

    @property
    def shape(self) -> Shape:
        return self.find_shape()


@dataclass(frozen=True)
class SampleFiles:
    """Lists one input's samples without loading them."""

    arrays: Sequence[Array | LazyArray]
    #: This has the file of each array, for messages and digests.
    paths: list[Path]
    #: These are the samples' names, or None if samples are matched by position.
    names: list[str] | None = None
    #: This is true for a single, unstacked array, which serves every sample.
    shared: bool = False
    #: Samples that are matched by position go by these names, unless another input has names.
    titles: list[str] | None = None
    #: This holds all that the arrays depend on besides their files.
    recipe: object = None
    #: This tells what a sample was, if it was an image, a recording or a text.
    origin: Callable[[int], Origin] | None = None
    colours: Colours | None = None
    #: Each array holds so many copies of its sample, to fill a batch.
    copies: int = 1


def natural_order(path: Path) -> list[int | str]:
    """Returns a sort key that puts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path.name))]


def visible_entries(folder: Path) -> list[Path]:
    return sorted((entry for entry in folder.iterdir() if not entry.name.startswith(".")), key=natural_order)


def _open(path: Path, spec: TensorSpec, dims: Mapping[str, int], cache: Cache) -> ArrayFile:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        arrays = cached_npz(path, cache)
        key = next(iter(arrays)) if list(arrays) == ["arr_0"] else spec.name
        found = next((arrays[stem] for stem in file_stems(key) if stem in arrays), None)
        if found is None:
            raise InputError(f"{path} has no array {spec.name!r}. {suggest(spec.name, arrays)}")
        return open_npy(found, spec.dtype)
    if suffix != ".bin":
        return open_npy(path, spec.dtype)
    sizes = [size_of(dim, dims) for dim in spec.shape or ()]
    shape = tuple(size for size in sizes if isinstance(size, int))
    if not spec.dtype or spec.shape is None or len(shape) < len(sizes):
        raise InputError(f"{path}: a .bin does not say what it holds. Give the input a dtype and every size.")
    one, length = ArrayFile(path, numpy_dtype(spec.dtype), shape), path.stat().st_size
    if length != one.nbytes and (not one.nbytes or length % one.nbytes):
        raise InputError(f"{path}: has {length} bytes, but a sample of {spec.dtype} {sizes} takes {one.nbytes}.")
    return one if length == one.nbytes else replace(one, shape=(length // one.nbytes, *shape))


def _tensor_files(entries: list[Path]) -> dict[str, Path]:
    """Returns the tensor files by their stems. Where a stem has several, .npy wins over .npz, and that over .bin."""
    files = (entry for entry in entries if entry.suffix.lower() in _SUFFIXES)
    chosen = {entry.stem: entry for entry in sorted(files, key=lambda entry: _SUFFIXES.index(entry.suffix.lower()))}
    return {entry.stem: entry for entry in entries if chosen.get(entry.stem) == entry}


def _in_folder(folder: Path, name: str) -> dict[str, Path]:
    entries = visible_entries(folder)
    files = _tensor_files(entries)
    subfolders = [entry for entry in entries if entry.is_dir()]
    if files and subfolders:
        raise InputError(f"{folder} holds both files and folders. Keep one kind of sample in it.")
    for sample in subfolders:
        present = _tensor_files(visible_entries(sample))
        found = next((present[stem] for stem in file_stems(name) if stem in present), None)
        if found is None:
            raise InputError(f"{sample} has no {file_stems(name)[-1]}.npy. Every sample needs every input.")
        files[sample.name] = found
    if not files:
        raise InputError(
            f"{folder} holds no samples. Save each as <sample>.npy or <sample>/{name}.npy. "
            "For other kinds of file, write `images`, `audio` or `text` in place of `file`."
        )
    return files


def find_samples(path: Path, spec: TensorSpec, dims: Mapping[str, int], cache: Cache) -> SampleFiles:
    """Finds the samples in a folder or a file. A file with one more axis than `spec` holds several."""
    if path.is_dir():
        files = _in_folder(path, spec.name)
        arrays: list[Array] = [_open(file, spec, dims, cache) for file in files.values()]
        return SampleFiles(arrays, list(files.values()), list(files))
    array = _open(path, spec, dims, cache)
    if spec.shape is None or len(array.shape) != len(spec.shape) + 1:
        return SampleFiles([array], [path], shared=True)
    count = array.shape[0]
    if not 0 < count <= MAX_SAMPLES:
        raise InputError(f"{path} holds {count} samples along its first axis. Use from 1 to {MAX_SAMPLES}.")
    return SampleFiles([array.item(index) for index in range(count)], [path] * count)
