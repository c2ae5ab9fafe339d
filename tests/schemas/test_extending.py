"""`extends`, and finding the configs in a folder."""

import json

import pytest
import yaml

from goldrun.flows.server.serve_memory import config_version
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.schemas.config.folders import find_configs
from goldrun.schemas.config.members import load_members
from goldrun.schemas.errors import ConfigError

APP = "app: {kind: onnx, model: net.onnx}\n"
LAB = """\
name: lab
devices:
  host: {kind: local, threads: 2}
  board: {kind: ssh, host: jetson, identity_file: keys/id, recover: ./power.sh}
  phone: {kind: ssh, host: phone}
gates: {max_absolute_error: 0.5, latency_p50_ms: 9, ignore: [a, b]}
task: {metrics: ["scores:mean"]}
publish: reports
"""


def cases(path, *settings):
    return expand_cases(load_document(path, settings))


def test_sections_merge_and_everything_else_is_replaced(project):
    project.write("shared/lab.yaml", LAB)
    project.write("shared/strict.yaml", "gates: {max_absolute_error: 0.1}")
    own = (
        "devices: {host: {affinity: [0]}, board: {kind: local}, phone: null}\ngates: {ignore: c, latency_p50_ms: null}"
    )
    path = project.write("net.yaml", f"name: net\nextends: [shared/lab.yaml, shared/strict.yaml]\n{APP}{own}")
    host, board = cases(path, "devices.host.threads=4")
    assert (host.config.devices["host"].threads, host.config.devices["host"].affinity) == (4, [0])
    assert (board.config.devices["board"].kind, board.config.devices["board"].recover) == ("local", [])
    gates = host.config.gates
    assert (host.config.name, gates.max_absolute_error, gates.ignore, gates.latency_p50_ms) == ("net", 0.1, ["c"], None)


def test_a_path_is_relative_to_the_file_that_wrote_it(project):
    shared = project.write("shared/lab.yaml", LAB).parent
    export = "golden: {model: {export: [make, '{output}'], depends_on: src}}"
    middle = project.write(
        "family/base.yaml", f"extends: ../shared/lab.yaml\nsweep: {{app.model: [a.onnx]}}\n{export}"
    ).parent
    path = project.write(
        "family/small/net.yaml", f"name: net\nextends: ../base.yaml\n{APP}inputs: {{x: {{file: x.npy}}}}"
    )
    host, board, _ = cases(path)
    config, device = board.config, board.config.devices["board"]
    found = device.identity_file, device.cwd, config.task.folder, config.publish.path
    assert [each.resolve() for each in found] == [shared / "keys/id", shared, shared, shared / "reports"]
    found = project.folder / config.app.model, config.golden.model.cwd, *config.golden.model.depends_on
    assert [each.resolve() for each in found] == [middle / "a.onnx", middle, middle / "src"]
    assert (config.inputs["x"].file, host.config.devices["host"].cwd) == (str(path.with_name("x.npy")), path.parent)
    assert yaml.safe_load(yaml.safe_dump(board.to_json())) == json.loads(json.dumps(board.to_json()))


@pytest.mark.parametrize(
    ("extends", "base", "words"),
    [
        ("lab.yaml", "\ngates: {top1_dorp: 1}", r"lab.yaml:2: gates.top1_dorp: unknown key"),
        ("lab.yaml", "gates: [", r"lab.yaml:1: not valid YAML"),
        ("labs.yaml", "seed: 1", r"net.yaml:2: extends: .*labs.yaml is not a file. Did you mean 'lab.yaml'"),
        ("lab.yaml", "extends: net.yaml", r"lab.yaml:1: extends: net.yaml leads back"),
        ("{a: b}", "", r"net.yaml:2: extends: expected the path"),
        ("~nobody-at-all/x.yaml", "", "is not a file"),
        ("lab.yaml", "sweep: {extends: [a]}", "cannot be set or swept"),
    ],
)
def test_a_mistake_names_the_file_that_has_it(project, extends, base, words):
    project.write("lab.yaml", base)
    with pytest.raises(ConfigError, match=words):
        cases(project.write("net.yaml", f"name: net\nextends: {extends}\n{APP}"))


def test_the_name_is_not_inherited_and_serve_sees_a_change_in_a_base(project):
    project.write("lab.yaml", LAB)
    path = project.write("net.yaml", f"extends: lab.yaml\n{APP}")
    with pytest.raises(ConfigError, match="name: is required"):
        cases(path)
    before = config_version(path)
    project.write("lab.yaml", f"{LAB}seed: 1")
    assert None is not before != config_version(path) is not None


def test_a_folder_has_its_configs_even_broken_ones_and_no_bases_stores_or_other_yaml(project):
    configs = {
        "a.yaml": f"name: a\nextends: [lab.yaml]\n{APP}",
        "b.yml": "name: b\nextends: a.yaml",
        "cut.yaml": "name: [",
        "misspelt.yaml": "name: c\nap: {}",
        "nameless.yaml": APP,
        "speech/d.yaml": f"name: d\n{APP}",
    }
    others = {"environment.yml": "name: lab\ndependencies: []", "labels.yaml": "[cat, dog]"}
    unseen = dict.fromkeys((".github/a.yaml", "out/reports/1/config.yaml", "env/a.yaml"), configs["a.yaml"])
    for name, text in (configs | others | unseen | {"lab.yaml": APP, "out/format-1": "", "env/pyvenv.cfg": ""}).items():
        project.write(name, text)
    found = find_configs([str(project.folder), str(project.folder / "a.yaml")])
    assert found.paths == [project.folder / name for name in configs]
    assert found.passed_over == [project.folder / name for name in others]
    with pytest.raises(ConfigError, match="holds no config"):
        find_configs([str(project.folder / "out")])


def test_a_config_without_the_device_is_left_out_and_two_of_one_name_are_refused(project):
    project.write("lab.yaml", LAB)
    texts = {"a": "name: a\nextends: lab.yaml\n", "b": "name: b\n", "c": "name: twin\n", "d": "name: twin\n"}
    paths = [project.write(f"{name}.yaml", text + APP) for name, text in texts.items()]
    ((path, (_, chosen)),) = load_members(paths, ["board"], ()).items()
    assert (path.name, [case.device for case in chosen]) == ("a.yaml", ["board"])
    assert ["same name" in str(each) for each in load_members(paths, (), ()).values()] == [False, False, True, True]
    with pytest.raises(ConfigError, match="Did you mean 'board'"):
        load_members(paths, ["baord"], ())
