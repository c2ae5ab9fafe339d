"""The onnx app on CUDA, TensorRT and Intel's NPU, against stand-ins that are as strict as those."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from goldrun.data.prepare import prepare_inputs
from goldrun.runner.main import main
from goldrun.runtimes.openvino import engine as on_openvino
from goldrun.schemas.records import Batch
from tests.project import ROOT, WEIGHTS, mlp, table
from tests.stand_ins import intel_npu
from tests.stand_ins.nvidia import CUDA, TENSORRT, Gpu

X = np.random.default_rng(5).standard_normal((1, 8), np.float32)


class Deployed:
    """An app with its build, and a site for them that calls the runner in this process."""

    python, threads = None, 1

    def __init__(self, project, **app):
        context = project.context(app=app, inputs={"x": {"file": project.save("x.npy", X)}})
        self.app, self.profile, self.scratch = context.app, context.config.profile, project.folder
        self.inputs = prepare_inputs(context.input_plan, 0, project.store.cache)
        self.build = self.app.build(self.inputs)
        self.build_folder, self.inputs_folder = self.build.folder, self.inputs.folder

    def execute(self, name, command, *, files, timed):
        with contextlib.chdir(tempfile.mkdtemp(dir=self.scratch)):
            Path("request.json").write_bytes(files["request.json"])
            main()
            return Path.cwd()

    def time(self):
        return self.app.time(self, self.build, self.inputs, self.profile)

    def error(self):
        """Returns the output's relative distance from NumPy's."""
        (output,), golden = self.time()[1].tensors, mlp(X)[2]
        return np.linalg.norm(np.load(output.path) - golden) / np.linalg.norm(golden)


@pytest.fixture
def gpu(monkeypatch):
    # Set first, so that what the runner sets is undone afterwards.
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "")
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    return Gpu(monkeypatch.setattr)


@pytest.mark.parametrize(
    ("app", "env", "is_tf32"),
    [
        ({"provider": "cuda"}, None, False),
        ({"provider": "tensorrt"}, None, False),
        ({"provider": "cuda", "provider_options": {"use_tf32": True}}, None, True),
        ({"provider": "tensorrt"}, "1", True),
    ],
)
def test_fp32_is_not_tf32_unless_the_user_asks(project, gpu, monkeypatch, app, env, is_tf32):
    if env:
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", env)
    assert (Deployed(project, **app).error() > 1e-5) == is_tf32


def test_a_runtime_without_preloading_still_starts(project, gpu, monkeypatch):
    monkeypatch.delattr(onnxruntime, "preload_dlls")
    gpu.is_loaded = True
    assert Deployed(project, provider="cuda").error() < 1e-5


@pytest.mark.parametrize(
    ("provider", "option", "words"),
    [
        ("TensorrtExecutionProvider", "trt_sparsity_enable", ["False", "True"]),
        ("acl", "enable_fast_math", ["False", "True"]),
        ("cuda", "use_tf32", ["0", "1"]),
    ],
)
def test_booleans_are_spelled_as_the_provider_takes_them(project, provider, option, words):
    for value, word in zip((False, True), words, strict=True):
        site = Deployed(project, provider=provider, provider_options={option: value})
        assert site.app.runtime.engine_settings(site, site.build)["provider_options"] == {option: word}


@pytest.mark.parametrize(("precision", "low", "high"), [("fp16", 1e-5, 3e-3), ("int8", 1e-3, 0.05)])
def test_tensorrt_accepts_the_narrow_builds(project, gpu, precision, low, high):
    site = Deployed(project, provider="tensorrt", precision=precision)
    assert low < site.error() < high
    assert not site.build.emulated
    assert any("includes copying the inputs" in note for note in site.build.notes)


def test_int8_on_cuda_is_marked_as_emulated_whoever_quantised_it(project):
    ours = Deployed(project, provider="cuda", precision="int8").build
    project.write("theirs.onnx", (ours.folder / "model" / "model.onnx").read_bytes())
    for build in (ours, Deployed(project, provider="cuda", model="theirs.onnx").build):
        assert (build.emulated, "computes in float32" in build.notes[0]) == (True, True)
    assert not Deployed(project, precision="int8").build.emulated


def test_tensorrt_has_cuda_behind_it_and_builds_one_engine_for_timing_and_profiling(project, gpu):
    site = Deployed(project, provider="tensorrt", provider_options={"device_id": "1"})
    site.time()
    site.app.profile_operators(site, site.build, site.inputs, site.profile)
    assert [list(session) for session in gpu.sessions] == [[TENSORRT, CUDA]] * 2
    assert (gpu.engines_built, gpu.sessions[0][CUDA]) == (1, {"device_id": "1"})
    dumps = site.app.dump(site, site.build, site.inputs, Batch((0,)))
    assert ({raw.name for raw in dumps.tensors}, gpu.engines_built) == ({"hidden", "active", "y"}, 2)


def test_the_engine_cache_can_be_turned_off(project, gpu):
    site = Deployed(project, provider="tensorrt", provider_options={"trt_engine_cache_enable": False})
    site.time(), site.time()
    assert gpu.engines_built == 2


def test_a_retrained_model_never_gets_the_old_ones_engine(project, gpu):
    options = {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(project.folder)}
    project.model(weights=WEIGHTS | {"w2": 2 * WEIGHTS["w2"]}, name="doubled.onnx")
    models = ["model.onnx", "doubled.onnx", "model.onnx"]
    errors = [Deployed(project, provider="tensorrt", provider_options=options, model=m).error() for m in models]
    assert (errors, gpu.engines_built) == (pytest.approx([0, 1, 0], abs=1e-5), 2)


def with_gpu(project, code=""):
    """Returns a device whose Python starts the stand-in, and then runs `code`."""
    project.write("gpu/sitecustomize.py", f"from tests.stand_ins.nvidia import *\ngpu = Gpu()\n{code}")
    env = {"PYTHONPATH": os.pathsep.join([str(project.folder / "gpu"), str(ROOT)]), "PYTHONUNBUFFERED": ""}
    return {"gpu": {"kind": "local", "python": sys.executable, "env": env}}


@pytest.mark.slow
def test_a_whole_run_on_nvidia_passes_and_shows_no_launch_times(served):
    random = np.random.default_rng(0)
    served.model(
        "g (float[1, 4, 8, 8] x) => (float[1, 4, 4, 4] y) { a = Conv(x, w, b) r = Relu(a) y = Conv(r, v) }",
        {name: random.standard_normal(4 if name == "b" else (4, 4, 3, 3), np.float32) for name in "wvb"},
    )
    app = {"provider": "tensorrt"}
    run = served.run(dims={}, app=app, devices=with_gpu(served), sweep={"app.precision": ["fp32", "int8"]})
    assert run.passed, [case.reason for case in run.cases]
    for row in table(run, "cases"):
        (operator,) = table(run, "ops", case_id=row["case_id"], level="op")
        assert (operator["name"], operator["time"], row["cpu_fallback"]) == ("all operators", 1, [])
        assert row["coverage"] == 1
        assert any("--enable_cuda_profiling" in note for note in row["notes"])


def test_the_reason_that_an_older_runtime_prints_as_it_falls_back_comes_before_the_refusal(served):
    code = "onnxruntime.preload_dlls = lambda: print('EP Error: no libcudnn')"
    reason = served.run(app={"provider": "cuda"}, devices=with_gpu(served, code)).cases[0].reason
    assert reason.index("no libcudnn") < reason.index("the lines above say why")


@pytest.mark.parametrize(
    ("device", "declared", "computed"),
    [
        ("npu", "fp32", "fp16"),
        ("npu", "fp16", "fp16"),
        ("npu", "bf16", "fp16"),
        ("npu", "int8", "int8"),
        ("auto:npu", "fp32", "fp16"),
        ("other", "fp16", "fp16"),
    ],
)
def test_a_device_that_hides_its_compiled_graph_is_known_to_compute_in_fp16(
    project, monkeypatch, device, declared, computed
):
    monkeypatch.setattr(on_openvino.openvino, "Core", intel_npu.Core)
    site = Deployed(project, runtime="openvino", provider=device, precision=declared)
    build = site.build.computed_in(site.time()[0].precision)
    assert (build.effective_precision, build.gate_precision) == (computed, "fp32" if declared == "fp32" else computed)
    if declared == "fp32":  # Only a config that names no precision follows the device.
        unasked = Deployed(project, runtime="openvino", provider=device)
        assert unasked.build.computed_in(unasked.time()[0].precision).gate_precision == computed
