"""A choice may go the other way where its scores nearly tie, and nowhere else."""

import numpy as np
import onnx
import pytest

from goldrun.checks.outputs.near_ties import may_tie
from goldrun.models.network import Network
from goldrun.models.onnx.graph import OnnxGraph

RANDOM = np.random.default_rng(1)


class TestLabels:
    scores = RANDOM.uniform(1, 2, (200, 5)).astype(np.float32)
    scores[:, 0], scores[:20, 1], scores[:3, 2] = 3, 2.999, 2.998
    model = {
        "text": """g (float[200, 5] x) => (int32[200] y) {
            a = Abs(x)
            [pick] b = ArgMax<axis = 1, keepdims = 0>(a)
            y = Cast<to = 6>(b)
        }""",
        "inputs": {"x": scores},
    }

    def labels(self, **changed):
        found = np.zeros(200, np.int32)
        for label, where in enumerate(changed.values(), 1):
            found[where] = label
        return {"y": found}

    def test_the_second_or_third_best_may_win_a_near_tie(self, judge):
        found = judge(self.labels(second=[7], third=[1]), self.labels(), **self.model)
        assert found == ("", "2 of 200 values of 'y' changed, at near ties that pick (ArgMax) flipped")

    @pytest.mark.parametrize(
        ("flips", "precision", "gates"),
        [([7, 50], "fp16", {}), ([7], "fp32", {}), ([7], "fp16", {"tie_margin": 0})],
    )
    def test_a_clear_winner_must_win(self, judge, flips, precision, gates):
        breaches, _ = judge(self.labels(second=flips), self.labels(), precision, **self.model, **gates)
        assert "max_absolute_error is 1" in breaches

    def test_the_share_of_flips_has_a_limit(self, judge):
        many, one, golden = self.labels(second=slice(20)), self.labels(second=[7]), self.labels()
        assert "near_tie_share is 0.1, above the limit of 0.05" in judge(many, golden, **self.model)[0]
        assert judge(many, golden, **self.model, tensors={"y": {"near_tie_share": 0.1}})[0] == ""
        assert "near_tie_share" in judge(one, golden, **self.model, near_tie_share=0)[0]


def test_a_mask_may_flip_only_at_its_threshold(judge):
    x = np.float32([0.1, 0.4999, 0.5002, 0.9] * 20)
    model = {
        "text": "g (float[80] x) => (bool[80] y) { a = Abs(x) y = Greater(a, half) }",
        "weights": {"half": np.float32(0.5)},
        "inputs": {"x": x},
    }
    flipped = [{"y": (x > 0.5) ^ np.isin(np.arange(80), where)} for where in ([1, 2], [3])]
    assert [bool(judge(each, {"y": x > 0.5}, **model)[0]) for each in flipped] == [False, True]


def test_pixels_that_were_rounded_may_be_one_level_off(judge):
    x = RANDOM.uniform(50, 250, 500).astype(np.float32)
    model = {"text": "g (float[500] x) => (uint8[500] y) { a = Abs(x) y = Cast<to = 2>(a) }", "inputs": {"x": x}}
    golden = {"y": x.astype(np.uint8)}
    assert judge({"y": x.astype(np.float16).astype(np.uint8)}, golden, **model)[0] == ""
    assert judge({"y": golden["y"] + np.uint8(3)}, golden, **model)[0] != ""


