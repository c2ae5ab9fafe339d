"""Runs ResNet-50 and MiniLM in the C runner, on an SSH board with only busybox, and beside the Python runner."""

import itertools
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import goldrun
from benchmarks.bench import MODELS, Bench
from benchmarks.figures import figure
from benchmarks.processes import serving
from tests.boards import ssh_server
from tests.project import table
from tests.runtimes.sdks import sdk_of

ROUNDS = 16
IN_C, IN_PYTHON = {"kind": "local", "python": None}, {"kind": "local"}


def config_of(name: str, folder: Path) -> dict[str, Any]:
    bench = Bench(MODELS[name][0], **{"app.precision": "fp32"})
    inputs = {}
    for key, array in bench.feed(0).items():
        np.save(path := folder / f"{name}-{len(inputs)}.npy", array)
        inputs[key] = {"file": str(path), "shape": list(array.shape)}
    app = {"kind": "onnx", "model": str(bench.reference.path), "sdk": sdk_of("onnxruntime")}
    return {"name": name, "app": app, "inputs": inputs, "golden": {"model": app["model"]}}


def with_a_fault(source: str, path: Path) -> str:
    """Scales the weights of the product in the middle of the model by 1.02, and returns its name."""
    model = onnx.load(source)
    weights = {each.name: each for each in model.graph.initializer}
    products = [x for x in model.graph.node if x.op_type in ("Conv", "MatMul") and x.input[1] in weights]
    weight = weights[(node := products[len(products) // 2]).input[1]]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * np.float32(1.02), weight.name))
    onnx.save(model, path)
    return node.name


def on_the_board(config: dict[str, Any], board: dict[str, Any], folder: Path) -> None:
    altered = with_a_fault(config["app"]["model"], faulty := folder / "faulty.onnx")
    sweep = {"app.model": [config["app"]["model"], str(faulty)]}
    run = goldrun.run(config | {"devices": {"board": board}, "sweep": sweep}, folder / "store")
    (sound, wrong), operators = run.cases, table(run, "ops", case_id=run.cases[0].case_id, level="op")
    named = [each.operator for each in wrong.culprits]
    whole = f"{sound.status}, {sound.verdict.coverage:.0%} of tensors compared, {len(operators)} kernels timed"
    fault = f"its fault {wrong.status}, and is {'named' if named == [altered] else f'put down to {named}'}"
    figure(f"{config['name']} on a board with only busybox", f"{whole}; {fault}", "Complete; named")


def beside_python(config: dict[str, Any], folder: Path) -> None:
    """Each run of the C runner lies between two of the Python one."""
    profile = {"warmup": 10, "runs": 40, "operator_runs": 0, "dump_samples": 0, "calibrate": False}
    latencies, outputs = [], set()
    for device in (*(IN_PYTHON, IN_C) * ROUNDS, IN_PYTHON):
        run = goldrun.run(config | {"devices": {"host": device}, "profile": profile}, folder / "store")
        latencies.append(table(run, "cases")[0]["latency_p50_ms"])
        outputs.add(tuple(np.load(path).tobytes() for path in sorted(run.artifacts.glob("*/outputs/0/*.npy"))))
    around = list(itertools.pairwise(latencies[::2]))
    ratio = statistics.median(2 * own / (a + b) for own, (a, b) in zip(latencies[1::2], around, strict=True))
    spread = statistics.median(abs(b / a - 1) for a, b in around)
    sameness = "equal" if len(outputs) == 1 and all(outputs) else "different"
    measured = f"{ratio - 1:+.1%}, where that differs from itself by {spread:.1%}; {sameness} outputs"
    figure(f"{config['name']}: the C runner's latency against the Python one's", measured, "That spread; equal")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, serving(folder := Path(name)), ssh_server("dropbear", folder) as server:
        for model in ("resnet50", "minilm"):
            config = config_of(model, folder)
            on_the_board(config, server.device(python=None), folder)
            beside_python(config, folder)


if __name__ == "__main__":
    main()
