"""One ONNX node with the values that it is given, as a model of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from goldrun.models.onnx.walking import read_by, subgraphs

#: The goldens come from the first implementation, and the second checks it.
FIRST, SECOND = "onnxruntime", "onnx.reference"


def declared(name: str, value: Any, *, with_shape: bool = False) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, kind, None)
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape if with_shape else None
    )


@dataclass(frozen=True)
class Dialect:
    """What a model's nodes need around them to mean the same in another model."""

    opsets: Mapping[str, int]
    ir_version: int = 10
    #: The model's weight files lie here.
    folder: Path = Path()

    @classmethod
    def of(cls, model: onnx.ModelProto, folder: Path) -> "Dialect":
        opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        return cls(opsets, max(model.ir_version, 7), folder)

    def model_of(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(*pair) for pair in self.opsets.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=self.ir_version)
        onnx.load_external_data_for_model(model, str(self.folder))
        return model


@dataclass(frozen=True)
class Window:
    """How a convolution or a pool slides along one axis."""

    length: int
    kernel: int
    #: This is the kernel's extent with its dilation.
    reach: int
    stride: int
    pads: tuple[int, int]

    @property
    def overhang(self) -> int:
        """Tells how far `ceil_mode` lets the last window reach past the padding."""
        padded = self.length + sum(self.pads)
        beyond = (self.reach - padded) % self.stride
        return beyond if padded + beyond - self.reach < self.length + self.pads[0] else 0


@dataclass(frozen=True)
class Call:
    node: NodeProto
    feed: dict[str, Any]
    dialect: Dialect

    @classmethod
    def of(cls, node: NodeProto, values: Mapping[str, Any], dialect: Dialect) -> "Call":
        """Weights are fed like any input, and names are numbered, so that all nodes of one kind share a model."""
        own, reads, has_bodies = NodeProto.FromString(node.SerializeToString()), read_by(node), any(subgraphs(node))
        names = (*reads, *filter(None, node.output))
        alias = {name: name if has_bodies else f"t{number}" for number, name in enumerate(names)}
        own.input[:], own.output[:] = ([alias.get(name, "") for name in side] for side in (node.input, node.output))
        for field in ("name", "doc_string", "metadata_props"):
            own.ClearField(field)
        if own.domain == "ai.onnx":
            own.domain = ""
        feed = {alias[name]: values[name] for name in reads}
        return cls(own, {name: x if isinstance(x, list) else np.asarray(x) for name, x in feed.items()}, dialect)

    @property
    def op_type(self) -> str:
        return self.node.op_type

    @property
    def opset(self) -> int:
        return self.dialect.opsets.get(self.node.domain, 1)

    @property
    def has_bodies(self) -> bool:
        return any(subgraphs(self.node))

    @cached_property
    def attributes(self) -> dict[str, Any]:
        values = {each.name: helper.get_attribute_value(each) for each in self.node.attribute}
        return {name: x.decode(errors="replace") if isinstance(x, bytes) else x for name, x in values.items()}

    def input(self, slot: int) -> Any:
        """Returns None for an input that is left out."""
        return self.feed.get(self.node.input[slot]) if slot < len(self.node.input) else None

    @cached_property
    def windows(self) -> list[Window]:
        """A convolution or a pool has one for each spatial axis."""
        given, lengths, found = self.attributes, self.input(0).shape[2:], []
        kernels = given.get("kernel_shape") or self.input(3 if self.op_type == "QLinearConv" else 1).shape[2:]
        strides, dilations = (given.get(name) or [1] * len(lengths) for name in ("strides", "dilations"))
        pads, auto_pad = given.get("pads") or [0] * 2 * len(lengths), given.get("auto_pad", "")
        for axis, (length, kernel, stride) in enumerate(zip(lengths, kernels, strides, strict=True)):
            reach, sides = (kernel - 1) * dilations[axis] + 1, (pads[axis], pads[axis + len(lengths)])
            if auto_pad.startswith("SAME"):
                needed = max((length - 1) // stride * stride + reach - length, 0)
                before = (needed + (auto_pad == "SAME_LOWER")) // 2
                sides = before, needed - before
            found.append(Window(length, kernel, reach, stride, sides))
        return found

    @cached_property
    def graph(self) -> onnx.GraphProto:
        inputs = [declared(name, value, with_shape=self.has_bodies) for name, value in self.feed.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.node.output if name]
        return helper.make_graph([self.node], "node", inputs, outputs)

    @cached_property
    def key(self) -> bytes:
        """It is equal for calls of one type and opset with the same attributes and element types."""
        return b"%d " % self.opset + self.graph.SerializeToString()

    @property
    def shapes(self) -> tuple[tuple[int, ...] | None, ...]:
        return tuple(getattr(value, "shape", None) for value in self.feed.values())

    def with_attributes(self, changes: Mapping[str, Any]) -> "Call":
        """Returns the call with other attributes. None drops one."""
        node = NodeProto.FromString(self.node.SerializeToString())
        kept = [each for each in self.node.attribute if each.name not in changes]
        del node.attribute[:]
        node.attribute.extend([*kept, *(helper.make_attribute(k, x) for k, x in changes.items() if x is not None)])
        return Call(node, self.feed, self.dialect)

    def with_inputs(self, changes: Mapping[int, Any]) -> "Call":
        """Returns the call with other values in these slots, which may have been empty."""
        node, values = NodeProto.FromString(self.node.SerializeToString()), dict(self.feed)
        node.input.extend([""] * (max(changes) + 1 - len(node.input)))
        for slot, value in changes.items():
            node.input[slot] = f"slot{slot}"
            values[node.input[slot]] = value
        return Call.of(node, values, self.dialect)

    def at_opset(self, version: int) -> "Call":
        opsets = {**self.dialect.opsets, self.node.domain: version}
        return Call(self.node, self.feed, replace(self.dialect, opsets=opsets))
