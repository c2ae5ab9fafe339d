"""Every recorded run of the real tool. A difference is one that docs/replace-msaccucmp.md lists."""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from tests.ascend import TIME, file_form, tensor, write_dump

#: The cases in which the vendor's figure is wrong, and the faults that test ours.
CORRECTED = {
    "golden_all_zero": 2, "scalar_opposite": 4, "nan_in_golden": 5, "int64_above_2p24": 7, "fp32_square_overflow": 13,
    "same_inf": 14, "bool": 17,
}  # fmt: skip


def same_cell(ours, theirs, elements=0):
    try:
        close = float(ours) == pytest.approx(float(theirs), rel=1e-5, abs=1.01e-6 + 1.2e-7 * elements)
        return ours == theirs or (close and len(ours.partition(".")[2]) == len(theirs.partition(".")[2]) == 6)
    except ValueError:
        return ours == theirs


def test_file_compare(samples, command):
    folder = samples / "file-compare"
    for name, case in json.loads((folder / "expected.json").read_text())["cases"].items():
        files = "-m", folder / case["my"], "-g", folder / case["golden"]
        outcome = command("file_compare", *files)
        assert outcome.code == case["exit_code"], name
        if outcome.code or name in CORRECTED:
            continue
        assert list(outcome.metrics) == list(case["metrics"])
        count = np.load(folder / case["my"]).size
        assert all(same_cell(outcome.metrics[key], cell, count) for key, cell in case["metrics"].items()), name
        if outcome.metrics == case["metrics"]:
            assert outcome.file("*.txt").read_text() == case["result_file_text"]
            names = next(n for n, line in enumerate(case["console"]) if "MaxAbsoluteError Acc" in line)
            assert all(f") - {line}\n" in outcome.log for line in case["console"][names : names + 2]), name
        if count:
            cells = command("compare", *files, "-alg", "4,5").log.splitlines()[4].split("] ")[1].split()
            assert all(map(same_cell, cells, case["compare_two_files_extra"].values())), name


#: Runs whose files differ from the vendor's, with the shape of what we write.
RIGHT_SHAPES = {
    ("nc1hwc0_fp16", "NHWC"): "2x3x5x19", ("nc1hwc0_fp32_from_nhwc", "NCHW"): "1x3x4x5",
    ("nhwc_fp32", "NCHW"): "2x5x3x4",
    ("nz_bf16_batched", "ND"): "2x3x5x18", ("nz_int8", "ND"): "17x40", ("fz_fp16_groups24", "NCHW"): "24x1x2x2",
    ("fz3d_fp16", "NCDHW"): "5x3x2x2x1", ("nchw_to_fz_groups24", "FRACTAL_Z"): "8x1x16x16",
}  # fmt: skip


def test_convert(samples, command):
    folder = samples / "ascend-dump" / "convert"
    for name, case in json.loads((folder / "expected.json").read_text())["cases"].items():
        truths = {slot: (np.load(folder / each["file"]), each["layout"]) for slot, each in case["truth"].items()}
        for run in case["runs"]:
            outcome, target = command("convert", "-d", folder / case["dump"], *run["args"]), "".join(run["args"][1:2])
            if shape := RIGHT_SHAPES.get((name, target)):
                ((truth, layout),) = truths.values()
                truth = truth if layout == target else np.einsum(f"{layout}->{target}", truth)
                np.testing.assert_array_equal(np.load(outcome.file(f"*.{shape}.npy")), truth, strict=True)
            elif name == "v1_all_in_protobuf":
                np.testing.assert_array_equal(np.load(outcome.file("*.output.0.npy")), truths["output.0"][0])
            elif name == "five_bytes" or run["exit_code"]:
                assert (outcome.code, list(outcome.out.iterdir())) == (run["exit_code"] or 11, []), name
                continue
            else:
                assert sorted(path.name for path in outcome.out.iterdir()) == sorted(run["files"]), name
                for file in run["files"]:
                    check_file(name, outcome.out / file, folder / run["dir"] / file, truths)
            assert outcome.code == 0, name


