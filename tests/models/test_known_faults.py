"""Each listed fault is shown against an answer that is worked out here, from the operator's specification."""

import math
import time

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from goldrun.models.evaluation import evaluate
from goldrun.models.onnx.calls import FIRST, Call, Dialect, declared
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.models.onnx.known_faults import KNOWN_FAULTS, known_fault

ML = "ai.onnx.ml"
#: Each function returns a call and its right results. Its key has words from the fault that it shows.
EXAMPLES = {}


def shows(words, *cases):
    def register(function):
        for arguments in cases or [()]:
            EXAMPLES[" ".join((words, *map(str, arguments)))] = words, lambda given=arguments: function(*given)
        return function

    return register


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def floats(values):
    return np.array(values, np.float32)


def call_of(op_type, opset, inputs, outputs=1, domain="", **attributes):
    names = ["" if values is None else f"in{slot}" for slot, values in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"out{slot}" for slot in range(outputs)], domain=domain, **attributes)
    feed = {name: np.asarray(values) for name, values in zip(names, inputs, strict=True) if name}
    return Call(node, feed, Dialect({"": 17, domain: opset}))


def graph_of(call, folder):
    inputs = [declared(name, values, with_shape=True) for name, values in call.feed.items()]
    graph = helper.make_graph([call.node], "net", inputs, call.graph.output)
    onnx.save(call.dialect.model_of(graph), folder / "model.onnx")
    return OnnxGraph(folder / "model.onnx")


