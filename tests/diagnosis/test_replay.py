"""The device here is NumPy, with faults written into its arithmetic."""

import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest

from goldrun.diagnosis.allowance import Allowances
from goldrun.diagnosis.replay import Observation, Replay
from goldrun.diagnosis.sample import SampleDiagnosis
from goldrun.models.network import Network
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.schemas.tensors import Quantisation
from goldrun.tensors.operand import Operand
from tests.project import make_model

RANDOM = np.random.default_rng(3)
X, W1, W2, B = (RANDOM.standard_normal(shape, np.float32) for shape in ((20, 24), (24, 32), (32, 16), 32))
NET = """net (float[20, 24] x) => (float[20, 16] y) {
    [dense] a = Gemm(x, w1, b)
    [relu] r = Relu(a)
    [mix] m = MatMul(r, w2)
    [sine] y = Sin(m)
}"""


def narrowed(dtype):
    return lambda values: values.astype(dtype).astype(np.float32)


def device(rounded=lambda values: values, **faults):
    """Each tensor of the network, with `faults` applied to those that they name."""
    steps = {
        "a": lambda t: rounded(X) @ rounded(W1) + rounded(B),
        "r": lambda t: np.maximum(t["a"], 0),
        "m": lambda t: t["r"] @ rounded(W2),
        "y": lambda t: np.sin(t["m"]),
    }
    tensors = {}
    for name, step in steps.items():
        tensors[name] = rounded(faults.get(name, lambda values: values)(step(tensors)).astype(np.float32))
    return tensors


@pytest.fixture
def diagnose(tmp_path):
    def run(dumps, precision="fp32", text=NET, inputs=None, weights=None, budget=1 << 20, **saving):
        weights = weights or {"w1": W1, "w2": W2, "b": B}
        onnx.save(make_model(text, weights), tmp_path / "model.onnx", **saving)
        inputs = {name: Operand(values) for name, values in (inputs or {"x": X}).items()}
        dumps = {name: each if isinstance(each, Operand) else Operand(each) for name, each in dumps.items()}
        replay = Replay(
            Network(OnnxGraph(tmp_path / "model.onnx")), Observation(inputs, dumps, {}, lambda name: None), budget
        )
        return SampleDiagnosis(Allowances(replay, precision, 8)).run()

    return run


def verdicts(findings):
    return {name: each.diagnosis for name, each in findings.items() if each.diagnosis}


def changed(index, value):
    def change(values):
        values = values.copy()
        values[index] = value(values[index]) if callable(value) else value
        return values

    return change


ROUNDINGS = {"fp32": lambda values: values, "fp16": narrowed(np.float16), "bf16": narrowed(ml_dtypes.bfloat16)}


@pytest.mark.parametrize("precision", ROUNDINGS)
@pytest.mark.parametrize(
    ("fault", "kind", "evidence"),
    [
        (None, None, None),
        (lambda a: a * 1.25, "scale", "1.25 times"),
        (lambda a: (a - B) * 0.5 + B, "scale", "weights were 0.5 times"),
        (lambda a: a - 0.5, "offset", "off by -0.5"),
        (lambda a: a.T.reshape(a.shape), "layout", "transposed by (1, 0)"),
        (lambda a: a[:, [1, 0, *range(2, 32)]], "layout", "axis 1 are swapped: 0 holds 1, 1 holds 0"),
        (changed(np.s_[:, 7], lambda column: column * 3), "channel", "index 7 of axis 1"),
        (changed(np.s_[17:], 0), "tail", "the last 96 of 640 values are 0"),
        (changed(np.s_[:, 29:], 0), "tail", "the last 3 of 32 along axis 1"),
        (lambda a: a.clip(-6, 6), "saturation", "stop at"),
        (changed((2, 3), np.nan), "nan", "first nan at [2, 3]"),
        (lambda a: a + np.random.default_rng(0).standard_normal(a.shape), "unexplained", "no scale"),
    ],
)
def test_each_kind_is_named_with_its_evidence_and_the_rest_inherit(diagnose, precision, fault, kind, evidence):
    findings = diagnose(device(ROUNDINGS[precision], **{"a": fault} if fault else {}), precision)
    assert verdicts(findings) == ({"a": kind, **dict.fromkeys("rmy", "inherited")} if kind else {})
    assert [name for name, each in findings.items() if each.culprit] == ["a"] * bool(kind)
    assert not kind or evidence in findings["a"].evidence


