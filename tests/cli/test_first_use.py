import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import click
import jsonschema
import numpy as np
import pytest
import yaml

import goldrun
from goldrun.cli import main
from goldrun.schemas.config.json_schema import config_schema
from tests.project import GOLDRUN, QUICK, ROOT, table
from tests.stored import case, write_report

VOICE = """voice (int64[batch, phonemes] ids, int64[batch] lengths, float[2] scales) => (float[batch, phonemes] y) {
    x = Cast<to = 1>(ids)
    [draw] noise = RandomNormalLike(x)
    level = Gather(scales, zero)
    scaled = Mul(noise, level)
    y = Add(x, scaled)
}"""
COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}


@pytest.mark.slow
def test_a_model_with_random_operators_is_reported_as_such_and_passes_with_its_noise_off(served):
    served.model(VOICE, {"zero": np.int64(0)}, "my voice.onnx")
    done = served.call("init", "my voice.onnx")
    assert (done.exit_code, "under `dims`: phonemes." in done.stdout) == (0, True)
    assert "my voice.yaml:9: dims.phonemes: has no size yet" in served.call("check", "my voice.yaml").stderr
    assert served.call("init", "my voice.onnx", "--dim", "phonemes=9").exit_code == 2
    assert served.call("init", "my voice.onnx", "--dim", "phonemes=9", "--force").exit_code == 0
    settings = {"profile": QUICK, "sweep.inputs.scales.value": [1, [0, 1]]}
    run = goldrun.run(served.folder / "my voice.yaml", served.store.root, settings=settings)
    noisy, quiet = run.cases
    assert (noisy.status, noisy.exit_code, noisy.culprits, quiet.status) == ("error", 2, (), "passed")
    assert noisy.reason.startswith("output 'y' cannot be checked: it depends on the random numbers of draw")
    assert [row["tensor"] for row in table(run, "tensors", status="no_golden", case_id=quiet.case_id)] == ["noise"]
    assert np.load(quiet.inputs.folder / "0" / "lengths.npy").tolist() == [9]


def test_init_names_a_config_after_the_folder_of_a_file_that_is_only_called_model(project):
    (project.folder / "detector" / "onnx").mkdir(parents=True)
    project.model(name="detector/onnx/model.onnx")
    assert project.call("init", "detector/onnx/model.onnx").exit_code == 0
    assert project.context(path=project.folder / "detector.yaml").config.name == "detector"
    project.model()
    assert project.call("init", "model.onnx").exit_code == 0
    assert project.context(path=project.folder / "model.yaml").config.name == project.folder.name


def test_init_asks_only_for_what_it_cannot_know(project):
    inputs = 'float[?, 3, ?] "in:0", int64[batch_size, "past + 1"] no, float[batch_size, past] "null"'
    project.model(f'm ({inputs}) => (float[?, 3, ?] y) {{ y = Relu("in:0") }}', name="on.onnx")
    ours, theirs = os.openpty()
    os.write(ours, b"5\n7\n")
    done = subprocess.run(
        [*GOLDRUN, "init", "on.onnx"], cwd=project.folder, stdin=theirs, capture_output=True, text=True
    )
    os.close(ours), os.close(theirs)
    assert done.stdout.count("The size of") == 2, done.stderr
    assert project.context(path=project.folder / "on.yaml").input_plan.shapes == [
        {"in:0": (1, 3, 5), "no": (1, 8), "null": (1, 7)}
    ]


def test_the_schema_accepts_the_examples_and_flags_a_wrong_key():
    validator = jsonschema.Draft202012Validator(json.loads(config_schema()))
    examples = [yaml.safe_load(path.read_text()) for path in (ROOT / "configs").rglob("*.yaml")]
    typed = {"app": {"kind": "onnx", "precision": "FP16"}, "gates": {"top1_drop": "1e-3"}, "schedule": "0 2 * * *"}
    assert [error.message for each in (*examples, typed) for error in validator.iter_errors(each)] == []
    for wrong in ({"apps": {}}, {"app": {"kind": "onnx", "precison": "fp16"}}, {"profile": {"runs": "many"}}):
        assert not validator.is_valid(wrong)


def test_a_config_as_people_type_it(project, monkeypatch):
    project.model()
    monkeypatch.setenv("HOME", str(project.folder))
    text = "\ufeffname: n\r\ndims: {N: 1}\r\napp: {kind: ONNX, model: ~/model.onnx, precision: Float16}\r\n"
    text += "inputs: {x: {value: 1e-3}}\r\ngates: {max_absolute_error: 1e-3}\r\n"
    config = project.check(project.write("sub/net.yaml", text))[0].case.config
    assert (config.app.precision, config.gates.max_absolute_error, config.inputs["x"].value) == ("fp16", 0.001, 0.001)
    assert "net.yaml:6: name: already set at" in project.mistake(project.write("net.yaml", f"{text}name: m\r\n"))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example_that_parses(project, name):
    example = project.call(name, "--help").stdout.partition("Example: ")[2].splitlines()[0]
    _, _, arguments = example.partition(f"goldrun {name}")
    words = shlex.split(arguments.partition(">")[0].removesuffix(')"'))
    assert COMMANDS[name].make_context(name, words, click.Context(main)).args == []


def test_every_command_that_reports_prints_json_and_nothing_else(served):
    config, store = served.config(profile={"operator_runs": 1}), ["--store", "store"]
    served.save("a/y.npy", np.float32([1, 2])), served.save("b/y.npy", np.float32([1, 4]))

    def said(*arguments):
        return json.loads(served.call(*arguments, "--json").stdout)

    run = said("run", config, *store, "--set", "gates.latency_p50_ms=0")
    assert (run["exit_code"], run["cases"][0]["params"], run["problems"][0]["cases"]) == (
        1,
        {},
        [run["cases"][0]["case_id"]],
    )
    assert said("report", *store)["page"] == f"{run['report']}/report.html"
    assert said("check", config)["cases"][0]["synthetic"] == ["x"]
    assert said("check", "absent.yaml")["exit_code"] == 2
    assert said("approve", "latest", "--yes", *store)["approved"] == 1
    assert said("accept", "latest", *store)["run_id"] == run["run_id"]
    assert said("gc", *store)["runs"] == 0
    assert said("file_compare", "-m", "a/y.npy", "-g", "b/y.npy", "-out", "o")["metrics"]["max_absolute_error"] == 2
    assert said("compare", "-m", "a", "-g", "b", "-out", "o")["rows"] == {"failed": 1}
    (profile,) = Path(run["artifacts"]).glob("*/profile/op_profile.json")
    assert said("import-profile", profile, "--out", "p")["total"]["time"] == 1
    silent = {"init", "serve", "notify", "worker", "schema", "completion"}
    assert {name for name, each in COMMANDS.items() if "as_json" not in [p.name for p in each.params]} == silent


def test_a_terminal_gets_colour_unless_no_color_is_set(project):
    def coloured(**env):
        return "\x1b[32m" in project.cli("accept", "latest", "--store", "store", FORCE_COLOR="1", **env).stdout

    write_report(project.store, 0, [case()])
    assert (coloured(), coloured(NO_COLOR="1")) == (True, False)


def test_bash_completes_commands_and_flags(project):
    script = 'eval "$(goldrun completion bash)"; COMP_WORDS=(goldrun report --reb); COMP_CWORD=2'
    script += '; _goldrun_completion goldrun; echo "${COMPREPLY[@]}"'
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True).stdout == "--rebuild\n"
