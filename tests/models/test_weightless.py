"""Parsing a model without its weights, against ONNX's own parser."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from goldrun.models.onnx.weightless import load_weightless, read_weight
from tests.project import artifact, make_model

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "odd": RANDOM.integers(0, 255, 70_001).astype(np.uint8),
    "small": np.float32([1, 2]),
    "w": RANDOM.standard_normal((8, 4096), np.float32),
    "half": RANDOM.standard_normal(40_000).astype(np.float16),
    "indices": np.arange(10_000),
}
TEXT = "g (float[N, 8] x) => (float[N, 4096] y) { [product] y = MatMul(x, w) }"


def test_the_model_is_the_same_but_for_where_its_large_weights_lie(tmp_path):
    onnx.save(whole := make_model(TEXT, WEIGHTS), path := tmp_path / "net.onnx")
    light = load_weightless(path)
    assert [each.name for each in light.graph.initializer if each.external_data] == ["odd", "w", "half"]
    for tensor in light.graph.initializer:
        np.testing.assert_array_equal(values := read_weight(tensor, tmp_path), WEIGHTS[tensor.name], strict=True)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    assert light == whole


@given(share=st.floats(0.01, 0.99))
def test_a_file_that_is_cut_short_is_refused(tmp_path, share):
    content = make_model(TEXT, WEIGHTS).SerializeToString()
    (path := tmp_path / "net.onnx").write_bytes(content[: int(share * len(content))])
    with pytest.raises(DecodeError):
        load_weightless(path)


def test_goldens_and_reproducers_have_the_weights_of_a_linked_file(served):
    (served.folder / "model.onnx").symlink_to(served.model(TEXT, WEIGHTS, name="blob"))
    served.model(TEXT, WEIGHTS | {"w": 2 * WEIGHTS["w"]}, name="wrong.onnx")
    x = RANDOM.standard_normal((1, 1, 8), np.float32)
    keys = {"inputs": {"x": {"file": served.save("x.npy", x)}}, "golden": {"kind": "reference", "model": "model.onnx"}}
    run = served.run(app={"model": "wrong.onnx"}, **keys)
    np.testing.assert_allclose(np.load(run.cases[0].goldens.folder / "0" / "y.npy"), x[0] @ WEIGHTS["w"], atol=1e-5)
    np.testing.assert_allclose(artifact(run, "outputs", "y"), 2 * x[0] @ WEIGHTS["w"], atol=1e-5)
    (culprit,) = run.cases[0].culprits
    stored = onnx.load(culprit.reproducer / "model.onnx", load_external_data=False).graph.initializer[0]
    np.testing.assert_array_equal(numpy_helper.to_array(stored), 2 * WEIGHTS["w"])