def softmax(values):
    powers = np.exp(values - values.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


@shows("`accuracy_level`")
def _():
    x, codes = noise(4, 32), np.random.default_rng(0).integers(0, 16, (8, 32), np.uint8)
    packed, scales = (codes[:, ::2] | codes[:, 1::2] << 4)[:, None], np.ones(8, np.float32)
    sizes = {"K": 32, "N": 8, "bits": 4, "block_size": 32}
    call = call_of("MatMulNBits", 1, [x, packed, scales], domain="com.microsoft", accuracy_level=4, **sizes)
    return call, [x @ (codes - 8.0).T]


@shows("saturates", ("MatMulInteger",), ("QLinearMatMul",), ("QLinearConv",))
def _(op_type):
    x, weights, total = np.full((4, 16), 250, np.uint8), np.full((16, 4), 120, np.int8), 16 * 250 * 120
    if op_type == "MatMulInteger":
        return call_of(op_type, 13, [x, weights]), [np.full((4, 4), total)]
    if op_type == "QLinearConv":
        x, weights = x.reshape(1, 16, 4), weights.reshape(4, 16, 1)
    one, zero = floats(1), np.uint8(0)
    call = call_of(op_type, 13, [x, one, zero, weights, one, np.int8(0), floats(total / 200), zero])
    return call, [np.full((1, 4, 4)[-x.ndim :], 200)]


@shows("leaves `dilations` out", *((x, y) for x in ("MaxPool", "AveragePool", "LpPool") for y in ("UPPER", "LOWER")))
def _(op_type, side):
    # Three windows that reach over five values need three values of padding.
    x = noise(1, 1, 6)
    padded = np.pad(x.ravel(), (1, 2) if side == "UPPER" else (2, 1), constant_values=np.nan)
    reduce = {"MaxPool": np.nanmax, "AveragePool": np.nanmean, "LpPool": lambda taps: math.sqrt(np.nansum(taps**2))}
    call = call_of(op_type, 19, [x], kernel_shape=[3], strides=[2], dilations=[2], auto_pad=f"SAME_{side}")
    return call, [[[[reduce[op_type](padded[start : start + 5 : 2]) for start in (0, 2, 4)]]]]


def attention(queries, outputs, **attributes):
    query, new, past = noise(1, 1, queries, 4), noise(1, 1, 3, 4, seed=1), noise(1, 1, 2, 4, seed=2)
    keys = np.concatenate([past, new], 2)
    scores = np.where(np.tri(queries, 5, 2), query @ keys.swapaxes(2, 3) / 2, -np.inf)
    call = call_of("Attention", 23, [query, new, new, None, past, past], outputs, is_causal=1, **attributes)
    return call, [softmax(scores) @ keys, keys, keys, scores][:outputs]


shows("drops the causal mask")(lambda: attention(1, 3))
shows("with a finite number")(lambda: attention(3, 4, qk_matmul_output_mode=2))


def stump(class_ids, weights):
    """The first row goes to the first leaf, and the second to the second."""
    nodes = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [0] * 3, "values": [0.0] * 3}
    nodes |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    given = {f"nodes_{name}": values for name, values in (nodes | {"missing_value_tracks_true": [0] * 3}).items()}
    given |= {"class_treeids": [0] * len(weights), "class_nodeids": [1, 2] * (len(weights) // 2)}
    given |= {"class_ids": class_ids, "class_weights": weights, "classlabels_int64s": [0, 1]}
    return call_of("TreeEnsembleClassifier", 3, [floats([[-1], [1]])], 2, ML, **given)


@shows("the second's score alone")
def _():
    return stump([0, 0, 1, 1], [0.9, 0.2, 0.1, 0.8]), [[0, 1], [[0.9, 0.1], [0.2, 0.8]]]


@shows("one raw margin")
def _():
    # A booster's margin speaks for the second class, and just as much against the first.
    return stump([0, 0], [-2.0, 0.25]), [[0, 1], [[2, -2], [-0.25, 0.25]]]


@shows("trains", (7,), (11,))
def _(opset):
    x, scale, bias, mean, variance = noise(4, 3), *(np.abs(noise(3, seed=seed)) for seed in range(4))
    call = call_of("BatchNormalization", opset, [x, scale, bias, mean, variance], momentum=0.9)
    return call, [(x - mean) / np.sqrt(variance + 1e-5) * scale + bias]


@shows("before opset 19")
def _():
    return call_of("DequantizeLinear", 13, [np.uint8([0, 7, 255]), floats(0.5), np.uint8(7)]), [[-3.5, 0, 124]]


@shows("half a pixel")
def _():
    # Each pixel holds its column, so a box's average is its middle.
    ramp = np.tile(np.arange(8, dtype=np.float32), (1, 1, 8, 1))
    return call_of("RoiAlign", 10, [ramp, floats([[2, 2, 6, 6]]), np.int64([0])]), [[[[[4]]]]]


@shows("does not flatten", ("Softmax",), ("LogSoftmax",), ("Hardmax",))
def _(op_type):
    rows = softmax((x := noise(2, 3, 4)).reshape(2, 12))
    right = {"Softmax": rows, "LogSoftmax": np.log(rows), "Hardmax": rows == rows.max(1, keepdims=True)}
    return call_of(op_type, 11, [x]), [right[op_type].reshape(x.shape)]


@shows("misplaces SAME padding", (3, "SAME_LOWER"), (1, "SAME_UPPER"))
def _(kernel, auto_pad):
    # On a rising ramp, each window's largest value is its last.
    ramp = np.arange(6, dtype=np.float32).reshape(1, 1, 6)
    call = call_of("MaxPool", 12, [ramp], kernel_shape=[kernel], strides=[2], auto_pad=auto_pad)
    return call, [[[[1, 3, 5] if kernel == 3 else [0, 2, 4]]]]


@shows("wrong indices")
def _():
    ramp = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2)
    return call_of("MaxPool", 12, [ramp], 2, kernel_shape=[2, 2]), [np.reshape([3, 7], (1, 2, 1, 1))] * 2


@shows("unequal `pads`")
def _():
    x = noise(1, 1, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0, 0], (1, 0), constant_values=-np.inf), (2, 2))
    return call_of("MaxPool", 12, [x], kernel_shape=[2, 2], pads=[1, 1, 0, 0]), [[[windows.max((2, 3))]]]


@shows("`ceil_mode`", ("AveragePool", 2, 1), ("AveragePool", 3, 0), ("LpPool", 3, None))
def _(op_type, kernel, count_include_pad):
    # The last window holds one value, and there is no padding to count.
    x, reduce = noise(1, 1, 7), np.mean if op_type == "AveragePool" else np.linalg.norm
    window = {"kernel_shape": [kernel], "strides": [kernel], "count_include_pad": count_include_pad}
    right = [reduce(x[0, 0, start : start + kernel]) for start in range(0, 7, kernel)]
    return call_of(op_type, 19, [x], ceil_mode=1, **window), [[[right]]]


