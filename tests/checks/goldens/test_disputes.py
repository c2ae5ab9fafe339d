"""Where two implementations disagree and nothing says which is right, there is no verdict until the config does."""

import ml_dtypes
import numpy as np
import pytest

from goldrun.models.onnx.graph import OnnxGraph
from goldrun.models.onnx.implementations import Implementations
from goldrun.schemas.graphs import Review

NET = """g (float[4, 8] x) => (float[4, 8] y) {
    [bend] a = Softsign(x)
    scaled = Mul(a, weight)
    y = Add(x, scaled)
}"""


@pytest.fixture
def disputed(served, monkeypatch):
    """No unlisted fault is known, so the second implementation is given one."""
    second = Implementations.second

    def faulty(self, call):
        return [values * 2 if call.op_type == "Softsign" else values for values in second(self, call)]

    monkeypatch.setattr(Implementations, "second", faulty)
    return served


@pytest.mark.slow
def test_a_dispute_that_moves_the_outputs_is_no_pass_until_it_is_settled(disputed):
    disputed.model(NET.replace("{", "<float weight = {1}> {", 1))
    run = disputed.run()
    assert run.exit_code == 2
    assert "disagree on bend (Softsign)" in run.cases[0].reason
    assert "golden.trust: {'bend': onnxruntime}" in run.cases[0].reason
    assert disputed.run(golden={"trust": {"Softsign": "onnxruntime"}}).passed
    assert "Did you mean 'bend'?" in disputed.mistake(golden={"trust": {"bent": "onnxruntime"}})


def test_a_dispute_that_does_not_matter_is_only_mentioned(disputed):
    disputed.model(NET.replace("{", "<float weight = {0.000001}> {", 1))
    (case,) = disputed.run().cases
    assert case.status == "passed"
    assert "bend (Softsign), on which onnxruntime and onnx.reference disagree" in case.not_checked


def test_a_device_that_is_wrong_by_both_still_fails(disputed):
    disputed.model(NET.replace("{", "<float weight = {1}> {", 1), name="right.onnx")
    disputed.model(NET.replace("{", "<float weight = {-1}> {", 1))
    assert disputed.run(golden={"model": "right.onnx"}).exit_code == 1


@pytest.mark.slow
def test_the_config_can_take_an_operator_from_the_second_implementation(served):
    served.model(NET.replace("{", "<float weight = {1}> {", 1))
    (case,) = served.run(golden={"trust": {"b*": "onnx.reference"}}).cases
    assert case.status == "passed"
    assert any("bend (Softsign) come from a second implementation, since golden.trust" in note for note in case.notes)


def test_weights_in_a_type_that_numpy_lacks_do_not_count_as_what_the_runtime_cannot_run(project):
    weights = {"codes": np.arange(-8, 8).reshape(4, 4).astype(ml_dtypes.int4), "step": np.float32(0.5)}
    text = "g (float[1, 4] x) => (float[1, 4] y) { w = DequantizeLinear(codes, step) y = MatMul(x, w) }"
    review, _ = OnnxGraph(project.model(text, weights, opset=21)).review({"x": np.ones((1, 4), np.float32)})
    assert review == Review(unconfirmed=("DequantizeLinear",))
