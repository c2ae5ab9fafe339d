"""The onnx app on OpenVINO, on other providers and on remote devices."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from goldrun.data.prepare import prepare_inputs
from goldrun.runner.main import main
from goldrun.runtimes.onnxruntime import engine as on_onnxruntime
from goldrun.schemas.records import Batch
from tests.project import WEIGHTS, artifact, mlp, table

X = np.random.default_rng(5).standard_normal((4, 1, 8), np.float32)


@pytest.mark.slow
def test_both_runtimes_here_and_over_ssh(served, sshd):
    run = served.run(
        devices={"here": {"kind": "local", "threads": 1}, "board": sshd.device(python=sys.executable)},
        sweep={"app.runtime": ["onnxruntime", "openvino"]},
        inputs={"x": {"file": served.save("x.npy", X)}},
        profile={"operator_runs": 2},
    )
    assert run.passed
    for index, row in enumerate(table(run, "cases")):
        assert json.loads(row["runtime"])["runtime"] == json.loads(row["params"])["app.runtime"]
        assert (row["coverage"], "cpu" in json.loads(row["hardware"])) == (1, True)
        assert artifact(run, "dumps", "active", index) == pytest.approx(mlp(X[0])[1], rel=1e-4, abs=1e-6)
        assert table(run, "ops", case_id=row["case_id"], level="op")


@pytest.mark.slow
def test_openvino_is_gated_by_the_precision_that_it_really_used(served):
    run = served.run(
        app={"runtime": "openvino"},
        sweep={"app.precision": ["fp16", "bf16", "int8"]},
        inputs={"x": {"file": served.save("x.npy", X)}},
    )
    assert run.passed
    for row in table(run, "cases"):
        # Which it takes depends on the processor. The size of the error tells.
        low, high = {"fp32": (0, 1e-5), "fp16": (1e-5, 3e-3), "bf16": (1e-3, 5e-2), "int8": (1e-3, 0.1)}[
            row["effective_precision"]
        ]
        assert low <= row["output_distance"] < high
        assert any("is gated as" in note for note in row["notes"]) == (row["precision"] != row["effective_precision"])
    served.model(weights=WEIGHTS | {"w2": WEIGHTS["w2"] * np.float32(1.002)}, name="off.onnx")
    options = {"INFERENCE_PRECISION_HINT": "f32"}
    app = {"runtime": "openvino", "precision": "fp16", "provider_options": options, "model": "off.onnx"}
    assert "above the limit of 0.0001" in served.run(app=app, golden={"model": "model.onnx"}).cases[0].reason


def test_the_runner_keeps_openvinos_telemetry_from_being_imported():
    code = """
import sys, goldrun.runtimes.openvino.engine
from openvino.tools.ovc import telemetry_utils
print(telemetry_utils.tm.__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip().endswith("telemetry_stub")


@pytest.mark.parametrize(
    ("app", "reason"),
    [
        ({"provider": "azure"}, "took none of the model's nodes"),
        ({"runtime": "openvino", "provider": "npu"}, "finds no NPU"),
    ],
)
def test_a_model_that_would_run_on_the_cpu_instead_is_an_error(served, app, reason):
    run = served.run(app=app)
    assert (run.exit_code, reason in run.cases[0].reason) == (3, True), run.cases[0].reason


def test_another_provider_gets_a_real_float16_graph(project):
    context = project.context(app={"provider": "cuda", "precision": "fp16"})
    build = context.app.build(prepare_inputs(context.input_plan, 0, project.store.cache))
    path = build.folder / "model" / "model.onnx"
    assert {tensor.data_type for tensor in onnx.load(path).graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert onnxruntime.InferenceSession(path).run(None, {"x": X[0]})[0] == pytest.approx(mlp(X[0])[2], abs=0.05)
    assert not build.emulated


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_tensors_that_cannot_be_dumped_are_listed_and_the_rest_go_on(served, runtime):
    served.model(
        """g (float[N, 4] x, bool c) => (float[N, 4] y) {
            a = Relu(x)
            s = SequenceConstruct(a, x)
            zero = Constant<value = int64 {0}>()
            b = SequenceAt(s, zero)
            y = If(c) <then_branch = t () => (float[N, 4] p) { p = Neg(b) },
                       else_branch = e () => (float[N, 4] q) { q = Abs(b) }>
        }"""
    )
    run = served.run(app={"runtime": runtime}, inputs={"c": {"value": 1}})
    rows = {row["tensor"]: (row["status"], row["reason"]) for row in table(run, "tensors")}
    assert run.passed, run.cases[0].reason
    assert [rows[name][0] for name in "bspy"] == ["passed", "not_dumped", "passed", "passed"]
    assert "q" not in rows


def test_a_tensor_that_breaks_the_runtime_when_dumped_is_found_by_halving(project, monkeypatch):
    class Fragile(on_onnxruntime.Engine):
        def load(self, extra):
            if "hidden" in extra:
                raise RuntimeError("no kernel for that")
            super().load(extra)

    class InThisProcess:
        python, threads = None, 1

        def execute(self, name, command, *, files, timed):
            Path("request.json").write_bytes(files["request.json"])
            main()
            return project.folder

    monkeypatch.setattr(on_onnxruntime, "Engine", Fragile)
    monkeypatch.chdir(project.folder)
    context, site = project.context(), InThisProcess()
    inputs = prepare_inputs(context.input_plan, 0, project.store.cache)
    build = context.app.build(inputs)
    site.build_folder, site.inputs_folder = build.folder, inputs.folder
    dumps = context.app.dump(site, build, inputs, Batch((0,)))
    assert dumps.skipped == {"hidden": "the runtime fails when it is dumped: no kernel for that"}
    _, active, y = mlp(np.load(inputs.folder / "0" / "x.npy"))
    assert {raw.name: np.load(raw.path) for raw in dumps.tensors} == {
        "y": pytest.approx(y, 1e-4),
        "active": pytest.approx(active, 1e-4),
    }