class TestTopK:
    scores = np.float32([[0.9, 0.7, 0.6999, 0.5, 0.3, 0.2999, 0.1, 0.05]])
    boxes = RANDOM.uniform(0, 640, (8, 4)).astype(np.float32)
    model = {
        "text": """g (float[1, 8] x, float[8, 4] all) => (float[1, 5] top, float[1, 5, 4] boxes) {
            a = Abs(x)
            [best] top, index = TopK(a, k)
            boxes = Gather(all, index)
        }""",
        "weights": {"k": np.array([5])},
        "inputs": {"x": scores, "all": boxes},
    }

    def taking(self, order, boxes=None):
        return {"top": self.scores[:, order], "boxes": self.boxes[boxes or order][None]}

    @pytest.mark.parametrize(
        ("order", "remark"),
        [([0, 2, 1, 3, 4], "best (TopK) only changed the order"), ([0, 1, 2, 3, 5], "1 new and 1 lost, of 5 rows")],
    )
    def test_near_ties_change_the_order_or_the_last_member(self, judge, order, remark):
        breaches, said = judge(self.taking(order), self.taking([0, 1, 2, 3, 4]), **self.model)
        assert (breaches, remark in said) == ("", True)

    @pytest.mark.parametrize(
        ("order", "boxes"),
        [
            ([4, 3, 2, 1, 0], None),
            ([0, 1, 2, 3, 6], None),
            ([0, 1, 1, 3, 4], None),
            ([0, 1, 2, 4, 5], None),
            ([0, 1, 2, 3, 4], [3, 1, 2, 0, 4]),
        ],
        ids=["reversed", "a weak member", "a member twice", "a strong member lost", "boxes apart from their scores"],
    )
    def test_any_other_change_fails(self, judge, order, boxes):
        assert judge(self.taking(order, boxes), self.taking([0, 1, 2, 3, 4]), **self.model)[0] != ""


class TestSuppression:
    # The second overlaps the first by 0.5013, the fourth has a score just under 0.25, and the last is far under it.
    boxes = np.float32([[[0, 0, 10, 10], [0, 3.322, 10, 13.322], [20, 20, 30, 30], [40, 40, 50, 50], [60, 60, 70, 70]]])
    scores = np.float32([[[0.9, 0.8, 0.7, 0.2499, 0.1]]])
    model = {
        "text": """g (float[1, 5, 4] all, float[1, 1, 5] x) => (float[1, N, 4] boxes, int64[N, 3] kept, int64 count) {
            a = Abs(x)
            [suppress] kept = NonMaxSuppression(all, a, most, overlap, least)
            index = Gather<axis = 1>(kept, two)
            boxes = Gather<axis = 1>(all, index)
            count = Size(index)
        }""",
        "weights": {
            "most": np.array([9]),
            "overlap": np.float32([0.5]),
            "least": np.float32([0.25]),
            "two": np.int64(2),
        },
        "inputs": {"all": boxes, "x": scores},
    }

    def keeping(self, *kept):
        rows = np.array([[0, 0, each] for each in kept], np.int64).reshape(-1, 3)
        return {"boxes": self.boxes[:, list(kept)], "kept": rows, "count": np.array(len(kept))}

    @pytest.mark.parametrize("kept", [(0, 2, 3), (0, 1, 2), (0, 1, 2, 3)])
    def test_a_box_at_a_threshold_may_come_too(self, judge, kept):
        breaches, remark = judge(self.keeping(*kept), self.keeping(0, 2), **self.model)
        assert (breaches, "near ties in suppress (NonMaxSuppression)" in remark) == ("", True)

    @pytest.mark.parametrize("kept", [(0, 2, 4), (0,), (), (0, 2, 2), (1, 2)])
    def test_a_box_that_is_clearly_out_or_in_may_not_change(self, judge, kept):
        assert judge(self.keeping(*kept), self.keeping(0, 2), **self.model)[0] != ""

    def test_the_boxes_that_stay_are_still_held_to_their_limit(self, judge):
        actual = self.keeping(0, 2, 3)
        assert judge(actual | {"boxes": actual["boxes"] * np.float32(1.05)}, self.keeping(0, 2), **self.model)[0] != ""


@pytest.mark.parametrize(("kind", "can_tie"), [("int64", False), ("float", True)])
def test_only_a_mask_made_of_real_numbers_is_worth_looking_for_ties(tmp_path, kind, can_tie):
    text = f"""<ir_version: 10, opset_import: ["": 17]> g (float[2, 2] x, {kind}[2] mask) => (float[2, 2] y) {{
        keep = Cast<to = 9>(mask)
        a = MatMul(x, x)
        y = Where(keep, a, x)
    }}"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    feed = {"x": np.eye(2, dtype=np.float32), "mask": np.ones(2, np.float32 if can_tie else np.int64)}
    assert may_tie(Network(OnnxGraph(path)), feed, ["y"]) is can_tie
