"""The faults that the two implementations are known to have. A test shows each against an independent answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from goldrun.models.onnx.calls import FIRST, SECOND, Call


@dataclass(frozen=True)
class KnownFault:
    implementation: str
    op_types: tuple[str, ...]
    #: This completes a sentence that starts with the implementation's name.
    what: str
    applies: Callable[[Call], object]
    #: With these attributes, where None drops one, the same implementation is right.
    avoided_by: Mapping[str, Any] = field(default_factory=dict)


KNOWN_FAULTS = (
    KnownFault(
        FIRST,
        ("MatMulNBits",),
        "rounds its activations when `accuracy_level` allows that",
        lambda call: call.attributes.get("accuracy_level", 0) > 1,
        avoided_by={"accuracy_level": None},
    ),
    KnownFault(
        SECOND,
        ("BatchNormalization",),
        "takes `momentum` to mean training",
        lambda call: call.opset < 14,
    ),
)


def known_fault(implementation: str, call: Call) -> KnownFault | None:
    listed = (each for each in KNOWN_FAULTS if each.implementation == implementation and call.op_type in each.op_types)
    return next((each for each in listed if each.applies(call)), None)
