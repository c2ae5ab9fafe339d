"""Converts a device's raw tensors into a folder that plain NumPy opens."""

import shutil
from pathlib import Path

from goldrun.schemas.errors import DeviceError, InputError, LayoutError
from goldrun.schemas.records import RawDumps
from goldrun.schemas.tensors import RawTensor, StoredTensor
from goldrun.tensors.elements import open_logical, reshaped
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import ArrayFile, save_npy


def _store(raw: RawTensor, converted: TensorFolder) -> StoredTensor:
    array, _ = open_logical(raw)
    if raw.reshaped_to is not None:
        array = reshaped(array, raw.reshaped_to)
    file = converted.place(raw.name, raw.sample, raw.step, raw.part)
    target = converted.folder / file
    is_whole_file, is_text = raw.shape is None and raw.reshaped_to is None, array.dtype.kind == "U"
    is_plain = isinstance(array, ArrayFile) and array.dtype.isbuiltin == 1 and not array.fortran_order
    if is_whole_file and (is_plain or is_text):
        try:
            target.hardlink_to(raw.path)
        except OSError:
            shutil.copyfile(raw.path, target)
    else:
        save_npy(target, array)
    dtype = "string" if is_text else raw.rounded_to or array.dtype.name
    return StoredTensor(raw.name, raw.sample, file, dtype, array.shape, raw.quantisation, raw.step, raw.part)


def convert_dumps(dumps: RawDumps, folder: Path) -> TensorFolder:
    """Converts the dumps into the folder. A damaged file raises DeviceError, and never counts as merely missing."""
    converted = TensorFolder(folder, skipped=dict(dumps.skipped))
    for raw in dumps.tensors:
        try:
            converted.add(_store(raw, converted))
        except LayoutError:
            raise
        except InputError as error:
            raise DeviceError(f"The device's copy of {raw.name!r} cannot be read. {error}") from error
    converted.write()
    return converted
