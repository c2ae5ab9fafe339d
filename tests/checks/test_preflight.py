import numpy as np
import onnx
import pytest

from tests.project import MLP, WEIGHTS


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"inputs": {"X": {}}}, "inputs.X: the model has no such input. Did you mean 'x'?"),
        ({"dims": {}}, "inputs.x.shape: [N, 8] has no size for 'N'. Add dims: {N: SIZE}"),
        ({"inputs": {"x": {"dtype": "int64"}}}, "inputs.x.dtype: is int64, but the model takes float32"),
        ({"inputs": {"x": {"shape": ["N", 9]}}}, "inputs.x.shape: is [1, 9], but the model takes [N, 8]"),
        ({"inputs": {"x": {"file": "double.npy"}}}, "holds float64, but the input is float32"),
        ({"inputs": {"x": {"file": "wide.npy"}}}, "has the shape [1, 9], but the input is [N, 8] with N = 1"),
        ({"inputs": {"x": {"file": "batch.npy"}}}, "For several samples add a leading axis"),
        ({"inputs": {"x": {"file": "wid.npy"}}}, "does not exist. Did you mean 'wide.npy'?"),
        ({"inputs": {"x": {"file": "net.yaml"}}}, "not a .npy file"),
        ({"inputs": {"x": {"file": "pickled.npy"}}}, "not numbers"),
        ({"inputs": {"x": {"file": "three.npy"}}, "samples": 4}, "samples: is 4, but the files hold only 3"),
        ({"inputs": {"x": {"file": "three.npy"}}, "task": {"labels": "two.npy"}}, "2 labels, but there are 3 samples"),
        ({"dims": {"N": 1 << 40}}, "too large to seed"),
        ({"app": {"model": "net.yaml"}}, "is not an ONNX model"),
        ({"app": {"model": {"export": ["true"]}}}, 'app.model.export: needs "{output}"'),
        ({"gates": {"tensors": {"hiden": {}}}}, "gates.tensors.hiden: matches no tensor. Did you mean 'hidden'?"),
        ({"task": {"output": "Y"}}, "task.output: the model has no such output. Did you mean 'y'?"),
        ({"task": {"metrics": ["mine:scor"]}}, "mine has no 'scor'. Did you mean 'score'?"),
        (
            {"task": {"metrics": ["mine:odd"]}},
            "takes 'output', which goldrun does not pass to a metric. Did you mean 'outputs'?",
        ),
        ({"task": {"metrics": ["absent:f"]}}, "absent cannot be imported"),
        ({"golden": {"model": "renamed.onnx"}}, "golden.model: has no output 'y'"),
        ({"golden": {"kind": "directory", "path": "."}}, "has no golden of the output 'y'"),
        ({"sweep": {"dims.n": [1, 2]}}, "sweep.dims.n: no input has this dimension. Did you mean 'N'?"),
    ],
)
def test_a_config_that_does_not_fit_its_files_is_refused_before_anything_runs(project, keys, expected):
    project.save("double.npy", np.zeros((1, 8)))
    for name, shape in {"wide": (1, 9), "batch": (5, 8), "three": (3, 1, 8), "two": (2,)}.items():
        project.save(f"{name}.npy", np.zeros(shape, np.float32))
    if "pickled" in str(keys):
        project.save("pickled.npy", np.array([{}], dtype=object))
    project.write("mine.py", "def score(outputs): return 1\ndef odd(output): return 1\n")
    project.model(MLP.replace(" y", " z"), WEIGHTS, name="renamed.onnx")
    message = project.mistake(**keys)
    assert "net.yaml" in message
    assert expected in message
    assert not (project.store.root / "cache" / "build").exists()


def test_an_unnamed_open_dimension_is_never_taken_as_one(project):
    project.model("g (float[?, 4] x) => (float[?, 4] y) { y = Relu(x) }")
    assert "[?, 4] has an open dimension" in project.mistake()
    assert project.check(inputs={"x": {"shape": [2, 4]}})[0].samples == 1


def test_inputs_must_agree_on_their_samples_and_sizes(project):
    project.model("g (float[L] a, float[L] b) => (float[L] y) { y = Add(a, b) }")
    inputs = {"a": {"file": project.save("a.npy", np.zeros((2, 3), np.float32))}, "b": {"file": "b.npy"}}
    project.save("b.npy", np.zeros((4, 3), np.float32))
    assert "has 4 samples, but 'a' has 2" in project.mistake(inputs=inputs)
    project.save("b.npy", np.zeros((2, 5), np.float32))
    assert "with L = 3" in project.mistake(inputs=inputs)


@pytest.mark.parametrize("location", ["../secret.bin", "/etc/hostname", "link.bin"])
def test_external_weights_cannot_leave_the_models_folder(project, location):
    path = project.model(save_as_external_data=True, location="weights.bin", size_threshold=0)
    secret = project.folder.parent / "secret.bin"
    secret.write_bytes((project.folder / "weights.bin").read_bytes())
    (project.folder / "link.bin").symlink_to(secret)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    assert "outside its folder" in project.mistake()
