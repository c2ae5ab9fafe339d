"""What only LiteRT has: ready files, and a converter that needs an environment. The contract suite has the rest."""

import importlib.util

import numpy as np
import pytest

from goldrun.runtimes.interpreters import find_python
from tests.project import table
from tests.runtimes.toolchains import SUBJECTS, Subject, images, write_onnx, write_pytorch

_random = np.random.default_rng(0)
KERNEL, BIAS = _random.standard_normal((4, 3, 1, 1), np.float32), _random.standard_normal(4, np.float32)
IMAGE = _random.uniform(-1, 1, (1, 3, 5, 6)).astype(np.float32)
MODEL = "net (float[1, 3, 5, 6] x) => (float[1, 4, 5, 6] y) { c = Conv(x, w, b) y = Sin(c) }"


def write_tflite(project, factor=1, step=None, *, open_batch=False):
    """Writes MODEL with the channels last and names of its own. With a `step`, its input is int8."""
    Subject("tflite", (), ("ai_edge_litert",)).require()
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools.flatbuffer_utils import write_model

    def made(kind, **fields):
        (thing := getattr(schema, f"{kind}T")()).__dict__.update(fields)
        return thing

    def tensor(name, shape, buffer=0, **more):
        more |= {"shapeSignature": [-1, *shape[1:]]} if open_batch and not buffer else {}
        return made("Tensor", name=name, shape=list(shape), buffer=buffer, **more)

    weights = [np.ascontiguousarray(KERNEL.transpose(0, 2, 3, 1) * np.float32(factor)), BIAS]
    tensors = [tensor("image", (1, 5, 6, 3)), tensor("w", weights[0].shape, 1), tensor("b", (4,), 2)]
    tensors += [tensor("mixed", (1, 5, 6, 4)), tensor("wave", (1, 5, 6, 4))]
    options = made("Conv2DOptions", strideW=1, strideH=1)
    convolution = {"builtinOptionsType": schema.BuiltinOptions.Conv2DOptions, "builtinOptions": options}
    operators = [
        made("Operator", opcodeIndex=0, inputs=[0, 1, 2], outputs=[3], **convolution),
        made("Operator", opcodeIndex=1, inputs=[3], outputs=[4]),
    ]
    if step:
        scale = made("QuantizationParameters", scale=[step], zeroPoint=[3])
        tensors.append(tensor("codes", (1, 5, 6, 3), type=schema.TensorType.INT8, quantization=scale))
        operators.insert(0, made("Operator", opcodeIndex=2, inputs=[5], outputs=[0]))
    codes = [getattr(schema.BuiltinOperator, name) for name in ("CONV_2D", "SIN", "DEQUANTIZE")]
    model = made(
        "Model",
        version=3,
        operatorCodes=[made("OperatorCode", builtinCode=x, deprecatedBuiltinCode=x, version=1) for x in codes],
        subgraphs=[made("SubGraph", tensors=tensors, inputs=[5 if step else 0], outputs=[4], operators=operators)],
        buffers=[made("Buffer"), *(made("Buffer", data=each.reshape(-1).view(np.uint8)) for each in weights)],
    )
    write_model(model, str(project.folder / (name := f"net-{factor}-{step}.tflite")))
    return {"kind": "tflite", "model": name}


def test_a_ready_file_is_held_against_an_onnx_model_with_other_names_and_axes(served):
    served.model(MODEL, {"w": KERNEL, "b": BIAS})
    sound = write_tflite(served)
    apps = [sound, sound | {"precision": "fp16"}, write_tflite(served, step=0.008), write_tflite(served, factor=1.1)]
    run = served.run(
        app=sound,
        sweep={"app": apps},
        golden={"model": "model.onnx"},
        inputs={"x": {"file": served.save("x.npy", IMAGE)}},
        profile={"operator_runs": 1},
    )
    assert [case.status for case in run.cases] == ["passed"] * 3 + ["failed"], [case.reason for case in run.cases]
    assert [case.build.precision for case in run.cases] == ["fp32", "fp16", "int8", "fp32"]
    exact, half, coded, _ = (case.verdict.output_distance for case in run.cases)
    assert exact < 1e-6 < 1e-4 < half < coded < 2e-2
    assert any("Conv" in each.op_type or "Fully" in each.op_type for each in run.cases[0].operators.operators)


def test_a_ready_file_with_an_open_batch_is_profiled_at_the_samples_size(served):
    served.model(MODEL.replace("[1,", "[N,"), {"w": KERNEL, "b": BIAS})
    keys = {"golden": {"model": "model.onnx"}, "dims": {"N": 2}, "profile": {"operator_runs": 1}}
    (case,) = served.run(app=write_tflite(served, open_batch=True), **keys).cases
    assert (case.status, len(case.operators.operators) > 1) == ("passed", True), case.reason


