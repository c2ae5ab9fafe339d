"""The Ascend path against the stand-ins in tests/stand_ins/ascend, and one test for a real chip."""

import json
import os
import shutil
import sys

import numpy as np
import onnx.reference
import pytest

import goldrun
from goldrun.cli.doctor.examine import examine
from goldrun.cli.doctor.rehearsal import Rehearsal, checkup_of
from goldrun.data.prepare import prepare_inputs
from goldrun.devices.kinds import open_site
from goldrun.runtimes.ascend.doctor import Chip, examine_ascend, read_chips
from goldrun.runtimes.ascend.dumps.graph import read_graph
from goldrun.runtimes.ascend.dumps.pairing import Form, pair_dumps, sources_of
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.schemas.records import Batch
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.npy import load
from tests import ascend
from tests.boards import free_port
from tests.project import ROOT, artifact, make_model, table

CNN = """cnn (float[N, 3, 8, 8] x) => (float[N, 5] logits) {
    ["first/conv"] a = Conv<pads = [1, 1, 1, 1]>(x, w1)
    ["first/relu"] b = Relu(a)
    c = Conv(b, w2)
    d = Relu(c)
    [pool] e = GlobalAveragePool(d)
    [flatten] f = Flatten(e)
    [dense] logits = MatMul(f, w3)
}"""
SHAPES = {"w1": (20, 3, 3, 3), "w2": (18, 20, 3, 3), "w3": (18, 5)}
WEIGHTS = {name: np.random.default_rng(0).standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
X = np.random.default_rng(1).standard_normal((3, 1, 3, 8, 8), np.float32)
APPLICATION = {"sources": "app", "build": "make -C src", "run": "./main x logits"}


def expected(tensor, sample):
    return onnx.reference.ReferenceEvaluator(make_model(CNN, WEIGHTS)).run([tensor], {"x": X[sample]})[0]


def is_close(actual, golden):
    return actual.shape == golden.shape and np.linalg.norm(actual - golden) < 2e-3 * np.linalg.norm(golden)


@pytest.fixture
def keys(project, toolkit, sshd):
    project.model(CNN, WEIGHTS)
    shutil.copytree(ROOT / "configs" / "ascend" / "app", project.folder / "app")

    def config(device=None, env=None, profile=None, **app):
        script = str(toolkit / "set_env.sh")
        own = {"kind": "ascend", "model": "model.onnx", "soc_version": "310p3", "set_env": script}
        return {
            "app": own | {"device_set_env": script} | app,
            "inputs": {"x": {"file": project.save("x.npy", X)}},
            "devices": {"npu": (device or sshd.device(python=sys.executable)) | {"env": env or {}}},
            "profile": {"operator_runs": 2} | (profile or {}),
        }

    return config


def built(project, keys):
    context = project.context(**keys)
    inputs = prepare_inputs(context.input_plan, 0, project.store.cache)
    return context, context.app.build(inputs), inputs


def execute(project, tmp_path, keys, method, argument=None):
    context, build, inputs = built(project, keys)
    with open_site(context.case, tmp_path, tmp_path / "logs") as site:
        site.deploy(build.folder, build.inputs_folder)
        return getattr(context.app, method)(site, build, inputs, argument or context.config.profile)


@pytest.mark.slow
def test_a_board_that_cannot_export_gives_a_whole_report_and_a_fused_fault_is_named(served, keys):
    env = {"STAND_IN_MODE": "board"}
    sweep = {"devices.npu.env.STAND_IN_FAULT": ["none:1", "first/conv:1.03"]}
    run = served.run(**keys(env=env), sweep=sweep)
    sound, faulty = table(run, "cases")
    assert (sound["status"], sound["precision"], faulty["status"]) == ("passed", "fp16", "failed"), sound["reason"]
    assert json.loads(sound["runtime"])["soc_version"] == "Ascend310P3"
    assert all(is_close(artifact(run, "outputs", "logits", sample=n), expected("logits", n)) for n in range(3))
    assert all(is_close(artifact(run, "dumps", name), expected(name, 0)) for name in "bde")
    own = {"case_id": sound["case_id"]}
    assert [row["warmup"] for row in table(run, "timings", **own)] == [True, False, False, False]
    assert [row["tensor"] for row in table(run, "tensors", reason="atc fused it away", **own)] == ["a", "c", "f"]
    (culprit,) = run.cases[1].culprits
    assert (culprit.headline, run.cases[0].culprits) == ("first/conv (Conv, fused with first/relu): wrong scale", ())
    ops = {row["name"]: row for row in table(run, "ops", level="op", **own)}
    fused = ops["first/convfirst/relu"]
    assert (fused["operators"], fused["count"], fused["core"]) == (["first/conv", "first/relu"], 1, "AI_CORE")
    assert fused["raw_flops"] == 20 * 8 * 8 * (2 * 27 + 1)
    assert (ops["Conv_2Relu_3"]["operators"], ops["trans_TransData_0"]["raw_flops"]) == (["Conv_2", "Relu_3"], 0)
    # The reproducer goes through atc and the board again.
    again = goldrun.run(culprit.reproducer / "config.yaml", served.store.root, settings={"profile.operator_runs": 0})
    assert (again.exit_code, again.cases[0].timing.runtime["runtime"]) == (1, "ascend")


@pytest.mark.slow
def test_a_changed_model_is_validated_against_its_baseline_on_the_board(served, keys):
    old = served.model(CNN, WEIGHTS | {"w3": WEIGHTS["w3"] * 2}, name="old.onnx")
    config = served.config(**keys(profile={"dump_samples": 0, "operator_runs": 0}), validation={"budget_s": 0.01})
    (case,) = goldrun.validate(config, old, served.store.root).cases
    # The new outputs are half of the old ones.
    assert (case.status, case.validation.distance) == ("failed", pytest.approx(0.5, abs=0.01))


def test_an_application_is_profiled_by_adc_from_the_daemons_own_home(project, tmp_path, keys, ada):
    device, jobs = ada
    profile = execute(project, tmp_path, keys(device | {"npu": 1}, **APPLICATION), "profile_operators")
    assert [(each.op_type, each.count) for each in profile.operators][:2] == [("TransData", 1), ("Conv2D", 1)]
    assert (jobs[0]["app_dir"].split("/")[:2], jobs[0]["devices"]) == (["~", "HIAI_PROJECTS"], "1")


def test_an_application_dumps_what_is_asked_and_its_own_settings_never_slow_the_timing(project, tmp_path, keys):
    project.write("app/src/acl.json", '{"dump": {"dump_path": "/absent", "dump_list": []}}')
    local = keys({"kind": "local"}, **APPLICATION)
    timing, outputs = execute(project, tmp_path, local, "time")
    assert (len(timing.latency_ms), timing.whole_process, len(outputs.tensors)) == (3, False, 3)
    dumps = convert_dumps(execute(project, tmp_path, local, "dump", Batch((2,), ("a", "d"))), tmp_path / "dumps")
    assert (sorted(key[:2] for key in dumps.tensors), list(dumps.skipped)) == ([("d", 2), ("logits", 2)], ["a"])
    assert is_close(load(dumps.open("d", 2)), expected("d", 2))
    assert len(list(tmp_path.glob("dump-*/results/npu-dumps/*/0/model/1/0/*"))) == 1


@pytest.mark.parametrize("umask", [0o002, 0o022])
def test_ais_bench_accepts_the_files_and_the_dump_folder_under_a_usual_umask(project, tmp_path, keys, umask):
    before = os.umask(umask)
    try:
        assert execute(project, tmp_path, keys({"kind": "local"}), "dump", Batch((0,), ("d",))).tensors
    finally:
        os.umask(before)


def test_layers_beyond_ais_benchs_8_kb_are_dumped_in_further_executions(project, tmp_path, keys):
    # The first Reshape runs no task and needs an execution to itself. The last Add's name fits into none.
    names = {n: f"/model/layers.{n:03}/self_attention/projection/Add" for n in range(2, 200)}
    names |= {200: "n" * 9000, 201: "last"}
    nodes = "\n".join(f'["{name}"] t{n} = Add(t{n - 1}, x)' for n, name in names.items())
    first = f'["{"r" * 7900}"] t1 = Reshape(x, shape)'
    project.model(f"g (float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] t201) {{ {first} {nodes} }}", {"shape": X.shape[1:]})
    batch = Batch((1,), tuple(f"t{n}" for n in range(1, 201) if n != 100))
    raw = execute(project, tmp_path, keys({"kind": "local"}, precision_mode="origin"), "dump", batch)
    assert [each.name for each in raw.tensors].count("t201") == 1
    dumps = convert_dumps(raw, tmp_path / "dumps")
    assert dumps.skipped == {
        "t1": "the device did not dump it",
        "t200": "its operator's name is too long for ais_bench's acl.json",
    }
    assert all(is_close(load(dumps.open(f"t{n}", 1)), n * X[1]) for n in range(2, 202) if n not in (100, 200))
    assert len(list(tmp_path.glob("dump-*/results/npu-dumps/*/0/model/1/0/*"))) == 197
    assert len(list(tmp_path.glob("dump-*"))) == 3


@pytest.mark.parametrize("program", [{}, APPLICATION], ids=["ais_bench", "application"])
def test_external_weights_travel_with_the_model(project, tmp_path, keys, program):
    _, outputs = execute(project, tmp_path, keys({"kind": "local"}, atc_flags="--external_weight=1", **program), "time")
    assert is_close(load(convert_dumps(outputs, tmp_path / "out").open("logits", 0)), expected("logits", 0))


def test_ais_bench_runs_a_model_with_a_scalar_input_and_output(project, tmp_path, keys, monkeypatch):
    monkeypatch.setenv("STAND_IN_MODE", "reordered")
    body = "{ y = Add(x, shift) total = ReduceSum<keepdims = 0>(y) twice = Add(total, total) }"
    project.model(f"g (float shift, float[N, 3, 8, 8] x) => (float total, float[N, 3, 8, 8] y, float twice) {body}")
    config = keys({"kind": "local"})
    config["inputs"]["shift"] = {"value": 2}
    outputs = convert_dumps(execute(project, tmp_path, config, "time")[1], tmp_path / "out")
    goldens = {"y": X[0] + 2, "total": np.sum(X[0] + 2), "twice": 2 * np.sum(X[0] + 2)}
    assert [name for name, golden in goldens.items() if not is_close(load(outputs.open(name, 0)), golden)] == []


def test_a_scalar_output_of_undeclared_shape_gets_advice(project, tmp_path, keys):
    project.model("g (float[N, 3, 8, 8] x) => (float[] total) { total = ReduceSum<keepdims = 0>(x) }")
    with pytest.raises(goldrun.DeviceError, match=r"ais_bench cannot save a scalar\. Declare"):
        execute(project, tmp_path, keys({"kind": "local"}), "time")


@pytest.mark.parametrize("soc_version", ["910B3", "Ascend910B4-1", "Ascend910_9391", "Ascend910B", "310P3"])
def test_fp32_is_computed_in_fp32_on_chips_whose_default_is_hf32(project, tmp_path, keys, soc_version):
    config = keys({"kind": "local"}, soc_version=soc_version, precision_mode="origin")
    assert built(project, config)[1].gate_precision == "fp32"
    dumps = convert_dumps(execute(project, tmp_path, config, "dump", Batch((0,), ("d",))), tmp_path / "dumps")
    assert np.linalg.norm(load(dumps.open("d", 0)) - expected("d", 0)) < 1e-6 * np.linalg.norm(expected("d", 0))


@pytest.mark.parametrize(
    ("flags", "mode", "gate"), [(["--allow_hf32=true"], "", "fp16"), ([], "hf32-reserved", "fp32")]
)
def test_hf32_is_gated_as_fp16_only_if_it_was_asked_for(project, keys, monkeypatch, flags, mode, gate):
    monkeypatch.setenv("STAND_IN_MODE", mode)
    _, build, _ = built(project, keys(soc_version="910B3", precision_mode="force_fp32", atc_flags=flags))
    assert (build.precision, build.gate_precision, "HF32" in build.notes[0]) == ("fp32", gate, True)


def test_another_toolkit_builds_the_application_again(project, keys, toolkit):
    config = keys(sources="app", build=["sh", "-c", 'echo >>"$0"', str(project.folder / "builds")], run="true")
    built(project, config)
    os.utime(toolkit / "bin" / "atc")
    built(project, config)
    assert (project.folder / "builds").read_text() == "\n\n"


@pytest.mark.parametrize(
    ("app", "declared", "computed", "operators"),
    [
        ({"precision_mode": "must_keep_origin_dtype", "fusion": False}, "fp32", "fp32", 6),
        ({"precision_mode": "FORCE_FP32", "soc_version": "Ascend310"}, "fp32", "fp16", 4),
        ({"precision_mode": "mixed_float16", "fusion_switches": {"ub": {"ALL": False}}}, "fp16", "fp16", 6),
    ],
)
def test_the_precision_that_atc_chose_is_known_and_moves_no_limit(project, keys, app, declared, computed, operators):
    _, build, _ = built(project, keys(**app))
    graph = read_graph(build.folder / "model" / "goldrun-graph.json")
    assert (build.gate_precision, build.effective_precision, len(graph.operators) - 4) == (
        declared,
        computed,
        operators,
    )
    assert not list(project.folder.rglob("kernel_meta"))


def test_a_failed_conversion_is_the_cases_error_with_atcs_log(served, keys):
    served.model(CNN.replace("d = Relu", "d = Softsign"), WEIGHTS)
    run = served.run(**keys())
    assert (run.exit_code, "No parser is registered for Op [Softsign_3" in run.cases[0].reason) == (3, True)
    assert "ATC start working" in (run.artifacts / run.cases[0].case_id / "logs" / "atc.log").read_text()


def test_atc_is_judged_by_its_files_and_must_be_installed(project, keys, monkeypatch):
    monkeypatch.setenv("STAND_IN_MODE", "no-om")
    with pytest.raises(goldrun.BuildError, match=r"(?s)did not convert.*status 0.*ATC run success"):
        built(project, keys())
    with pytest.raises(goldrun.BuildError, match=r"atc was not found.*is not there.*Install"):
        built(project, keys(set_env="absent.sh"))


@pytest.mark.parametrize(
    ("trouble", "method", "message"),
    [
        ("library", "time", r"libascendcl.so: cannot open.*ldconfig"),
        ("application's library", "time", r"error while loading shared libraries.*ldconfig"),
        ("no-outputs", "profile_operators", r"ais_bench left no readable 'logits'.*Data is saved in"),
        ("empty-profile", "profile_operators", r"The profile is empty.*no summary data"),
        ("daemon", "profile_operators", r"daemon at 127.0.0.1:\d+ did not run.*connect to .* failed.*Check that ada"),
        ("under adc", "profile_operators", r"status 1.*Profiling has finished.*open device 7 failed"),
        ("path", "profile_operators", r"msprof refuses .* Choose another workdir"),
    ],
)
def test_trouble_on_the_device_is_an_error_with_the_tools_own_words(
    project, tmp_path, keys, toolkit, ada, trouble, method, message
):
    (plain := tmp_path / "plain").mkdir()
    device = {
        "daemon": ada[0] | {"adc_port": free_port()},
        "under adc": ada[0] | {"npu": 7},
        "path": ada[0] | {"workdir": "~/a;b/HIAI_PROJECTS/workspace_mind_studio"},
    }.get(trouble, {"kind": "local"})
    if trouble == "path":
        device = {key: value for key, value in device.items() if not key.startswith("adc")} | {"kind": "ssh"}
    app = {"device_set_env": str(toolkit / "without_library.sh")} if "library" in trouble else {}
    app |= APPLICATION if "application" in trouble else {}
    with pytest.raises(goldrun.DeviceError, match=f"(?s){message}"):
        execute(project, plain, keys(device, {"STAND_IN_MODE": trouble}, **app), method)


def test_doctor_converts_and_profiles_and_names_what_is_wrong(project, keys, toolkit, ada):
    def findings(device, **options):
        cases = expand_cases(load_document(project.config(**keys(device, **options))))
        return {
            each.subject.removeprefix("npu: "): (each.status, each.detail) for each in examine(cases, project.store)
        }

    found = findings(ada[0])
    assert [subject for subject, (status, _) in found.items() if status == "failed"] == []
    assert found["ascend app"][1].startswith("ran and profiled a tiny model")
    assert found["ascend app"][1].endswith("and read its dumps")
    assert found["Ascend chip"][1] == "310P3, health OK, driver 24.1.rc2"
    bare = str(toolkit / "without_library.sh")
    found = findings({"kind": "local", "npu": 1}, env={"STAND_IN_MODE": "alarm"}, device_set_env=bare)
    assert f"echo {toolkit}/lib64 >> /etc/ld.so.conf\n  ldconfig" in found["libascendcl.so"][1]
    assert (found["Ascend chip"][0], "is Alarm" in found["Ascend chip"][1]) == ("passed", True)
    assert "`npu-smi info -t health -i 4 -c 1`" in found["Ascend chip"][1]


@pytest.mark.parametrize("program", [{}, APPLICATION], ids=["ais_bench", "application"])
def test_doctor_notices_that_nothing_is_dumped_unless_the_config_takes_no_dumps(project, tmp_path, keys, program):
    def tried(dump_samples):
        profile = {"operator_runs": 0, "dump_samples": dump_samples}
        context = project.context(**keys({"kind": "local"}, {"STAND_IN_MODE": "no-dumps"}, profile, **program))
        (trial := Rehearsal(case := context.case, project.store, tmp_path, checkup_of(context).tiny)).build()
        with open_site(case, tmp_path, tmp_path / "logs") as site:
            return trial.run(site)

    assert "dumps" not in tried(0)
    with pytest.raises(goldrun.DeviceError, match="dumped nothing"):
        tried(1)


def chip_rows(first, second, health="OK"):
    return f"| {first} | {health} | 170.2  41  0 / 0 |\n| {second} | 0000:9D:00.0 | 0  0 / 0  3422 / 65536 |\n"


A3 = chip_rows("0  Ascend910", "0  0") + chip_rows("0  Ascend910", "1  1")
CONTAINER = chip_rows("1  910B4", "0", "Critical") + chip_rows("6  910B4", "0")


@pytest.mark.parametrize(
    ("rows", "soc_version", "npu", "status", "detail"),
    [
        (A3, "Ascend910_9391", 1, "passed", "Ascend910, health OK"),
        (A3, "Ascend910B4", 1, "failed", "Set Ascend910_ and the NPU Name from `npu-smi info -t board -i 0 -c 1`"),
        (A3, "Ascend910", 0, "failed", "Set Ascend910_ and"),
        (chip_rows("0 | Ascend950PR", " | "), "Ascend950PR_9599", 0, "passed", "Ascend950PR, health OK"),
        (chip_rows("0  310B4", "0  0", "Alarm"), "Ascend310B4", 0, "passed", "The health of chip 0 is Alarm"),
        (chip_rows("0  310B4", "0  0", "Alarm"), "Ascend310P3", 0, "failed", "Set Ascend310B4."),
        (CONTAINER, "Ascend910B4-1", 1, "passed", "910B4, health OK"),
        (CONTAINER, "Ascend910B4", 0, "failed", "is Critical. `npu-smi info -t health -i 1 -c 0`"),
        (CONTAINER, "Ascend910B4", 6, "passed", "set `npu` to 1"),
        (CONTAINER, "Ascend910B4", 2, "failed", "Set the device's `npu` to one of: 0, 1."),
    ],
    ids=lambda value: "rows" if "|" in str(value) else None,
)
def test_doctor_reads_each_familys_table(project, tmp_path, keys, rows, soc_version, npu, status, detail):
    device = {"kind": "local", "npu": npu}
    case = project.context(**keys(device, {"STAND_IN_CHIPS": rows}, soc_version=soc_version)).case
    with open_site(case, tmp_path, tmp_path / "logs") as site:
        _, chip = examine_ascend(site, case.device, case.config.app, npu)
    assert (chip.status, detail in chip.detail) == (status, True), chip.detail


def test_a_910s_table_has_one_number_in_its_second_row():
    rows = "| 6     910B4 | Warning | 88.1  40  0 / 0 |\n| 0 | 0000:C1:00.0 | 0  0 / 0  59356/ 65536 |\n"
    assert read_chips(rows) == [Chip(6, "910B4", "Warning")]


def test_a_real_graphs_operator_that_kept_its_name_but_not_its_shape_is_not_paired(samples, tmp_path):
    graph = read_graph(samples / "ascend-dump" / "graphs" / "nms.json")
    assert graph.output_names == ("output0", "output2", "output1")
    nms = "BatchMultiClassNMS_1203"
    sources = sources_of(graph, {nms: ["boxes", "scores"], "Gather_1221": ["picked"]})
    assert sources["picked"] == [("trans_Cast_7", 0)]
    ascend.write_dump(tmp_path, nms, [ascend.tensor(np.ones(shape, np.float16)) for shape in ((1, 4, 100), (1, 100))])
    forms = {"boxes": Form((1, 100, 4), True), "scores": Form((100,), True)}
    dumps = convert_dumps(pair_dumps(tmp_path, 0, graph, sources, forms), tmp_path / "converted")
    assert [(each.name, each.shape) for each in dumps.tensors.values()] == [("scores", (100,))]
    assert dumps.skipped["boxes"] == "atc gave it the shape [1, 4, 100], where the model's is [1, 100, 4]"


@pytest.mark.parametrize(
    ("app", "device", "message"),
    [
        ({"atc_flags": "--precision_mode=force_fp32"}, {}, "follows from app.precision_mode"),
        ({"build": "make"}, {}, "app.build: is for your own application"),
        ({"sources": "app", "run": "out/main"}, {}, "runs in `out`"),
        ({"msprof_flags": "--aic-metrics Memory"}, {}, "is not --option=value"),
        ({}, {"port": 22118}, "The daemon's is adc_port"),
        ({}, {"workdir": "/tmp"}, "must end in /HIAI_PROJECTS"),
    ],
)
def test_mistakes_in_the_config(project, keys, app, device, message):
    assert message in project.mistake(**keys({"kind": "adc", "host": "atlas"} | device, **app))


@pytest.mark.npu
@pytest.mark.skipif("GOLDRUN_NPU_CONFIG" not in os.environ, reason="needs an Ascend chip: see docs/run-on-ascend.md")
def test_on_a_real_chip(served):
    run = goldrun.run(os.environ["GOLDRUN_NPU_CONFIG"], served.store.root)
    assert [(case.reason, case.culprits) for case in run.cases] == [(None, ())] * len(run.cases)
    assert sum(row["local_error"] is not None for row in table(run, "tensors")) > len(run.cases)
    assert all(row["flops_coverage"] > 0.9 for row in table(run, "ops", level="total"))
