"""The faults that the two implementations are known to have. A test shows each against an independent answer.

Where the first has one, the goldens come from elsewhere. Where the second has one, its opinion does not count.
A wrong shape needs no entry, since shape inference settles that.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import helper

from goldrun.models.onnx.calls import FIRST, SECOND, Call, Dialect, Window

#: These multiply 8-bit integers. Each has the slots of its weights and of their zero point.
_INTEGER_PRODUCTS = {"MatMulInteger": (1, 3), "QLinearMatMul": (3, 5), "QLinearConv": (3, 5)}
_USUAL_ACTIVATIONS = {"LSTM": [b"sigmoid", b"tanh", b"tanh"], "GRU": [b"sigmoid", b"tanh"]}


@dataclass(frozen=True)
class KnownFault:
    implementation: str
    op_types: tuple[str, ...]
    #: This completes a sentence that starts with the implementation's name.
    what: str
    applies: Callable[[Call], object]
    #: It gives a call that means the same, and that is free of the fault.
    restated: Callable[[Call], Call] | None = None


def _same_windows(call: Call) -> list[Window]:
    return call.windows if call.attributes.get("auto_pad", "").startswith("SAME") else []


def _takes_every_step(call: Call) -> bool:
    """The reference has another MaxPool for windows without strides and dilations."""
    return all(window.stride == 1 and window.reach == window.kernel for window in call.windows)


def _with_pads(call: Call) -> Call:
    """Spells SAME padding out."""
    before, after = zip(*(window.pads for window in call.windows), strict=True)
    return call.with_attributes({"auto_pad": None, "ceil_mode": None, "pads": [*before, *after]})


def _misplaces_overhang(call: Call) -> bool:
    """The standard defers to PyTorch, which has no dilated average. Its own case of one counts the overhang."""
    is_dilated = any(window.reach > window.kernel for window in call.windows)
    least = 1 if call.attributes.get("count_include_pad") and not is_dilated else 2
    return bool(call.attributes.get("ceil_mode")) and any(window.overhang >= least for window in call.windows)


@functools.cache
def _sums_saturate() -> bool:
    """Tells whether ONNX Runtime adds pairs of uint8 x int8 products in 16 bits here, as on x86 without VNNI."""
    feed = {"a": np.full((4, 16), 255, np.uint8), "b": np.full((16, 4), 127, np.int8)}
    call = Call(helper.make_node("MatMulInteger", ["a", "b"], ["y"]), feed, Dialect({"": 13}))
    model, options = call.dialect.model_of(call.graph).SerializeToString(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    (result,) = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, feed)
    return bool((result != 16 * 255 * 127).any())


def _may_saturate(call: Call) -> bool:
    weights = call.input(_INTEGER_PRODUCTS[call.op_type][0])
    if (call.input(0).dtype, weights.dtype) != (np.uint8, np.int8):
        return False
    return (weights.min(initial=0) < -64 or weights.max(initial=0) > 64) and _sums_saturate()


def _with_unsigned_weights(call: Call) -> Call:
    """Adds 128 to the weights and to their zero point."""
    signed = {slot: np.int8(0) if (x := call.input(slot)) is None else x for slot in _INTEGER_PRODUCTS[call.op_type]}
    return call.with_inputs({slot: np.asarray(x.view(np.uint8) ^ 128) for slot, x in signed.items()})


def _skips_causal_mask(call: Call) -> bool:
    queries, keys = (call.input(slot).shape[-2] for slot in (0, 1))
    return bool(call.attributes.get("is_causal")) and call.input(4) is not None and queries == 1 < keys


def _returns_masked_scores(call: Call) -> bool:
    given, mask = call.attributes, call.input(3)
    is_masked = given.get("is_causal") or (mask is not None and mask.dtype == bool)
    return bool(is_masked) and any(call.node.output[3:]) and given.get("qk_matmul_output_mode") == 2


def _class_count(call: Call) -> int:
    return max((len(x) for name, x in call.attributes.items() if name.startswith("classlabels_")), default=0)


def _has_one_raw_margin(call: Call) -> bool:
    given = call.attributes
    is_raw = given.get("post_transform", "NONE") == "NONE" and min(given.get("class_weights", [0])) < 0
    return is_raw and _class_count(call) == 2 and len(set(given["class_ids"])) == 1


def _has_inexact_ties(call: Call) -> bool:
    """Tells whether a nearest Resize lands between two pixels, at a scale that binary fractions cannot hold."""
    given, shape, scales, sizes = call.attributes, call.input(0).shape, call.input(2), call.input(3)
    if given.get("mode", "nearest") != "nearest" or call.opset < 11:
        return False
    lengths = np.array([shape[axis] for axis in given.get("axes", range(len(shape)))])
    transformation = given.get("coordinate_transformation_mode", "half_pixel")
    tie = 0.5 if given.get("nearest_mode", "round").startswith("round") else 0
    for length, scale in zip(lengths, scales if sizes is None or not sizes.size else sizes / lengths, strict=True):
        places = np.arange(1, round(length * scale), dtype=np.float64)
        if transformation == "align_corners":
            places *= (length - 1) / max(len(places), 1)
            places = places[:-1]
        elif scale * 1024 % 1 == 0:
            continue
        else:
            places = places / scale if transformation == "asymmetric" else (places + 0.5) / scale - 0.5
        if (np.abs(places - tie - np.rint(places - tie)) < 1e-6 * length).any():
            return True
    return False


def _has_other_activations(call: Call) -> bool:
    given, usual = [name.lower() for name in call.attributes.get("activations", ())], _USUAL_ACTIVATIONS[call.op_type]
    return given not in ([], usual, usual * 2)


def _has_short_sequences(call: Call) -> bool:
    lengths = call.input(4)
    return lengths is not None and bool((lengths < call.input(0).shape[call.attributes.get("layout", 0)]).any())


_OF_THE_FIRST = (
    KnownFault(
        FIRST,
        ("MatMulNBits",),
        "rounds its activations when `accuracy_level` allows that",
        lambda call: call.attributes.get("accuracy_level", 0) > 1,
        lambda call: call.with_attributes({"accuracy_level": None}),
    ),
    KnownFault(
        FIRST,
        tuple(_INTEGER_PRODUCTS),
        "saturates sums of uint8 x int8 products on this processor",
        _may_saturate,
        _with_unsigned_weights,
    ),
    KnownFault(
        FIRST,
        ("MaxPool", "AveragePool", "LpPool"),
        "leaves `dilations` out of SAME padding",
        lambda call: any(window.reach > window.kernel for window in _same_windows(call)),
        _with_pads,
    ),
    KnownFault(FIRST, ("Attention",), "drops the causal mask of one query that has a past", _skips_causal_mask),
    KnownFault(FIRST, ("Attention",), "masks the scores that it returns with a finite number", _returns_masked_scores),
    KnownFault(
        FIRST,
        ("TreeEnsembleClassifier",),
        "picks between two classes by the second's score alone",
        lambda call: _class_count(call) == 2 and len(set(call.attributes["class_ids"])) == 2,
    ),
)

_OF_THE_SECOND = (
    KnownFault(
        SECOND,
        ("BatchNormalization",),
        "trains before opset 14",
        lambda call: call.opset < 14,
        lambda call: call.with_attributes({"spatial": None, "is_test": None}).at_opset(15),
    ),
    KnownFault(
        SECOND,
        ("DequantizeLinear",),
        "cannot run it before opset 19",
        lambda call: call.opset < 19 and not call.node.domain,
        lambda call: call.at_opset(19),
    ),
    KnownFault(
        SECOND,
        ("RoiAlign",),
        "shifts by half a pixel before opset 16",
        lambda call: call.opset < 16,
        lambda call: call.with_attributes({"coordinate_transformation_mode": "output_half_pixel"}).at_opset(16),
    ),
    KnownFault(
        SECOND,
        ("Softmax", "LogSoftmax", "Hardmax"),
        "does not flatten the axes from `axis` on before opset 13",
        lambda call: call.opset < 13 and call.attributes.get("axis", 1) not in (-1, call.input(0).ndim - 1),
    ),
    KnownFault(
        SECOND,
        ("MaxPool",),
        "misplaces SAME padding that is uneven or not needed",
        lambda call: (
            not _takes_every_step(call)
            and any(x.pads[0] > x.pads[1] or x.reach < x.stride for x in _same_windows(call))
        ),
        _with_pads,
    ),
    KnownFault(
        SECOND,
        ("MaxPool",),
        "gives wrong indices at a stride of 1",
        lambda call: any(call.node.output[1:]) and _takes_every_step(call),
    ),
    KnownFault(
        SECOND,
        ("MaxPool",),
        "mixes up unequal `pads` at a stride of 1",
        lambda call: len(set(call.attributes.get("pads", ()))) > 1 and _takes_every_step(call),
    ),
    KnownFault(SECOND, ("AveragePool", "LpPool"), "takes what `ceil_mode` adds for padding", _misplaces_overhang),
    KnownFault(
        SECOND,
        ("ConvTranspose",),
        "gives a group the bias or the weights of another",
        lambda call: (
            (groups := call.attributes.get("group", 1)) > 1
            and (call.input(2) is not None or call.input(1).shape[0] != call.input(1).shape[1] * groups)
        ),
    ),
    KnownFault(
        SECOND,
        ("QLinearConv",),
        "applies each channel's scale along another axis, unless the input is an image",
        lambda call: call.input(4).size > 1 and call.input(0).ndim != 4,
    ),
    KnownFault(SECOND, ("Resize",), "lets rounding break a tie between two nearest pixels", _has_inexact_ties),
    KnownFault(
        SECOND,
        ("GridSample",),
        "moves a cubic sample that lies outside onto the border",
        lambda call: "cubic" in call.attributes.get("mode", "") and call.attributes.get("padding_mode") == "border",
    ),
    KnownFault(SECOND, ("LSTM", "GRU", "RNN"), "ignores `sequence_lens`", _has_short_sequences),
    KnownFault(SECOND, ("LSTM", "GRU", "RNN"), "ignores `clip`", lambda call: "clip" in call.attributes),
    KnownFault(SECOND, ("LSTM", "GRU"), "ignores `activations`", _has_other_activations),
    KnownFault(SECOND, ("LSTM",), "ignores `input_forget`", lambda call: call.attributes.get("input_forget")),
    KnownFault(
        SECOND,
        ("Normalizer",),
        "divides by the largest magnitude, not the largest value",
        lambda call: call.attributes.get("norm", "MAX") == "MAX" and call.input(0).min(initial=0) < 0,
    ),
    KnownFault(SECOND, ("TreeEnsembleClassifier",), "takes one raw margin for a probability", _has_one_raw_margin),
    KnownFault(
        SECOND,
        ("SVMClassifier",),
        "couples the probabilities of three or more classes wrongly",
        lambda call: call.attributes.get("prob_a") and _class_count(call) > 2,
    ),
)

KNOWN_FAULTS = _OF_THE_FIRST + _OF_THE_SECOND
FAULTY_IN_THE_FIRST = {op_type for fault in _OF_THE_FIRST for op_type in fault.op_types}


def known_fault(implementation: str, call: Call) -> KnownFault | None:
    listed = (each for each in KNOWN_FAULTS if each.implementation == implementation and call.op_type in each.op_types)
    try:
        return next((each for each in listed if each.applies(call)), None)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, ZeroDivisionError):
        return None  # The node is malformed, which running it will show.


def without_faults(implementation: str, call: Call) -> Call | None:
    """Returns the call, or one that means the same, on which no fault is known. There may be none."""
    while fault := known_fault(implementation, call):
        if not fault.restated:
            return None
        call = fault.restated(call)
    return call