def test_a_ready_file_dumps_its_tensors_under_their_own_names(served):
    image = IMAGE.transpose(0, 2, 3, 1)
    mixed = image @ KERNEL[:, :, 0, 0].T + BIAS
    served.save("goldens/mixed.npy", mixed)
    served.save("goldens/wave.npy", np.sin(mixed))
    inputs = {"image": {"file": served.save("x.npy", image)}}
    run = served.run(app=write_tflite(served), golden={"path": "goldens"}, inputs=inputs)
    assert run.cases[0].status == "passed", run.cases[0].reason
    assert {(row["tensor"], row["op_type"], row["status"]) for row in table(run, "tensors")} == {
        ("mixed", "CONV_2D", "passed"),
        ("wave", "SIN", "passed"),
    }


SOURCE = """import numpy, torch
def build():
    class Net(torch.nn.Module):
        def forward(self, x):
            return torch.sin(torch.conv2d(x, *map(torch.from_numpy, numpy.load(__file__[:-2] + "npz").values())))
    return Net()
"""


@pytest.mark.parametrize("golden", ["torch", "approved"])
def test_a_ready_file_is_held_against_a_pytorch_source_or_an_approved_run(served, golden):
    keys = {
        "golden": {"kind": golden},
        "inputs": {"image": {"file": served.save("x.npy", IMAGE.transpose(0, 2, 3, 1))}},
    }
    if golden == "torch":
        pytest.importorskip("onnxscript")
        np.savez(served.write("net.py", SOURCE).with_suffix(".npz"), KERNEL, BIAS)
        keys = {
            "golden": {"kind": "torch", "model": "net:build"},
            "inputs": {"x": {"file": served.save("x.npy", IMAGE)}},
        }
    else:
        served.run(app=write_tflite(served), **keys)
        assert served.call("approve", "latest", "--reason", "first", "--store", served.store.root).exit_code == 0
    cases = [served.run(app=write_tflite(served, factor), **keys).cases[0] for factor in (1, 1.1)]
    assert [case.status for case in cases] == ["passed", "failed"], [case.reason for case in cases]


def test_mistakes_in_a_ready_file_s_config_are_explained(project):
    app, golden = write_tflite(project), {"kind": "approved"}
    assert "a tflite app has no model to take goldens from" in project.mistake(app=app)
    assert "the file is fp32" in project.mistake(app=app | {"precision": "int8"}, golden=golden)
    project.write("cut.tflite", (project.folder / app["model"]).read_bytes()[:100])
    assert "LiteRT cannot read" in project.mistake(app=app | {"model": "cut.tflite"}, golden=golden)
    assert "is not a LiteRT" in project.mistake(app=app | {"model": str(project.model())}, golden=golden)


@pytest.fixture
def from_onnx():
    SUBJECTS["litert"].require()
    if not find_python((3, 12)):
        pytest.skip("onnx2tf needs Python 3.12")
    return {"runtime": "litert", "packages": ["onnx2tf==2.6.9"]}


def test_the_approximations_of_xnnpack_in_float16_are_no_fault(served, from_onnx):
    served.model("g (float[64, 50] x) => (float[64, 50] y) { h = Sigmoid(x) y = Softmax(h) }")
    run = served.run(app=from_onnx | {"precision": "fp16"})
    assert (run.cases[0].status, run.cases[0].culprits) == ("passed", ()), run.cases[0].reason
    assert table(run, "tensors", tensor="h")[0]["local_error"] > 2**-11, "it is more than one rounding"


def test_an_onnx_model_is_converted_by_onnx2tf_and_its_fault_is_named(served, from_onnx):
    app = from_onnx | write_onnx(served, "wrong", 1.2)
    (case,) = served.run(app=app, golden=write_onnx(served, "right"), inputs=images(served)).cases
    assert [(each.operator, each.kind) for each in case.culprits] == [("conv2", "scale")], case.reason
    assert (case.verdict.coverage, case.timing.runtime["runtime"]) == (1, "litert")


def test_an_onnx_model_gets_the_line_that_installs_its_own_converter(project):
    assert "add `packages: [onnx2tf==" in project.mistake(app={"runtime": "litert"})
    app = {"runtime": "litert", "packages": ["litert-torch"]}
    assert "app.packages: litert-torch cannot convert an ONNX model" in project.mistake(app=app)


@pytest.mark.skipif(bool(importlib.util.find_spec("litert_torch")), reason="the converter is installed")
def test_a_missing_converter_gets_the_line_that_installs_it(project):
    Subject("litert", (), ("torch", "onnxscript")).require()
    app = write_pytorch(project, "net") | {"runtime": "litert"}
    assert "packages: [litert-torch==" in project.mistake(app=app, inputs={"x": "float32 [1, 3, 8, 8]"})
