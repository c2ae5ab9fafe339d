"""Runs single nodes on ONNX Runtime or on the standard's reference, whichever is right about each."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from goldrun.models.network import PRODUCTS
from goldrun.models.onnx.calls import FIRST, SECOND, Call, declared
from goldrun.models.onnx.known_faults import known_fault, without_faults
from goldrun.schemas.graphs import ReplayError

#: Inputs up to this size may hold a shape or axes, so shape inference is told their values.
_SMALL = 16
_OTHER = "a second implementation, since"

Shapes = list[tuple[int | None, ...] | None]


def _brief(error: Exception) -> ReplayError:
    return ReplayError(" ".join(str(error).split())[-200:] or type(error).__name__)


def _options(model: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # There are dozens of sessions. None may keep memory or a core to itself.
    options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = 0 if any(node.op_type in PRODUCTS for node in model.graph.node) else 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def optimised(model: onnx.ModelProto) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """Returns a function that runs the model with every optimisation. Both raise ReplayError."""
    inputs, outputs = ([each.name for each in side] for side in (model.graph.input, model.graph.output))
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), _options(model), ["CPUExecutionProvider"])
    except Exception as error:  # The runtime raises all kinds.
        raise _brief(error) from error

    def run(values: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(zip(outputs, session.run(None, {x: np.asarray(values[x]) for x in inputs}), strict=True))
        except Exception as error:
            raise _brief(error) from error

    return run


def _open(model: onnx.ModelProto, rounded_to: str | None) -> Any:
    options = _options(model)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if rounded_to:
        from goldrun.models.onnx.rounding import rounded_throughout

        model = rounded_throughout(model, rounded_to)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _inferred_shapes(call: Call, small: dict[str, Any]) -> Shapes:
    """Returns the results' shapes by the standard's own rules, as far as those tell."""
    schema = onnx.defs.get_schema(call.op_type, call.opset, call.node.domain)
    types = {name: declared(name, value, with_shape=True).type for name, value in call.feed.items()}
    data = {name: numpy_helper.from_array(value, name) for name, value in small.items()}
    opsets = [helper.make_opsetid(*pair) for pair in call.dialect.opsets.items()]
    found = onnx.shape_inference.infer_node_outputs(schema, call.node, types, data, opset_imports=opsets)
    tensors = (found.get(name, onnx.TypeProto()).tensor_type for name in call.node.output if name)
    return [
        tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in each.shape.dim)
        if each.HasField("shape")
        else None
        for each in tensors
    ]


def _fit(results: list[Any], shapes: Shapes) -> bool:
    return all(
        values.ndim == len(shape) and all(wanted in (None, size) for size, wanted in zip(values.shape, shape))  # noqa: B905
        for values, shape in zip(results, shapes, strict=False)
        if shape is not None and isinstance(values, np.ndarray)
    )


def _plain(value: Any) -> Any:
    """Gives a result of the reference the form that ONNX Runtime's has."""
    if isinstance(value, list):
        return [each if isinstance(each, dict) else _plain(each) for each in value]
    if isinstance(value, dict):
        return value
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


class Implementations:
    """Each method that runs a call returns its results in their order, or raises ReplayError."""

    def __init__(self) -> None:
        self._sessions: dict[object, Any] = {}
        self._shapes: dict[object, Shapes] = {}

    def first(self, call: Call, rounded_to: str | None = None) -> list[Any]:
        """The bodies of an If or a Loop round their results to the type `rounded_to`."""
        rounded_to = rounded_to if call.has_bodies else None
        try:
            if (call.key, rounded_to) not in self._sessions:
                self._sessions[call.key, rounded_to] = _open(call.dialect.model_of(call.graph), rounded_to)
            return list(self._sessions[call.key, rounded_to].run(None, call.feed))
        except Exception as error:  # The runtime raises all kinds.
            raise _brief(error) from error

    def second(self, call: Call) -> list[Any]:
        """Goes round the reference's known faults where it can, and runs into them where it cannot."""
        from onnx.reference import ReferenceEvaluator  # It takes a third of a second to import.

        call = without_faults(SECOND, call) or call
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                evaluator = ReferenceEvaluator(call.dialect.model_of(call.graph))
                # Some of its operators write into their inputs.
                feed = {name: value.copy() for name, value in call.feed.items()}
                return [_plain(value) for value in evaluator.run(None, feed)]
        except Exception as error:  # The reference raises all kinds.
            raise _brief(error) from error

    def has_right_shapes(self, call: Call, results: list[Any]) -> bool:
        """Tells whether results agree with shape inference, which they do where that knows nothing."""
        arrays = {name: x for name, x in call.feed.items() if isinstance(x, np.ndarray)}
        may_be_sizes = "if" if call.op_type in ("Resize", "Upsample") else "i"
        small = {name: x for name, x in arrays.items() if x.size <= _SMALL and x.dtype.kind in may_be_sizes}
        key = call.key, call.shapes, tuple(x.tobytes() for x in small.values())
        if key not in self._shapes:
            self._shapes[key] = []
            with suppress(Exception):  # It has no rule for a runtime's own operators.
                self._shapes[key] = [] if call.has_bodies else _inferred_shapes(call, small)
        return _fit(results, self._shapes[key])

    def right(self, call: Call, trusted: str | None, rounded_to: str | None = None) -> tuple[list[Any], str | None]:
        """Also says where the results come from and why, unless they are simply the first implementation's."""
        if trusted == FIRST:
            return self.first(call, rounded_to), None
        if trusted == SECOND:
            return self.second(call), f"{_OTHER} golden.trust says so"
        if fault := known_fault(FIRST, call):
            if restated := without_faults(FIRST, call):
                with suppress(ReplayError):
                    return self.first(restated), f"an equivalent node, since ONNX Runtime {fault.what}"
            if sound := without_faults(SECOND, restated or call):
                with suppress(ReplayError):
                    return self.second(sound), f"{_OTHER} ONNX Runtime {fault.what}"
        try:
            results = self.first(call, rounded_to)
        except ReplayError:
            with suppress(ReplayError):
                if without_faults(SECOND, call) and self.has_right_shapes(call, others := self.second(call)):
                    return others, f"{_OTHER} ONNX Runtime cannot run it"
            raise
        if not self.has_right_shapes(call, results) and without_faults(SECOND, call):
            with suppress(ReplayError):
                if self.has_right_shapes(call, others := self.second(call)):
                    return others, f"{_OTHER} ONNX Runtime's result has the wrong shape"
        return results, None
