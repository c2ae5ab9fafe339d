import shutil
import subprocess
import sys

import pytest

from tests.project import ROOT

pytestmark = pytest.mark.install


@pytest.mark.slow
def test_another_package_adds_a_device_and_an_app(served, tmp_path):
    source = shutil.copytree(ROOT / "tests" / "plugin", tmp_path / "source")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-build-isolation", "--target", tmp_path / "site", source],
        check=True,
    )
    served.save("g/out.npy", [2.0, 3.0]), (served.folder / "board").mkdir()
    config = served.config(
        app={"kind": "echo", "output": "out"},
        devices={"mine": {"kind": "folder", "path": "board", "setup": "pwd >../used"}},
        inputs={"x": {"dtype": "float64", "shape": [2], "value": [2, 3]}},
        golden={"path": "g"},
    )
    assert "'echo' is not a known kind" in served.cli("check", config).stderr
    served.env["PYTHONPATH"] = str(tmp_path / "site")
    done = served.cli("run", config)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (served.folder / "board" / "used").exists()
    served.model("g (double[2] x) => (double[2] out) { out = Neg(x) }", name="other.onnx")
    done = served.cli("run", config, "--set", "golden={model: other.onnx}")
    assert (done.returncode, "Dumping hides" in done.stdout) == (1, False), "The app dumps nothing."
    assert (
        "devices.mine.pth: unknown key. Did you mean 'path'?"
        in served.cli("check", config, "--set", "devices.mine.pth=x").stderr
    )
