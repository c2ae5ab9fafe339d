"""A user's folder of models, data and configs, and ways to run goldrun on it."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
import yaml
from click.testing import CliRunner
from onnx import numpy_helper

import goldrun
from goldrun.checks.preflight import check_cases
from goldrun.cli import main
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.store.layout import Store

ROOT = Path(__file__).parents[1]
GOLDRUN = [sys.executable, "-m", "goldrun"]
_VENDOR = ROOT / ".venv" / "msaccucmp"
PAPI = ROOT / ".venv" / "papi" / "lib" / "libpapi.so"
XPROF = ROOT / ".venv" / "xprof"
#: Huawei's tool, which `make test` installs, or an empty list.
MSACCUCMP = [
    word
    for script in _VENDOR.glob("lib/*/site-packages/msprobe/msaccucmp/msaccucmp.py")
    for word in (_VENDOR / "bin" / "python", script)
]
QUICK = {"warmup": 1, "runs": 3, "operator_runs": 0, "calibrate": False}

_random = np.random.default_rng(0)
WEIGHTS = {
    "w1": _random.standard_normal((8, 16), np.float32),
    "b1": _random.standard_normal(16, np.float32),
    "w2": _random.standard_normal((16, 6), np.float32),
}
MLP = """mlp (float[N, 8] x) => (float[N, 6] y) {
    [dense1] hidden = Gemm(x, w1, b1)
    [relu] active = Relu(hidden)
    [dense2] y = MatMul(active, w2)
}"""


def mlp(x):
    """The same network in NumPy: hidden, active, y."""
    hidden = x @ WEIGHTS["w1"] + WEIGHTS["b1"]
    return hidden, np.maximum(hidden, 0), np.maximum(hidden, 0) @ WEIGHTS["w2"]


def make_model(text, weights=None, opset=17):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "com.microsoft" : 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in (weights or {}).items())
    return model


def table(run, name, **equal):
    rows = pq.read_table(run.report / f"{name}.parquet").to_pylist()
    return [row for row in rows if all(row[key] == value for key, value in equal.items())]


def artifact(run, part, tensor, case=0, sample=0):
    return np.load(run.artifacts / run.cases[case].case_id / part / str(sample) / f"{tensor}.npy")


def wait_until(condition, timeout_s=60, what="timed out"):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, what
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def marked_processes(mark):
    """Everything that a run started inherits its environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if mark.encode() in (path / "environ").read_bytes() and is_running(path.name):
                found.append(path.name)
        except OSError:
            continue
    return found


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.store = Store(folder / "store")
        self.env = {}

    def model(self, text=MLP, weights=None, name="model.onnx", opset=17, **options):
        weights = WEIGHTS if weights is None and text is MLP else weights
        onnx.save(make_model(text, weights, opset), self.folder / name, **options)
        return self.folder / name

    def save(self, name, array):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(self.folder / name, array)
        return name

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        path.chmod(mode)
        return path

    def config(self, app=None, profile=None, **keys):
        app = app or {}
        if app.get("kind", "onnx") == "onnx":
            app = {"kind": "onnx", "model": "model.onnx", **app}
            if not (self.folder / "model.onnx").exists():
                self.model()
        data = {"name": "net", "dims": {"N": 1}, "app": app, "profile": QUICK | (profile or {}), **keys}
        return self.write("net.yaml", yaml.safe_dump(data, sort_keys=False, allow_unicode=True))

    def check(self, path=None, settings=(), **keys):
        document = load_document(path or self.config(**keys), settings)
        return check_cases(document, expand_cases(document), self.store)

    def mistake(self, path=None, settings=(), **keys):
        with pytest.raises(goldrun.ConfigError) as caught:
            self.check(path, settings, **keys)
        return str(caught.value)

    def context(self, **keys):
        return CaseContext(self.check(**keys)[0].case, self.store)

    def run(self, **keys):
        return goldrun.run(self.config(**keys), store=self.store.root)

    def call(self, *arguments):
        """As `cli`, but in this process, which saves its imports."""
        with contextlib.chdir(self.folder):
            return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def cli(self, *arguments, timeout=300, **env):
        return subprocess.run(
            [*GOLDRUN, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **self.env, **env},
            capture_output=True,
            text=True,
            timeout=timeout,
        )
