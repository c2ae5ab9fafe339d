import ml_dtypes
import numpy as np
import pytest

from goldrun import InputError
from goldrun.checks.goldens.directory import open_goldens
from goldrun.schemas.config.root import Config
from goldrun.schemas.records import ModelFacts, Operator
from goldrun.schemas.tensors import TensorSpec
from goldrun.tensors.manifest import operand
from tests.ascend import pack, tensor, write_dump, write_golden
from tests.project import mlp

X = np.arange(1 * 19 * 3 * 2, dtype=np.float16).reshape(1, 19, 3, 2)


def values(project, samples=("0",), shapes=None, **formats):
    shapes = shapes or {"y": (1, 19, 3, 2)}
    outputs = tuple(TensorSpec(name, "float16", shape) for name, shape in shapes.items())
    model = ModelFacts(
        project.folder, "", (), (), outputs, {name: Operator(f"net/{name}_op", "Op") for name in shapes}, "fp32"
    )
    golden = {"path": project.folder / "g", "tensors": formats}
    config = Config(name="n", app={"kind": "onnx", "model": "m"}, golden=golden, dims={"N": 1})
    goldens = open_goldens(project.folder / "g", samples, config, model, project.store.cache)
    return {key[:2]: operand(goldens, *key).whole().tolist() for key in goldens.tensors}


@pytest.mark.parametrize("file", ["_net_out:0", "_net_out_0", "%2Fnet%2Fout%3A0", "net/out:0"])
def test_a_name_with_slashes_is_found_however_it_was_saved(project, file):
    project.save(f"g/{file}.npy", [1])
    assert values(project, shapes={"/net/out:0": (1,)}) == {("/net/out:0", 0): [1]}


def test_a_file_that_fits_two_tensors_is_a_question(project):
    project.save("g/a_b.npy", [1])
    assert values(project, shapes={"a/b": (1,), "a_b": (1,)}) == {("a_b", 0): [1]}
    with pytest.raises(InputError, match="could hold 'a/b' or 'a:b'"):
        values(project, shapes={"a/b": (1,), "a:b": (1,)})


@pytest.mark.parametrize("layout", ["stacked", "npz", "bin", "dumps", ("cat", "dog"), ("0", "1")])
def test_several_samples_are_stacked_or_in_folders(project, layout):
    (folder := project.folder / "g").mkdir()
    if layout == "stacked":
        project.save("g/y.npy", [[1], [2]])
    elif layout == "npz":
        np.savez_compressed(folder / "all.npz", y=[[1], [2]])
    elif layout == "bin":
        np.int64([1, 2]).tofile(folder / "y.bin")
    else:
        for index, name in enumerate(layout if isinstance(layout, tuple) else "01"):
            if layout == "dumps":
                write_dump(folder / "20240101" / "0" / "m" / "1" / name, "net/y_op", [tensor([index + 1])])
            else:
                project.save(f"g/{name}/y.npy", [index + 1])
    assert values(project, ["cat", "dog"], {"y": (1,)}, y={"dtype": "int64"}) == {("y", 0): [1], ("y", 1): [2]}


@pytest.mark.parametrize("suffix", ["npy", "bin"])
@pytest.mark.parametrize("layout", ["ND", "NHWC", "NC1HWC0", "FRACTAL_NZ", "FRACTAL_Z"])
def test_a_declared_layout_is_undone(project, layout, suffix):
    stored = pack(X, layout, padding=99)
    project.save("g/y.npy", stored) if suffix == "npy" else project.write("g/y.bin", stored.tobytes())
    assert values(project, y={"dtype": "fp16", "shape": ["N", 19, 3, 2], "layout": layout.lower()}) == {
        ("y", 0): X.tolist()
    }


def test_a_quantised_file_is_compared_dequantised(project):
    project.write("g/y.bin", np.int8([[3, 5], [1, -1]]).tobytes())
    declared = {"dtype": "int8", "scale": [0.5, 2], "zero_point": 1}
    assert values(project, shapes={"y": (2, 2)}, y=declared) == {("y", 0): [[1, 8], [0, -4]]}


def test_bfloat16_needs_its_dtype_declared(project):
    project.save("g/y.npy", X.astype(ml_dtypes.bfloat16))
    with pytest.raises(InputError, match=r"Declare its dtype \(`dtype: bfloat16`"):
        values(project)
    assert values(project, **{"*": {"dtype": "bf16"}}) == {("y", 0): X.tolist()}


def test_dumps_and_vendor_goldens_pair_through_their_operators(project):
    write_dump(project.folder / "g", "fused", [tensor(X, "NC1HWC0", padding=9, origin="net/y_op")])
    write_golden(project.folder / "g", "net/z_op", [4])
    assert values(project, shapes={"y": X.shape, "z": (1,)}) == {("y", 0): X.tolist(), ("z", 0): [4]}


def test_an_ambiguous_dump_is_a_question_that_the_config_answers(project):
    x = np.arange(64, dtype=np.float16).reshape(1, 4, 4, 4)
    write_dump(project.folder / "g", "y", [tensor(x, "NC1HWC0", "NHWC")])
    with pytest.raises(InputError, match=r"NCHW or NHWC\. Declare its `shape` and `order`"):
        values(project)
    assert values(project, y={"order": "NHWC"}) == {("y", 0): x.tolist()}


@pytest.mark.parametrize(
    ("name", "declared", "message"),
    [
        ("other.bin", {}, "does not say what it holds"),
        (
            "y.bin",
            {"shape": [1, 19, 3, 2], "layout": "NC1HWC0"},
            "has 228 bytes, but float16 .1, 2, 3, 2, 16. takes 384",
        ),
        ("y.bin", {"shape": ["L"]}, "is open"),
        ("y.npz", {}, "not a .npz file"),
    ],
)
def test_a_file_that_contradicts_its_declaration_is_refused(project, name, declared, message):
    project.write(f"g/{name}", X.tobytes())
    with pytest.raises(InputError, match=message):
        values(project, y=declared)


def test_a_run_takes_raw_inputs_and_a_devices_dumps_as_goldens(served):
    x = np.random.default_rng(0).standard_normal((2, 1, 8), np.float32)
    served.write("x.bin", x.tobytes())
    for sample in range(2):
        write_dump(served.folder / "g" / str(sample), "dense2", [tensor(mlp(x[sample])[2], "FRACTAL_NZ", padding=1e9)])
    run = served.run(inputs={"x": {"file": "x.bin"}}, golden={"path": "g"})
    assert (run.passed, run.cases[0].inputs.samples) == (True, 2)
    np.savez(served.folder / "x.npz", x=x[::-1], other=[1])
    assert served.run(inputs={"x": {"file": "x.npz"}}, golden={"path": "g"}).exit_code == 1


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"shape": [1, 17, 3, 2]}, "would lose data"),
        ({"dtype": "int8"}, "is float16, but"),
        ({"scale": [1, 2]}, "2 scales"),
    ],
)
def test_a_declaration_cannot_contradict_a_dump(project, declared, message):
    write_dump(project.folder / "g", "y", [tensor(X, "NC1HWC0")])
    with pytest.raises(InputError, match=message):
        values(project, y=declared)
