"""A toolchain in two commands, and what goldrun does about the habits of converters."""

import numpy as np
import onnx
import pytest

from goldrun.diagnosis.allowance import Allowances
from goldrun.diagnosis.replay import Observation, Replay
from goldrun.diagnosis.sample import SampleDiagnosis
from goldrun.models.network import Network
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.runtimes.orientation import in_source_order, orders_that_fit
from goldrun.runtimes.refusals import MOST_CONVERSIONS, refused_taps
from goldrun.schemas.errors import BuildError
from goldrun.tensors.operand import Operand
from tests.project import make_model, table
from tests.runtimes.toolchains import CNN_WEIGHTS, images, vendor, write_onnx

SQUARE = """square (float[N, 3, 8, 8] x) => (float[N, 8, 8, 8] y) {
    [conv1] a = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x, w1)
    [relu] b = Relu(a)
    [conv2] y = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(b, w2)
}"""


def run_on(project, runtime, **keys):
    return project.run(app={"runtime": runtime, **keys.pop("app", {})}, inputs=images(project), **keys)


def logs_of(run):
    return run.artifacts / run.cases[0].case_id / "logs"


@pytest.mark.slow
def test_taps_that_the_converter_refuses_or_crashes_on_are_left_out_and_the_fault_is_still_named(served):
    keys = {"app": write_onnx(served, "model", 1.2), "golden": write_onnx(served, "right")}
    run = run_on(served, vendor("refuse=a", "crash=e"), **keys)
    reasons = {row["tensor"]: row["reason"] for row in table(run, "tensors", status="not_dumped")}
    assert sorted(reasons) == ["a", "e"]
    assert "it exited with status 1 (fan-out conflict at 'a')" in reasons["a"]
    assert "it was ended by signal 11" in reasons["e"]
    assert (run.cases[0].verdict.coverage, [each.operator for each in run.cases[0].culprits]) == (5 / 7, ["conv2"])
    assert (logs_of(run) / "convert.log").read_text() == "converting 1 outputs; telemetry is off\n"
    assert "converting 5 outputs" in (logs_of(run) / "convert-tapped.log").read_text()


@pytest.mark.slow
def test_a_tap_that_crashes_the_build_on_the_device_is_left_out_and_the_fault_is_still_named(served):
    keys = {"app": write_onnx(served, "model", 1.2), "golden": write_onnx(served, "right")}
    run = run_on(served, vendor(run=["crash=f"]), **keys)
    ((tensor, reason),) = {(row["tensor"], row["reason"]) for row in table(run, "tensors", status="not_dumped")}
    assert (tensor, reason.startswith("the build fails on the device when it is tapped")) == ("f", True)
    assert (run.cases[0].verdict.coverage, [each.operator for each in run.cases[0].culprits]) == (6 / 7, ["conv2"])


@pytest.mark.slow
def test_tensors_that_only_work_out_a_shape_do_not_count_against_the_coverage(served):
    served.model("g (float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y) { s = Shape(x) a = Relu(x) y = Reshape(a, s) }")
    run = run_on(served, vendor())
    assert {row["tensor"] for row in table(run, "tensors", status="not_dumped")} == {"s"}
    assert (run.passed, run.cases[0].verdict.coverage) == (True, 1)


@pytest.mark.slow
def test_a_fault_that_a_tap_hides_is_hunted_down(served):
    write_onnx(served, "model")
    (case,) = run_on(served, vendor("fuse=w1")).cases
    assert (case.status, case.diagnosis.hidden_by_dumping) == ("failed", True)
    assert [(each.operator, each.piece) for each in case.culprits] == [("conv1", ("conv1", "relu"))]


@pytest.mark.slow
def test_a_square_output_with_its_channels_last_passes_and_one_with_rows_and_columns_swapped_fails(served):
    served.model(SQUARE, {name: CNN_WEIGHTS[name] for name in ("w1", "w2")})
    runtimes = [vendor(), vendor(run=["swap"]), vendor(channels_last=False)]
    sound, swapped, declared = run_on(served, vendor(), sweep={"app.runtime": runtimes}).cases
    assert (sound.status, sound.culprits, sound.verdict.coverage) == ("passed", (), 1)
    assert any("returns 'y' with the channels last" in note for note in sound.notes)
    assert (swapped.status, [(x.operator, x.kind) for x in swapped.culprits]) == ("failed", [("conv2", "layout")])
    assert declared.status == "failed"


def test_square_tensors_after_a_gross_fault_are_not_blamed(served):
    """No order of axes is close to the goldens there, so only a replay on the device's own tensors can tell."""
    served.model(SQUARE, {"w1": -CNN_WEIGHTS["w1"], "w2": CNN_WEIGHTS["w2"]})
    served.model(SQUARE, {name: CNN_WEIGHTS[name] for name in ("w1", "w2")}, name="right.onnx")
    (case,) = run_on(served, vendor(), golden={"model": "right.onnx"}).cases
    assert [each.operator for each in case.culprits] == ["conv1"]


@pytest.mark.parametrize(
    ("found", "is_output", "order"),
    [
        ((3, 4, 5), True, (0, 1, 2, 3)),
        ((4, 5, 3), True, (0, 2, 3, 1)),
        ((1, 3, 5, 4), True, None),
        ((1, 3, 5, 4), False, (0, 1, 3, 2)),
        ((60,), True, None),
        ((3, 20), False, (0, 1, 2, 3)),
        ((3, 4, 4), False, None),
    ],
)
def test_only_an_inner_tensor_may_come_back_in_any_order(found, is_output, order):
    source = np.arange(60).reshape(1, 3, 4, 5)
    orders = orders_that_fit(found, source.shape, channels_last=None, is_output=is_output)
    assert orders == ([order] if order else [])
    if order:
        assert (in_source_order(source.transpose(order).reshape(found), source.shape, order) == source).all()


