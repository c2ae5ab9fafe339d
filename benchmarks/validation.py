"""Times a model against itself and against a slower copy, as a validation does, on a quiet and on a loaded machine.

`python -m benchmarks.validation [chain|resnet50] [COUNT]`
"""

import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.bench import MODELS, STORE
from benchmarks.figures import figure
from goldrun.checks.baseline.validation import time_both
from goldrun.data.prepare import prepare_inputs
from goldrun.devices.kinds import open_site
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.store.layout import Store
from goldrun.system.process import supervised

BUDGET_S = 40
#: Spins and sleeps by turns, for up to a second or so each.
LOAD = """import random, time
while True:
    end = time.monotonic() + random.uniform(0.05, 1.5)
    while time.monotonic() < end: pass
    time.sleep(random.uniform(0, 1))"""


def chain(layers: int) -> onnx.ModelProto:
    """Equal convolutions, so that two more than twenty are 10% more work."""
    random = np.random.default_rng(0)
    nodes = [helper.make_node("Conv", [f"t{n}", f"w{n}"], [f"t{n + 1}"], pads=[1] * 4) for n in range(layers)]
    weights = [
        numpy_helper.from_array(random.standard_normal((64, 64, 3, 3), np.float32) / 24, f"w{n}") for n in range(layers)
    ]
    first, last = (helper.make_tensor_value_info(f"t{n}", TensorProto.FLOAT, [1, 64, 28, 28]) for n in (0, layers))
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def resnet50(extra: int) -> onnx.ModelProto:
    """With further copies of a convolution that is 2.8% of its work."""
    model = onnx.load(CaseContext(expand_cases(load_document(MODELS["resnet50"][0]))[0], STORE).facts.path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    (node,) = (node for node in model.graph.node if node.name == "stage3/block2/spatial/conv")
    (weight,) = (numpy_helper.to_array(each) for each in model.graph.initializer if each.name == node.input[1])
    value = node.input[0]
    for n in range(extra):
        model.graph.initializer.append(numpy_helper.from_array(np.roll(weight, n + 1), f"extra_weight{n}"))
        model.graph.node.append(
            helper.make_node("Conv", [value, f"extra_weight{n}"], [value := f"extra{n}"], pads=[1] * 4)
        )
    model.graph.output.extend([helper.make_tensor_value_info(value, TensorProto.FLOAT, [1, 256, 14, 14])] * bool(extra))
    return model


def validate(folder: Path, new: str, count: int) -> str:
    config = {"name": "net", "app": {"kind": "onnx", "model": folder / new}}
    config["validation"] = {"baseline": folder / "same.onnx", "budget_s": BUDGET_S}
    context = CaseContext(expand_cases(load_document(config))[0], Store(folder))
    inputs = prepare_inputs(context.input_plan, 0, context.store.cache)
    builds, started = (context.baseline.app.build(inputs), context.app.build(inputs)), time.monotonic()
    with open_site(context.case, folder, folder) as site:
        site.deploy(builds[0].folder, inputs.folder)
        found = [time_both(context, site, *builds, inputs)[0] for _ in range(count)]
    answers = ", ".join(f"{n} {change}" for change, n in Counter(each.change for each in found).most_common())
    ratio = statistics.median(each.ratio for each in found)
    return f"{answers}; median {ratio - 1:+.1%}, {(time.monotonic() - started) / count:.0f} s each"


def main() -> None:
    models = (resnet50(0), resnet50(4)) if sys.argv[1:2] == ["resnet50"] else (chain(20), chain(22))
    with tempfile.TemporaryDirectory() as name:
        for file, model in zip(("same.onnx", "slower.onnx"), models, strict=True):
            onnx.save(model, Path(name, file))
        for machine in ("quiet", "loaded"):
            with supervised([sys.executable, "-c", LOAD]) if machine == "loaded" else nullcontext():
                for new in ("same.onnx", "slower.onnx"):
                    found = validate(Path(name), new, int(sys.argv[2]) if sys.argv[2:] else 20)
                    against, target = (
                        ("itself", "At most 1 change") if new == "same.onnx" else ("a slower one", "18 slower")
                    )
                    figure(f"Validations of a model against {against}, on a {machine} machine", found, target)


if __name__ == "__main__":
    main()