@shows("the bias or the weights of another", (1, True), (2, False))
def _(per_group, has_bias):
    x, weights, bias = noise(1, 2, 3), noise(2, per_group, 2), noise(2) if has_bias else None
    right = np.stack([np.kron(x[0, group], row) for group in range(2) for row in weights[group]])
    call = call_of("ConvTranspose", 11, [x, weights, bias], group=2, strides=[2])
    return call, [[right + bias[:, None] if has_bias else right]]


@shows("each channel's scale")
def _():
    x, weights, one, zero = np.uint8([[[1, 10]]]), np.ones((2, 1, 1), np.uint8), floats(1), np.uint8(0)
    call = call_of("QLinearConv", 10, [x, one, zero, weights, floats([2, 3]), np.uint8([0, 0]), one, zero])
    return call, [[[[2, 20], [3, 30]]]]


@shows("between two nearest pixels")
def _():
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    call = call_of("Resize", 13, [np.arange(14, dtype=np.float32), None, None, np.int64([68])], **modes)
    return call, [np.arange(68) * 14 // 68]


@shows("cubic sample")
def _():
    # At -0.75 the taps are -2 to 1. All but the last repeat the border, and that one lies 1.75 away.
    image, grid = floats([[[[0, 1, 5, 9, 2]]]]), floats([[[[-1.375, 0]]]])
    call = call_of("GridSample", 20, [image, grid], mode="cubic", padding_mode="border", align_corners=1)
    return call, [[[[[-0.75 * (1.75**3 - 5 * 1.75**2 + 8 * 1.75 - 4)]]]]]


def lstm(lengths=None, gate=sigmoid, **attributes):
    x, w, r, limit = 3 * noise(3, 1, 2), noise(1, 8, 2), noise(1, 8, 2, seed=1), attributes.get("clip", np.inf)
    states, hidden, cell = np.zeros((3, 1, 1, 2)), np.zeros(2), np.zeros(2)
    for step in range(lengths[0] if lengths else 3):
        into, out, forget, new = (w[0] @ x[step, 0] + r[0] @ hidden).clip(-limit, limit).reshape(4, 2)
        cell = (1 - gate(into) if attributes.get("input_forget") else gate(forget)) * cell + gate(into) * np.tanh(new)
        states[step] = hidden = gate(out) * np.tanh(cell)
    return call_of("LSTM", 14, [x, w, r, None, lengths and np.int32(lengths)], hidden_size=2, **attributes), [states]


shows("`sequence_lens`")(lambda: lstm([2]))
shows("`clip`")(lambda: lstm(clip=1.5))
shows("`input_forget`")(lambda: lstm(input_forget=1))
shows("`activations`")(lambda: lstm(gate=np.tanh, activations=["Tanh"] * 3))


@shows("largest magnitude")
def _():
    return call_of("Normalizer", 1, [floats([[-4, 2]])], domain=ML, norm="MAX"), [[[-2, 1]]]


@shows("couples the probabilities")
def _():
    # Pairwise probabilities that all stem from one distribution must give that distribution back.
    shares = [0.6, 0.3, 0.1]
    odds = [math.log(shares[second] / shares[first]) for first, second in ((0, 1), (0, 2), (1, 2))]
    vectors = {"support_vectors": [0.0] * 3, "vectors_per_class": [1] * 3, "coefficients": [1.0] * 6, "rho": [1.0] * 3}
    kernel = {"kernel_type": "LINEAR", "kernel_params": [1.0] * 3, "prob_a": [0.0] * 3, "prob_b": odds}
    call = call_of("SVMClassifier", 1, [floats([[1]])], 2, ML, classlabels_ints=[0, 1, 2], **vectors, **kernel)
    return call, [[0], [shares]]


def agree(results, right):
    return all(
        np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, rtol=1e-3, atol=2e-3)
        for ours, theirs in zip(results, right, strict=True)
    )


def unaided(implementation, call):
    model = call.dialect.model_of(call.graph)
    if implementation != FIRST:
        return ReferenceEvaluator(model).run(None, call.feed)
    # Stored weights take other paths through the runtime than fed ones.
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in call.feed.items() if name != "in0")
    del model.graph.input[1:]
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"in0": call.input(0)})


