import json

import ml_dtypes
import numpy as np
import pytest

from goldrun import DeviceError, InputError
from goldrun.schemas.records import RawDumps
from goldrun.schemas.tensors import RawTensor, TensorKey
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load, open_npy

NAMES = [
    "a/b",
    "a_b",
    "A_b",
    "../x",
    "/etc/passwd",
    "..",
    "",
    "卷积/输出",
    "卷积/输入",
    "n" * 400,
    "n" * 401,
    "a\0b",
    "manifest",
]


def plain_read(folder):
    """As a user would, with json and NumPy alone."""
    entries = json.loads((folder / "manifest.json").read_text())["tensors"]
    return {entry["name"]: np.load(folder / entry["file"]) for entry in entries}


def test_any_name_gets_its_own_file_inside_the_folder(tmp_path):
    raws = []
    for index, name in enumerate(NAMES):
        np.save(tmp_path / f"{index}.npy", np.float32(index))
        raws.append(RawTensor(name, 0, tmp_path / f"{index}.npy"))
    folder = tmp_path / "deep" / "out"
    convert_dumps(RawDumps(tuple(raws)), folder)
    assert plain_read(folder) == {name: index for index, name in enumerate(NAMES)}
    files = list((tmp_path / "deep").rglob("*.npy"))
    assert {file.parent for file in files} == {folder / "0"}
    assert len({file.name.lower() for file in files}) == len(NAMES)


@pytest.mark.parametrize("form", ["bare", "bits", "void"])
def test_every_bfloat16_is_widened_exactly(tmp_path, form):
    bits = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    path = tmp_path / "raw.npy"
    if form == "bare":
        bits.tofile(path)
    else:
        np.save(path, bits if form == "bits" else bits.view(ml_dtypes.bfloat16))
    raw = RawTensor("t", 0, path, "bfloat16", bits.shape if form == "bare" else None)
    assert convert_dumps(RawDumps((raw,)), tmp_path / "out").tensors[TensorKey("t", 0)].dtype == "bfloat16"
    assert np.array_equal(plain_read(tmp_path / "out")["t"].view(np.uint32), bits.astype(np.uint32) << 16)


@pytest.mark.parametrize("shape", [None, (10,)])
def test_a_cut_dump_is_the_devices_failure(tmp_path, shape):
    path = tmp_path / "raw.npy"
    np.save(path, np.zeros(10, np.float32))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DeviceError, match="'t' cannot be read"):
        convert_dumps(RawDumps((RawTensor("t", 0, path, "float32", shape),)), tmp_path / "out")


def test_a_lying_header_is_refused_without_allocating(tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 58,)})
    with pytest.raises(InputError, match="truncated or damaged"):
        open_npy(tmp_path / "huge.npy")


def test_a_header_whose_length_is_a_newline_byte_is_read(tmp_path):
    header = b"{'descr': '<i1', 'fortran_order': False, 'shape': (2,)}".ljust(265) + b"\n"
    (tmp_path / "odd.npy").write_bytes(b"\x93NUMPY\x01\x00\x0a\x01" + header + b"\x0a\x07")
    assert open_npy(tmp_path / "odd.npy").mapped().tolist() == [10, 7]


def test_each_step_and_part_of_a_tensor_keeps_its_own_values(tmp_path):
    keys = [TensorKey("t", 0), TensorKey("t", 0, step=1), TensorKey("t", 1), TensorKey("t", 0, 1, part="../decoder")]
    for number in range(4):
        np.save(tmp_path / f"{number}.npy", np.float32([number]))
    raw = [RawTensor("t", k.sample, tmp_path / f"{n}.npy", step=k.step, part=k.part) for n, k in enumerate(keys)]
    convert_dumps(RawDumps(tuple(raw)), tmp_path / "out")
    folder = TensorFolder.read(tmp_path / "out")
    assert [float(load(folder.open(*key))[0]) for key in keys] == [0, 1, 2, 3]
    assert len(list((tmp_path / "out").rglob("*.npy"))) == 4
