"""Data that cannot be used is named for what it is, and exits 2."""

import io
import zipfile

import numpy as np
import pytest

from tests.project import MLP, WEIGHTS

X = np.random.default_rng(2).standard_normal((6, 1, 8), np.float32)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"


def torch_archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("net/data.pkl", b"\x80\x02}.")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (POINTER, "git-LFS pointer"),
        (b"\x1c\0\0\0TFL3" + bytes(100), "LiteRT (.tflite) model"),
        (torch_archive(), "PyTorch file"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch file"),
        (b'\x10\0\0\0\0\0\0\0{"weight": {}}', "safetensors file"),
    ],
    ids=["pointer", "tflite", "pt", "old pt", "safetensors"],
)
def test_another_kind_of_file_given_as_the_model_is_called_what_it_is(project, content, words):
    project.write("model.onnx", content)
    assert words in project.mistake()
    done = project.call("init", "model.onnx")
    assert (done.exit_code, words in done.stderr) == (2, True)


def test_a_pointer_in_place_of_the_weights_is_called_that(project):
    project.model(save_as_external_data=True, location="weights.bin", size_threshold=0)
    project.write("weights.bin", POINTER)
    assert "weights.bin is a git-LFS pointer" in project.mistake()


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ([0, 1, 2, 3, 4, np.inf], "infinity"),
        ([0, 1, 2, 3, 4, 1e30], "no class"),
        (np.arange(1, 7), "the label 6. Classes count from 0."),
        (np.eye(6), "If they are one-hot, save their argmax."),
    ],
)
def test_check_refuses_the_labels_that_a_run_could_not_use(project, labels, words):
    keys = {"inputs": {"x": {"file": project.save("x.npy", X)}}}
    message = project.mistake(**keys, task={"labels": project.save("labels.npy", labels)})
    assert ("task.labels" in message, words in message) == (True, True)
    assert project.check(**keys, task={"labels": project.save("labels.npy", np.arange(6))})


@pytest.mark.slow
def test_a_nan_input_is_bad_input_unless_the_model_copes_with_it_or_fails_elsewhere(served):
    spoilt = X[:2].copy()
    spoilt[1, 0, 3] = np.nan
    served.model("g (float[N, 8] x) => (float[N, 8] y) { y = Neg(x) }", name="plain.onnx")
    served.model("g (float[N, 8] x) => (float[N, 8] y) { y = Identity(x) }", name="wrong.onnx")
    keys = {"inputs": {"x": {"file": served.save("x.npy", spoilt)}}, "profile": {"dump_samples": 0}}
    run = served.run(**keys, golden={"model": "plain.onnx"}, sweep={"app.model": ["plain.onnx", "wrong.onnx"]})
    assert [case.exit_code for case in run.cases] == [2, 1]
    assert "the input 'x' holds NaN or infinity on sample 1" in run.cases[0].reason
    served.model("g (float[N, 8] x) => (bool[N, 8] y) { y = IsNaN(x) }")
    assert served.run(**keys).passed


@pytest.mark.slow
def test_a_model_whose_files_are_links_as_in_the_hubs_cache_is_diagnosed_and_counted(served):
    (snapshot := served.folder / "snapshot").mkdir(), (blobs := served.folder / "blobs").mkdir()
    served.model(
        name="blobs/a", save_as_external_data=True, location="weights.bin", size_threshold=0, format="protobuf"
    )
    (snapshot / "model.onnx").symlink_to(blobs / "a")
    (snapshot / "weights.bin").symlink_to((blobs / "weights.bin").rename(blobs / "b"))
    served.model(MLP, WEIGHTS | {"w2": WEIGHTS["w2"] * np.float32(2)})
    sweep = {"app.model": ["snapshot/model.onnx", "model.onnx"]}
    sound, wrong = served.run(golden={"model": "snapshot/model.onnx"}, sweep=sweep, profile={"operator_runs": 1}).cases
    assert (sound.diagnosis.problem, sum(each.flops for each in sound.operators.operators)) == (None, 480)
    assert [each.operator for each in wrong.culprits] == ["dense2"]
