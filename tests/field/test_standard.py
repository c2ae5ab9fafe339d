"""A seeded part of the ONNX standard's own cases. `python -m benchmarks.standard` runs them all."""

import random
from dataclasses import replace

import pytest

import goldrun
from benchmarks.standard import Score, by_goldrun, by_polygraphy
from benchmarks.standard_cases import cached_cases

#: On each of these, one runtime is known to be wrong. The words are those of the right explanation.
FAULTS = {
    ("averagepool_1d_dilations_same_upper", "onnxruntime"): "leaves `dilations` out of SAME padding",
    ("resize_downsample_scales_linear_antialias", "openvino"): "ignores `antialias`",
    ("lstm_with_peepholes", "openvino"): "ignores its input `P`",
    ("top_k_same_values", "openvino"): "among equal scores",
}


@pytest.fixture(scope="module")
def runs(pytestconfig):
    cases = {case.name: case for case in cached_cases(pytestconfig.cache.mkdir("standard")) if not case.obstacle}
    names = {*random.Random(0).sample(sorted(cases), 30), *(name for name, _ in FAULTS)}
    return {(run.case.name, run.runtime): run for run in by_goldrun([cases[name] for name in sorted(names)])}


def names_of(runs):
    return [(run.case.name, run.runtime) for run in runs]


@pytest.mark.slow
def test_no_verdict_is_false_and_the_causes_are_named(runs):
    score = Score.of(list(runs.values()))
    assert len(score.ran) - len(score.unchecked) >= 45
    assert names_of(score.false_passes + score.false_failures + score.false_culprits) == []
    assert set(FAULTS) <= set(names_of(score.faults))
    for key, words in FAULTS.items():
        assert words in runs[key].culprits[0][1]


def test_the_score_counts_wrong_verdicts(runs):
    wrong, right = (runs["lstm_with_peepholes", runtime] for runtime in ("openvino", "onnxruntime"))
    score = Score.of([replace(wrong, status="passed"), replace(right, status="failed", culprits=wrong.culprits)])
    assert [len(each) for each in (score.false_passes, score.false_failures, score.false_culprits)] == [1, 1, 1]


def test_a_comparison_of_two_runtimes_cannot_tell_which_is_right(runs):
    wrong, right = (runs["lstm_with_peepholes", runtime] for runtime in ("openvino", "onnxruntime"))
    assert names_of(Score.of(list(by_polygraphy([wrong, right]))).false_failures) == names_of([right])


@pytest.mark.slow
def test_whole_runs_agree_with_the_quick_path(runs, served):
    pool = "averagepool_1d_dilations_same_upper"
    for name, runtime in ((pool, "onnxruntime"), (pool, "openvino"), ("lstm_with_peepholes", "openvino")):
        quick, folder = runs[name, runtime], served.folder / f"{name}-{runtime}"
        folder.mkdir()
        quick.case.write(folder)
        (whole,) = goldrun.run(quick.case.config(folder, runtime), served.store.root).cases
        assert (whole.status, [(each.kind, each.evidence) for each in whole.culprits]) == (quick.status, quick.culprits)
