"""Pairs a converted model's dumps with the tensors of the ONNX model that it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from goldrun.runtimes.ascend.dumps.dump import read_dump
from goldrun.runtimes.ascend.dumps.folders import DumpName, by_operator, file_form, list_dumps
from goldrun.runtimes.ascend.dumps.graph import Graph, Port
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.errors import DeviceError, InputError, LayoutError
from goldrun.schemas.records import RawDumps
from goldrun.schemas.tensors import RawTensor, Shape
from goldrun.tensors.elements import stored_bytes
from goldrun.tensors.layouts import logical_form, long_axes


@dataclass(frozen=True)
class Form:
    """A tensor in the ONNX model."""

    shape: Shape
    is_real: bool


class _Unusable(Exception):
    """Says why a dump cannot stand for the tensor."""


def sources_of(graph: Graph, nodes: Mapping[str, Sequence[str]]) -> dict[str, list[Port]]:
    """Maps each of the model's tensors to the device's that equal it: first its own, then converted copies."""
    found: dict[str, list[Port]] = {}
    for operator in sorted(graph.operators.values(), key=lambda operator: operator.is_adapter):
        for index in range(len(operator.outputs)) if operator.inputs else ():
            node, place = graph.origin((operator.name, index)) or ("", 0)
            for name in filter(None, nodes.get(node, ())[place : place + 1]):
                found.setdefault(name, []).append((operator.name, index))
    return found


def _read(port: Port, files: Mapping[str, list[DumpName]]) -> RawTensor:
    # Two names can share their form in a file name. The header has the true one.
    for file in files.get(file_form(port[0]), ()):
        if file.thread is not None:
            raise _Unusable("it was dumped in slices")
        try:
            dump = read_dump(file.path)
        except InputError as error:
            raise DeviceError(f"The device's dump of {port[0]!r} cannot be read. {error}") from error
        if dump.op_name in ("", port[0]) and (tensor := dump.find("output", port[1])):
            return tensor.raw
    raise _Unusable("the device did not dump it")


def _fitted(raw: RawTensor, form: Form | None, *, is_declared: bool) -> RawTensor:
    """Fits a dump to the model's shape. A name may have changed its meaning, unless the pairing `is_declared`."""
    assert raw.packing and raw.dtype and raw.shape is not None  # noqa: PT018
    if stored_bytes(raw.dtype, raw.shape) is None or (form and form.is_real and not is_float(raw.dtype)):
        raise _Unusable(f"the device holds it as {raw.dtype}")
    try:
        shape, _ = logical_form(raw.shape, raw.packing)
    except LayoutError as error:
        raise _Unusable(str(error)) from error
    if form is None or shape == form.shape:
        return raw
    if long_axes(shape) == long_axes(form.shape):
        return replace(raw, reshaped_to=form.shape)
    # Under another rank it is a Reshape that was dropped. Under the same one, it may as well be transposed.
    if is_declared and prod(shape) == prod(form.shape) and len(shape) != len(form.shape):
        return replace(raw, reshaped_to=form.shape)
    raise _Unusable(f"atc gave it the shape {list(shape)}, where the model's is {list(form.shape)}")


def pair_dumps(
    leaf: Path, sample: int, graph: Graph, sources: Mapping[str, Sequence[Port]], forms: Mapping[str, Form]
) -> RawDumps:
    """A tensor that no dump can stand for is skipped with the reason. Its operator joins the next one's piece."""
    files, tensors, skipped = by_operator(list_dumps(leaf)), [], dict[str, str]()
    for name, ports in sources.items():
        for port in ports:
            output = graph.describe(port)
            try:
                raw = graph.with_layout(_read(port, files), port)
                raw = _fitted(raw, forms.get(name), is_declared=bool(output and output.origin))
            except _Unusable as reason:
                skipped.setdefault(name, str(reason))
            else:
                tensors.append(replace(raw, name=name, sample=sample))
                skipped.pop(name, None)
                break
    return RawDumps(tuple(tensors), skipped)
