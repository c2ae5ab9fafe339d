"""`doctor` tells apart why a real program does not start, on a board with busybox and on a phone with mksh."""

import subprocess

import pytest

from tests.boards import need
from tests.faults.conftest import unshare  # noqa: F401
from tests.project import GOLDRUN

ARM = {"toolchain": {"cc": "aarch64-linux-gnu-gcc"}}


def config_for(project, device, **app):
    project.write("src/main.c", "int main(void) { return 0; }")
    app = {"kind": "native", "target": "c", "sources": "src", "toolchain": {"cc": "cc"}, **app}
    project.save("goldens/0/y.npy", [1.0])
    return project.config(app=app, devices={"board": device}, golden={"path": "goldens"})


@pytest.mark.parametrize("kind", ["dropbear", "phone"])
@pytest.mark.parametrize("fault", ["architecture", "library", "loader"])
def test_the_cause_is_named(project, settings_of, tmp_path, kind, fault):
    need("aarch64-linux-gnu-gcc")
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libabsent.so"], check=True)
    app, words = {
        "architecture": (ARM, "wrong architecture: it is for aarch64, and the device is x86_64"),
        "library": (
            {"flags": [f"-L{tmp_path}", "-Wl,--no-as-needed"], "libraries": "absent"},
            "libabsent.so is missing",
        ),
        "loader": ({"flags": ["-Wl,--dynamic-linker=/system/bin/linker64"]}, "lacks its loader, /system/bin/linker64"),
    }[fault]
    done = project.call("doctor", config_for(project, settings_of(kind), **app))
    assert (done.exit_code != 0, words in " ".join(done.stdout.split())) == (True, True), done.output


def test_a_noexec_folder_is_named(project, settings_of, unshare):  # noqa: F811
    device = settings_of("command")
    mounting = ["sh", "-c", 'mkdir "$0" && mount -t tmpfs -o noexec none "$0" && exec "$@"', device["workdir"]]
    command = [*unshare, "-m", *mounting, *GOLDRUN, "doctor", config_for(project, device)]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert "it is mounted noexec. Choose another `workdir`" in " ".join(done.stdout.split()), done.stdout + done.stderr
