import contextlib

import en_dtypes
import ml_dtypes  # noqa: F401  (registers its types' names)
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldrun import InputError
from goldrun.runtimes.ascend.dumps.dump import read_dump
from goldrun.runtimes.ascend.dumps.folders import leaf_folders, list_dumps
from goldrun.schemas.errors import ElementTypeError
from goldrun.tensors.elements import open_logical
from goldrun.tensors.npy import load
from tests.ascend import TYPES, dump_bytes, tensor, write_dump

X = np.arange(2 * 19 * 3 * 2, dtype=np.float16).reshape(2, 19, 3, 2)
SPECIAL = ("undefined", "string", "resource", "uint1", "hifloat8")


def values(path):
    return [np.array(load(open_logical(each.raw)[0])) for each in read_dump(path).tensors]


def test_the_documented_49_byte_file(tmp_path):
    text = "2500000000000000 0a03322e30 108080f9c0c1c48203 1a12 08021002 1a040a020102 3004 3a040a020102 320161 003c0040"
    (tmp_path / "a").write_bytes(bytes.fromhex(text))
    assert read_dump(tmp_path / "a").op_name == "a"
    np.testing.assert_array_equal(values(tmp_path / "a")[0], np.float16([[1, 2]]), strict=True)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("dtype", [name for name in TYPES if name not in SPECIAL])
def test_every_plain_type_in_both_containers_with_inputs_first(tmp_path, dtype, version):
    x = np.array([[0, 1, 3]]).astype(dtype)
    path = write_dump(tmp_path, "a/b", [tensor(X, "NC1HWC0"), tensor(x[0, 1])], [tensor(x)], version=version)
    for found, expected in zip(values(path), (x, X, x[0, 1]), strict=True):
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def test_the_types_that_numpy_lacks(tmp_path):
    codes = np.arange(256, dtype=np.uint8)
    outputs = [
        tensor(codes, dtype="hifloat8"),
        tensor(np.uint8([0b10100000, 0b01000000]), dtype="uint1", shape=(2, 5)),
        tensor(np.uint8([255, 1]), dtype="undefined", shape=()),
        tensor(np.int64([7]), dtype="resource"),
    ]
    hifloat, bits, undefined, resource = values(write_dump(tmp_path, "a", outputs))
    np.testing.assert_array_equal(hifloat, codes.view(en_dtypes.hifloat8).astype(np.float32))
    assert [bits.tolist(), undefined.tolist(), resource.tolist()] == [[[1, 0, 1, 0, 0], [0, 0, 0, 0, 1]], [-1, 1], [7]]
    with pytest.raises(ElementTypeError, match="of the type string"):
        values(write_dump(tmp_path, "b", [tensor(codes, dtype="string")]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "only 0 bytes"),
        (b"\x01" * 5, "only 5 bytes"),
        (dump_bytes("a", [tensor(X)])[:-1], "header promises"),
        (dump_bytes("a", [tensor(X)], version=1)[:-20], "damaged"),
        ((1 << 60).to_bytes(8, "little") + bytes(100), f"claims {1 << 60} of"),
        (dump_bytes("a", [tensor(X, size=1 << 60)]), "header promises"),
        (dump_bytes("a", [tensor(X, size=(1 << 64) - 8)]), "header promises"),
        (dump_bytes("a", [tensor(X, shape=(1 << 30, 1 << 20))]), "in only 456 bytes"),
        (dump_bytes("a", [tensor(X, shape=(0, 1 << 62, 1 << 62))]), "in only 456 bytes"),
        (bytes(8) + b"ZZZZ" + bytes(20), "Nano"),
    ],
    ids=range(10),
)
def test_a_damaged_or_lying_file_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "broken").write_bytes(content)
    with pytest.raises(InputError, match=f"broken: .*{message}"):
        read_dump(tmp_path / "broken")


@settings(max_examples=1500)
@given(
    st.sampled_from([1, 2]),
    st.lists(st.tuples(st.integers(0, 170), st.binary(max_size=2), st.integers(0, 2)), max_size=4),
)
def test_a_mutated_file_is_read_or_refused_but_never_crashes(tmp_path, version, edits):
    small = X[:, :3, :1, :1]
    outputs = [tensor(small, "NC1HWC0", origin="o"), tensor(small[:, :, 0, 0], "FRACTAL_NZ")]
    content = bytearray(dump_bytes("a", outputs, [tensor(small, "FRACTAL_Z", groups=2)], version))
    for place, new, removed in edits:
        content[place : place + removed] = new
    (tmp_path / "mutant").write_bytes(content)
    with contextlib.suppress(InputError):
        assert sum(array.size for array in values(tmp_path / "mutant")) <= 8 * 3 * len(content)


def test_leaves_are_found_at_any_depth_and_hashed_names_resolved(tmp_path):
    folders = [tmp_path / "t" / "0", tmp_path / "t" / "0" / "m" / "1" / "2", tmp_path / "t" / "0" / "m" / "1" / "10"]
    for folder in folders:
        hashed = write_dump(folder, "n" * 300, [tensor(X)], op_type="Conv2D")
    (tmp_path / "notes.txt").touch()
    assert leaf_folders(tmp_path) == folders
    assert [(dump.path, dump.op_type, dump.name) for dump in list_dumps(folders[2])] == [(hashed, "Conv2D", "n" * 300)]
    (folders[2] / "mapping.csv").unlink()
    (folders[2] / "123").write_text("no dump")
    assert [dump.name for dump in list_dumps(folders[2])] == ["n" * 300]
