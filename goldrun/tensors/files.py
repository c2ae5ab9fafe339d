"""Reads a folder that a user or an app filled: .npy, .npz, declared .bin and vendors' dump files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from goldrun.schemas.config.formats import TensorFormat
from goldrun.schemas.dtypes import numpy_dtype
from goldrun.schemas.errors import InputError, LayoutError
from goldrun.schemas.sizes import size_of
from goldrun.schemas.tensors import Packing, Quantisation, RawTensor, Shape, TensorSpec
from goldrun.store.cache import Cache
from goldrun.system.walking import files_below
from goldrun.tensors.dump_formats import dumped_samples
from goldrun.tensors.elements import open_stored, stored_bytes
from goldrun.tensors.layouts import BLOCKED, ND, default_block, long_axes, stored_shape, with_shape
from goldrun.tensors.names import TensorNames, matches
from goldrun.tensors.npy import open_npy
from goldrun.tensors.npz import cached_npz


def _order(declared: TensorFormat, rank: int) -> str:
    return declared.order or {5: "NCDHW", 3: "CHW"}.get(rank, "NCHW"[:rank] if rank != 1 else "C")


def _as_stored(declared: TensorFormat, shape: Shape, dtype: str, block: int | None) -> Shape | None:
    order = _order(declared, len(shape))
    if declared.layout in BLOCKED:
        block = block or declared.block or default_block(numpy_dtype(dtype))
        return stored_shape(declared.layout, shape, order, block, declared.groups)
    if declared.layout == ND:
        return shape
    fits = sorted(order) == sorted(declared.layout) and len(order) == len(shape)
    return tuple(shape[order.index(axis)] for axis in declared.layout) if fits else None


@dataclass(frozen=True)
class FolderReader:
    names: TensorNames
    cache: Cache
    #: The keys are tensor names or patterns, and later entries win.
    formats: Mapping[str, TensorFormat] = field(default_factory=dict)
    #: This is the config key of `formats`, for messages.
    formats_key: str = "golden.tensors"
    dims: Mapping[str, int] = field(default_factory=dict)
    #: These give a .bin file's type and shape where `formats` does not.
    expected: Mapping[str, TensorSpec] = field(default_factory=dict)

    def read(self, folder: Path, sample: int) -> dict[str, RawTensor]:
        """Returns the folder's tensors by name. Headers and sizes are checked; the data is not read."""
        found: dict[str, RawTensor] = {}
        origins: dict[str, Path] = {}
        for stem, origin, path in self._files(folder):
            name = self.names.of_file(stem, origin)
            if origins.setdefault(name, origin) != origin:
                raise InputError(f"{origins[name]} and {origin} both hold {name!r}. Keep one.")
            found[name] = self._declared(RawTensor(name, sample, path))
        for raw in self._dumped(folder):
            found.setdefault(raw.name, replace(raw, sample=sample))
        for raw in found.values():
            self._check_scales(raw)
        return found

    def _check_scales(self, raw: RawTensor) -> None:
        if raw.quantisation and len(raw.quantisation.scale) > 1:
            shape, axis = (raw.packing and raw.packing.shape) or open_stored(raw).shape, raw.quantisation.axis
            # A file of several samples has one more leading axis.
            if len(raw.quantisation.scale) not in (shape[axis:][:1] + shape[1:][axis:][:1]):
                count = len(raw.quantisation.scale)
                raise LayoutError(
                    f"{raw.path}: {count} scales in {self.formats_key} do not fit axis {axis} of {list(shape)}."
                )

    def _files(self, folder: Path) -> Iterator[tuple[str, Path, Path]]:
        for path in sorted(files_below(folder)):
            relative, suffix = path.relative_to(folder), path.suffix.lower()
            if suffix == ".npz":
                yield from ((stem, path, file) for stem, file in cached_npz(path, self.cache).items())
            elif suffix in (".npy", ".bin"):
                yield relative.with_suffix("").as_posix(), path, path

    def _dumped(self, folder: Path) -> Iterator[RawTensor]:
        found = dumped_samples(folder)
        if len(found) > 1:
            raise InputError(f"{found[0][0]} and {found[1][0]} both hold dumps for one sample. Keep one.")
        for home, dump_format in found:
            yield from map(self._as_declared, dump_format.read(home, self.names.of_output))

    def _as_declared(self, dumped: RawTensor) -> RawTensor:
        """Applies the config's declaration to a dump. It may add to the dump's header, but not contradict it."""
        declared, packing, where = self._format(dumped.name), dumped.packing, f"{dumped.path}: {dumped.name}"
        assert packing
        for said, found in (
            (declared.dtype, dumped.dtype),
            (declared.layout != ND and declared.layout, packing.layout),
        ):
            if said and said != found:
                raise LayoutError(f"{where}: is {found}, but {self.formats_key} says {said}.")
        try:
            if declared.shape is not None:
                packing = with_shape(
                    dumped.shape or (), packing, self._sized(declared.shape, dumped.path), declared.order
                )
        except LayoutError as error:
            raise LayoutError(f"{where}: {error}. Check {self.formats_key}.") from error
        packing = replace(packing, order=declared.order or packing.order)
        return replace(dumped, packing=packing, quantisation=_quantisation(declared))

    def _format(self, name: str) -> TensorFormat:
        given = (each.model_dump(exclude_defaults=True) for key, each in self.formats.items() if matches(key, name))
        return TensorFormat.model_construct(**{key: value for layer in given for key, value in layer.items()})

    def _sized(self, shape: "list[int | str] | tuple[int | str | None, ...]", path: Path) -> Shape:
        sizes = [size_of(dim, self.dims) for dim in shape]
        if not all(isinstance(size, int) for size in sizes):
            raise InputError(f"{path}: its shape {sizes} is open. Set the sizes in `dims` or {self.formats_key}.")
        return tuple(size for size in sizes if isinstance(size, int))

    def _declared(self, raw: RawTensor) -> RawTensor:
        declared, path = self._format(raw.name), raw.path
        raw = replace(raw, dtype=declared.dtype, quantisation=_quantisation(declared))
        shape = None if declared.shape is None else self._sized(declared.shape, path)
        if raw.name in self.expected and self.expected[raw.name].dtype == "string":
            return replace(raw, dtype="string")
        if path.suffix.lower() == ".npy":
            array = open_npy(path, declared.dtype)
            if declared.dtype not in (None, array.dtype.name):
                raise InputError(f"{path}: holds {array.dtype.name}, but {self.formats_key} says {declared.dtype}.")
            if declared.layout == ND and shape in (None, array.shape, array.shape[1:]):
                return raw
            if (
                declared.layout == ND
                and shape is not None
                and long_axes(shape) == long_axes(array.shape)
                and not array.fortran_order
                and array.dtype.isnative
            ):
                return replace(raw, dtype=array.dtype.name, shape=shape, offset=array.offset)
            order = _order(declared, len(array.shape))
            if shape is None and sorted(order) == sorted(declared.layout) and len(order) == len(array.shape):
                shape = tuple(array.shape[declared.layout.index(axis)] for axis in order)
            block = array.shape[-1] if array.shape else None
            if shape is None or _as_stored(declared, shape, array.dtype.name, block) != array.shape:
                what = declared.layout if shape is None else f"{list(shape)} in {declared.layout}"
                raise LayoutError(f"{path}: its shape {list(array.shape)} is not {what}. Check {self.formats_key}.")
        else:
            raw, shape = self._declared_bin(raw, declared, shape)
        packing = Packing(declared.layout, shape, _order(declared, len(shape)), declared.groups)
        return replace(raw, packing=None if declared.layout == ND else packing)

    def _declared_bin(self, raw: RawTensor, declared: TensorFormat, shape: Shape | None) -> tuple[RawTensor, Shape]:
        expected, path = self.expected.get(raw.name), raw.path
        dtype = declared.dtype or (expected.dtype if expected else None)
        if shape is None and expected and expected.shape is not None:
            shape = self._sized(expected.shape, path)
        if dtype is None or shape is None:
            raise InputError(
                f"{path}: a .bin does not say what it holds. Give its dtype and shape in {self.formats_key}."
            )
        stored = _as_stored(declared, shape, dtype, None)
        if stored is None:
            raise LayoutError(f"{path}: {list(shape)} cannot be stored as {declared.layout}. Check {self.formats_key}.")
        size, length = stored_bytes(dtype, stored) or 0, path.stat().st_size
        if size and length > size and not length % size and declared.layout == ND and declared.dtype:
            stored = (length // size, *stored)  # Several samples, back to back.
        elif length != size:
            raise InputError(
                f"{path}: has {length} bytes, but {dtype} {list(stored)} takes {size}. "
                f"Write it again, or correct its dtype, shape and layout in {self.formats_key}."
            )
        return replace(raw, dtype=dtype, shape=stored), shape


def _quantisation(declared: TensorFormat) -> Quantisation | None:
    if not declared.scale:
        return None
    return Quantisation(tuple(declared.scale), tuple(declared.zero_point or (0,)), declared.axis)


def named_tensors(formats: Mapping[str, TensorFormat]) -> list[str]:
    """Returns the keys that are names, not patterns."""
    return [name for name in formats if not set(name) & set("*?")]
