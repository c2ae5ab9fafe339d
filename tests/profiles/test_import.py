import csv
import json
from collections import Counter
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from goldrun.profiles.files import import_profile, read_profile
from goldrun.profiles.tree import build_tree
from goldrun.schemas.errors import InputError
from goldrun.schemas.profiles import Peaks

HEADER = [
    *("Infer ID", "Stream ID", "Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)"),
    *("Input Shapes", "Input Data Types", "Input Formats", "Output Shapes", "Output Data Types"),
]
PRODUCT = ['"32,64;16,64;16"', "FLOAT16;FLOAT16;FLOAT", "ND;ND;ND", '"32,16"', "FLOAT16"]
PADDED = ['"1,1,8,8,16;9,1,16,16"', "DT_BF16;DT_BF16", "NC1HWC0;FRACTAL_Z", '"1,1,8,8,16"', "DT_BF16"]
ROWS = [
    ["1", "2", "dense", "MatMulV2", "AI_CORE", "1736405443881410.001\t", "10.5", *PRODUCT],
    ["1", "N/A", "hcom_1", "hcom_allReduce_", "HCCL", "1736405443881415.001\t", "20", *["N/A"] * 5],
    ["2", "2", "dense", "MatMulV2", "AI_CORE", "1736405443881440.102\t", "9.5", *PRODUCT],
    ["2", "3", "conv", "Conv2D", "AI_CORE", "1736405443881445.102\t", "7", *PADDED],
]
TIMES = {"total": 52.101, "MatMulV2": 20, "dense": 20, "Conv2D": 7, "conv": 7, "hcom_1": 20, "idle": 5.101}


