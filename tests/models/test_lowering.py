"""Exports of models with unusual weights, checked against NumPy."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from tests.models.exports import export
from tests.project import make_model

_random = np.random.default_rng(0)
X, W = _random.standard_normal((4, 32), np.float32), _random.standard_normal((32, 32), np.float32)
TWO_PRODUCTS = "g (float[4, 32] x) => (float[4, 32] y) { [first] a = MatMul(x, w) [second] y = MatMul(a, v) }"


def error(exported, x, golden):
    """Runs the export with the option that goldrun sets for int8. Returns its relative distance from `golden`."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    (y,) = onnxruntime.InferenceSession(exported.path, options).run(None, {"x": x})
    return np.linalg.norm(y - golden) / np.linalg.norm(golden)


@pytest.mark.parametrize("op_type", ["Conv", "MatMul"])
def test_int8_products_that_share_a_weight_each_get_their_own(project, op_type):
    x, w = (X.T.reshape(1, 32, 2, 2), W.reshape(32, 32, 1, 1)) if op_type == "Conv" else (X, W.T)
    kind = f"float{list(x.shape)}"
    project.model(f"g ({kind} x) => ({kind} y) {{ a = {op_type}(x, w) y = {op_type}(a, w) }}", {"w": w})
    exported, golden = export(project, "int8", x), W @ W @ X.T
    assert error(exported, x, golden.reshape(x.shape) if op_type == "Conv" else golden.T) < 0.03
    # A CPU with VNNI would load the model either way.
    assert len({node.input[1] for node in onnx.load(exported.path).graph.node if node.op_type == op_type}) == 2


@pytest.mark.parametrize("is_external", [False, True])
def test_an_operator_kept_out_of_fp16_reads_its_float32_weight(project, is_external):
    project.model(TWO_PRODUCTS, {"w": W, "v": W.T}, save_as_external_data=is_external, location="weights.bin")
    exported = export(project, "fp16", X, keep_float=("first",))
    assert 0 < error(exported, X, X @ W @ W.T) < 2e-3
    graph = onnx.load(exported.path).graph
    (kept,), weights = (node for node in graph.node if node.name == "first"), {t.name: t for t in graph.initializer}
    assert np.array_equal(numpy_helper.to_array(weights[kept.input[1]]), W)


@pytest.mark.parametrize(("lowering", "taps"), [("rounded-fp16", ()), ("fp32", ("a",))])
def test_sparse_weights_survive(project, lowering, taps):
    model, dense = make_model(TWO_PRODUCTS), np.where(W > 1, W, 0)
    by_offset, by_position = (
        helper.make_sparse_tensor(numpy_helper.from_array(W[W > 1], name), numpy_helper.from_array(indices), W.shape)
        for name, indices in (("w", np.flatnonzero(dense)), ("v", np.argwhere(dense)))
    )
    model.graph.sparse_initializer.append(by_offset)
    model.graph.node.insert(0, helper.make_node("Constant", [], ["v"], sparse_value=by_position))
    onnx.save(model, project.folder / "model.onnx")
    y = onnxruntime.InferenceSession(export(project, lowering, X, taps).path).run(["y"], {"x": X})[0]
    assert y == pytest.approx(X @ dense @ dense, abs=0.1)


@pytest.mark.parametrize(
    ("modules", "slow"),
    [
        ("goldrun.models.onnx.model, goldrun.runtimes.ascend.atc", "onnx_ir"),
        ("goldrun.models.onnx.lowering", "goldrun.schemas.config"),
    ],
)
def test_a_slow_import_is_left_to_those_who_need_it(modules, slow):
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert {slow!r} not in sys.modules"], check=True)
