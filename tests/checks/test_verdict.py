"""The gates, on folders of tensors as the convert stage leaves them."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from goldrun.checks.decision import concluded
from goldrun.checks.outputs.judge import OutputJudge
from goldrun.checks.outputs.precisions import Precisions
from goldrun.checks.tensors import Pairing
from goldrun.checks.user_metrics import read_metric_code
from goldrun.checks.verdict import reach_verdict
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.root import Config
from goldrun.schemas.records import CaseResult, Speed
from goldrun.schemas.tensors import StoredTensor
from goldrun.tensors.manifest import TensorFolder

Y = np.arange(1, 9, dtype=np.float32)
SPEED = Speed(10, 20, 30, 40, 50, None)


def altered(index, value):
    array = Y.copy()
    array[index] = value
    return array


@pytest.fixture
def judge(tmp_path):
    def folder(tensors):
        """A list stands for several samples."""
        written = TensorFolder(Path(tempfile.mkdtemp(dir=tmp_path)))
        for name, arrays in tensors.items():
            for sample, array in enumerate(arrays if isinstance(arrays, list) else [arrays]):
                file = written.place(name, sample)
                np.save(written.folder / file, array)
                written.add(StoredTensor(name, sample, file, array.dtype.name, array.shape))
        return written

    def judge(outputs, goldens, dumps=None, precision="fp32", labels=None, names=("y",), dumped=1, **keys):
        data = {"name": "n", "app": {"kind": "onnx", "model": "m"}, **keys}
        config = Config.model_validate(data, context={"folder": tmp_path})
        right = folder(goldens)
        count = 1 + max(right.samples)
        judge = OutputJudge(right, config.gates, Precisions(precision))
        pairing = Pairing(folder(outputs), folder(dumps or {}), right, names, {}, count, dumped, judge)
        labels = None if labels is None else np.array(labels)[:, None]
        verdict = reach_verdict(
            config, pairing, folder({}), labels, SPEED, lambda _: None, read_metric_code(config.task)
        )
        return concluded(replace(CaseResult.begin(Case("host", {}, config)), verdict=verdict), (), ())

    return judge


@pytest.mark.parametrize("preset", ["default", "huawei"])
@pytest.mark.parametrize(
    ("outputs", "golden", "reason"),
    [
        ({"y": 2 * Y}, Y, "relative_euclidean_distance is 1,"),
        ({"y": altered(3, np.nan)}, Y, "1 NaN), first at [3]"),
        ({"y": altered(3, np.nan)}, altered(3, np.nan), "NaN in the golden"),
        ({"y": altered(3, np.inf)}, altered(3, -np.inf), "non-finite"),
        ({"y": Y * np.float32(1e-30)}, Y * 0, "relative_euclidean_distance is inf"),
        ({}, Y, "did not produce it"),
        ({"z": Y}, Y, "did not produce it"),
        ({"y": Y.reshape(2, 4)}, Y, "the shape is [2, 4], but the golden's is [8]"),
        ({"y": np.array([5000, 30001])}, np.array([5000, 30000]), "max_absolute_error is 1,"),
        ({"y": [Y, Y, -Y]}, [Y, Y, Y], "on sample 2"),
    ],
)
def test_these_fail_at_the_loosest_precision(judge, preset, outputs, golden, reason):
    result = judge(outputs, {"y": golden}, precision="int8", gates={"preset": preset})
    assert (result.status, result.exit_code) == ("failed", 1)
    assert reason in result.reason


@pytest.mark.parametrize("preset", ["default", "huawei"])
@pytest.mark.parametrize("same", [altered(0, -np.inf), Y * 0])
def test_equal_tensors_pass_whatever_they_hold(judge, preset, same):
    assert judge({"y": same}, {"y": same}, gates={"preset": preset}).status == "passed"


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 1e-2), ("bf16", 5e-2), ("int8", 1e-1)])
def test_each_precision_has_its_limit(judge, precision, limit):
    for share, status in ((0.9, "passed"), (1.1, "failed")):
        assert judge({"y": Y * (1 + share * limit)}, {"y": Y}, precision=precision).status == status


def test_huaweis_preset_applies_the_vendors_limits(judge):
    assert judge({"y": Y * 1.04}, {"y": Y}, gates={"preset": "huawei"}).status == "passed"
    reason = judge({"y": Y * 104}, {"y": Y * 100}, gates={"preset": "huawei"}).reason
    assert reason == "output 'y': root_mean_square_error is 20.2, above the limit of 1"
    assert "kullback" in judge({"y": Y[::-1]}, {"y": Y}, gates={"preset": "huawei"}).reason


def test_tensors_pair_by_name_not_position(judge):
    assert judge({"b": -Y, "a": Y}, {"a": Y, "b": -Y}, names=("a", "b")).status == "passed"


def test_a_fused_intermediate_only_lowers_coverage(judge):
    goldens = {"y": Y, "a": Y, "b": Y, "c": Y}
    result = judge({"y": Y}, goldens, dumps={"a": Y, "c": Y})
    assert (result.status, result.verdict.coverage) == ("passed", 0.75)
    assert judge({"y": Y}, goldens, dumps={"a": Y}, gates={"coverage": 0.6}).status == "failed"


def test_an_intermediate_decides_only_where_a_gate_names_it(judge):
    sides = {"y": Y}, {"y": Y, "block[1]/conv": Y}, {"block[1]/conv": Y * 1.01}
    assert judge(*sides).status == "passed"
    assert judge(*sides, gates={"tensors": {"block[1]/*": {}}}).status == "failed"
    later_wins = {
        "block*": {"max_absolute_error": 0},
        "*conv": {"max_absolute_error": 1, "relative_euclidean_distance": None},
    }
    assert judge(*sides, gates={"tensors": later_wins}).status == "passed"


def test_adding_a_limit_keeps_the_default_one(judge):
    assert judge({"y": 2 * Y}, {"y": Y}, gates={"cosine_similarity": 0.99}).status == "failed"


def test_what_could_not_be_checked_is_an_error_not_a_pass(judge):
    for result in (
        judge({"y": Y}, {"other": Y}),
        judge({"y": [Y, Y]}, {"y": Y, "other": [Y, Y]}),
        judge({"y": Y[:0]}, {"y": Y[:0]}),
        judge({"y": Y}, {"y": Y, "fused": Y}, gates={"tensors": {"fused": {}}}),
        judge({"y": Y}, {"y": Y}, gates={"peak_memory_mb": 100}),
    ):
        assert (result.status, result.exit_code) == ("error", 2)


def test_the_verdict_is_the_timed_outputs_and_a_differing_dump_is_noted(judge):
    result = judge({"y": Y}, {"y": Y}, dumps={"y": 2 * Y})
    assert (result.status, result.verdict.dump_agrees) == ("passed", False)
    assert "differs from the timed one's" in result.notes[0]
    assert judge({"y": 2 * Y}, {"y": Y}, dumps={"y": Y}).status == "failed"


def test_speed_gates(judge):
    gates = {"latency_p50_ms": 10, "latency_p99_ms": 29}
    assert judge({"y": Y}, {"y": Y}, gates=gates).reason == "latency_p99_ms is 30, above the limit of 29"


def test_accuracy_is_counted_over_all_samples(judge):
    def judged(**gates):
        # The right class, 7, is first, first, third and last for the device, and always first for the golden.
        outputs = [x[None] for x in (Y, Y, altered(7, 5.5), altered(7, 0))]
        gates["relative_euclidean_distance"] = 1
        return judge({"y": outputs}, {"y": [Y[None]] * 4}, labels=[7] * 4, task={"labels": "l"}, gates=gates)

    scores = {name: (s.actual, s.golden) for name, s in judged().verdict.accuracy.items()}
    assert scores == {"top1": (0.5, 1), "top5": (0.75, 1), "top1_agreement": (0.5, 1)}
    assert judged(top1=0.5, top1_drop=0.5, top5_drop=0.25).status == "passed"
    for gate, limit in {"top1": 0.6, "top5": 0.8, "top1_drop": 0.4, "top5_drop": 0.2, "top1_agreement": 0.6}.items():
        assert judged(**{gate: limit}).reason.startswith(f"{gate} is")


def test_an_output_of_the_wrong_shape_fails_the_tasks_gates_that_it_keeps_from_being_checked(judge):
    outputs, goldens = {"y": Y[None], "aux": Y[:4]}, {"y": Y[None], "aux": Y}
    keys = {"names": ("y", "aux"), "labels": [0], "task": {"labels": "l", "output": "y"}, "gates": {"top1": 0.9}}
    assert judge(outputs, goldens, **keys).failed_checks == ("tensors.aux", "task")
    assert judge(outputs, goldens, names=("y", "aux")).failed_checks == ("tensors.aux",)


def test_equal_or_nan_scores_are_not_right_answers(judge):
    result = judge({"y": [Y * 0, altered(0, np.nan)]}, {"y": [Y, Y]}, labels=[7, 0], task={"labels": "l"})
    assert result.verdict.accuracy["top5"].actual == 0


def test_without_labels_a_drop_is_the_share_of_changed_answers(judge):
    result = judge(
        {"y": [Y, altered(6, 8.001)]}, {"y": [Y, Y]}, gates={"top1_drop": 0.1, "relative_euclidean_distance": 1}
    )
    assert "share of changed answers) is 0.5" in result.reason


@pytest.mark.slow
def test_a_users_metric_is_gated_against_the_goldens(judge, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def total(outputs): return sum(sample['y'].sum() for sample in outputs)\n"
        "def unknown(outputs): return float('nan')\n"
        "def broken(outputs): return outputs[0]['z']\n"
    )

    def judged(name, **gate):
        gates = {"relative_euclidean_distance": 1, "metrics": {name: gate}}
        return judge({"y": [Y, Y / 2]}, {"y": [Y, Y]}, task={"metrics": f"mine:{name}"}, gates=gates)

    assert judged("total", min=54, max=54, drop=18, rise=0).status == "passed"
    assert judged("total", drop=17).reason == "the drop in total is 18, above the limit of 17"
    assert judged("unknown", min=0).status == "failed"
    assert (judged("broken").status, "KeyError: 'z'" in judged("broken").reason) == ("error", True)


def test_a_gated_tensor_that_is_dumped_on_only_some_samples_is_no_pass(judge):
    both = {"y": [Y, Y], "inner": [Y, Y]}
    result = judge({"y": [Y, Y]}, both, {"inner": [Y]}, dumped=2, gates={"tensors": {"in*": {}}})
    assert (result.status, result.reason[-27:]) == ("error", "did not dump it on sample 1")


def test_a_gated_tensor_that_has_a_golden_on_only_some_samples_is_no_pass(judge):
    keys = {"dumps": {"inner": [Y, -Y]}, "dumped": 2, "gates": {"tensors": {"in*": {}}}}
    result = judge({"y": [Y, Y]}, {"y": [Y, Y], "inner": [Y]}, **keys)
    assert (result.exit_code, result.reason) == (2, "gates.tensors names 'inner', but it has no golden for sample 1")


OFF = {"relative_euclidean_distance": None}


@pytest.mark.parametrize(
    ("gates", "status"),
    [
        (OFF, "error"),
        ({"tensors": {"*": OFF}}, "error"),
        (OFF | {"latency_p50_ms": 100}, "error"),
        ({"tensors": {"y": OFF}}, "passed"),
        (OFF | {"top1_agreement": 1}, "passed"),
    ],
)
def test_a_case_whose_every_limit_is_off_is_unchecked(judge, gates, status):
    outputs, goldens = {"y": 2 * Y[None], "z": Y}, {"y": Y[None], "z": Y}
    result = judge(outputs, goldens, names=("y", "z"), gates=gates, task={"output": "y"})
    assert (result.status, "every limit is switched off" in str(result.reason)) == (status, status == "error")
