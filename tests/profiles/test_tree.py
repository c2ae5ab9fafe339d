import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldrun.profiles.chrome_trace import write_trace
from goldrun.profiles.files import read_profile, write_exports
from goldrun.profiles.operators import doubts
from goldrun.profiles.tree import build_tree
from goldrun.runtimes.intervals import lanes, union_length
from goldrun.runtimes.recording import LEAVES, Recording, recording_of
from goldrun.schemas.profiles import OperatorProfile, OperatorTime, Peaks
from tests.project import XPROF

EXAMPLE = OperatorProfile(
    10e9,
    (
        OperatorTime("add", "Add", 2e9, flops=1e6, bytes_accessed=1.2e7),
        OperatorTime("conv", "Conv", 6e9, 2, "float[1]", 3e8, 6e6, ("conv", "relu")),
    ),
    peaks=Peaks(100e9, 10e9, "config"),
)
SPANS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 12)), max_size=12)


def test_the_worked_example_of_the_six_metrics():
    rows = build_tree(recording_of(EXAMPLE)).to_pylist()
    assert [row["name"] for row in rows] == ["total", "Conv", "conv", "Add", "add", "idle"]
    keys = "raw_time", "raw_flops", "raw_bytes_accessed", "time", "flops", "utilization", "memory_bandwidth", "waste"
    found = {row["name"]: [row[key] for key in keys] for row in rows}
    assert found["conv"] == found["Conv"] == pytest.approx([6e9, 3e8, 6e6, 0.6, 0.3, 0.5, 0.1, 0.3])
    assert found["add"] == pytest.approx([2e9, 1e6, 1.2e7, 0.2, 0.001, 0.005, 0.6, 0.199])
    assert found["idle"] == pytest.approx([2e9, 0, 0, 0.2, 0, 0, 0, 0.2])
    assert found["total"] == pytest.approx([10e9, 3.01e8, 1.8e7, 1, 0.301, 0.301, 0.18, 0.699])
    assert [row["bound"] for row in rows] == ["compute"] * 3 + ["memory"] * 2 + [None]
    assert (rows[0]["peak_flops"], rows[0]["peak_source"]) == (100e9, "config")


def test_what_is_unknown_is_null_with_a_reason():
    operators = (OperatorTime("a", "Loop", 3e9, note="why"), OperatorTime("b", "Add", 1e9, flops=5))
    total, loop, a, _, b, _ = build_tree(recording_of(OperatorProfile(4e9, operators))).to_pylist()
    assert (total["raw_flops"], total["flops_coverage"], total["flops"], total["bound"]) == (5, 0.25, None, None)
    assert (loop["raw_flops"], a["raw_flops"], a["flops_source"], b["flops_source"]) == (None, None, None, "estimated")
    assert all(row["note"] for row in (total, loop, a))


AMOUNT = st.none() | st.integers(0, 10**12).map(float)
LEAF = st.fixed_dictionaries(
    {
        "level": st.sampled_from(["op", "op", "communication"]),
        "name": st.text(max_size=2),
        "op_type": st.sampled_from([None, "A", "B", "C"]),
        "raw_time": st.integers(0, 10**12).map(float),
        "raw_flops": AMOUNT,
        "raw_bytes_accessed": AMOUNT,
    }
)


@settings(max_examples=40)
@given(st.lists(LEAF, min_size=1, max_size=12), AMOUNT)
def test_every_parent_is_the_sum_of_its_children(tmp_path_factory, leaves, idle_ps):
    recording = Recording(pa.Table.from_pylist(leaves, LEAVES), idle_ps, peaks=Peaks(1e9, 1e9))
    total, *rows = write_exports(recording, tmp_path_factory.getbasetemp() / "sums").to_pylist()
    families = [(total, [row for row in rows if row["level"] != "op"])]
    for row in rows:
        if row["level"] == "category":
            families.append((row, []))
        elif row["level"] == "op":
            assert row["op_type"] == families[-1][0]["op_type"]
            families[-1][1].append(row)
    assert sum(row["level"] in ("op", "communication") for row in rows) == len(leaves)
    assert total["raw_time"] == sum(leaf["raw_time"] for leaf in leaves) + (idle_ps or 0)
    for parent, children in families:
        for key in ("raw_time", "raw_flops", "raw_bytes_accessed", "time", "flops"):
            assert (parent[key] or 0) == pytest.approx(sum(child[key] or 0 for child in children))


@given(SPANS)
def test_the_union_and_the_lanes_agree_with_counting_ticks(spans):
    starts, lengths = np.array(spans, float).reshape(-1, 2).T
    ticks = [range(start, start + length) for start, length in spans]
    assert union_length(starts, lengths) == len({tick for each in ticks for tick in each})
    taken = [(lane, tick) for lane, each in zip(lanes(starts, lengths), ticks, strict=True) for tick in each]
    assert len(set(taken)) == len(taken)


def test_a_trace_keeps_names_as_text_and_overlapping_slices_apart(tmp_path):
    names = ['a"},{"b\\', "卷积", "c\nd"]
    columns = {"name": names, "op_type": ["A", None, "C"], "track": ["s"] * 3}
    write_trace(pa.table(columns | {"start": [7.0, 8.0, 9.001], "length": [2.001, 3.0, 1.0]}), tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    slices = [(e["name"], e["ts"], e["dur"], tracks[e["tid"]]) for e in events if e["ph"] == "X"]
    assert slices[:2] == [(names[0], 0, 2.001, "s"), (names[1], 1, 3, "s (2)")]
    assert slices[2][:3] == ("c d", 2.001, 1)
    assert slices[2][3] != "s (2)"


STRICTLY = """import sys
from google.protobuf import json_format
from xprof.protobuf import op_profile_pb2
profile = json_format.Parse(open(sys.argv[1]).read(), op_profile_pb2.Profile())
for root in profile.by_category, profile.by_category_exclude_idle:
    conv = root.children[0].children[0]
    print([c.name for c in root.children], root.metrics.raw_time, round(conv.metrics.uncapped_flops, 6))
print(conv.xla.provenance, conv.metrics.avg_time_ps, list(conv.metrics.bandwidth_utils))"""


@pytest.mark.skipif(not XPROF.exists(), reason="`make test` installs xprof")
def test_xprofs_own_schema_parses_the_export_strictly(tmp_path):
    write_exports(recording_of(EXAMPLE), tmp_path)
    command = [sys.executable, "-c", STRICTLY, tmp_path / "op_profile.json"]
    assert subprocess.check_output(command, cwd=XPROF, text=True).splitlines() == [
        "['Conv', 'Add', 'IDLE'] 10000000000.0 0.3",
        "['Conv', 'Add'] 8000000000.0 0.375",
        "conv, relu 3000000000.0 [0.1, 0.0, 0.0]",
    ]


def test_an_export_imports_as_the_same_tree(tmp_path):
    tree = write_exports(recording_of(EXAMPLE), tmp_path)
    again = build_tree(read_profile(tmp_path / "op_profile.json"))
    for key in ("time", "flops", "memory_bandwidth", "raw_time", "raw_flops", "raw_bytes_accessed"):
        assert again[key].to_pylist() == pytest.approx(tree[key].to_pylist())


def test_a_slow_profiler_and_a_beaten_peak_are_reasons_for_doubt():
    assert doubts(EXAMPLE, 9) == []
    assert "twice as long" in doubts(EXAMPLE, 4)[0]
    assert "faster than" in doubts(OperatorProfile(10e9, EXAMPLE.operators, peaks=Peaks(30e9)), 9)[0]
