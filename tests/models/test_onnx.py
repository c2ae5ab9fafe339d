"""Builds of the onnx app, run for real and checked against NumPy."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.project import WEIGHTS, artifact, make_model, mlp, table

RMS_NORM = """g (float[1, 8] x) => (float[1, 8] y) {
    [square] squares = Mul(x, x)
    [mean] mean = ReduceMean<axes = [1]>(squares)
    [root] root = Sqrt(mean)
    [divide] y = Div(x, root)
}"""


def given(project, x):
    return {"x": {"file": project.save("x.npy", x)}}


@pytest.mark.parametrize("form", ["product", "fusable", "float16"])
def test_fp16_overflows_as_on_an_npu(served, form):
    text, weights, dtype = RMS_NORM, {}, np.float32
    if form == "fusable":  # The pattern that ONNX Runtime turns into one float32 operator.
        text = text.replace("Mul(x, x)", "Pow(x, two)").replace(
            "root = Sqrt(mean)", "safe = Add(mean, tiny) root = Sqrt(safe)"
        )
        text = text.replace("y = Div(x, root)", "unit = Div(x, root) y = Mul(unit, gain)")
        weights = {"two": np.float32(2), "tiny": np.float32(1e-5), "gain": np.ones(8, np.float32)}
    elif form == "float16":
        text, dtype = text.replace("float[", "float16["), np.float16
    served.model(text, weights)
    x = np.array([[300, -300] * 4], dtype)
    run = served.run(inputs=given(served, x), sweep={"app.precision": ["fp32", "fp16"]})
    assert [case.status for case in run.cases] == ["passed", "failed"]
    assert artifact(run, "outputs", "y", case=0) == pytest.approx(np.sign(x))
    assert not artifact(run, "outputs", "y", case=1).any()
    assert np.isinf(artifact(run, "dumps", "squares", case=1)).all()
    rows = [(row["effective_precision"], row["precision_emulated"]) for row in table(run, "cases")]
    assert rows == [("fp32", False), ("fp16", True)]


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_inputs_weights_and_every_result_are_rounded_inside_branches_too(served, precision, dtype):
    served.model(
        """g (float[64] x) => (float[64] y) {
            third = Constant<value_float = 0.3333>()
            a = Mul(x, third)
            y = If(yes) <then_branch = t () => (float[64] c) { b = Add(a, w) c = Mul(b, x) },
                         else_branch = e () => (float[64] d) { d = Neg(a) }>
        }""",
        {"w": np.float32(1.2345), "yes": np.array(True)},
    )
    x = np.random.default_rng(0).standard_normal(64, np.float32)
    run = served.run(app={"precision": precision}, inputs=given(served, x))

    def rounded(value):
        return np.asarray(value, np.float32).astype(dtype).astype(np.float32)

    a = rounded(rounded(x) * rounded(0.3333))
    assert np.array_equal(artifact(run, "dumps", "a"), a)
    assert np.array_equal(artifact(run, "outputs", "y"), rounded(rounded(a + rounded(1.2345)) * rounded(x)))
    assert {row["dtype"] for row in table(run, "tensors", status="passed")} == {np.dtype(dtype).name}


def test_fp16_leaves_shapes_exact_and_masks_finite_and_follows_the_runtimes_own_operators(served):
    served.model(
        """g (float[2049] x) => (float[2049] y) {
            size = Shape(x)
            real = Cast<to = 1>(size)
            whole = Cast<to = 7>(real)
            same = Reshape(x, whole)
            zero = Sub(same, x)
            mask = Mul(zero, lowest)
            soft = com.microsoft.Gelu(x)
            y = Add(soft, mask)
        }""",
        {"lowest": np.finfo(np.float32).min},
    )
    run = served.run(app={"precision": "fp16"})
    assert run.passed, run.cases[0].reason
    assert artifact(run, "dumps", "soft").dtype == np.float16
    assert any("clamped to it: lowest" in note for note in run.cases[0].notes)


@pytest.mark.slow
@pytest.mark.parametrize("opset", [11, 17])
def test_int8_is_per_channel_calibrated_on_the_inputs_and_compared_dequantised(served, opset):
    served.model(opset=opset)
    x = np.random.default_rng(1).standard_normal((6, 1, 8), np.float32)
    run = served.run(app={"precision": "int8"}, inputs=given(served, x))
    assert run.passed, run.cases[0].reason
    built = onnx.load(run.cases[0].build.folder / "model" / "model.onnx")
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in built.graph.initializer}
    assert constants["w2_scale"] == pytest.approx(np.abs(WEIGHTS["w2"]).max(axis=0) / 127)
    assert constants["active_scale"] == pytest.approx(mlp(x)[1].max() / 255)
    rows = {row["tensor"]: row for row in table(run, "tensors", sample=0)}
    assert (rows["hidden"]["status"], rows["active"]["dtype"]) == ("not_dumped", "uint8")
    dequantised = artifact(run, "dumps", "active") * constants["active_scale"]
    assert rows["active"]["max_absolute_error"] == pytest.approx(np.abs(dequantised - mlp(x[0])[1]).max(), rel=1e-3)

    again = served.run(app={"precision": "int8"}, inputs=given(served, 2 * x))
    assert not again.cases[0].build.cached


def test_a_model_in_qlinear_form_runs_as_it_is_and_pairs_with_its_float_original(served):
    from onnxruntime import quantization

    x = np.random.default_rng(1).standard_normal((1, 8), np.float32)

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": x}])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(
        served.model(), served.folder / "q.onnx", Reader(), quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8, weight_type=quantization.QuantType.QUInt8,
    )  # fmt: skip
    run = served.run(app={"model": "q.onnx"}, golden={"model": "model.onnx"}, inputs=given(served, x))
    assert (run.passed, run.cases[0].build.precision) == (True, "int8")
    assert table(run, "tensors", tensor="active")[0]["status"] == "passed"
    assert "already quantised" in served.mistake(app={"model": "q.onnx", "precision": "fp16"})


@pytest.mark.slow
def test_external_weights_travel_and_count_in_the_hash(served):
    served.model(name="original.onnx")
    served.model(save_as_external_data=True, location="weights.bin", size_threshold=0)
    keys = {"golden": {"model": "original.onnx"}, "profile": {"dump_samples": 1}}
    first = served.run(sweep={"app.precision": ["fp32", "fp16", "int8"]}, **keys)
    assert first.passed, [case.reason for case in first.cases]
    weights = served.folder / "weights.bin"
    (2 * np.fromfile(weights, np.float32)).tofile(weights)
    second = served.run(**keys)
    assert second.exit_code == 1
    assert second.cases[0].build.model_digest != first.cases[0].build.model_digest
    weights.unlink()
    assert "needs the weight file 'weights.bin'" in served.mistake()


def test_awkward_names_and_types_go_through_every_stage(served):
    model = make_model(
        """g (float[4] x) => (float[4] y) {
            a = Neg(x)  b = Abs(a)  c = Sqrt(b)  d = Exp(c)
            list = SequenceConstruct(d)  y = SequenceAt(list, first)
        }""",
        {"first": np.array(0)},
    )
    names = {"x": "in/put:0", "a": "a/b", "b": "a_b", "c": "../卷积", "d": "n" * 400, "y": "[bold]'$(y)"}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    model.graph.input[0].name, model.graph.output[0].name = names["x"], names["y"]
    onnx.save(model, served.folder / "model.onnx")
    rows = {row["tensor"]: row for row in table(served.run(), "tensors")}
    assert {rows[names[key]]["status"] for key in "abcdy"} == {"passed"}
    assert "cannot be dumped" in rows["list"]["reason"]


def test_an_absent_provider_is_an_error_not_a_run_on_the_cpu(served):
    run = served.run(app={"provider": "tensorrt"})
    assert (run.exit_code, run.cases[0].status) == (3, "error")
    assert "'tensorrt' is not in this device's onnxruntime" in run.cases[0].reason
    assert table(run, "cases")[0]["latency_p50_ms"] is None