def test_every_listed_fault_has_an_example():
    assert [x.what for x in KNOWN_FAULTS if not any(words in x.what for words, _ in EXAMPLES.values())] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_goldens_are_right_and_undisputed_in_spite_of_a_fault(name, tmp_path):
    call, right = EXAMPLES[name][1]()
    graph = graph_of(call, tmp_path)
    assert agree(evaluate(graph, call.feed, graph.outputs).values(), right)
    assert graph.review(call.feed)[0].disputes == ()


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_listed_fault_is_still_there(name):
    """If a new version has mended one, its entry can go."""
    words, example = EXAMPLES[name]
    (fault,), (call, right) = (each for each in KNOWN_FAULTS if words in each.what), example()
    try:
        is_wrong = not agree(unaided(fault.implementation, call), right)
    except (RuntimeError, TypeError, ValueError):
        is_wrong = True
    assert not is_wrong or known_fault(fault.implementation, call) is fault
    assert is_wrong or words in ("saturates", "`accuracy_level`")  # These depend on the processor.


IMAGE = noise(1, 32, 160, 160)
PLACES = np.argwhere(IMAGE > 0)
CODES = np.random.default_rng(0).integers(0, 256, (1024, 1024), np.uint8)
#: These lie just beside a listed fault, or would take the reference from seconds to hours at their size.
CONFIRMED = {
    "softmax on the last axis": lambda: call_of("Softmax", 11, [noise(2, 3, 4)], axis=2),
    "old batch norm": lambda: EXAMPLES["trains 11"][1]()[0],
    "old dequantiser": lambda: EXAMPLES["before opset 19"][1]()[0],
    "full sequences": lambda: lstm([3], activations=["Sigmoid", "Tanh", "Tanh"])[0],
    "average": lambda: call_of("AveragePool", 19, [IMAGE], kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "pyramid pool": lambda: call_of("MaxPool", 12, [IMAGE], kernel_shape=[13, 13], pads=[6] * 4),
    "convolution": lambda: call_of("Conv", 11, [IMAGE, noise(32, 32, 7, 7)], strides=[2, 2], auto_pad="SAME_LOWER"),
    "transposed": lambda: call_of("ConvTranspose", 11, [IMAGE, noise(32, 32, 4, 4), noise(32)], strides=[2, 2]),
    "depthwise transposed": lambda: call_of("ConvTranspose", 11, [IMAGE, noise(32, 1, 4, 4)], group=32),
    "deformable": lambda: call_of("DeformConv", 19, [IMAGE, noise(8, 32, 3, 3), noise(1, 18, 158, 158)]),
    "resize": lambda: call_of("Resize", 13, [IMAGE, None, None, np.int64([1, 32, 320, 320])]),
    "grid": lambda: call_of("GridSample", 20, [IMAGE, noise(1, 160, 160, 2)]),
    "regions": lambda: call_of("RoiAlign", 16, [IMAGE, floats([[0, 0, 150, 150]] * 99), np.zeros(99, np.int64)]),
    "gather": lambda: call_of("GatherND", 13, [IMAGE, PLACES]),
    "scatter": lambda: call_of("ScatterND", 18, [IMAGE, PLACES, noise(len(PLACES))]),
    "scatter elements": lambda: call_of("ScatterElements", 18, [IMAGE, IMAGE.argsort(), IMAGE], axis=-1),
    "suppression": lambda: call_of("NonMaxSuppression", 11, [noise(1, 8400, 4), noise(1, 80, 8400), np.int64([300])]),
    "integer product": lambda: call_of("MatMulInteger", 10, [CODES, CODES]),
}


@pytest.mark.parametrize("name", CONFIRMED)
def test_a_sound_operator_of_real_size_is_confirmed_cheaply(name, tmp_path):
    call = CONFIRMED[name]()
    graph, started_s = graph_of(call, tmp_path), time.thread_time()
    review, _ = graph.review(call.feed)
    assert (review.disputes, review.unconfirmed, review.replacements) == ((), (), ())
    assert time.thread_time() - started_s < 3


def test_a_disagreement_that_nothing_settles_stays_a_dispute(tmp_path):
    # The standard's own case counts what ceil_mode adds to a dilated window, and the runtimes do not.
    window = {"kernel_shape": [2], "strides": [2], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}
    call = call_of("AveragePool", 19, [noise(1, 1, 6)], **window)
    (dispute,) = graph_of(call, tmp_path).review(call.feed)[0].disputes
    assert dispute.op_type == "AveragePool"
