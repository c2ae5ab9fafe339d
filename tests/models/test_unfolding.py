"""Functions, branches and loops become plain operators that compute the same."""

import numpy as np
import onnx
import onnxruntime
import pytest

from goldrun.models.onnx.inlining import open_up
from goldrun.models.onnx.routes import RouteFinder
from goldrun.models.onnx.unfolding import unfold
from tests.project import WEIGHTS, make_model, table

X = np.random.default_rng(0).standard_normal((2, 8), np.float32)
SQUARE = {"w": WEIGHTS["w1"][:, :8] / 3}
FUNCTIONS = """<ir_version: 10, opset_import: ["": 17, "local": 1]>
g (float[2, 8] x) => (float[2, 8] y, float[2, 8] z) {
    [first] a, z = local.Outer<slope = 0.5>(x)
    [second] y = local.Leaky(a)
}
<domain: "local", opset_import: ["": 17, "local": 1]>
Outer <slope> (i) => (o, i) { [inner] t = local.Leaky<slope: float = @slope>(i)  [flip] o = Neg(t) }
<domain: "local", opset_import: ["": 17]>
Leaky <slope: float = 0.25> (i) => (o) { [act] o = LeakyRelu<alpha: float = @slope>(i) }
"""
LOOP = """g (float[2, 8] x, int64 turns) => (float[2, 8] y, float[T, 2, 8] all) {
    [repeat] y, all = Loop(turns, "", x) <
      body = b (int64 i, bool go, float[2, 8] h) => (bool on, float[2, 8] next, float[2, 8] row) {
        on = Identity(go)
        one = Constant<value = int64 {1}>()
        [is_early] early = Less(i, one)
        [mix] m = MatMul(h, w)
        [choose] next = If(early) <
            then_branch = t () => (float[2, 8] r) { [act] r = Tanh(m) },
            else_branch = e () => (float[2, 8] r) { [act] r = Mul(m, m) }>
        [keep] row = Identity(m)
    }>
}"""


def run(model, **feed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def looped(x, turns):
    rows = []
    for turn in range(turns):
        rows.append(x @ SQUARE["w"])
        x = rows[-1] ** 2 if turn else np.tanh(rows[-1])
    return x, np.stack(rows)


def test_functions_are_inlined_under_their_callers_names_with_their_attributes():
    open_up(model := onnx.parser.parse_model(FUNCTIONS))
    assert [node.name for node in model.graph.node] == ["first/inner/act", "first/flip", "first/z", "second/act"]
    flipped = -np.where(X > 0, X, X / 2)
    np.testing.assert_allclose(run(model, x=X), [np.where(flipped > 0, flipped, flipped / 4), X])


def test_a_loop_with_a_branch_inside_unfolds_to_the_same_values(tmp_path):
    open_up(model := make_model(LOOP, SQUARE))
    route = RouteFinder(model, tmp_path).route_of(feed := {"x": X, "turns": np.array(3)})
    assert route == {"repeat": 3, "choose@0": 1, "choose@1": 0, "choose@2": 0}
    flat = unfold(model, route)
    assert not {"If", "Loop"} & {node.op_type for node in flat.graph.node}
    for ours, right in zip(run(flat, **feed), looped(X, 3), strict=True):
        np.testing.assert_allclose(ours, right, rtol=1e-4, atol=1e-6)


def test_a_loop_too_long_to_unroll_stays_whole():
    open_up(model := make_model(LOOP, SQUARE))
    assert [node.op_type for node in unfold(model, {"repeat": 10_000}).graph.node] == ["Loop"]


@pytest.mark.slow
def test_an_overflow_in_a_loops_later_turn_is_named_once_and_can_be_kept_in_float(served):
    served.model(
        LOOP.replace("r = Mul(m, m)", "s = Mul(m, m) [root] r = Sqrt(s)"), {"w": 30 * np.eye(8, dtype=np.float32)}
    )
    inputs = {"x": {"value": 1.0}, "turns": {"value": 4}}
    found = served.run(app={"precision": "fp16"}, inputs=inputs, profile={"operator_runs": 1})
    (case,) = found.cases
    # The root gives back the product, which is 30, 900 and 27,000 in the turns after the first.
    assert [(each.operator, each.kind, each.tensor) for each in case.culprits] == [
        ("choose/else_branch/act", "overflow", "s@2")
    ]
    assert case.verdict.coverage == 1
    assert table(found, "ops", level="total")[0]["raw_flops"] >= 4 * 2 * 2 * 8 * 8
    kept = {"precision": "fp16", "keep_float": ["choose/else_branch/act", "root"]}
    assert served.run(app=kept, inputs=inputs | {"turns": {"value": 3}}).passed


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_products_in_a_loop_are_quantised(served, runtime):
    served.model(LOOP, SQUARE)
    inputs = {"x": {"file": served.save("x.npy", X)}, "turns": {"value": 2}}
    (case,) = served.run(app={"precision": "int8", "runtime": runtime}, inputs=inputs).cases
    assert (case.status, case.culprits, case.verdict.output_distance > 1e-3) == ("passed", (), True)


@pytest.mark.slow
def test_a_sample_that_takes_another_branch_is_diagnosed_along_its_own(served):
    served.model("""g (float[4] x) => (float[4] y) {
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value = float {0}>()
        is_positive = Greater(total, zero)
        [branch] y = If(is_positive) <
            then_branch = t () => (float[4] p) { [calm] p = Tanh(x) },
            else_branch = e () => (float[4] q) { [square] s = Mul(x, x) [root] q = Sqrt(s) }>
    }""")
    inputs = {"x": {"file": served.save("x.npy", np.float32([[1] * 4, [-300] * 4]))}}
    (case,) = served.run(app={"precision": "fp16"}, inputs=inputs).cases
    assert [(each.operator, each.kind, each.sample) for each in case.culprits] == [("square", "overflow", 1)]
    assert "the tensors of 2 operators in branches that no dumped sample took" in case.not_checked


def test_sizes_that_share_a_name_but_differ_do_not_break_an_emulated_precision(served):
    served.model("""g (float[1, L, 4] past, float[1, 6, 4] x) => (float[1, L, 4] present, float[1, L, 4] old) {
        old = Neg(past)
        a = Relu(x)
        present = Concat<axis = 1>(old, a)
    }""")
    assert served.run(app={"precision": "fp16"}, dims={"L": 2}).passed
