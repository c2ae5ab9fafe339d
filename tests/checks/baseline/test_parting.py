"""Where a changed model's tensors first differ from the old model's."""

import numpy as np
import pytest

import goldrun
from goldrun.checks.baseline.parting import DumpedModel, find_parting
from goldrun.schemas.records import Operator
from goldrun.tensors.manifest import save_sample
from tests.project import MLP, WEIGHTS

A, B, C, D = np.random.default_rng(0).standard_normal((4, 6), np.float32)
OLD = [("a", "Conv", A), ("b", "Relu", B), ("q", "MatMul", C), ("k", "MatMul", D), ("y", "Add", C + D)]


def dumped(folder, tensors):
    operators = {name: Operator(f"make {name}", op_type) for name, op_type, _ in tensors}
    return DumpedModel(save_sample(folder, {name: values for name, _, values in tensors}), 0, operators)


def renamed(tensors):
    return [(f"val_{n}", op_type, values) for n, (_, op_type, values) in enumerate(tensors)]


@pytest.mark.parametrize(
    ("new", "tensor", "distance"),
    [
        ([*OLD[:3], ("k", "MatMul", 2 * D), ("y", "Add", C + 2 * D)], "k", 1),
        (renamed([*OLD[:3], ("k", "MatMul", 2 * D), ("y", "Add", C + 2 * D)]), "val_3", 1),
        (renamed([OLD[0], ("", "Identity", A), *OLD[1:4], ("y", "Add", 1.5 * (C + D))]), "val_5", 0.5),
        (renamed([*OLD[:2], OLD[3], OLD[2], ("y", "Add", 1.5 * (C + D))]), "val_4", 0.5),
        (renamed([OLD[0], ("b", "Tanh", 3 * B), *OLD[2:]]), "val_1", 2),
        ([OLD[0], ("b", "Relu", B[:3]), *OLD[2:]], "b", None),
        ([("a", "Conv", A * np.float32(1 + 3e-7)), OLD[1], ("q", "MatMul", C * np.nan), *OLD[3:]], "q", None),
    ],
    ids=["by name", "renamed", "one added", "branches swapped", "another type", "reshaped", "NaN after last bits"],
)
def test_the_first_tensor_that_differs_is_found(tmp_path, new, tensor, distance):
    parting, _ = find_parting(dumped(tmp_path / "new", new), dumped(tmp_path / "old", OLD))
    assert (parting.operator, parting.distance) == (f"make {tensor}", distance and pytest.approx(distance, rel=1e-5))


def test_equal_models_do_not_part(tmp_path):
    found = find_parting(dumped(tmp_path / "new", renamed(OLD)), dumped(tmp_path / "old", OLD))
    assert found == (None, {f"val_{n}": 0 for n in range(5)})


def test_without_dumps_a_validation_says_how_to_see_where_they_part(served):
    old = served.model(name="old.onnx")
    served.model(MLP, WEIGHTS | {"w2": -WEIGHTS["w2"]})
    config = served.config(profile={"dump_samples": 0}, validation={"budget_s": 0.01})
    (case,) = goldrun.validate(config, old, served.store.root).cases
    assert (case.status, case.validation.parting) == ("failed", None)
    assert any("set profile.dump_samples to 1" in note for note in case.notes)