def test_narrowing_finds_taps_that_fail_only_together_and_ends_when_all_fail():
    taps, tried = [f"t{index}" for index in range(200)], []

    def convert(kept):
        tried.append(kept)
        if {"t3", "t150"} <= set(kept):
            raise BuildError("It exited with status 1:\n  no")

    (refused,) = refused_taps(taps, convert)
    assert (refused in ("t3", "t150"), len(tried) < 20) == (True, True)
    assert [tap for tap in taps if tap != refused] in tried

    def crash(kept):
        tried.append(kept)
        raise BuildError("It was ended by signal 11")

    tried.clear()
    assert (set(refused_taps(taps, crash)), len(tried)) == (set(taps), MOST_CONVERSIONS)


@pytest.mark.slow
def test_a_conversion_is_cached_until_its_script_changes_and_regions_are_timed(served):
    write_onnx(served, "model")
    served.write("extra.txt", "1")
    runtime, profile = vendor(depends_on=["extra.txt"]), {"dump_samples": 0}
    first = run_on(served, runtime, profile=profile | {"operator_runs": 2})
    regions = {row["name"]: row["raw_flops"] for row in table(first, "ops", level="op")}
    assert (set(regions), regions["infer/nothing"]) == ({"infer", "infer/nothing"}, 10)
    second = run_on(served, runtime, profile=profile)
    assert (second.cases[0].build.cached, (logs_of(second) / "convert.log").exists()) == (True, True)
    served.write("extra.txt", "2")
    third = run_on(served, runtime, profile=profile).cases[0].build
    assert (third.cached, third.digest) == (False, first.cases[0].build.digest)


@pytest.mark.slow
def test_a_toolchain_that_quantises_by_itself_is_reported_as_calibrating_its_taps_anew(served):
    write_onnx(served, "model")
    plain, quantised = run_on(served, vendor(), sweep={"app.precision": ["fp32", "int8"]}).cases
    assert [any("quantised anew" in x for x in case.not_checked) for case in (plain, quantised)] == [False, True]


@pytest.mark.slow
def test_commands_that_fail_are_errors_that_say_how(served):
    write_onnx(served, "model")
    failures = {
        "was ended by signal 11": vendor("crash=y"),
        "wrote nothing and exited with status 0": vendor() | {"convert": ["true", "{model}", "{output}"]},
        "absent: No such file": vendor() | {"convert": ["absent", "{model}", "{output}"]},
        "`run` wrote no .npy file for sample 0": vendor() | {"run": ["true"]},
        "cannot be read": vendor() | {"run": ["sh", "-c", 'echo 1 >"$GOLDRUN_OUTPUTS/0.npy"']},
    }
    run = run_on(served, vendor(), sweep={"app.runtime": list(failures.values())}, profile={"dump_samples": 0})
    for words, case in zip(failures, run.cases, strict=True):
        assert (case.exit_code, words in case.reason) == (3, True), case.reason
    assert "converting 1 outputs" in (logs_of(run) / "convert.log").read_text()


@pytest.mark.parametrize(
    ("app", "words"),
    [
        ({"runtime": {"convert": "cp {model} {output}"}}, "app.runtime.run: "),
        ({"runtime": vendor() | {"convert": "cp {model} out"}}, 'app.runtime.convert: needs "{output}"'),
        ({"runtime": vendor() | {"convert": "python conver.py {model} {output}"}}, "Did you mean 'convert.py'"),
        ({"runtime": vendor(rnu=1)}, "app.runtime.rnu: unknown key"),
        ({"runtime": vendor(), "provider": "npu"}, "app.provider: does not reach your commands"),
        ({"runtime": "commands"}, "app.runtime: 'commands' is not a valid choice"),
        ({"runtime": ["ncnn"]}, "app.runtime: "),
        ({"runtime": vendor(), "precision": "int8", "activation_bits": 16}, "activation_bits: the runtime has only 8-"),
        ({"packages": ["--index-url=elsewhere"]}, "names no package"),
        ({"packages": ["onnxruntime=1.22"]}, "names no package"),
    ],
)
def test_mistakes_in_the_config(project, app, words):
    assert words in project.mistake(app=app)


def test_a_small_int8_tensor_that_comes_back_as_floats_may_be_a_step_off_but_no_more(tmp_path):
    """Toolchains that dequantise their outputs give no scales, so the grid is read from the values."""
    text = "g (float[1, 200] x) => (float[1, 200] y) { a = Neg(x) b = Relu(a) y = Neg(b) }"
    onnx.save(make_model(text), tmp_path / "model.onnx")
    a = np.random.default_rng(0).standard_normal((1, 200), np.float32)

    def is_culprit(b):
        seen = Observation({"x": Operand(-a)}, {"a": Operand(a), "b": Operand(b)}, {}, lambda name: None)
        replay = Replay(Network(OnnxGraph(tmp_path / "model.onnx")), seen, 1 << 20)
        return SampleDiagnosis(Allowances(replay, "int8", None)).run()["b"].culprit

    step = np.float32(a.max() / 255)
    on_grid = np.rint(a.clip(0) / step) * step
    assert (is_culprit(on_grid), is_culprit(on_grid * np.float32(1.05))) == (False, True)
