"""Counts the culprits in builds that have no fault: `python -m benchmarks.clean_builds [MODEL...]`."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.bench import MODELS, Bench
from benchmarks.figures import figure
from goldrun.store.layout import Store

BUILDS = [("onnxruntime", each) for each in ("fp32", "fp16", "bf16", "int8")] + [
    ("openvino", each) for each in ("fp32", "bf16", "int8")
]
#: Architectures that the onnx package ships without weights. The allowances were not tuned on them.
UNSEEN = ("shufflenet", "inception_v1", "inception_v2", "densenet121")


def with_random_weights(name: str, path: Path) -> None:
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name}.onnx")
    graph, random = model.graph, np.random.default_rng(len(name))
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    slots = {each: (node.op_type, slot) for node in graph.node for slot, each in enumerate(node.input)}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape, (reader, slot) = shapes[node.input[0]], slots[node.output[0]]
        if len(shape) > 1:
            values = random.normal(0, np.sqrt(1.5 / np.prod(shape[-1:] if reader == "Reshape" else shape[1:])), shape)
        elif (reader == "BatchNormalization" and slot in (1, 4)) or reader == "Unsqueeze":
            values = random.uniform(0.6, 1.2, shape)
        else:
            values = random.normal(0, 0.1, shape)
        graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    model.ir_version = 7
    onnx.save(model, path)


def main() -> None:
    pieces = culprits = builds = 0
    for name in sys.argv[1:] or (*UNSEEN, *MODELS):
        with tempfile.TemporaryDirectory() as folder:
            config: Any
            if name in MODELS:
                (config, settings), store = MODELS[name], {}
            else:
                with_random_weights(name, path := Path(folder, "model.onnx"))
                config = {"name": name, "app": {"kind": "onnx", "model": path}, "samples": 2, "seed": 11}
                settings, store = {}, {"store": Store(Path(folder))}
            for runtime, precision in BUILDS:
                bench = Bench(config, **store, **settings, **{"app.runtime": runtime, "app.precision": precision})
                sample = bench.inputs.samples - 1
                findings = bench.diagnose(sample, bench.dumps(sample)).values()
                blamed = [each for each in findings if each.culprit]
                builds, pieces, culprits = builds + 1, pieces + len(findings), culprits + len(blamed)
                print(
                    f"{name:14}{runtime:13}{bench.precision}  {len(findings):4} pieces, {len(blamed)} blamed",
                    flush=True,
                )
                for each in blamed[:5]:
                    print(f"    {each.operator}: {each.local_error:.3g} against {each.allowance:.3g}, {each.evidence}")
    figure("Culprits in clean builds", f"{culprits}, in {builds} builds with {pieces:,} pieces", "0")


if __name__ == "__main__":
    main()
