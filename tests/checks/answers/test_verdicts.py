"""What a task's gates decide, and what stays with the tensors' limits."""

import numpy as np
import pytest

from tests.checks.answers.sides import figures, judged, photos
from tests.project import MLP, WEIGHTS

LOGITS = 8 * np.eye(4)[np.arange(16) % 4][:, None] - 2
CLASSES, BOXES = {"kind": "classification"}, {"kind": "detection"}


def changed(array, index, value):
    (array := array.copy())[index] = value
    return array


@pytest.mark.parametrize(
    ("actual", "keys", "failed"),
    [
        (LOGITS + 1, {}, ()),
        (LOGITS + 1, {"precision": "fp32"}, ("tensors.y",)),
        (LOGITS + 1, {"gates": {"relative_euclidean_distance": 0.1}}, ("tensors.y",)),
        (LOGITS + 1, {"gates": {"max_absolute_error": 0.5}}, ("tensors.y",)),
        (LOGITS + 1, {"task": {}}, ("tensors.y",)),
        (changed(LOGITS, (3, 0, 3), 1e6), {}, ("tensors.y", "task.mean_kl")),
        (changed(LOGITS, 3, LOGITS[0]), {}, ("task.changed_answers", "task.mean_kl")),
        (LOGITS / 4, {}, ("task.mean_kl",)),
        (LOGITS / 4, {"gates": {"top1_agreement": 1}}, ()),
    ],
    ids=[
        "shifted",
        "fp32",
        "own distance",
        "own error",
        "no kind",
        "overflow",
        "another class",
        "less sure",
        "own gate",
    ],
)
def test_at_reduced_precision_the_answers_decide(project, actual, keys, failed):
    case = judged(project, {"y": actual}, {"y": LOGITS}, **{"precision": "fp16", "task": CLASSES} | keys)
    assert (case.status, set(case.failed_checks)) == ("failed" if failed else "passed", set(failed)), case.reason


def test_a_near_tie_is_no_changed_answer(project):
    golden, actual = (changed(LOGITS, 0, row) for row in ([5, 4.99, 0, 0], [4.99, 5, 0, 0]))
    case = judged(project, {"y": actual}, {"y": golden}, precision="fp16", task=CLASSES)
    assert (case.status, figures(case)["top1_agreement"], figures(case)["changed_answers"]) == ("passed", 15 / 16, 0)


def test_a_gate_that_the_samples_cannot_decide_says_so(project):
    project.write("labels.txt", "0\n1\n2\n3\n" * 4)
    keys = {"precision": "fp16", "task": CLASSES | {"labels": "labels.txt"}, "gates": {"top1_drop": 0.01}}
    case = judged(project, {"y": LOGITS}, {"y": LOGITS}, **keys)
    assert case.status == "passed"
    assert "top1_drop stays below 0.01 on other data, which 16 samples cannot decide" in case.verdict.not_checked[0]
    keys["task"]["require_answer"] = True
    assert judged(project, {"y": LOGITS}, {"y": LOGITS}, **keys).exit_code == 2


def test_a_failure_quotes_the_worst_sample(project):
    case = judged(project, {"y": LOGITS * changed(np.full((16, 1, 1), 1.02), 11, 1.074)}, {"y": LOGITS})
    assert "on sample 11, the worst of 16 that fail: relative_euclidean_distance is 0.074" in case.reason
    assert figures(case) == {}, "nothing says that these are class scores"


CAT, DOG, BIRD = [10, 10, 50, 50, 0.9, 0], [60, 10, 90, 50, 0.8, 1], [20, 60, 40, 90, 0.9, 2]


@pytest.mark.parametrize(
    ("actual", "difference", "status"),
    [
        ([DOG, CAT], "same boxes", "passed"),
        ([CAT], "1 lost", "failed"),
        ([CAT, DOG, BIRD], "1 new", "failed"),
        ([CAT, [*DOG[:5], 0]], "1 lost, 1 new", "failed"),
        ([[18, 10, 58, 50, 0.9, 0], DOG], "1 moved", "failed"),
        ([CAT, DOG, [*BIRD[:4], 0.503, 2]], "1 new, by a near tie", "passed"),
    ],
)
def test_boxes_are_matched_by_class_and_place(project, actual, difference, status):
    sides = ({"y": [np.array([boxes], float)]} for boxes in (actual, [CAT, DOG]))
    case = judged(project, *sides, precision="fp16", task=BOXES)
    assert (case.status, case.verdict.task.worst[0].difference.split(", mean")[0]) == (status, difference), case.reason


