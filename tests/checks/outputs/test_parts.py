"""A large quantity hides no small one, and a golden near zero fails no sound model."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
BOXES = RANDOM.uniform(5, 15, (1, 4, 50)).astype(np.float32)
SCORES = RANDOM.uniform(0, 1, (1, 3, 50)).astype(np.float32)
HEAD = {
    "text": """g (float[1, 4, 50] boxes, float[1, 3, 50] scores) => (float[1, 50, 7] y) {
        joined = Concat<axis = 1>(boxes, scores)
        y = Transpose<perm = [0, 2, 1]>(joined)
    }""",
    "inputs": {"boxes": BOXES, "scores": SCORES},
}


def joined(boxes, scores):
    return {"y": np.concatenate([boxes, scores], 1).transpose(0, 2, 1).copy()}


def test_the_graph_tells_parts_that_their_sizes_do_not(judge):
    lost, golden = joined(BOXES, 0 * SCORES), joined(BOXES, SCORES)
    assert np.linalg.norm(lost["y"] - golden["y"]) < 0.1 * np.linalg.norm(golden["y"])
    assert "indices 4 to 6 of axis 2 ('scores') are all zero" in judge(lost, golden, "int8", **HEAD)[0]
    assert judge(lost, golden, "int8", **HEAD, part_distance=None)[0] == ""
    assert judge(lost, golden, "int8", **HEAD, relative_euclidean_distance=None, part_distance=0.9)[0] != ""


def test_without_a_graph_scores_beside_pixels_are_a_part(judge):
    breaches, _ = judge(joined(60 * BOXES, SCORES[:, ::-1]), joined(60 * BOXES, SCORES))
    assert "in indices 4 to 6 of axis 2, part_distance is" in breaches


def test_scores_that_are_all_faint_may_round_to_zero(judge):
    assert judge(joined(BOXES, 0 * SCORES), joined(BOXES, SCORES / 500), "int8", **HEAD)[0] == ""


@pytest.mark.parametrize("mask", [-3e8, -1e4, np.finfo(np.float32).min])
def test_shuffled_logits_fail_beside_a_mask(judge, mask):
    logits, is_masked = RANDOM.standard_normal((4, 30)).astype(np.float32), RANDOM.random((4, 30)) < 0.4
    golden, shuffled = (np.where(is_masked, np.float32(mask), each) for each in (logits, logits[:, ::-1]))
    assert "beside its mask" in judge({"y": shuffled}, {"y": golden})[0]
    assert judge({"y": golden.clip(-65504).astype(np.float16)}, {"y": golden})[0] == ""
    assert judge({"y": logits}, {"y": golden})[0] != ""


def test_a_sample_near_zero_is_held_against_the_others(judge):
    golden, others = {"y": np.float32([[0.1, -0.12]])}, [{"y": np.float32([[4, -4.1]])}] * 2
    near, far = {"y": golden["y"] + np.float32(0.004)}, {"y": -golden["y"]}
    assert judge(near, golden, others=others) == (
        "",
        "the golden of 'y' is near zero, so its error was held against the samples' median size of 4.1",
    )
    assert judge(far, golden, others=others)[0] != ""
    for strict in ({"relative_euclidean_distance": 0.01}, {"typical_size": 0}):
        assert judge(near, golden, others=others, **strict)[0] != ""
    assert judge(near, golden, typical_size=1)[0] == ""


def test_one_sample_near_zero_is_held_against_the_terms_of_its_sum(judge):
    x, w = np.float32([[3, -3.05, 2, -1.9]]), np.float32([[1, 1], [1, 1], [1, -1], [1, -1]])
    model = {
        "text": "g (float[1, 4] x) => (float[1, 2] y) { y = MatMul(x, w) }",
        "weights": {"w": w},
        "inputs": {"x": x},
    }
    breaches, remark = judge({"y": x @ w + np.float32(0.004)}, {"y": x @ w}, **model)
    assert (breaches, "the terms that it is the sum of" in remark) == ("", True)
    assert judge({"y": x @ w + np.float32(0.04)}, {"y": x @ w}, **model)[0] != ""


def test_a_quantised_output_may_be_a_step_off_and_no_more_than_the_config_says(judge):
    x = RANDOM.uniform(-0.1, 0.1, 64).astype(np.float32)
    model = {
        "text": "g (float[64] x) => (uint8[64] y) { a = Tanh(x) y = QuantizeLinear(a, s, z) }",
        "weights": {"s": np.float32(0.05), "z": np.uint8(128)},
        "inputs": {"x": x},
    }
    golden = (np.rint(np.tanh(x) / 0.05) + 128).astype(np.uint8)
    one, three = ({"y": golden + np.uint8(steps) * (x > 0)} for steps in (1, 3))
    assert judge(one, {"y": golden}, "int8", **model)[0] == ""
    assert "relative_euclidean_distance" in judge(three, {"y": golden}, "int8", **model)[0]
    assert "quantisation_steps is 1" in judge(one, {"y": golden}, "int8", **model, quantisation_steps=0)[0]
    assert judge(three, {"y": golden}, "int8", **model, quantisation_steps=3)[0] == ""