def save(path, rows=(HEADER, *ROWS), encoding="utf-8", **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def tree(path, warmup=0):
    return {row["name"]: row for row in build_tree(read_profile(path, warmup)).to_pylist()}


def times(path, warmup=0):
    rows = tree(path, warmup).items()
    return {name: row["raw_time"] and round(row["raw_time"] / 1e6, 6) for name, row in rows}


def test_the_command_writes_the_table_and_prints_the_top_operators(project):
    save(project.folder / "PROF_1" / "mindstudio_profiler_output" / "op_summary_20260101000000.csv")
    done = project.cli("import-profile", "PROF_1", "--out", "out", "--peak-gflops", 10, "--peak-bandwidth-gb-s", 100)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("52.1 µs in all: operators 27 µs (51.8%), communication 20 µs (38.4%), idle 5.101")
    rows = {row["name"]: row for row in pq.read_table(project.folder / "out" / "ops.parquet").to_pylist()}
    dense, flops = rows["dense"], 2 * 32 * 16 * (2 * 64 + 1)
    assert (dense["count"], dense["raw_flops"], dense["flops_source"]) == (2, flops, "estimated")
    assert dense["raw_bytes_accessed"] == 2 * (2 * (32 * 64 + 16 * 64 + 32 * 16) + 4 * 16)
    assert (dense["utilization"], dense["bound"]) == (pytest.approx(flops / 20e-6 / 10e9), "compute")
    assert (rows["conv"]["raw_flops"], "padded" in rows["conv"]["note"]) == (None, True)
    assert rows["hcom_1"]["level"] == "communication"
    events = json.loads((project.folder / "out" / "trace.json").read_bytes())["traceEvents"]
    assert [event["ts"] for event in events if event["ph"] == "X"] == [0, 5, 30.101, 35.101]


def in_ns(row):
    return [*row[:5], str(int(Decimal(row[5]) * 1000)), *row[6:]]


SAVED = {
    "as exported": {},
    "with a BOM and LF": {"encoding": "utf-8-sig", "lineterminator": "\n"},
    "all quoted": {"quoting": csv.QUOTE_ALL},
    "tabs": {"delimiter": "\t"},
    "decimal commas": {"delimiter": ";", "rows": [HEADER, *([c.replace(".", ",") for c in row] for row in ROWS)]},
    "a title, empty rows": {"rows": [["Run 7"], [], HEADER, ROWS[0], [], [""] * 12, *ROWS[1:], [""] * 12]},
    "other case and order": {"rows": [[f" {c.upper()}" for c in HEADER[::-1]], *(row[::-1] for row in ROWS)]},
    "joined files": {"rows": [HEADER, *ROWS[:2], HEADER, *ROWS[2:]]},
    "nanoseconds": {"rows": [[*HEADER[:5], "Task Start Time", *HEADER[6:]], *map(in_ns, ROWS)]},
    "a row of sums": {"rows": [HEADER, *ROWS, ["Total", *[""] * 5, "47", *[""] * 5]]},
    "a named row of sums": {"rows": [HEADER, *ROWS, ["", "", "Total", "", "", "", "47", *[""] * 5]]},
    "a cell missing": {"rows": [HEADER, *ROWS[:3], ROWS[3][:-1]]},
    "cells out of place": {"rows": [HEADER, *ROWS[:3], [*ROWS[3][:7], *PADDED[1:], "x"]]},
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_gives_the_same_times_however_it_was_saved(tmp_path, how):
    assert times(save(tmp_path / "op_summary.csv", **SAVED[how])) == TIMES


@pytest.mark.parametrize("start", ["1.73641E+15", "1736410000000000"])
def test_rounded_start_times_cost_only_the_idle_time(tmp_path, start):
    path = save(tmp_path / "a.csv", [HEADER, *([*row[:5], start, *row[6:]] for row in ROWS)])
    assert times(path) == TIMES | {"total": 47, "idle": None}
    assert "spreadsheet" in tree(path)["total"]["note"]


def test_measured_figures_win_and_not_available_is_not_zero(tmp_path):
    more = ["aic_cube_fops", "aiv_vector_fops", "read_main_memory_datas(KB)"]
    counted = [["100", "11", "2"], ["N/A"] * 3, ["200", "N/A", "1"], ["N/A"] * 3]
    rows = tree(save(tmp_path / "a.csv", [HEADER + more, *(a + b for a, b in zip(ROWS, counted, strict=True))]))
    assert [rows["dense"][key] for key in ("raw_flops", "raw_bytes_accessed", "flops_source")] == [
        311,
        3072,
        "measured",
    ]
    assert (rows["conv"]["raw_flops"], rows["total"]["bytes_source"]) == (None, "mixed")


def test_warm_up_steps_can_be_left_out(tmp_path):
    assert times(save(tmp_path / "a.csv"), warmup=1)["total"] == 16.5
    assert times(save(tmp_path / "sorted.csv", [HEADER, *ROWS[::-1]]), warmup=1)["total"] == 16.5
    with pytest.raises(InputError, match="holds 2 steps"):
        times(tmp_path / "a.csv", warmup=2)


def test_slices_are_joined_and_an_earlier_export_is_not_added(tmp_path):
    for stamp in ("20260101000000", "20260102000000"):
        save(tmp_path / "PROF_1" / "out" / f"op_summary_slice_0_{stamp}.csv", [HEADER, *ROWS[:2]])
        save(tmp_path / "PROF_1" / "out" / f"op_summary_slice_1_{stamp}.csv", [HEADER, *ROWS[2:]])
    assert times(tmp_path) == TIMES
    save(tmp_path / "PROF_2" / "out" / "op_summary_20260101000000.csv")
    with pytest.raises(InputError, match="Name one of: PROF_1/out, PROF_2/out"):
        times(tmp_path)


def test_an_old_op_profile_with_shares_alone_keeps_them(project):
    conv = {"name": "conv", "metrics": {"time": 0.5, "flops": 0.25, "memory_bandwidth": 0.4}}
    category = {"name": "convs", "metrics": {"time": 1, "flops": 0.3}, "children": [conv]}
    root = {"metrics": {"time": 1, "flops": 0.3}, "children": [category]}
    rows = tree(project.write("old.json", json.dumps({"by_category": root})))
    keys = "time", "flops", "memory_bandwidth", "utilization", "raw_time", "raw_flops"
    assert [rows["conv"][key] for key in keys] == pytest.approx([0.5, 0.25, 0.4, 0.5, None, None])
    assert rows["convs (not listed)"]["flops"] == pytest.approx(0.05)


def test_a_pruned_op_profile_keeps_its_total_and_null_is_a_default(project):
    conv = {"name": "conv", "xla": None, "metrics": {"rawTime": 6e6, "flops": None}}
    path = project.write("a.json", json.dumps({"byCategory": {"metrics": {"rawTime": 1e7}, "children": [conv]}}))
    assert times(path) == {"total": 10, "conv": 6, "(not listed)": 4, "idle": None}


def test_an_import_says_which_peaks_it_took_and_doubts_one_that_is_beaten(project):
    def total(metrics, given):
        root = {"metrics": metrics, "children": [{"name": "conv", "metrics": metrics}]}
        path = project.write("a.json", json.dumps({"byCategory": root}))
        return import_profile(path, project.folder / "out", given, 0)[0].to_pylist()[0]

    absolute = {"rawTime": 1e12, "rawFlops": 50, "flops": 0.5}
    assert total(absolute, Peaks(None, 10))["peak_source"] == "given and profile"
    assert ["faster than" in total(absolute, Peaks(peak))["note"] for peak in (49, 51)] == [True, False]
    assert "not used" in total({"time": 1, "flops": 0.5}, Peaks(10))["note"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no header"),
        ("a.csv", "Name,Duration(us)\n", "no operator"),
        ("a.csv", "Name,Duration(us)\nconv,N/A\n", "no operator with a duration"),
        ("a.csv", "Name,Duration(us)\nconv,1\nadd,fast\n", "Duration.us. holds 'fast'"),
        ("a.csv", "Name,Duration(us)\nconv,-1\n", "negative"),
        ("a.csv", "Id,Name,Duration(us),Wait\n1,conv,12.5,0\n2,add,1", "cut short"),
        ("a.csv", "Name,Duration(us)\nconv,1\n".encode("utf-16"), "UTF-8"),
        ("a.csv", "Name,Duration(us)\n卷积,1\n".encode("gbk"), "UTF-8"),
        ("a.csv", "Name,Duration(us)\n卷积,1,ragged\n".encode("gbk"), "UTF-8"),
        ("a.json", '[{"name": "model_run", "ts"', "cut short"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", "[1]", "not as the profiler writes"),
        ("a.json", "[]", "neither"),
        ("a.json", '{"byProgram": {}}', "grouped by category"),
        ("a.json", '{"byCategory": {"metrics": {"time": "much"}}}', "byCategory.metrics.time"),
        ("a.json", '{"byCategory": {"metrics": {"rawTime": "Infinity"}}}', "rawTime.*finite"),
        ("a.xplane.pb", "", "Only CSV and JSON"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_file_is_refused_by_name_and_cause(project, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_profile(project.write(name, content))


def test_a_folder_that_was_never_exported_says_how_and_nothing_is_written(project):
    project.write("PROF_1/device_0/sample.json", "{}")
    done = project.cli("import-profile", "PROF_1", "--out", "out")
    assert (done.returncode, "msprof --export=on" in done.stderr) == (2, True)
    assert not (project.folder / "out").exists()


@pytest.fixture
def recorded(samples):
    expected = json.loads((samples / "profiles" / "expected.json").read_bytes())

    def each(*prefixes):
        for name in (name for name in expected if name.startswith(prefixes)):
            yield name, expected[name], build_tree(read_profile(samples / "profiles" / name)).to_pylist()

    return each


def total_us(rows, *levels, by="level"):
    sums = Counter()
    for row in rows:
        sums[row[by]] += row["raw_time"] / 1e6 if row["level"] in levels else 0
    return {key: value for key, value in sums.items() if value}


def test_every_ascend_sample_agrees_with_its_expected_totals(recorded, samples):
    seen = list(recorded("ascend/"))
    assert len(seen) == 14
    for name, expected, rows in seen:
        by_core = total_us([row for row in rows if row["level"] != "idle"], "op", "communication", by="core")
        if "task_time" in name or name.endswith(".json"):
            left_out = float(rows[0]["note"].partition(" µs in ")[0].split()[-1].replace(",", ""))
            assert total_us(rows[:-1], "op")["op"] + left_out == pytest.approx(expected["total_us"], abs=0.01), name
            continue
        assert sum(by_core.values()) == pytest.approx(expected["total_us"], abs=0.01), name
        assert rows[0]["count"] == expected.get("calls", expected["rows"]), name
        if "us_by_task_type" in expected:
            assert {k or "N/A": v for k, v in by_core.items()} == pytest.approx(expected["us_by_task_type"], abs=0.01)
        idle_us = rows[-1]["raw_time"] and rows[-1]["raw_time"] / 1e6
        gap = expected["span_us"] - expected["busy_us"] if "span_us" in expected else None
        assert idle_us == pytest.approx(gap, abs=0.01), name


@pytest.mark.parametrize("folder", ["msprof-2026-05", "torch-2025-01-level1", "torch-cann8.3"])
def test_categories_agree_with_the_vendors_statistic(samples, folder):
    folder = samples / "profiles" / "ascend" / folder
    theirs = Counter()
    for row in csv.DictReader(next(folder.rglob("op_statistic*.csv")).read_text().splitlines()):
        theirs[row["OP Type"]] += float(row["Total Time(us)"])
    ours = total_us(build_tree(read_profile(folder)).to_pylist(), "category", by="name")
    assert ours == pytest.approx(dict(theirs), abs=0.03)


def test_the_other_samples_agree_too(recorded, samples):
    for name, expected, rows in recorded("op_profile/", "ort/"):
        assert rows[1]["name"] == expected["top_op_type"], name
        if name.startswith("ort"):
            assert total_us(rows, "op")["op"] == expected["total_us"]
            later = build_tree(read_profile(samples / "profiles" / name, warmup=1)).to_pylist()
            assert total_us(later, "op")["op"] == expected["total_us_without_first_run"]
            continue
        theirs = json.loads((samples / "profiles" / name).read_bytes())["byCategory"]["metrics"]
        assert rows[0]["flops"] == pytest.approx(theirs["flops"])
        if expected["total_us"]:
            found = [rows[0]["raw_time"] / 1e6, rows[-1]["raw_time"] / 1e6, rows[0]["raw_flops"]]
            assert found == pytest.approx([expected["total_us"], expected["idle_us"], expected["raw_flops"]])
            assert rows[0]["memory_bandwidth"] == pytest.approx(theirs["bandwidthUtils"][0])
