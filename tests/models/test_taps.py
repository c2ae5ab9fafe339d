"""Exports with intermediate tensors as further outputs, read back by position and checked against NumPy."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from goldrun.models.recipe import recipe_of
from goldrun.schemas.records import RawDumps, RawTensor
from tests.models.exports import export

MODEL = """g (float[2, 32] x) => (float[2, 32] y, float[2, 32] flipped) {
    product = MatMul(x, w)
    flipped = Neg(product)
    soft = com.microsoft.QuickGelu<alpha = 0.0>(flipped)
    list = SequenceConstruct(soft)
    item = SequenceAt(list, first)
    y = Abs(item)
}"""
TAPS = ["soft", "list", "y", "nowhere", "product"]
_random = np.random.default_rng(0)
# Each sum of these products is exact in float32, whatever its order, and needs rounding in both narrow types.
X, W = (_random.integers(-100, 100, shape).astype(np.float32) / 64 for shape in ((2, 32), (32, 32)))


def expected(dtype):
    product = (X @ W).astype(dtype).astype(np.float32)
    return {"y": abs(product) / 2, "flipped": -product, "product": product, "soft": -product / 2}


def read_back(project, exported):
    """Returns each tensor under the source's name, as from a runtime that knows its outputs only by position."""
    recipe, arrays = recipe_of(exported.build), onnxruntime.InferenceSession(exported.path).run(None, {"x": X})
    files = [project.folder / project.save(f"{slot}.npy", array) for slot, array in enumerate(arrays)]
    found = tuple(RawTensor(name, 0, file) for name, file in zip(recipe.outputs, files, strict=True))
    dumps = recipe.as_source(RawDumps(found), TAPS)
    assert dumps.skipped.keys() == {"list", "nowhere"}
    return {raw.name: raw for raw in dumps.tensors}


def tapped(project, lowering, is_external):
    project.model(MODEL, {"w": W, "first": np.array(0)}, save_as_external_data=is_external, location="weights.bin")
    exported = export(project, lowering, X, TAPS)
    onnx.checker.check_model(exported.path, full_check=True)
    graph = onnx.load(exported.path, load_external_data=False).graph
    assert [value.name for value in graph.output][:2] == ["y", "flipped"]
    assert len(graph.output) == 4
    assert any(tensor.external_data for tensor in graph.initializer) == is_external
    return read_back(project, exported)


@pytest.mark.parametrize(
    ("lowering", "dtype", "is_external"),
    [
        ("fp32", np.float32, False),
        ("fp32", np.float32, True),
        ("rounded-fp16", np.float16, True),
        ("rounded-bf16", ml_dtypes.bfloat16, False),
    ],
)
def test_float_taps_hold_numpys_values(project, lowering, dtype, is_external):
    found = tapped(project, lowering, is_external)
    for name, values in expected(dtype).items():
        assert np.array_equal(np.load(found[name].path), values), name
        assert found[name].rounded_to == (None if lowering == "fp32" else np.dtype(dtype).name)


def test_an_int8_tap_holds_the_codes_and_comes_with_their_scale(project):
    found = tapped(project, "narrow-int8", is_external=True)
    product = found.pop("product")
    codes, (scale,), (zero,) = np.load(product.path), product.quantisation.scale, product.quantisation.zero_point
    assert (codes.dtype, scale) == (np.uint8, pytest.approx(np.ptp(X @ W) / 255))
    actual = {name: np.load(raw.path) for name, raw in found.items()} | {"product": (codes.astype(int) - zero) * scale}
    for name, values in expected(np.float32).items():
        assert actual[name] == pytest.approx(values, abs=3 * scale), name


def test_a_model_that_onnx_runtime_cannot_load_is_tapped_too(project):
    project.model("g (float[2] x) => (float[2] y) { a = Neg(x) b = com.microsoft.Unheard(a) y = Neg(b) }")
    assert recipe_of(export(project, "fp32", X, ["b", "a"]).build).outputs == ["y", "b", "a"]