def test_a_tiny_box_may_shift_by_a_pixel(project):
    sides = ({"y": [np.array([[CAT, DOG, [x, 500, x + 8, 508, 0.9, 0]]], float)]} for x in (501, 500))
    image, gates = {"images": photos(project, [(640, 640)])}, {"metrics": {"changed_answers": {"max": 0}}}
    case = judged(project, *sides, image=image, precision="fp16", task=BOXES, gates=gates)
    assert (case.status, figures(case)["moved_boxes"]) == ("passed", 1 / 3), case.reason


def in_each_format():
    """Each holds a cat, and a dog that is found twice where the format needs suppression. The rest is background."""
    centres = np.array([[30, 30, 40, 40], [75, 30, 30, 40], [76, 30, 30, 40], *[[5, 5, 4, 4]] * 9], float)
    scores = np.array([[0.9, 0.01], [0.01, 0.8], [0.01, 0.7], *[[0.01, 0.01]] * 9])
    single = changed(scores, 2, 0.01)
    corners = np.hstack([centres[:, :2] - centres[:, 2:] / 2, centres[:, :2] + centres[:, 2:] / 2])
    yield "yolo", {"output0": np.hstack([centres, scores]).T}
    yield "yolov5", {"output0": np.hstack([centres, np.full((12, 1), 0.9), scores])}
    yield "detr", {"logits": np.log(np.c_[single, 1 - single.sum(1)]), "pred_boxes": centres / 100}
    yield "rtdetr", {"logits": np.log(single / (1 - single)), "pred_boxes": centres / 100}
    yield "boxes", {"boxes": corners, "scores": scores}
    yield "boxes", {"boxes": corners, "scores": single.max(1), "labels": single.argmax(1)}


@pytest.mark.parametrize(("name", "outputs"), list(in_each_format()))
def test_the_outputs_tell_the_detectors_format(project, name, outputs):
    side = {output: [values[None]] for output, values in outputs.items()}
    summary = judged(project, side, side, task=BOXES | {"classes": ["cat", "dog"]}).verdict.task
    assert (f"in the format {name}," in summary.reading, summary.worst[0].golden) == (True, "1 cat, 1 dog")


def test_a_detector_that_finds_nothing_on_either_side_is_left_to_the_tensors_limits(project):
    sides = ({"y": [np.array([[[*box[:4], 0.1, 0]]], float)]} for box in (DOG, CAT))
    case = judged(project, *sides, precision="fp16", task=BOXES)
    assert case.failed_checks == ("tensors.y",)


def test_tokens_may_differ_in_number(project):
    project.write("vocab.json", '{"<pad>": 0, "\\u2581the": 1, "\\u2581cat": 2, "s": 3}')
    task = {"kind": "transcription", "vocabulary": "vocab.json"}
    case = judged(project, {"y": [[[1, 2, 3, 0]]]}, {"y": [[[1, 2]]]}, task=task)
    assert (case.status, case.verdict.task.worst[0].actual) == ("failed", '"the cats"')


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (BOXES, "do not hold boxes in a format that goldrun knows"),
        ({"kind": "transcription"}, "Name a file with a symbol on each line"),
        (CLASSES | {"labels": "labels.txt", "classes": ["cat", "dog", "cow", "hen"]}, "'dgo' is none of the model's"),
        (CLASSES | {"output": "z"}, "the model has no such output"),
    ],
)
def test_outputs_or_labels_that_do_not_suit_the_kind_are_an_error(project, task, words):
    project.write("labels.txt", "cat\ndgo\n" * 8)
    case = judged(project, {"y": LOGITS}, {"y": LOGITS}, task=task)
    assert (case.exit_code, words in case.reason) == (2, True), case.reason


@pytest.mark.parametrize(
    ("gate", "words"),
    [
        ({"cer_to_golden": {"drop": 0.1}}, "Limit it with `max` or `rise`"),
        ({"same_text": {"max": 0.9}}, "Limit it with `min` or `drop`"),
        ({"cer": {"rise": 0.1}}, "Set task.labels"),
        ({"map": {"drop": 0.1}}, "a transcription task has no such metric"),
    ],
)
def test_a_gate_that_could_not_catch_a_worse_build_is_refused(project, gate, words):
    assert words in project.mistake(task={"kind": "transcription"}, gates={"metrics": gate})


def test_a_fault_that_changes_no_answer_still_has_its_operator_named(served):
    served.model(MLP, WEIGHTS | {"w2": WEIGHTS["w2"] * np.float32(1.03)}, "wrong.onnx")
    served.model()
    app, sweep = {"model": "wrong.onnx", "precision": "fp16"}, {"diagnose.fail_on_culprit": [False, True]}
    run = served.run(app=app, golden={"model": "model.onnx"}, task={"kind": "embedding"}, samples=3, sweep=sweep)
    found = [(case.status, [each.operator for each in case.culprits]) for case in run.cases]
    assert found == [("passed", ["dense2"]), ("failed", ["dense2"])]
