"""The package as users get it, outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.boards import need
from tests.project import ROOT

pytestmark = pytest.mark.install


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    folder = tmp_path / "source"
    for name in call("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    call("git", "init", "-q", cwd=folder)
    call("git", "add", ".", cwd=folder)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "test", cwd=folder)
    return folder


def install(tmp_path, what, **env):
    """The dependencies are borrowed from this environment."""
    folder = tmp_path / "environment"
    venv.create(folder)
    python = folder / "bin" / "python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", what, env={**os.environ, **env})
    (packages,) = folder.glob("lib/*/site-packages")
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"goldrun"}
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert Path(
        call(python, "-c", "import goldrun.tasks as t; print(t.__file__)", cwd=tmp_path).strip()
    ).is_relative_to(folder)
    return folder / "bin"


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_is_whole_and_runs_the_demos_model(tmp_path, source, server_url):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", source)
    programs = install(tmp_path, *(tmp_path / "dist").glob("*.whl"))
    (package,) = programs.parent.glob("lib/*/site-packages/goldrun")
    listed = call("git", "ls-files", "flows", "tasks", "schemas", "goldrun", cwd=source).split()
    wanted = [name.removeprefix("goldrun/") for name in listed if name[-2:] != ".c"]
    assert [name for name in wanted if not (package / name).exists()] == []
    shutil.rmtree(source)
    one = [
        "--set",
        "sweep={app.model: [planted-fault.onnx]}",
        "--set",
        "exclude=[]",
        "--set",
        "profile.calibrate=false",
        "--verbose",
    ]
    command = [programs / "goldrun", "run", package / "demo" / "digits.yaml", *one]
    done = subprocess.run(command, cwd=tmp_path, env={**os.environ, "PREFECT_API_URL": server_url}, capture_output=True)
    assert (b"At fault: conv2" in done.stdout, b"kernel: c-" in done.stdout) == (True, True), done.stderr
    assert list(tmp_path.glob(".goldrun/reports/*/report.html"))


@pytest.mark.slow
def test_an_install_from_git_without_a_compiler_falls_back_to_numpy(tmp_path, source):
    programs = install(tmp_path, f"git+{source.as_uri()}", CC="false")
    code = "import goldrun; m = goldrun.compare_arrays([1.0, 5.0], [1.0, 2.0]); print(m.kernel, m.max_absolute_error)"
    assert call(programs / "python", "-c", code, cwd=tmp_path).split() == ["numpy", "3.0"]


def with_own_dependencies(tmp_path, python, *arguments):
    """Installs into a clean environment, and returns what the demo prints there on a machine's first run."""
    uv, folder = shutil.which("uv", path=Path(sys.executable).parent) or need("uv"), tmp_path / "environment"
    call(uv, "venv", "--quiet", "--python", python, folder)
    call(uv, "pip", "install", "--quiet", "--python", folder, *arguments)
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return call(folder / "bin" / "goldrun", "demo", cwd=tmp_path, env=env | {"PREFECT_HOME": str(tmp_path / "prefect")})


@pytest.mark.slow
def test_the_demo_runs_on_the_lowest_declared_versions(tmp_path, source):
    lowest = ["--resolution", "lowest-direct", "-r", source / "pyproject.toml", source]
    assert "Every case ended as expected" in with_own_dependencies(tmp_path, sys.executable, *lowest)


@pytest.mark.slow
def test_the_demo_runs_on_the_newest_python_that_onnx_runtime_has_wheels_for(tmp_path, source):
    call(need("micromamba"), "create", "--quiet", "-y", "-p", tmp_path / "python", "-c", "conda-forge", "python=3.14")
    printed = with_own_dependencies(
        tmp_path, tmp_path / "python" / "bin" / "python", f"goldrun @ git+{source.as_uri()}"
    )
    assert "Every case ended as expected" in printed
