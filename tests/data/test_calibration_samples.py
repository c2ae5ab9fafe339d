"""Samples for calibration, apart from those that are judged."""

import numpy as np
import pytest
from PIL import Image

from goldrun.models.recipe import recipe_of
from goldrun.tensors.manifest import TensorFolder, operand
from tests.data.fed import taking

JUDGED = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 1, 8)


def build_with(project, calibration):
    app = {"precision": "int8"}
    if calibration is not None:
        app["calibration"] = {"x": {"file": project.save("other.npy", calibration)}}
    context = project.context(app=app, inputs={"x": {"file": project.save("x.npy", JUDGED)}}, samples=2)
    return context.app.build(context.inputs)


def test_the_ranges_come_from_all_calibration_samples_and_from_no_judged_one(project):
    build = build_with(project, np.linspace(0, 0.5, 24, dtype=np.float32).reshape(3, 1, 8))
    grid = recipe_of(build).quantised[0].grids["x"]
    assert (grid.low, grid.high, build.notes) == (0, pytest.approx(0.5), ())


def test_a_note_says_when_judged_samples_set_the_ranges(project):
    assert "calibrated on the samples that it is judged on" in build_with(project, None).notes[0]
    assert "holds 1 of the 2 judged samples" in build_with(project, np.stack([JUDGED[1], 3 * JUDGED[0]])).notes[0]


def test_photos_get_the_judged_inputs_preprocessing(project):
    taking(project, "float[1, 3, H, W] x")
    for name, level in (("judged", 0), ("other", 255)):
        Image.new("RGB", (9, 7), (level,) * 3).save(project.write(f"{name}/a.png", b""))
    inputs = {"x": {"images": "judged", "size": [4, 6], "mean": 0.5, "std": 0.25}}
    app = {"precision": "int8", "calibration": {"x": {"images": "other", "std": 0.1}}}
    made = project.context(app=app, inputs=inputs).calibration
    np.testing.assert_allclose(operand(TensorFolder.read(made.folder), "x", 0).whole(), np.full((1, 3, 4, 6), 5), 1e-6)


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ({"z": {"file": "x.npy"}}, "app.calibration.z: the model has no such input"),
        ({"x": {"file": "absent.npy"}, "y": {"value": 1}}, "app.calibration.x.file"),
        ({"x": {"file": "x.npy"}}, "app.calibration: lacks 'y'"),
    ],
)
def test_mistakes(project, calibration, message):
    project.model("g (float[1, 8] x, float[1, 8] y) => (float[1, 8] z) { z = Add(x, y) }")
    inputs = {name: {"file": project.save("x.npy", JUDGED)} for name in "xy"}
    assert message in project.mistake(app={"precision": "int8", "calibration": calibration}, inputs=inputs)
