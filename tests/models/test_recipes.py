"""Each recipe on the real quantisers and runtimes, against the same rounding in NumPy."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from benchmarks.in_process import run_here
from goldrun.models.recipe import recipe_of
from goldrun.tensors.manifest import operand

_random = np.random.default_rng(3)
X = _random.standard_normal((4, 64), np.float32)
W = _random.standard_normal((64, 32), np.float32) * _random.uniform(0.1, 3, 32).astype(np.float32)
DENSE = "g (float[4, 64] x) => (float[4, 32] y) { [dense] y = Gemm<transB = 1>(x, w, b) }"
MIXED = """g (int64[1, 16] ids) => (float[1, 16, 32] y) {
    [table] rows = Gather(words, ids)
    [conv] mixed = Conv<pads = [1, 1]>(rows, kernel)
    [relu] active = Relu(mixed)
    [first] hidden = MatMul(active, square)
    [second] y = MatMul(hidden, w)
}"""
MIXED_WEIGHTS = {
    "words": _random.standard_normal((300, 64), np.float32),
    "kernel": _random.standard_normal((16, 16, 3), np.float32),
    "square": _random.standard_normal((64, 64), np.float32),
    "w": W,
}


def run(project, inputs=None, **app):
    app = {"kind": "onnx", "model": str(project.folder / "model.onnx"), "precision": "int8", **app}
    config = {"name": "net", "app": app, "inputs": inputs or {}, "profile": {"warmup": 0, "runs": 1}}
    project.store.create()
    return run_here(config, project.store, f"run{len(list(project.store.root.glob('work/*')))}")


def by_channel(weights, top=127):
    step = np.abs(weights).max(0) / top
    return np.rint(weights / step) * step


def over_own_range(values, levels):
    """Rounds each column over its own range, which includes 0."""
    low, high = np.minimum(values.min(0), 0), np.maximum(values.max(0), 0)
    step = (high - low) / levels
    zero = np.rint(-low / step)
    return (np.clip(np.rint(values / step) + zero, 0, levels) - zero) * step


def in_blocks(weights, levels, size):
    return np.concatenate([over_own_range(weights[start : start + size], levels) for start in range(0, 64, size)])


@pytest.mark.parametrize(
    ("app", "expected"),
    [
        ({"recipe": "dynamic"}, over_own_range(X.ravel(), 255).reshape(X.shape) @ by_channel(W)),
        ({"recipe": "weights", "block_size": 64}, X @ in_blocks(W, 255, 64)),
        ({"precision": "int4"}, X @ in_blocks(W, 15, 32)),
        ({"precision": "int4", "block_size": 16, "runtime": "openvino"}, X @ in_blocks(W, 15, 16)),
    ],
)
def test_a_recipe_rounds_what_it_says_and_nothing_else(project, app, expected):
    project.model(DENSE, {"w": W.T.copy(), "b": np.ones(32, np.float32)})
    case, outputs = run(project, {"x": {"file": str(project.folder / project.save("x.npy", X))}}, **app)
    assert (case.status, case.culprits) == ("passed", ())
    rounding = np.linalg.norm(expected - X @ W)
    assert np.linalg.norm(operand(outputs, "y", 0).whole() - 1 - expected) < 0.1 * rounding


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("app", [{"recipe": "dynamic"}, {"recipe": "weights"}, {"precision": "int4"}])
def test_tables_convolutions_and_products_shrink_and_raise_no_alarm(project, runtime, app):
    size = project.model(MIXED, MIXED_WEIGHTS).stat().st_size
    case, _ = run(project, runtime=runtime, **app)
    assert (case.status, case.culprits, case.verdict.coverage) == ("passed", (), 1)
    assert case.build.size_bytes < 0.35 * size


@pytest.mark.parametrize("app", [{"recipe": "dynamic"}, {"precision": "int4"}])
def test_keep_float_holds_in_every_recipe(project, app):
    project.model(MIXED, MIXED_WEIGHTS)
    case, _ = run(project, keep_float=["table", "second"], **app)
    stored = onnx.load(case.build.folder / "model" / "model.onnx").graph.initializer
    floats = {each.name: numpy_helper.to_array(each) for each in stored if each.name in MIXED_WEIGHTS}
    assert floats.keys() == {"words", "w"}
    assert all(np.array_equal(values, MIXED_WEIGHTS[name]) for name, values in floats.items())


def test_a_fault_is_still_found_beside_int4_rounding(project):
    project.model(MIXED, MIXED_WEIGHTS, name="original.onnx")
    project.model(MIXED, MIXED_WEIGHTS | {"square": MIXED_WEIGHTS["square"] * np.float32(1.3)})
    app = {"kind": "onnx", "model": str(project.folder / "model.onnx"), "precision": "int4"}
    project.store.create()
    config = {"name": "net", "app": app, "golden": {"model": str(project.folder / "original.onnx")}}
    assert [each.operator for each in run_here(config, project.store, "run")[0].culprits] == ["first"]


def grid_of_x(project, samples, **app):
    project.model(DENSE.replace("[4,", "[N,"), {"w": W.T.copy(), "b": np.ones(32, np.float32)})
    for number, sample in enumerate(samples):
        project.save(f"samples/{number}/x.npy", sample)
    context = project.context(app={"precision": "int8", **app}, inputs={"x": {"file": "samples"}}, dims={})
    (dense,) = recipe_of(context.app.build(context.inputs)).quantised
    return dense.grids["x"]


@pytest.mark.slow
def test_calibration_methods_leave_an_outlier_out_although_the_samples_differ_in_shape(project):
    # The first sample is blank, and would give the runtime's own histogram bins that are far too narrow.
    samples = [np.full((1, 64), 1e-9, np.float32), *(_random.standard_normal((n, 64), np.float32) for n in (90, 200))]
    samples[1][0, 0] = 40
    values = np.concatenate(samples).ravel()
    whole = grid_of_x(project, samples)
    assert (whole.low, whole.high) == pytest.approx((values.min(), 40), abs=whole.step)
    most = grid_of_x(project, samples, calibration_method="percentile", calibration_percentile=99)
    assert (most.low, most.high) == pytest.approx(np.percentile(values, [0.5, 99.5]), abs=0.05)
    assert 3 < grid_of_x(project, samples, calibration_method="entropy").high < 10


def test_sixteen_bit_activations_have_finer_steps_and_are_said_to_be_emulated(project):
    assert grid_of_x(project, [X], activation_bits=16).step == pytest.approx(np.ptp(X) / 65535, rel=1e-4)
    case, outputs = run(project, {"x": {"file": str(project.folder / "samples")}}, activation_bits=16)
    assert (case.status, case.culprits, case.build.emulated) == ("passed", (), True)
    expected = (X @ by_channel(W)).clip((X @ W).min(), (X @ W).max())
    np.testing.assert_allclose(operand(outputs, "y", 0).whole() - 1, expected, atol=5e-3)


@pytest.mark.parametrize(
    ("app", "message"),
    [
        ({"precision": "int4", "recipe": "static"}, "app.recipe: int4 quantises only the weights"),
        ({"precision": "int8", "recipe": "dinamic"}, "Did you mean 'dynamic'?"),
        ({"precision": "int8", "recipe": "dynamic", "provider": "tensorrt"}, "Use one of: static, weights"),
        ({"precision": "int4", "block_size": 20}, "app.block_size"),
    ],
)
def test_mistakes(project, app, message):
    assert message in project.mistake(app=app)
