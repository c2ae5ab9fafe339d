"""`convert`. Tests named for a fault follow the numbers in docs/replace-msaccucmp.md."""

import uuid

import ml_dtypes
import numpy as np
import pytest

from tests.ascend import TIME, pack, tensor, write_dump


def numbered(*shape, dtype=np.float16):
    return (np.arange(np.prod(shape, dtype=int)) % 113 + 1).reshape(shape).astype(dtype)


X = numbered(2, 19, 3, 5)
DEPTHWISE = numbered(24, 1, 2, 2)


@pytest.mark.parametrize(
    ("dumped", "target", "expected"),
    [
        pytest.param(tensor(X, "NHWC", "NHWC"), "NCHW", X.transpose(0, 3, 1, 2), id="fault_20"),
        pytest.param(tensor(X, "NC1HWC0", "NHWC", padding=7), "NCHW", X.transpose(0, 3, 1, 2), id="fault_20_blocked"),
        pytest.param(tensor(x := numbered(17, 40, dtype=np.int8), "FRACTAL_NZ"), "ND", x, id="fault_21"),
        pytest.param(tensor(x := numbered(2, 3, 5, 18), "FRACTAL_NZ"), "ND", x, id="fault_22"),
        pytest.param(tensor(x := numbered(21), "FRACTAL_NZ"), "ND", x, id="fault_23"),
        pytest.param(tensor(DEPTHWISE, "FRACTAL_Z", groups=24), "NCHW", DEPTHWISE, id="fault_24"),
        pytest.param(tensor(x := numbered(5, 3, 2, 2, 1), "FRACTAL_Z_3D", "NCDHW"), "NCDHW", x, id="fault_24_3d"),
        pytest.param(
            tensor(DEPTHWISE, "NCHW", groups=24), "FRACTAL_Z", pack(DEPTHWISE, "FRACTAL_Z", groups=24), id="fault_25"
        ),
        pytest.param(
            tensor(np.uint8([0x7F, 0xFF]), dtype="float8_e4m3fn"), "ND", np.float64([np.nan] * 2), id="fault_26"
        ),
        pytest.param(tensor(np.uint8([0xFC]), dtype="float8_e5m2"), "ND", np.float64([-np.inf]), id="fault_26_e5m2"),
        pytest.param(tensor(np.uint8([8]), dtype="hifloat8"), "ND", np.float64([1]), id="fault_26_hifloat8"),
        pytest.param(tensor(np.float32(3)), "ND", np.float32(3), id="fault_27"),
        pytest.param(tensor(numbered(0, 4)), "ND", numbered(0, 4), id="fault_27_empty"),
        pytest.param(tensor(X.astype(ml_dtypes.bfloat16), "NC1HWC0"), "nchw", X.astype(np.float32), id="bfloat16"),
        pytest.param(tensor(X, "NC1HWC0", "NHWC"), "original", X, id="original"),
    ],
)
def test_the_whole_tensor_comes_out(command, dumped, target, expected):
    outcome = command("convert", "-d", write_dump("d", "a", [dumped]), "-f", target)
    assert outcome.code == 0
    np.testing.assert_array_equal(np.load(outcome.file("*")), expected, strict=True)


def test_fault_28_damaged_files_fail_by_name_and_the_rest_are_converted(project):
    folder = project.folder / "my dumps"
    for task in range(40):
        write_dump(folder, f"good{task}", [tensor(X)], task=task)
    small = write_dump(folder, "small", [tensor(X, shape=(1000,))])
    five = project.write(f"my dumps/Op.five.1.0.{TIME}", "12345")
    done = project.cli("convert", "-d", folder, "-out", "out")
    assert (done.returncode, done.stdout) == (11, "")
    assert all(f"[ERROR] {path}: " in done.stderr for path in (small, five))
    assert (project.folder / "out" / "convert_failed_file_list.txt").read_text().splitlines() == [str(five), str(small)]
    assert [np.array_equal(np.load(path), X) for path in project.folder.glob("out/*.npy")] == [True] * 40


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("", ["Op.net_a.{}.input.0.npy", "Op.net_a.{}.output.0.npy"]),
        ("-t bin -v 1", ["Op.net_a.{}.input.0.570.float16.NHWC.bin", "Op.net_a.{}.output.0.960.float16.NC1HWC0.bin"]),
        ("-t msnpy", ["Op.a.{}.input.0.NHWC.npy", "Op.a.{}.output.0.NC1HWC0.npy"]),
        ("-f NCHW -i 0", ["Op.net_a.{}.input.0.2x19x3x5.npy"]),
        ("--form=NHWC -o0 -t bin", ["Op.net_a.{}.output.0.2_3_5_19.float16.NHWC.bin"]),
    ],
)
def test_file_names(command, flags, names):
    outcome = command(
        "convert", "-d", write_dump("d", "net/a", [tensor(X, "NC1HWC0")], [tensor(X, "NHWC")]), *flags.split()
    )
    assert sorted(path.name for path in outcome.out.iterdir()) == [name.format(f"1.0.{TIME + 1}") for name in names]


