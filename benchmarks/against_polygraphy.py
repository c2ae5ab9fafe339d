"""Finds one altered convolution in ResNet-50: goldrun's diagnose stage against `polygraphy debug reduce`."""

import logging
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx

import goldrun
from benchmarks.bench import MODELS, Bench
from benchmarks.figures import figure
from benchmarks.processes import GOLDRUN, cost_of
from goldrun.system.progress import log

POLYGRAPHY = GOLDRUN.with_name("polygraphy")
ALTERED = "stage3/block2/spatial/conv"
ROUNDS = 3


class StageClock(logging.Handler):
    """From the start of the diagnose stage to the end of its case."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "stage", None) == "diagnose":
            self.seconds.append(-record.created)
        elif hasattr(record, "finished"):
            self.seconds[-1] += record.created


def prepare(bench: Bench, folder: Path) -> None:
    """The altered model, and the tensors that Polygraphy needs. None of this is timed."""
    model = onnx.load(bench.reference.path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "original.onnx")
    (node,) = (node for node in model.graph.node if node.name == ALTERED)
    (weight,) = (tensor for tensor in model.graph.initializer if tensor.name == node.input[1])
    weight.raw_data = (onnx.numpy_helper.to_array(weight) * np.float32(1.02)).tobytes()
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "altered.onnx")
    np.save(folder / "x.npy", bench.feed(0)["x"])
    (folder / "photo.py").write_text("import numpy\ndef load_data():\n    yield {'x': numpy.load('x.npy')}\n")
    run = "run original.onnx --onnxrt --onnx-outputs mark all --data-loader-script photo.py"
    cost_of([POLYGRAPHY, *run.split(), "--save-inputs", "inputs.json", "--save-outputs", "goldens.json"], folder)
    cost_of([POLYGRAPHY, "data", "merge", "inputs.json", "goldens.json", "-o", "tensors.json"], folder)


def main() -> None:
    config, _ = MODELS["resnet50"]
    bench, clock, theirs = Bench(config, **{"app.precision": "fp32"}), StageClock(), []
    log.addHandler(clock)
    log.setLevel(logging.INFO)
    log.propagate = False
    with tempfile.TemporaryDirectory() as name:
        prepare(bench, folder := Path(name))
        reduce = "debug reduce altered.onnx -o reduced.onnx --load-inputs tensors.json --check"
        check = "run polygraphy_debug.onnx --onnxrt --load-inputs tensors.json --load-outputs goldens.json"
        limits = ["--atol", "1e-3", "--rtol", "1e-3"]
        settings = {"app.precision": "fp32", "samples": 1, "inputs.x": {"file": folder / "x.npy"}, "task": {}}
        settings |= {"app.model": folder / "altered.onnx", "golden.model": folder / "original.onnx"}
        for _ in range(ROUNDS):
            theirs.append(cost_of([POLYGRAPHY, *reduce.split(), POLYGRAPHY, *check.split(), *limits], folder).wall_s)
            culprits = goldrun.run(config, folder / "store", settings=settings).cases[0].culprits
        left = [node.name for node in onnx.load(folder / "reduced.onnx").graph.node]
    ours_s, theirs_s = statistics.median(clock.seconds), statistics.median(theirs)
    found = "with" if ALTERED in left else "without"
    print(f"polygraphy debug reduce  {theirs_s:6.1f} s  leaves {len(left)} nodes, {found} it")
    print(f"goldrun's diagnosis      {ours_s:6.1f} s  names {[each.headline for each in culprits]}")
    times = f"{ours_s / theirs_s:.1%}: {ours_s:.1f} s against {theirs_s:.0f} s"
    figure("Time to name an altered convolution, against `polygraphy debug reduce`", times, "20%")


if __name__ == "__main__":
    main()
