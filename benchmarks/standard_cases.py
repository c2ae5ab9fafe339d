"""The ONNX standard's own cases: each is a model of one operator, with its inputs and its answer."""

import pickle
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from goldrun.models.onnx.walking import is_random
from goldrun.runner.values import as_array

RTOL, ATOL = 1e-2, 1e-3


def _is_numpys(values: Any) -> bool:
    return bool(values.dtype.type.__module__ == "numpy")


@dataclass(frozen=True)
class StandardCase:
    name: str
    model: onnx.ModelProto
    inputs: Mapping[str, Any]
    answers: Mapping[str, Any]

    def _drops_values(self, node: onnx.NodeProto) -> bool:
        """A Dropout does so in training, at a ratio above 0. Both are inputs."""
        return node.op_type == "Dropout" and len(node.input) == 3 and all(self.inputs[x] for x in node.input[1:])

    @property
    def obstacle(self) -> str | None:
        """Says why no runtime can be scored on the case, if none can."""
        if not all(isinstance(x, np.ndarray) and _is_numpys(x) for x in self.inputs.values()):
            return "an input is a sequence, an optional, or of a type that NumPy lacks"
        if any(x.dtype.kind in "OU" for x in self.inputs.values()):
            return "an input is text"
        if any(isinstance(x, np.ndarray) and not _is_numpys(x) for x in self.answers.values()):
            return "an output is of a type that NumPy lacks"
        if any(is_random(node) or self._drops_values(node) for node in self.model.graph.node):
            return "it draws random numbers, so the answer binds no runtime"
        return None

    def write(self, folder: Path) -> None:
        onnx.save(self.model, folder / "model.onnx")
        for number, values in enumerate(self.inputs.values()):
            np.save(folder / f"{number}.npy", values)

    def config(self, folder: Path, runtime: str) -> dict[str, Any]:
        """Returns the config of the written case. It gives no golden and no limit."""
        return {
            "name": "standard",
            "app": {"kind": "onnx", "model": str(folder / "model.onnx"), "runtime": runtime},
            "inputs": {name: {"file": str(folder / f"{number}.npy")} for number, name in enumerate(self.inputs)},
            "samples": 1,
            "profile": {"warmup": 0, "runs": 1, "operator_runs": 0, "calibrate": False},
        }

    def is_answered_by(self, outputs: Mapping[str, Any]) -> bool:
        def agrees(actual: Any, answer: Any) -> bool:
            if actual is None or actual.shape != answer.shape:
                return False
            if answer.dtype.kind not in "iufc":
                return bool(np.array_equal(actual, answer))
            return bool(np.allclose(actual.astype(np.result_type(answer, np.float64)), answer, RTOL, ATOL, True))

        return all(agrees(outputs.get(name), as_array(np, answer)[0]) for name, answer in self.answers.items())


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def collect() -> list[StandardCase]:
    """Computes the cases, which takes onnx about 20 s. Those that spell an operator out in others are left out."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = [each for each in collect_testcases() if "expanded" not in each.name]
    cases = []
    for each in found:
        assert each.model and each.data_sets  # noqa: PT018
        sides = zip((each.model.graph.input, each.model.graph.output), each.data_sets[0], strict=True)
        named = ({value.name: _plain(x) for value, x in zip(*side, strict=True)} for side in sides)
        cases.append(StandardCase(each.name.removeprefix("test_"), each.model, *named))
    return sorted(cases, key=lambda case: case.name)


def cached_cases(folder: Path) -> list[StandardCase]:
    """Keeps the cases in the folder, for each version of onnx."""
    if not (path := folder / f"standard-cases-{onnx.__version__}.pickle").exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(pickle.dumps(collect()))
        path.with_suffix(".part").replace(path)
    cases: list[StandardCase] = pickle.loads(path.read_bytes())
    return cases
