"""Shrinks the calls that the reference computes element by element, so that a second opinion stays cheap."""

from goldrun.models.onnx.calls import Call


def affordable(call: Call) -> Call | None:
    """Returns the call, or a smaller one that takes the same paths through a kernel, or None if there is none."""
    if call.op_type in ("MaxPool", "AveragePool", "LpPool"):
        return Call(call.node, {name: values[:1, :2] for name, values in call.feed.items()}, call.dialect)
    return call
