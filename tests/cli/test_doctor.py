import re
import sys

import pytest

from tests.boards import free_port


def lines(done):
    found = re.findall(r"^(passed|failed|not needed) +(.{33}) (.*(?:\n {11}.*)*)", done.stdout, re.MULTILINE)
    assert "Traceback" not in done.stderr
    return {subject.strip(): (status, detail) for status, subject, detail in found}


@pytest.mark.slow
def test_each_device_is_tried_and_what_is_unused_does_not_fail(project, sshd, dropbear):
    devices = {"good": sshd.device(python=sys.executable), "bare": dropbear.device(), "down": sshd.device(free_port())}
    config = project.config(devices=devices)
    done = project.cli("doctor", config)
    found = lines(done)
    assert done.returncode == 3
    assert [name for name, (status, _) in found.items() if status == "failed"] == [
        "bare: onnxruntime (cpu)",
        "down: link",
    ]
    assert "python3" in found["bare: onnxruntime (cpu)"][1]
    assert "CPUExecutionProvider" in found["good: onnxruntime (cpu)"][1]
    assert (found["bare: free disk"][0], found["good: cuDNN"][0]) == ("passed", "not needed")
    assert project.cli("doctor", config, "--device", "good").returncode == 0


def test_compilers_are_tried_with_the_configs_own_flags(project):
    project.write("main.c", "int main(void) { return NOTHING; }"), project.write("own.h", "#define NOTHING 0")
    app = {"kind": "native", "target": "c", "sources": ["main.c", "own.h"], "flags": "-include own.h"}
    devices = {"host": {"kind": "local", "cool_down_c": 40, "sysfs": "/absent"}}
    sweep = {"app.toolchain.cc": ["absent-cc", "cc"]}
    done = project.cli("doctor", project.config(app=app, golden={"run": "true"}, devices=devices, sweep=sweep))
    found = [
        re.match(r"(\w+) +(.{33})", line) for line in done.stdout.splitlines() if line.startswith(("passed", "failed"))
    ]
    assert [each[2].strip() for each in found if each[1] == "failed"] == [
        "reference program",
        "host: temperature",
        "host: C app, build",
    ]
    assert "absent-cc was not found. Install it" in done.stdout
    assert [lines(done)[f"host: C app{part}"][0] for part in ("", ", your sources")] == ["passed"] * 2


def test_cudnn_is_looked_for_where_the_config_uses_it(project):
    library = project.write("lib/libcudnn.so.9", "")
    linked = project.folder.parent / "lib"
    linked.symlink_to(library.parent)
    devices = {"host": {"kind": "local", "env": {"LD_LIBRARY_PATH": str(linked)}}}
    found = lines(project.cli("doctor", project.config(app={"provider": "cuda"}, devices=devices)))
    assert (found["host: cuDNN"][0], found["host: onnxruntime (cuda)"][0]) == ("passed", "failed")


@pytest.mark.slow
def test_without_a_config_only_what_a_default_run_uses_can_fail(project):
    done = project.cli("doctor")
    assert (done.returncode, lines(done)["host: onnxruntime (cpu)"][0]) == (0, "passed")
    assert not (project.folder / ".goldrun").exists()
