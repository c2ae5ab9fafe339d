"""Parses an ONNX file without reading its large weights, which would take several times their size in memory.

Each such weight becomes external data that lies in the model's own file, and is read when something needs it.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

_LARGE_BYTES = 1 << 16
#: NumPy reads these types as they are stored.
_PLAIN_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8)
_NUMBER, _COUNTED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


@dataclass(frozen=True)
class _Field:
    """The place of a protobuf field in the file. Its content follows its tag and length."""

    number: int
    start: int
    content: int
    end: int


def _read_number(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("A number does not end.")


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        file.seek(start)
        number, encoding = divmod(_read_number(file), 8)
        if encoding not in (_NUMBER, _COUNTED, *_FIXED_BYTES) or not number:
            raise DecodeError("A field has an unknown encoding.")
        value = _FIXED_BYTES.get(encoding) or _read_number(file)
        content = file.tell()
        if (stop := content + (0 if encoding == _NUMBER else value)) > end:
            raise DecodeError("A field is cut short.")
        yield _Field(number, start, content, stop)
        start = stop


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _merge_weight(file: BinaryIO, whole: _Field, tensor: TensorProto, file_name: str) -> None:
    values = None
    for field in _fields(file, whole.content, whole.end):
        if field.number == TensorProto.RAW_DATA_FIELD_NUMBER:
            values = field
        else:
            tensor.MergeFromString(_read(file, field.start, field.end))
    if values and tensor.data_type in _PLAIN_TYPES and not tensor.external_data:
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": file_name, "offset": values.content, "length": values.end - values.content}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
    elif values:
        tensor.raw_data = _read(file, values.content, values.end)


def load_weightless(path: Path) -> ModelProto:
    """Raises DecodeError if the file is no model."""
    model = ModelProto()
    # Protobuf holds only names that are valid text.
    can_be_named = path.name.isprintable()
    with path.open("rb") as file:
        for outer in _fields(file, 0, os.fstat(file.fileno()).st_size):
            if outer.number != ModelProto.GRAPH_FIELD_NUMBER or not can_be_named:
                model.MergeFromString(_read(file, outer.start, outer.end))
                continue
            unread = outer.content
            for field in _fields(file, outer.content, outer.end):
                if field.number == GraphProto.INITIALIZER_FIELD_NUMBER and field.end - field.content > _LARGE_BYTES:
                    model.graph.MergeFromString(_read(file, unread, field.start))
                    _merge_weight(file, field, model.graph.initializer.add(), path.name)
                    unread = field.end
            model.graph.MergeFromString(_read(file, unread, outer.end))
    return model


def read_weight(tensor: TensorProto, folder: Path) -> NDArray[Any]:
    """Reads a weight from wherever it lies, and leaves the tensor as small as it was."""
    if not tensor.external_data:
        return numpy_helper.to_array(tensor)
    if tensor.data_type not in _PLAIN_TYPES:
        return numpy_helper.to_array(TensorProto.FromString(tensor.SerializeToString()), str(folder))
    place, dtype = {x.key: x.value for x in tensor.external_data}, helper.tensor_dtype_to_np_dtype(tensor.data_type)
    values = np.fromfile(folder / place["location"], dtype, prod(tensor.dims), offset=int(place.get("offset", 0)))
    return values.reshape(tensor.dims)
