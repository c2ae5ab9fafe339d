"""Several kinds of size, each as usual and ten times that. It needs 15 GB of free disk."""

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.bench import ROOT
from benchmarks.figures import figure
from benchmarks.processes import GOLDRUN, Cost, cost_of, serving
from benchmarks.whole_run import write_config

BRIEF = {"warmup": 1, "runs": 3, "operator_runs": 0}


def write_chain(folder: Path, length: int, width: int, weights: list[TensorProto] | None = None) -> None:
    """Of element-wise operators, or of products with the weights."""
    nodes = [
        helper.make_node("MatMul", [f"t{n}", weights[n].name], [f"t{n + 1}"])
        if weights
        else helper.make_node(("Neg", "Abs")[n % 2], [f"t{n}"], [f"t{n + 1}"])
        for n in range(length)
    ]
    first, last = (helper.make_tensor_value_info(f"t{n}", TensorProto.FLOAT, [1, width]) for n in (0, length))
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx"
    )


def dumps(folder: Path, times: int) -> None:
    write_chain(folder, 100 * times, 10 * 2**20 // 4 * 1024 // 1000)
    write_config(folder, profile=BRIEF | {"dump_budget_mb": 256})


def tensors(folder: Path, times: int) -> None:
    write_chain(folder, 1000 * times, 256)
    write_config(folder, profile=BRIEF)


def cases(folder: Path, times: int) -> None:
    write_chain(folder, 10, 256)
    write_config(folder, profile=BRIEF, sweep={"profile.runs": list(range(1, 20 * times + 1))})


def weights(folder: Path, times: int) -> None:
    matrix, stored = np.random.default_rng(0).standard_normal((2048, 2048), np.float32) / 45, []
    with (folder / "weights").open("wb") as file:
        for n in range(14 * times):
            stored.append(tensor := numpy_helper.from_array(np.roll(matrix, n), f"w{n}"))
            onnx.external_data_helper.set_external_data(tensor, "weights", file.tell(), matrix.nbytes)
            file.write(tensor.raw_data)
            tensor.ClearField("raw_data")
            stored[-1] = TensorProto.FromString(tensor.SerializeToString())
    write_chain(folder, len(stored), 2048, stored)
    write_config(folder, profile=BRIEF)


def embedded(folder: Path, times: int) -> None:
    """A single file holds at most 2 GB."""
    matrix = np.random.default_rng(0).standard_normal((2048, 2048), np.float32) / 45
    stored = [numpy_helper.from_array(np.roll(matrix, n), f"w{n}") for n in range(12 * times)]
    write_chain(folder, len(stored), 2048, stored)
    write_config(folder, profile=BRIEF)


KINDS: dict[str, tuple[Callable[[Path, int], None], str]] = {
    "dumps": (dumps, "Dumps of 1 and 10 GB, with a budget of 256 MB"),
    "tensors": (tensors, "1,000 and 10,000 tensors"),
    "cases": (cases, "20 and 200 cases"),
    "weights": (weights, "External weights of 0.23 and 2.3 GB"),
    "embedded": (embedded, "Weights of 0.2 and 2.0 GB inside the model's file"),
}
WEIGHTS_MB = {weights: 140 * 16, embedded: 120 * 16}


def measure(folder: Path, prepare: Callable[[Path, int], None], times: int) -> tuple[Cost, float]:
    """With the most disk that it took, in GB."""
    folder.mkdir()
    prepare(folder, times)
    free, done = [shutil.disk_usage(folder).free], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            free.append(shutil.disk_usage(folder).free)

    threading.Thread(target=watch, daemon=True).start()
    cost = cost_of([GOLDRUN, "run", "net.yaml"], folder)
    done.set()
    shutil.rmtree(folder)
    return cost, (free[0] - min(free)) / 1e9


def main() -> None:
    with tempfile.TemporaryDirectory(dir=ROOT, prefix=".goldrun-") as name:
        os.environ["PREFECT_HOME"] = f"{name}/prefect"
        with serving(Path(name)):
            for prepare, title in (KINDS[kind] for kind in sys.argv[1:] or KINDS):
                (small, small_gb), (large, large_gb) = (
                    measure(Path(name, "case"), prepare, times) for times in (1, 10)
                )
                found = f"{small.wall_s:.0f} and {large.wall_s:.0f} s; {small.tree_mb:.0f} and {large.tree_mb:.0f} MB"
                disk = f"; {small_gb:.1f} and {large_gb:.1f} GB of disk" * (large_gb > 0.3)
                figure(title, found + disk, "Linear time, flat memory")
                if stored_mb := WEIGHTS_MB.get(prepare):
                    figure("The larger one's memory, against its weights", f"{large.tree_mb / stored_mb:.2f}", "1.3")


if __name__ == "__main__":
    main()
