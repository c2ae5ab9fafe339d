"""`app.packages` gives a runtime an environment of its own."""

import functools
import json
import os
import shutil
import sys
import time
import zipfile

import onnxruntime
import pytest

from goldrun.runner.environment import READY_FILE, prepare
from goldrun.runtimes.environments import Environment, Toolchain
from goldrun.schemas.errors import BuildError
from tests.project import table


@pytest.fixture
def environments(tmp_path, monkeypatch):
    monkeypatch.setenv("GOLDRUN_ENVIRONMENTS", str(folder := tmp_path / "environments"))
    return folder


def write_wheel(folder, name, version, requires=""):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata + (requires and f"Requires-Dist: {requires}\n"))
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_it_is_made_once_from_the_users_own_index_with_the_rest_of_the_toolchain(
    tmp_path, environments, monkeypatch, installer
):
    """Where only pip has been told of the index, pip installs although uv is there."""
    if installer == "uv" and not shutil.which("uv", path=f"{sys.prefix}/bin"):
        pytest.skip("needs uv")
    index = tmp_path / "index"
    for wheel in (("numpy", "0.1"), ("engine", "1.0"), ("engine", "2.0"), ("converter", "1.0", "huge")):
        write_wheel(index, *wheel)
    offline = {"pip": "PIP_NO_INDEX", "uv": "UV_OFFLINE"}[installer]
    monkeypatch.setenv(offline, "1")
    monkeypatch.setenv(f"{installer.upper()}_FIND_LINKS", str(index))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    toolchain = Toolchain(on_device=("engine",), on_host=("converter",), bare=("converter",))
    versions = Environment(toolchain, ["Engine==1.0"], 300).versions
    assert [versions[name] for name in ("numpy", "engine", "converter")] == ["0.1", "1.0", "1.0"]
    assert (("pip" in versions), "onnx" in versions) == (installer == "pip", False)
    shutil.rmtree(index)
    assert Environment(toolchain, ["Engine==1.0"], 300).versions == versions
    if installer == "uv":
        with pytest.raises(BuildError, match="uv could not install"):
            _ = Environment(toolchain, ["engine==3.0"], 300).versions
        assert len([path for path in environments.iterdir() if path.is_dir()]) == 1


def test_gc_frees_an_environment_that_was_not_used_lately_if_it_is_asked_to(project, environments, monkeypatch):
    write_wheel(index := project.folder / "index", "engine", "1.0")
    links = index.as_uri()  # pip would split a path at its spaces.
    for name, value in {"UV_OFFLINE": 1, "UV_FIND_LINKS": index, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": links}.items():
        monkeypatch.setenv(name, str(value))
    wanted = [[{"packages": packages, "bare": []}] for packages in ([], ["engine"])]
    used, unused = map(prepare, wanted)
    (foreign := environments / ("0" * 16)).mkdir()
    foreign.with_suffix(".lock").touch()
    for path in (used / READY_FILE, unused / READY_FILE, foreign):
        os.utime(path, (time.time() - 20 * 86_400,) * 2)
    prepare(wanted[0])
    project.store.create()
    gc = functools.partial(project.call, "gc", "--store", project.store.root)
    assert "environments" not in gc().stdout
    assert "environments: 1" in gc("--environments", "--dry-run").stdout
    assert "environments: 1" in gc("--environments", "--keep-days", "0").stdout
    assert [path.exists() for path in (used, unused, foreign)] == [True, False, True]


@pytest.mark.slow
@pytest.mark.install
def test_a_runtimes_version_is_a_sweep_axis_here_and_over_ssh(served, sshd, environments):
    board = sshd.device(python=sys.executable, env={"GOLDRUN_ENVIRONMENTS": str(environments)})
    run = served.run(
        sweep={"app.packages": [[], ["onnxruntime==1.22.1"]]}, devices={"here": {"kind": "local"}, "board": board}
    )
    assert run.passed, [case.reason for case in run.cases]
    versions = [json.loads(row["runtime"])["version"] for row in table(run, "cases")]
    assert versions == [onnxruntime.__version__, "1.22.1"] * 2
    assert len([path for path in environments.iterdir() if path.is_dir()]) == 1
