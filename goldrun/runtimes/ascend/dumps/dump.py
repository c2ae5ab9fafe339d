"""Reads a dump file's header, and checks it against the file, without touching the payloads."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from goldrun.runtimes.ascend.dumps.header import DATA_TYPES, FORMATS, DumpData, name_in
from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import Packing, RawTensor
from goldrun.tensors.elements import stored_bytes
from goldrun.tensors.npy import is_possible

MAX_HEADER_BYTES = 16 << 20
#: This is protobuf's own limit on a message, which in version 1 is the whole file.
MAX_VERSION_1_BYTES = 2**31 - 1

_PREFIX = 8
_NANO = b"\x5a" * 4
#: A version 1 file starts with one of these keys.
_FIRST_BYTES = b"\x0a\x10\x1a\x22\x2a\x32\x3a\x42\x4a"
#: These types are dumped as plain integers.
_INTEGERS = {"resource": "int64", "undefined": "int8"}


@dataclass(frozen=True)
class DumpedTensor:
    #: It is `input` or `output`.
    side: str
    index: int
    raw: RawTensor
    address: int
    #: This is the framework's operator and output that this equals, where the device knew.
    origin: tuple[str, int] | None


@dataclass(frozen=True)
class Dump:
    path: Path
    #: This is the operator's true name. Older files lack it.
    op_name: str
    #: The inputs come first.
    tensors: tuple[DumpedTensor, ...]
    #: These are the L1 buffers and workspaces, as bytes named `l1buffer.0` and `space.0`.
    buffers: tuple[RawTensor, ...]

    def find(self, side: str, index: int) -> DumpedTensor | None:
        return next((tensor for tensor in self.tensors if (tensor.side, tensor.index) == (side, index)), None)


def _parse(content: bytes) -> Any:
    try:
        header = DumpData.FromString(content)
    except DecodeError:
        return None
    return header if header.version or header.input or header.output else None


def _entries(header: Any) -> list[tuple[str, int, Any]]:
    """Lists the header's entries in the order of their payloads."""
    lists = {"input": header.input, "output": header.output, "l1buffer": header.buffer, "space": header.space}
    return [(kind, index, entry) for kind, entries in lists.items() for index, entry in enumerate(entries)]


def _locate_payloads(path: Path) -> tuple[Any, list[tuple[int, int]]]:
    """Returns the header, and the offset and size of each entry's bytes."""
    with path.open("rb") as file:
        length, start = os.fstat(file.fileno()).st_size, file.read(_PREFIX + len(_NANO))
        if start[_PREFIX:] == _NANO:
            raise InputError(f"{path}: is in the Nano form, which goldrun cannot read. Convert it with msaccucmp.")
        claimed = int.from_bytes(start[:_PREFIX], "little")
        file.seek(_PREFIX)
        if claimed <= min(length - _PREFIX, MAX_HEADER_BYTES) and (header := _parse(file.read(claimed))):
            spans, end = [], _PREFIX + claimed
            for _, _, entry in _entries(header):
                spans.append((end, entry.size))
                end += entry.size % 2**64
            if end > length:
                raise InputError(f"{path}: has {length} bytes, but its header promises {end}. Dump or copy it again.")
            return header, spans
        if claimed >> 32 and start[0] in _FIRST_BYTES and length <= MAX_VERSION_1_BYTES:
            file.seek(0)
            content = file.read()
            if (header := _parse(content)) and (header.input or header.output):
                # The library does not say where a field lay. Any place with the same bytes serves as well.
                payloads = (entry.data for _, _, entry in _entries(header))
                return header, [(content.find(payload), len(payload)) for payload in payloads]
    found = f"its header claims {claimed} of its {length} bytes" if length > _PREFIX else f"it has only {length} bytes"
    raise InputError(f"{path}: not a dump file, or a damaged one ({found}). Dump or copy it again.")


def _tensor(path: Path, side: str, index: int, entry: Any, offset: int, size: int) -> DumpedTensor:
    dtype, shape = name_in(DATA_TYPES, entry.data_type), tuple(entry.shape.dim)
    layout = name_in(FORMATS, entry.format)
    if dtype == "undefined":
        shape, layout = (size,), "ND"
    dtype = _INTEGERS.get(dtype, dtype)
    if not is_possible(shape) or (stored_bytes(dtype, shape) or 0) > size:
        raise InputError(f"{path}: {side} {index} is {dtype} {list(shape)[:32]} in only {size} bytes. Dump it again.")
    origin = entry.original_op if side == "output" and entry.original_op.name else None
    logical = tuple(entry.original_shape.dim)
    packing = Packing(
        layout,
        logical if logical and is_possible(logical) else None,
        name_in(FORMATS, origin.format) if origin else None,
        max(entry.sub_format, 1),
    )
    raw = RawTensor(f"{side}.{index}", 0, path, dtype, shape, offset=offset, packing=packing)
    source = (origin.name.decode(errors="replace"), origin.output_index) if origin else None
    return DumpedTensor(side, index, raw, entry.address, source)


def read_dump(path: Path) -> Dump:
    """Reads a dump file of either version. A file that is cut short or contradicts itself raises InputError."""
    try:
        header, spans = _locate_payloads(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    tensors, buffers = [], []
    for (kind, index, entry), (offset, size) in zip(_entries(header), spans, strict=True):
        if kind in ("input", "output"):
            tensors.append(_tensor(path, kind, index, entry, offset, size))
        else:
            buffers.append(RawTensor(f"{kind}.{index}", 0, path, "uint8", (size,), offset=offset))
    return Dump(path, header.op_name.decode(errors="replace"), tuple(tensors), tuple(buffers))
