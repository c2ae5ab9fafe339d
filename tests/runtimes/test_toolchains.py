"""What is particular to ncnn and QNN, and some of their real faults."""

import importlib.metadata
import json

import numpy as np
import pytest

from benchmarks.toolchain_faults import FAULTS, TOOLCHAINS, names_the_cause, run_fault
from goldrun.runtimes import environments
from tests.project import table
from tests.runtimes.toolchains import SUBJECTS, images


@pytest.mark.parametrize(("name", "number"), [("ncnn", 2), ("ncnn", 6), ("qnn", 4)])
def test_a_real_fault_in_the_middle_of_a_model_is_named_with_its_cause(served, name, number):
    SUBJECTS[name].app(served)
    case = run_fault(fault := FAULTS[number - 1], TOOLCHAINS[name], served.folder)
    assert (case.status, names_the_cause(case, fault)) == ("failed", True), case.culprits


def test_a_conversion_that_exits_with_0_but_does_not_load_is_an_error(served):
    app = SUBJECTS["ncnn"].app(served)
    served.model("g (float[1, 4, 4] x) => (float[1] y) { a = Relu(x) y = Det(a) }")
    run = served.run(app=app)
    assert (run.exit_code, "layers that ncnn lacks, so the model does not load: Det" in run.cases[0].reason) == (
        3,
        True,
    )
    assert "pass_ncnn" in (run.artifacts / run.cases[0].case_id / "logs" / "convert.log").read_text()


def test_ncnn_takes_a_batch_and_token_ids_and_its_layers_are_traced_to_operators(served):
    app, random = SUBJECTS["ncnn"].app(served), np.random.default_rng(0)
    text = """g (int64[2, 3] ids) => (float[3, 2, 4] y) {
        [embed] e = Gather(table, ids)
        [dense] d = MatMul(e, w)
        [turn] y = Transpose<perm = [1, 0, 2]>(d)
    }"""
    served.model(text, {"table": random.random((10, 8), np.float32), "w": random.random((8, 4), np.float32)})
    run = served.run(app=app, profile={"operator_runs": 1})
    assert (run.passed, run.cases[0].verdict.coverage) == (True, 1), run.cases[0].reason
    layers = [(row["operators"][0], row["raw_flops"]) for row in table(run, "ops", level="op")]
    assert layers == [("embed", 0), ("dense", 384)]


def test_qnn_lists_what_fell_back_to_the_cpu_and_marks_the_emulator(served):
    app = SUBJECTS["qnn"].app(served)
    served.model("g (float[1, 4, 4, 4] x) => (float[1, 4] y) { [relu] a = Relu(x) [det] y = Det(a) }")
    run = served.run(app=app, gates={"relative_euclidean_distance": 0.05})
    (row,) = table(run, "cases")
    assert (row["status"], row["cpu_fallback"], row["timing_emulated"]) == ("passed", ["det"], True), row["reason"]
    assert json.loads(row["runtime"])["soc_model"] == "57"
    assert {"relu", "det"} <= {each["name"] for each in table(run, "ops", level="op")}
    served.model("g (float[1, 4, 4, 4] x) => (float[1, 4] y) { y = Det(x) }")
    assert "QNN took none of the model's nodes" in served.run(app=app).cases[0].reason


def test_qnn_is_closer_with_16_bit_activations_and_its_taps_keep_the_scales_that_ship(served):
    app = SUBJECTS["qnn"].app(served) | {"precision": "int8"}
    run = served.run(app=app, sweep={"app.activation_bits": [8, 16]}, inputs=images(served))
    assert [(case.reason, case.culprits, case.verdict.dump_distance) for case in run.cases] == [(None, (), 0)] * 2
    narrow, wide = (table(run, "tensors", case_id=case.case_id, tensor="d", sample=0)[0] for case in run.cases)
    assert (narrow["dtype"], wide["dtype"]) == ("uint8", "uint16")
    assert wide["relative_euclidean_distance"] < 0.7 * narrow["relative_euclidean_distance"]


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("qnn", {"provider_options": {"soc_model": 0}}, "soc_model: expected QNN's number for the chip"),
        ("qnn", {"keep_float": ["conv1"]}, "app.keep_float: the toolchain chooses by itself"),
        ("ncnn", {"provider": "vulkan"}, "app.provider: ncnn runs on the CPU"),
        ("ncnn", {"provider_options": {"num_threads": "many"}}, "num_threads: expected true, false or a whole number"),
    ],
)
def test_settings_that_cannot_work_are_refused(project, name, keys, words):
    assert words in project.mistake(app=SUBJECTS[name].app(project) | keys)


def test_a_missing_toolchain_gets_the_line_that_installs_it(project, monkeypatch):
    monkeypatch.setattr(
        environments, "distributions", lambda name: importlib.metadata.distributions(name=name, path=[])
    )
    assert "app.runtime: needs ncnn and pnnx: pip install 'goldrun[ncnn]'" in project.mistake(app={"runtime": "ncnn"})