def test_the_local_error_is_the_pieces_own_and_two_faults_are_both_found(diagnose):
    findings = diagnose(device(a=lambda a: a * 2, m=lambda m: m * 1.001))
    assert verdicts(findings) == {"a": "scale", "r": "inherited", "m": "scale", "y": "inherited"}
    assert [findings[name].local_error for name in "arm"] == pytest.approx([1, 0, 1e-3], rel=1e-3)


@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "TF32"), (ml_dtypes.bfloat16, "bf16")])
def test_lower_precision_than_declared(diagnose, dtype, name):
    low = narrowed(dtype)
    findings = diagnose(device(a=lambda _: low(X) @ low(W1) + B))
    assert (findings["a"].diagnosis, f"computing in {name}, not fp32" in findings["a"].evidence) == ("precision", True)


def test_a_fault_is_traced_to_its_operator_inside_a_fused_group(diagnose):
    tensors = device(a=lambda a: a + 0.3)
    findings = diagnose({name: tensors[name] for name in "my"})
    assert (findings["m"].operator.name, findings["m"].diagnosis, findings["m"].piece.inputs) == (
        "dense",
        "offset",
        ("x",),
    )


def test_a_fused_activation_counts_as_part_of_its_producer(diagnose):
    text = "g (float[20, 24] x) => (float[20, 24] r) { [add] s = Add(x, w)\n [relu] r = Relu(s) }"
    findings = diagnose({"r": (X + 1).clip(0, 2)}, "fp32", text, weights={"w": np.ones(24, np.float32)})
    assert (findings["r"].operator.name, findings["r"].diagnosis) == ("add", "saturation")


def test_each_operator_has_its_own_allowance(diagnose):
    """The same error is a fault in a sum of positive values, and ordinary rounding where they cancel."""
    text = "g (float[20, 24] x) => (float[20, 24] s, float[20, 24] d) { s = Add(x, w)\n d = Sub(x, w) }"
    x, half = np.abs(X) + 1, ROUNDINGS["fp16"]
    w = x * np.float32(0.99)
    dumps = {"s": half((x + w) * (1 + 0.01 * np.sign(X))), "d": half(half(x) - half(w))}
    findings = diagnose(dumps, "fp16", text, {"x": x}, {"w": w})
    assert findings["d"].local_error > findings["s"].local_error > 0.009
    assert (findings["s"].culprit, findings["d"].culprit) == (True, False)


def test_int8_is_allowed_its_step_and_its_weights_rounding(diagnose):
    steps = np.abs(W1).max(axis=0) / 127
    step = np.ptp(X) / 255

    def quantised(gain):
        a = np.rint(X / step) * step @ (np.rint(W1 / steps) * steps) + B
        return {"r": Operand(np.rint(np.maximum(gain * a, 0) / 0.1).astype(np.uint8), Quantisation((0.1,)))}

    assert verdicts(diagnose(quantised(1), "int8")) == {}
    assert verdicts(diagnose(quantised(1.05), "int8")) == {"r": "scale"}


@pytest.mark.parametrize("copy", [narrowed(ml_dtypes.bfloat16), lambda values: values * 0], ids=["rounded", "wrong"])
def test_a_dump_that_its_reader_contradicts_is_marked_not_blamed(diagnose, copy):
    tensors = device()
    findings = diagnose(tensors | {"r": copy(tensors["r"])})
    assert verdicts(findings) == {"r": "dump_contradicted"}
    assert not any(each.culprit for each in findings.values())


