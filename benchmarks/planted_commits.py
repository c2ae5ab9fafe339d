"""Makes git histories in which one commit makes a model, or a C program, wrong or a tenth slower."""

import os
import subprocess
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import onnx
import yaml
from onnx import TensorProto, helper, numpy_helper

_AUTHOR = {f"GIT_{role}_{key}": "lab" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
_CHANNELS, _LAYERS = 32, 10
_PROFILE = {"warmup": 2, "runs": 5, "operator_runs": 3, "calibrate": False}
_PROGRAM = """/* Revision %d. */
#include <goldrun.h>

int main(void) {
    goldrun_tensor x = goldrun_input("x", GOLDRUN_FLOAT32);
    float *in = x.data, *y = malloc(x.bytes);
    static volatile unsigned state = 1;
    while (goldrun_iterate()) {
        goldrun_begin("mix");
        unsigned mixed = state;
        for (int pass = 0; pass < %d; pass++) mixed = (mixed ^ (mixed >> 7)) * 2654435761u;
        state = mixed;
        goldrun_end();
        for (size_t i = 0; i < x.count; i++) y[i] = %s * in[i];
    }
    goldrun_output("y", GOLDRUN_FLOAT32, y, x.rank, x.shape);
}
"""


def git(folder: Path, *arguments: str) -> str:
    env = os.environ | _AUTHOR | {"GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(["git", *arguments], cwd=folder, env=env, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(folder: Path, subject: str) -> str:
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", subject)
    return git(folder, "rev-parse", "HEAD")


def _write_config(folder: Path, **keys: object) -> None:
    config = {"name": "net", **keys, "devices": {"host": {"kind": "local", "threads": 1}}, "profile": _PROFILE}
    (folder / "net.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def write_model(folder: Path, revision: int, fault: str | None) -> None:
    """Ten equal convolutions. The wrong model scales the fourth, and the slower one adds one that changes nothing."""
    shape = _CHANNELS, _CHANNELS, 3, 3
    weights = [np.random.default_rng(n).standard_normal(shape, np.float32) / 17 for n in range(_LAYERS)]
    if fault == "wrong":
        weights[3] *= 1.1
    if fault == "slower":
        weights.append(np.pad(np.eye(_CHANNELS, dtype=np.float32)[..., None, None], [(0, 0), (0, 0), (1, 1), (1, 1)]))
    names = ["x", *(f"t{n}" for n in range(1, len(weights))), "y"]
    nodes = [
        helper.make_node("Conv", [names[n], f"w{n}"], [names[n + 1]], f"conv{n}", pads=[1] * 4)
        for n in range(len(weights))
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, _CHANNELS, 28, 28]) for name in "xy")
    graph = helper.make_graph(
        nodes, "net", [x], [y], [numpy_helper.from_array(w, f"w{n}") for n, w in enumerate(weights)]
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)], model_version=revision)
    (folder / "net.onnx").write_bytes(b"cut short" if fault == "broken" else model.SerializeToString())
    _write_config(folder, app={"kind": "onnx", "model": "net.onnx"})
    if fault != "broken":
        onnx.checker.check_model(model)


def write_program(folder: Path, revision: int, fault: str | None) -> None:
    """It doubles its input. The wrong one's commit changes the goldens too, so that it passes by its own."""
    factor = "2.1f" if fault == "wrong" else "undeclared" if fault == "broken" else "2"
    (folder / "main.c").write_text(_PROGRAM % (revision, 220_000 if fault == "slower" else 200_000, factor))
    (folder / "goldens").mkdir(exist_ok=True)
    np.save(folder / "x.npy", x := np.arange(1, 9, dtype=np.float32))
    np.save(folder / "goldens" / "y.npy", x * np.float32(2.1 if fault == "wrong" else 2))
    app = {"kind": "native", "target": "c", "sources": "main.c"}
    inputs = {"x": {"dtype": "float32", "shape": [8], "file": "x.npy"}}
    _write_config(folder, app=app, inputs=inputs, golden={"path": "goldens"})


def plant(
    folder: Path,
    write: Callable[[Path, int, str | None], None],
    fault: str,
    at: int,
    count: int,
    broken: Collection[int] = (),
) -> list[str]:
    """Returns the hashes of a good commit and of `count` more, which have the fault from number `at` on."""
    folder.mkdir(exist_ok=True)
    git(folder, "init", "--initial-branch=main")
    hashes = []
    for revision in range(count + 1):
        write(folder, revision, "broken" if revision in broken else fault if revision >= at else None)
        hashes.append(commit(folder, f"Revision {revision}"))
    return hashes
