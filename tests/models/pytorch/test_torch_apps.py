"""A `torch` app, from a user's folder to its verdict."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import yaml

import goldrun
from tests.models.pytorch.nets import NET, built, torch
from tests.project import QUICK, artifact, table

APP, INPUTS = {"kind": "torch", "model": "net:build"}, {"x": "float32 [1, 3, 16]"}


def test_a_function_passes_on_each_runtime_with_eager_goldens_for_samples_of_any_length(served):
    served.write("net.py", NET + "print('chatter')\n")
    random = np.random.default_rng(0)
    samples = [random.standard_normal((1, length, 16), np.float32) for length in (1, 7, 4)]
    for number, sample in enumerate(samples):
        served.save(f"x/{number}.npy", sample)
    inputs = {"x": {"file": "x"}, "gain": {"value": 2, "shape": [1]}}
    sweep, profile = {"app.runtime": ["onnxruntime", "openvino"]}, {"dump_samples": 2, "operator_runs": 1}
    run = served.run(app=APP, inputs=inputs, sweep=sweep, profile=profile)
    assert [(case.status, case.culprits, case.verdict.coverage) for case in run.cases] == [("passed", (), 1)] * 2
    assert not any("against its source" in each for each in run.cases[0].not_checked)
    for number, sample in enumerate(samples):
        expected = built()(torch.from_numpy(sample), gain=2)["scores"].detach()
        np.testing.assert_allclose(artifact(run, "outputs", "scores", 1, number), expected, atol=1e-5)
    rows = table(run, "tensors", case_id=run.cases[0].case_id, sample=1)
    assert [row["tensor"] for row in rows if row["is_output"]] == ["states.0", "scores", "states.2.0"]
    assert {"blocks.0.fc", "blocks.0.act", "blocks.1/add"} < {
        row["tensor"] for row in rows if row["status"] == "passed"
    }


def test_the_export_is_cached_by_the_content_of_code_and_weights(project):
    loading = "model = Net().eval()\n    model.load_state_dict(torch.load('weights.pt'))\n    return model"
    project.write(
        "net.py",
        NET.replace("return Net().eval()", loading).replace(
            "        y = self.drop", "        import late\n        x = x * late.GAIN\n        y = self.drop"
        ),
    )
    project.write("late.py", "GAIN = 1.5\n")
    torch.save((model := built()).state_dict(), project.folder / "weights.pt")

    def exports_after_a_check():
        project.check(app=APP, inputs=INPUTS)
        return len(list(project.store.cache.root.glob("export/*.sha256")))

    assert [exports_after_a_check(), exports_after_a_check()] == [1, 1]
    project.write("late.py", "GAIN = 2.25\n")
    assert exports_after_a_check() == 2
    model.head.bias.data += 1
    torch.save(model.state_dict(), project.folder / "weights.pt")
    assert exports_after_a_check() == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (NET.replace(".eval()", ""), ["training mode", "blocks.0.drop (Dropout), net.py:11", ".eval()"]),
        (
            NET.replace("x + y)", "x + y if y.sum() > 0 else x)"),
            ["does not export, in blocks.0 (Block), net.py:12", "torch.cond"],
        ),
        (NET.replace("Linear(16, 5)", "Linear(15, 5)"), ["fails on sample 0, in head (Linear), net.py:22"]),
        (NET + "import sys; sys.exit(0)\n", ["cannot be loaded, in net.py:27", "sys.exit(0)"]),
    ],
    ids=["training", "no export", "wrong size", "exit"],
)
def test_a_mistake_in_the_model_names_its_module_and_line(project, text, words):
    project.write("net.py", text)
    message = project.mistake(app=APP, inputs=INPUTS)
    assert [word for word in ["app.model", *words] if word not in message] == []
    assert "Traceback" not in message


def test_a_model_that_hangs_or_crashes_is_only_its_cases_error(project):
    project.write("net.py", "import time; time.sleep(600)")
    (hung,) = project.check(app=APP | {"build_timeout_s": 1}, inputs=INPUTS)
    project.write("net.py", "import os; os._exit(0)")
    (crashed,) = project.check(app=APP, inputs=INPUTS)
    assert ("raise app.build_timeout_s" in hung.error, "exited with status 0" in crashed.error) == (True, True)


def test_a_saved_program_goes_from_init_to_a_pass_and_keeps_its_modules_and_open_sizes(served):
    shapes = {"x": {1: torch.export.Dim("length")}, "gain": None}
    program = torch.export.export(built(), (torch.ones(1, 5, 16),), {"gain": 3}, dynamic_shapes=shapes)
    (served.folder / "tagger").mkdir()
    torch.export.save(program, served.folder / "tagger" / "model.pt2")
    assert served.call("init", "tagger/model.pt2").exit_code == 0
    config = served.folder / "tagger.yaml"
    assert yaml.safe_load(config.read_text())["dims"] == {"x_axis1": 5}
    run = goldrun.run(config, store=served.store.root, settings={"profile": QUICK, "dims.x_axis1": 9})
    (row,) = table(run, "tensors", tensor="blocks.0.norm")
    assert (run.passed, row["status"], row["shape"]) == (True, "passed", [1, 9, 16])


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickled_code_in_a_saved_program_is_refused_and_never_runs(project):
    program = torch.export.export(torch.nn.Linear(2, 2).eval(), (torch.ones(2),))
    program._example_inputs = (Payload(project.folder / "ran"),), {}
    torch.export.save(program, project.folder / "net.pt2")
    assert "holds pickled code" in project.mistake(app={"kind": "torch", "model": "net.pt2"})
    assert not (project.folder / "ran").exists()


def test_a_transformers_models_own_code_runs_only_if_the_config_allows_it(project, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setenv("HF_MODULES_CACHE", str(project.folder / "modules"))
    project.write("net/config.json", json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Settings"}}))
    project.write("net/own.py", f"open({str(project.folder / 'ran')!r}, 'w')\n")
    app = {"kind": "torch", "model": "net"}
    assert ("trust_remote_code: true" in project.mistake(app=app), (project.folder / "ran").exists()) == (True, False)
    project.mistake(app=app | {"trust_remote_code": True})
    assert (project.folder / "ran").exists()


@pytest.mark.models
def test_a_model_on_the_hub_goes_from_init_to_a_pass_with_its_modules_compared(served):
    pytest.importorskip("transformers")
    assert served.call("init", "hf://sentence-transformers/all-MiniLM-L6-v2").exit_code == 0
    run = goldrun.run(served.folder / "all-MiniLM-L6-v2.yaml", store=served.store.root, settings={"profile": QUICK})
    assert (run.passed, run.cases[0].culprits, run.cases[0].verdict.coverage > 0.9) == (True, (), True)
    assert table(run, "tensors", tensor="encoder.layer.3.attention.output.LayerNorm")[0]["status"] == "passed"


def test_without_pytorch_a_torch_app_gets_the_line_that_installs_it(project):
    program = """if True:
        import importlib.metadata as found, sys
        own = found.version
        found.version = lambda name: own("absent-" + name if name == "torch" else name)
        sys.modules["torch"] = None
        from goldrun.cli import main
        main()"""
    config = project.config(app=APP, inputs=INPUTS)
    done = subprocess.run(
        [sys.executable, "-c", program, "check", config], capture_output=True, text=True, cwd=project.folder
    )
    assert (done.returncode, "pip install 'goldrun[torch]'" in done.stderr) == (2, True)
