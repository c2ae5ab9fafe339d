"""Each device here is a line of NumPy that computes something other than its one operator says."""

import numpy as np
import onnx
import pytest

from goldrun.diagnosis.allowance import Allowances
from goldrun.diagnosis.replay import Observation, Replay
from goldrun.diagnosis.sample import SampleDiagnosis
from goldrun.models.network import Network
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.tensors.operand import Operand
from tests.project import make_model

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.uniform(1, 2, (1, 4, 7, 7)).astype(np.float32)


@pytest.fixture
def explained(tmp_path):
    def run(text, y, **inputs):
        onnx.save(make_model(text, None), tmp_path / "model.onnx")
        seen = Observation({name: Operand(x) for name, x in inputs.items()}, {"y": Operand(y)}, {}, lambda name: None)
        replay = Replay(Network(OnnxGraph(tmp_path / "model.onnx")), seen, 1 << 20)
        finding = SampleDiagnosis(Allowances(replay, "fp32", None)).run()["y"]
        return f"{finding.diagnosis}: {finding.evidence}"

    return run


def test_int64_that_is_held_in_32_bits_is_a_lower_precision(explained):
    x, m = RANDOM.integers(2**33, 2**40, 16), np.full(16, 1009)
    found = explained("g (int64[16] x, int64[16] m) => (int64[16] y) {y = Mod(x, m)}", x.astype(np.int32) % m, x=x, m=m)
    assert found == "precision: it computes as if its inputs were wrapped to int32"


def test_an_axis_that_is_an_input_can_be_misread(explained):
    text = "g (float[1, 4, 7, 7] x, int64 axis) => (float[1, 4, 7, 7] y) {y = CumSum(x, axis)}"
    found = explained(text, IMAGE.cumsum(1), x=IMAGE, axis=np.array(2))
    assert found == "attribute: it acts as if its input `axis` were 1"


def test_another_index_among_equal_integers_is_a_tie_and_any_other_is_not(explained):
    text, x = "g (int32[1, 4] x) => (int64[1, 1] y) {y = ArgMax <axis = 1> (x)}", np.int32([[5, 1, 5, 5]])
    assert explained(text, np.int64([[2]]), x=x).startswith("tie")
    assert not explained(text, np.int64([[1]]), x=x).startswith("tie")


def test_a_box_that_is_dropped_at_the_very_threshold_is_a_tie(explained):
    text = """g (float[1, 2, 4] boxes, float[1, 1, 2] scores, int64[1] most, float[1] overlap) => (int64[N, 3] y) {
        y = NonMaxSuppression(boxes, scores, most, overlap)
    }"""
    given = {"boxes": np.float32([[[1, 1, 2, 3], [1, 1, 2, 2]]]), "scores": np.float32([[[0.9, 0.8]]])}
    found = explained(text, np.int64([[0, 0, 0]]), most=np.int64([2]), overlap=np.float32([0.5]), **given)
    assert found.startswith("tie")


def test_a_finite_number_for_infinity_is_saturation(explained):
    found = explained("g (float[2] x) => (float[2] y) {y = Exp(x)}", np.float32([1, 3e38]), x=np.float32([0, 99]))
    assert found.startswith("saturation: it gives a finite number for infinity")


def test_three_values_show_no_bad_channel_but_an_example(explained):
    text, x = "g (int32[3] x, int32[3] m) => (int32[3] y) {y = Mod(x, m)}", np.int32([7, 8, 9])
    found = explained(text, np.int32([2, 3, 1]), x=x, m=np.int32([5, 5, 5]))
    assert found.startswith("unexplained")
    assert found.endswith("at [2] it gives 1, not 4, for 9 and 5")


def test_an_even_error_is_no_border_and_no_tail(explained):
    text = "g (float[1, 4, 7, 7] x) => (float[1, 4, 7, 7] y) {y = MaxPool <kernel_shape = [1, 1]> (x)}"
    even = IMAGE * (1 + 2.7e-5 * RANDOM.choice((-1, 1), IMAGE.shape)).astype(np.float32)
    assert explained(text, even, x=IMAGE).startswith("unexplained")
    rim = np.pad(np.ones((1, 4, 5, 5)), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=0.6)
    assert explained(text, (IMAGE * rim).astype(np.float32), x=IMAGE).startswith("border")


POOL = """g (float[1, 4, 7, 7] x) => (float[1, 4, 4, 4] y) {
    y = AveragePool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)
}"""


def test_a_pool_that_counts_its_overhang_is_told_from_one_that_reads_past_the_edge(explained):
    def pooled(beyond):
        padded = np.pad(IMAGE, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=beyond)
        return padded.reshape(1, 4, 4, 2, 4, 2).mean((3, 5))

    assert explained(POOL, pooled(0), x=IMAGE) == "attribute: it counts the overhang of `ceil_mode` as zeros"
    assert "only the windows that `ceil_mode` lets overhang" in explained(POOL, pooled(7), x=IMAGE)
    assert "overhang" not in explained(POOL, pooled(7)[..., ::-1].copy(), x=IMAGE)


def test_a_pad_that_is_folded_into_a_max_pool(explained):
    text = """g (float[1, 4, 7, 7] x) => (float[1, 4, 3, 3] y) <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
        padded = Pad(x, pads)
        y = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (padded)
    }"""
    padded = np.pad(-IMAGE, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    assert "folded into the MaxPool" in explained(text, padded.reshape(1, 4, 3, 3, 3, 3).max((3, 5)), x=-IMAGE)


def test_two_attributes_that_give_the_same_result_are_both_named(explained):
    text = """g (float[1, 1, 2, 10] x) => (float[1, 1, 2, 25] y) <int64[4] sizes = {1, 1, 2, 25}> {
        y = Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric"> (x, , , sizes)
    }"""
    x = RANDOM.standard_normal((1, 1, 2, 10), np.float32)
    found = explained(text, x[..., np.arange(25) * 10 // 25], x=x)
    assert "ignores `coordinate_transformation_mode`, or it acts as if `nearest_mode` were floor" in found