def test_a_rounded_copy_that_is_within_its_allowance_does_not_incriminate_its_reader(diagnose):
    half = ROUNDINGS["fp16"]
    tensors = device(half)
    wide = tensors["r"] @ half(W2)
    findings = diagnose(tensors | {"y": half(np.sin(wide))}, "fp16")
    assert verdicts(findings) == {"m": "dump_contradicted"}
    assert verdicts(diagnose(tensors | {"y": tensors["y"] + np.float32(0.01)}, "fp16")) == {"y": "offset"}


@pytest.mark.parametrize("gain", [1, 1.1])
def test_a_loop_is_one_piece_with_its_captured_inputs(diagnose, gain):
    text = """g (float[20, 24] x) => (float[20, 24] y) {
        r = Relu(x)
        [repeat] y = Loop(n, , x) <body = b (int64 i, bool c, float[20, 24] v) => (bool k, float[20, 24] u) {
            k = Identity(c)
            u = Add(v, r)
        }>
    }"""
    half = ROUNDINGS["fp16"]
    r, y = half(np.maximum(X, 0)), half(X)
    for _ in range(50):
        y = half(y + r)
    findings = diagnose({"r": r, "y": half(y * gain)}, "fp16", text, weights={"n": np.int64(50)})
    assert (set(findings["y"].piece.inputs), findings["y"].culprit) == ({"x", "r"}, gain != 1)


def test_random_numbers_and_unusable_indices_are_told_and_not_blamed(diagnose):
    text = """g (float[20, 24] x) => (float[20, 24] y, float[20, 24] z) {
        y = RandomNormalLike(x)
        i = ArgMax<axis = 1, keepdims = 0>(w)
        z = Gather(x, i)
    }"""
    findings = diagnose({"y": X, "i": np.full(20, 99), "z": X}, text=text, weights={"w": X[:, :20]})
    assert [(findings[name].diagnosis, findings[name].culprit) for name in "yz"] == [
        ("random", False),
        ("inherited", False),
    ]
    assert findings["i"].culprit


def test_external_weights_are_read_within_the_budget(diagnose):
    layers = "\n".join(f"t{n + 1} = MatMul(t{n}, w{n})" for n in range(40))
    weights = {f"w{n}": np.eye(256, dtype=np.float32) for n in range(40)}
    x = np.ones((1, 256), np.float32)
    text = f"g (float[1, 256] t0) => (float[1, 256] t40) {{ {layers} }}"
    peaks = []
    for budget in (1 << 20, 1 << 30):
        original = SampleDiagnosis.run

        def measured(self, original=original):
            tracemalloc.start()
            try:
                return original(self)
            finally:
                peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
                tracemalloc.stop()

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(SampleDiagnosis, "run", measured)
            findings = diagnose(
                {"t20": x, "t40": x}, "fp32", text, {"t0": x}, weights, budget, save_as_external_data=True
            )
        assert [each.local_error for each in findings.values()] == [0, 0]
    assert peaks[0] < 3 < 10 < peaks[1]


@pytest.mark.parametrize(
    ("kept", "precision", "is_culprit"), [(59, "fp16", False), (59, "fp32", True), (50, "fp16", True)]
)
def test_a_narrow_precision_excuses_a_box_at_a_threshold_and_not_many(diagnose, kept, precision, is_culprit):
    text = "g (float[1, 60, 4] boxes, float[1, 1, 60] x) => (int64[N, 3] y) { y = NonMaxSuppression(boxes, x, most) }"
    corners = np.arange(60, dtype=np.float32)[None, :, None] * 2 + np.float32([0, 0, 1, 1])
    inputs = {"boxes": corners, "x": np.linspace(1, 0.1, 60, dtype=np.float32)[None, None]}
    rows = np.array([[0, 0, index] for index in range(kept)])
    assert diagnose({"y": rows}, precision, text, inputs, {"most": np.array([99])})["y"].culprit == is_culprit
