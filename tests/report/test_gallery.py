"""A task's samples in the terminal, the summary, samples.parquet and the page."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from goldrun.schemas.answers import Answer
from tests.checks.answers.sides import config_of, photos
from tests.checks.answers.test_figures import spelled

NASTY = "<img src=x onerror=alert(1)>"
CAT, DOG = [2, 2, 10, 10, 0.9, 0], [12, 2, 18, 10, 0.8, 1]
BRIEF = {"dump_samples": 0}


def report_of(project, *arguments):
    done = project.call(*arguments, "--store", project.store.root)
    assert done.exit_code == 1, done.output
    return done.stdout, next(project.store.root.glob("reports/*/report.html")).parent


def detector(project, **task):
    actual, golden = (
        {"y": [np.array([boxes], float) for boxes in side]} for side in ([[CAT], [CAT]], [[CAT], [CAT, DOG]])
    )
    photos(project, [(20, 20)] * 2)
    task |= {"kind": "detection", "classes": ["cat", NASTY]}
    return config_of(project, actual, golden, {"images": "photos"}, "fp16", task=task, profile=BRIEF)


@pytest.mark.slow
def test_the_worst_photo_is_quoted_and_drawn_with_the_box_that_it_lost(served, opened):
    printed, report = report_of(served, "run", detector(served))
    assert f"1: golden 1 cat, 1 {NASTY}; device 1 cat (1 lost" in printed
    assert "(1 lost" in (report / "summary.md").read_text().replace("\\", "")
    rows = pq.read_table(report / "samples.parquet").to_pylist()
    assert [(row["name"], row["actual_answer"], row["changed"]) for row in rows] == [
        ("0", "1 cat", False),
        ("1", "1 cat", True),
    ]
    worst = opened(report).locator(".sample").first
    expect(worst.locator(".box.lost")).to_have_text(f"lost: {NASTY} 80%")
    frame, box = (worst.locator(part).first.bounding_box() for part in (".frame", ".box.lost"))
    assert [(box["x"] - frame["x"]) / frame["width"], box["height"] / frame["height"]] == pytest.approx(
        [0.6, 0.4], abs=0.03
    )
    assert worst.locator("img").first.evaluate("image => image.naturalWidth") == 20


def test_a_long_text_is_quoted_where_it_differs():
    line = Answer(0, "talk", "so " * 100 + "long", "so " * 100 + "lung", 0.99, True).quoted()
    assert ("so long; device …" in line, "so lung" in line, len(line) < 100) == (True, True, True)


def test_a_private_set_leaves_no_name_picture_or_answer_in_the_report(served):
    path = detector(served, private=True)
    for file in list(served.folder.glob("*/1.*")):
        file.rename(file.with_stem("secret"))
    printed, report = report_of(served, "run", path)
    assert "1: 1 lost" in printed
    tables = [str(pq.read_table(file).to_pylist()) for file in report.glob("*.parquet")]
    for text in (printed, *tables, *(file.read_text() for file in report.iterdir() if file.suffix != ".parquet")):
        assert "1 cat" not in text
        assert "secret" not in text
        assert "image/jpeg;base64,/9j" not in text


@pytest.mark.slow
def test_a_validation_marks_the_difference_between_the_old_text_and_the_new(served, opened):
    served.write("letters.txt", "\n".join("abcdefghijklmnopqrstuvwxyz"))
    task, validation = {"kind": "transcription", "vocabulary": "letters.txt"}, {"budget_s": 0.01}
    path = config_of(
        served, spelled(["the bat"]), spelled(["the cat"]), task=task, validation=validation, profile=BRIEF
    )
    printed, report = report_of(
        served, "validate", path, "--baseline", "golden.onnx", "--set", "golden.model=model.onnx"
    )
    assert 'old "the cat"; new "the bat" (1 of 7 characters changed)' in printed
    expect(opened(report).locator(".sample.changed mark")).to_have_text(["c", "b"])