def test_a_tree_keeps_its_folders_and_long_names_are_mapped(command):
    hashed = write_dump("d/t/0/m/1/0", "n" * 300, [tensor(X)])
    long = write_dump("d/t/0/m/1/1", "n" * 225, [tensor(X)])
    outcome = command("convert", "-d", "d")
    assert outcome.table("t/0/m/1/0/mapping.csv") == [
        [f"{hashed.name}.output.0.npy", f"Op.{'n' * 300}.1.0.{TIME + 1}.output.0.npy"]
    ]
    short = uuid.uuid3(uuid.NAMESPACE_DNS, f"{long.name}.output.0.npy").hex + ".npy"
    assert outcome.table("t/0/m/1/1/mapping.csv") == [[short, f"{long.name}.output.0.npy"]]
    assert np.array_equal(np.load(outcome.file(f"t/0/m/1/1/{short}")), X)


def test_padding_is_kept_with_a_warning_until_the_shape_is_given(command):
    path = write_dump("d", "a", [tensor(X, "NC1HWC0", original_shape=())])
    outcome = command("convert", "-d", path, "-f", "NCHW")
    assert (np.load(outcome.file("*")).shape, "padding included" in outcome.log) == ((2, 32, 3, 5), True)
    assert np.array_equal(np.load(command("convert", "-d", path, "-f", "NCHW", "-s", "2,19,3,5").file("*")), X)


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("-f NCHW -s 2,19,3,4", 6, "does not pack"),
        ("-f NCHW -s 2,17,3,5", 6, "would lose data"),
        ("-f original -s 2,19,3,5", 6, "needs a layout"),
        ("-f NCHW -s 2,x", 6, "whole numbers"),
        ("-s 2,19,3,5", 6, "need -f"),
        ("-f NCHW -o 1", 12, "has 1 outputs"),
        ("-f FRACTAL_NZ", 22, "Use -f with: NCHW"),
        ("-t pt", 2, "does not support -t pt"),
        ("-ffts", 2, "does not support -ffts"),
        ("-d absent", 3, "does not exist"),
    ],
)
def test_refusals(command, flags, code, message):
    outcome = command("convert", "-d", write_dump("d", "a", [tensor(X, "NC1HWC0")]), *flags.split())
    assert (outcome.code, message in outcome.log, list(outcome.out.glob("*"))) == (code, True, [])


def test_a_converter_of_the_users(command, project):
    path = write_dump("d", "a", [tensor(np.float16([1, 2, 3, 0]), original_shape=(3,)) | {"layout": "NC1HWC0_C04"}])
    assert command("convert", "-d", path, "-f", "NCHW").code == 22
    script = "mine/format_convert/convert_NC1HWC0_C04_to_{}.py"
    project.write(script.format("NCHW"), "def convert(stored, shape, array):\n    return array[: shape[0]] * stored[0]")
    project.write(script.format("NHWC"), "def convert(stored, shape, array):\n    raise KeyError('oops')")
    assert np.load(command("convert", "-d", path, "-f", "NCHW", "-c", "mine").file("*.3.npy")).tolist() == [4, 8, 12]
    assert command("convert", "-d", path, "-f", "NHWC", "-c", "mine").code == 26


@pytest.mark.parametrize("code", ["raise SystemExit(0)", "def convert(*given):\n    raise SystemExit(0)"])
def test_a_converter_that_exits_has_failed(command, project, code):
    path = write_dump("d", "a", [tensor(np.float16([1, 2, 3, 0]), original_shape=(3,)) | {"layout": "NC1HWC0_C04"}])
    project.write("mine/format_convert/convert_NC1HWC0_C04_to_NCHW.py", code)
    assert command("convert", "-d", path, "-f", "NCHW", "-c", "mine").code == 26


def test_a_weight_that_fits_two_orders_is_a_question_that_the_shape_answers(command):
    weights = numbered(3, 3, 1, 9)
    path = write_dump("d", "w", [tensor(weights, "FRACTAL_Z", "HWCN")])
    assert "could be in the order" in command("convert", "-d", path, "-f", "NCHW").log
    outcome = command("convert", "-d", path, "-f", "NCHW", "-s", "9,1,3,3")
    assert np.array_equal(np.load(outcome.file("*")), weights.transpose(3, 2, 0, 1))


def test_a_long_list_works_and_names_that_would_collide_are_refused(command):
    paths = [write_dump(f"d{task % 9}", "n" * 40, [tensor(X)], task=task % 10) for task in range(11)]
    assert len(list(command("convert", "-d", ",".join(map(str, paths[:10]))).out.iterdir())) == 10
    assert "would overwrite" in command("convert", "-d", ",".join(map(str, paths))).log