def check_file(case, ours, theirs, truths):
    slot = ".".join(ours.name.split(".")[5:7])
    if ours.suffix == ".bin":
        assert ours.read_bytes() == theirs.read_bytes()
    elif case == "fp8_all_codes":
        assert np.load(ours).dtype == np.float64
        assert slot not in truths or np.array_equal(np.load(ours), truths[slot][0], equal_nan=True)
    elif (case, slot) == ("multi_tensor_slack", "output.1"):
        np.testing.assert_array_equal(np.load(ours), np.load(theirs)[0], strict=True)
    elif (case, slot) == ("multi_tensor_slack", "output.2"):
        assert (np.load(ours).shape, np.load(ours).dtype) == ((0, 4), np.float16)
    else:
        np.testing.assert_array_equal(np.load(ours), np.load(theirs), strict=True)


def check_table(ours, path, folder):
    with path.open(newline="") as file:
        theirs = list(csv.reader(file))
    assert ours[0] == theirs[0]
    for our_row, their_row in zip(ours[1:], theirs[1:], strict=True):
        for column, mine, cell in zip(ours[0], our_row, their_row, strict=True):
            if column == "CompareFailReason":
                assert bool(mine) == (bool(cell) or "nan" in their_row), our_row
            else:
                assert same_cell(mine.removeprefix(f"{folder}/").strip(), cell.strip(), 288), (path, column, our_row)


def test_the_network(samples, command, monkeypatch):
    folder = samples / "ascend-dump" / "network"
    monkeypatch.chdir(folder)
    for name, run in json.loads((folder / "expected.json").read_text())["runs"].items():
        outcome = command("compare", *run["args"])
        assert outcome.code == 0, name
        for path in (folder / file for file in run["files"]):
            ours = outcome.file(path.name.replace("TIMESTAMP", "[0-9]" * 14))
            if path.suffix == ".csv":
                check_table(outcome.table(ours.name), path, folder)
                assert (b"\r\n" in ours.read_bytes()) == (b"\r\n" in path.read_bytes())
            elif path.suffix == ".npy":
                np.testing.assert_array_equal(np.load(ours), np.load(path), strict=True)
            elif name == "single_op":
                assert ours.read_text() == path.read_text()
            else:
                lines = path.read_text().replace("NA", "5" if name == "nan" else "NA").splitlines()
                assert ours.read_text().splitlines()[:2] == lines[:2]
        if name in ("ok", "bad_pool", "nan", "quant", "npu_vs_npu"):
            assert command("compare", *run["args"], "--check").code == (name not in ("ok", "quant")), name


@pytest.mark.parametrize(
    ("file", "corrected"),
    [
        (
            "nms.json",
            {
                "Cast_1206:output:0": "Cast_1206",
                "trans_Cast_7:output:0": "Gather_1221",
                "PartitionedCall_Gather_1221_gatherv2_3:input:1": "onnx::Gather_1764_0",
            },
        ),
        ("resnet50_quantized.json.gz", {}),
    ],
)
def test_pairing_on_real_compiler_graphs(samples, command, project, file, corrected):
    path = samples / "ascend-dump" / "graphs" / file
    (project.folder / "golden").mkdir()
    for operator in json.loads((gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()))["graph"][0][
        "op"
    ]:
        attributes = {each["key"]: each.get("value") for each in operator.get("attr", ())}
        originals = attributes.get("_datadump_original_op_names", {}).get("list", {}).get("s", [])
        outputs = operator.get("output_desc", ())
        for name in (name for name in (operator["name"], *originals) if len(name) < 220):
            for index in range(max(len(outputs), 1)):
                project.write(f"golden/{file_form(name)}.{index}.{TIME}.npy", b"")
        inputs = [each for each in operator.get("input", ()) if each and not each.endswith(":-1")]
        if outputs and operator["type"] not in ("Data", "Const"):
            one = [tensor(np.float16([1]))]
            write_dump("npu", operator["name"], one * len(outputs), one * len(inputs), operator["type"], operator["id"])
    outcome = command("compare", "-m", "npu", "-g", "golden", "-f", path, "-map")
    with path.with_name(f"{file.partition('.')[0]}.mapping.csv").open(newline="") as recorded:
        theirs = list(csv.reader(recorded))[1:]

    def golden(row):
        return Path(row[6]).name.split(".")[:2]

    ours = outcome.table("mapping_*.csv")[1:]
    assert [row[:5] for row in ours] == [row[:5] for row in theirs]
    differing = {a[4]: golden(a)[0] for a, b in zip(ours, theirs, strict=True) if golden(a) != golden(b)}
    assert differing == corrected
