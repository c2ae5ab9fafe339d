"""The C runner against the Python one, under the sanitizers. tests/runtimes/test_contract.py runs both as well."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import goldrun
from goldrun.schemas.config.cases import Case
from tests.boards import need
from tests.devices.test_adb import DEMO, demo_on
from tests.project import table
from tests.runtimes.sdks import sdk_of
from tests.runtimes.test_litert import BIAS, IMAGE, KERNEL, MODEL, write_tflite
from tests.runtimes.toolchains import images, write_onnx
from tests.steps.models import decoder, generating, streaming

SANITIZED = {
    "flags": ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wall", "-Wextra", "-Werror"]
}
BOTH = {"python": {"kind": "local"}, "c": {"kind": "local", "python": None}}
BARE = {"board": BOTH["c"]}
ODD_OUTPUTS = """odd (float[N, 2] x, int64[N] n, bool[N] b) => (string[N] word, seq(map(int64, float)) scores,
                seq(float[M, 2]) parts, float16[N, 2] half, int64[N] n, bool[N] other, float[0] none) {
    word = ai.onnx.ml.LabelEncoder<keys_int64s = [0, 1], values_strings = ["nul", "é"], default_string = "other">(n)
    scores = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 3]>(x)
    parts = SequenceConstruct(x, x)
    half = Cast<to = 10>(x)
    other = Not(b)
    none = Constant<value = float[0] {}>()
}"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The tests share one, so that each runner is compiled once."""
    return tmp_path_factory.mktemp("store")


def on_both(project, store, runtime="onnxruntime", app=None, **keys):
    """Runs the config in each runner, and checks that both leave the very same files."""
    app = {"sdk": sdk_of(runtime), "toolchain": SANITIZED, **(app or {})}
    # LiteRT unloads an accelerator's library without freeing what that allocated as it was loaded.
    (store.parent / "leaks").write_text("leak:call_init\n" if runtime == "litert" else "")
    devices = BOTH | {"c": BOTH["c"] | {"env": {"LSAN_OPTIONS": f"suppressions={store.parent / 'leaks'}"}}}
    run = goldrun.run(project.config(app=app, devices=devices, **keys), store)
    assert [case.reason for case in run.cases] == [None] * len(run.cases)
    sides = [[case for case in run.cases if case.device == device] for device in BOTH]
    for in_python, in_c in zip(*sides, strict=True):
        assert ("python" in in_python.timing.runtime, in_c.timing.runtime["runner"]) == (True, "C")
        folders = [run.artifacts / case.case_id for case in (in_python, in_c)]
        one, other = ({x.relative_to(top): np.load(x) for x in top.rglob("*.npy")} for top in folders)
        assert one.keys() == other.keys()
        assert any(path.parts[0] == "outputs" for path in one) or "generate" in keys
        for path, array in one.items():
            assert (array.dtype, array.shape, array.tobytes()) == (
                other[path].dtype,
                other[path].shape,
                other[path].tobytes(),
            ), path
    return run


def operators_of(run):
    return [sorted(row["name"] for row in table(run, "ops", case_id=case.case_id, level="op")) for case in run.cases]


def test_every_tensor_equals_the_python_runners_bit_for_bit(served, store):
    keys = {"sweep": {"app.precision": ["fp32", "fp16", "int8"]}, "inputs": images(served)}
    run = on_both(served, store, app=write_onnx(served, "model"), profile={"operator_runs": 2}, **keys)
    assert (operators := operators_of(run))[:3] == operators[3:] != [[]] * 3


@pytest.mark.parametrize(
    ("file", "app"), [({"open_batch": True}, {}), ({}, {"precision": "fp16"}), ({"step": 0.008}, {})]
)
def test_so_do_the_outputs_of_litert(served, store, file, app):
    served.model(MODEL, {"w": KERNEL, "b": BIAS})
    keys = {"golden": {"model": "model.onnx"}, "inputs": {"x": {"file": served.save("x.npy", IMAGE)}}}
    run = on_both(served, store, "litert", write_tflite(served, **file) | app, profile={"operator_runs": 2}, **keys)
    assert operators_of(run)[0] == operators_of(run)[1] != []


def test_text_sequences_maps_and_empty_tensors_come_back_alike(served, store):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>\n{ODD_OUTPUTS}')
    onnx.save(model, served.folder / "model.onnx")
    run = on_both(served, store, dims={"N": 3}, inputs={"n": {"file": served.save("n.npy", np.arange(3))}})
    assert np.load(run.artifacts / run.cases[1].case_id / "outputs/0/word.npy").tolist() == ["nul", "é", "other"]


def test_a_stream_takes_the_same_steps(served, store):
    on_both(served, store, **streaming(served))


@pytest.mark.parametrize("layout", ["growing", "in_place", "longer", "slices"])
def test_a_decoder_makes_the_same_text(served, store, layout):
    profile = {"dump_samples": int(layout == "growing")}
    run = on_both(served, store, **generating(served, [[5, 9, 2], [7]], decoder(layout)), profile=profile)
    texts = [[row["actual_answer"] for row in table(run, "samples", case_id=case.case_id)] for case in run.cases]
    errors = [[row["distance"] for row in table(run, "steps", case_id=case.case_id)] for case in run.cases]
    assert (texts[0], errors[0], len(errors[0])) == (texts[1], errors[1], 40)


def test_it_times_in_turns_calibrates_and_is_counted_by_perf(served, store):
    need("perf")
    app = {"sdk": sdk_of("onnxruntime"), "toolchain": SANITIZED}
    profile = {"operator_runs": 1, "calibrate": True, "counters": ["task-clock"], "counter_tool": "perf"}
    config = served.config(app=app, devices=BARE, profile=profile, validation={"budget_s": 0.01})
    run = goldrun.validate(config, served.model(name="old.onnx"), store)
    (case,), (count,) = run.cases, table(run, "counters")
    assert 0.3 < case.validation.speed.ratio < 3, case.reason
    assert not any("peak is unknown" in note for note in case.notes)
    assert (count["value"] > 0, count["note"]) == (True, None)


def test_the_demos_fault_is_named_on_aarch64_with_the_library_from_an_aar(served, monkeypatch):
    need("qemu-aarch64", "aarch64-linux-gnu-gcc")
    aar = served.folder / "onnxruntime.aar"
    with zipfile.ZipFile(aar, "w") as archive:
        for path in (sdk := Path(sdk_of("onnxruntime"))).rglob("*"):
            archive.write(path, path.relative_to(sdk))
    monkeypatch.chdir(DEMO)
    # The runtime crashes on an x86 machine's /proc/cpuinfo, and qemu looks for every file below its root first.
    cores = "".join(
        f"processor : {core}\nCPU implementer : 0x41\nCPU part : 0xd03\n\n" for core in range(os.cpu_count())
    )
    root = served.write("root/proc/cpuinfo", cores).parents[1]
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    device = {"kind": "local", "python": None, "launcher": ["qemu-aarch64", "-L", str(root)]}
    config = demo_on(device, sdk=str(aar), toolchain={"cc": "aarch64-linux-gnu-gcc"})
    config |= {"sweep": {"app.model": ["digits.onnx", "planted-fault.onnx"]}, "profile": {"runs": 3, "warmup": 1}}
    run = goldrun.run(config, served.store.root)
    found = [(case.status, [each.operator for each in case.culprits]) for case in run.cases]
    assert found == [("passed", []), ("failed", ["conv2"])], run.cases[0].reason
    assert all(case.timing.emulated and case.verdict.coverage == 1 for case in run.cases)
    assert all("aarch64" in json.loads(row["runtime"])["compiler"] for row in table(run, "cases"))


def test_a_board_that_turns_out_to_lack_python_says_so(served, dropbear):
    (case,) = served.run(devices={"board": dropbear.device()}).cases
    assert "it has no python3. If it has no Python at all, write `python: null` and give app.sdk" in case.reason


def test_python_null_outlives_a_trip_to_a_worker_and_needs_an_sdk_to_mean_anything(project):
    cases = [each.case for each in project.check(devices=BOTH)]
    assert [Case.from_json(case.to_json()).config.device.lacks_python for case in cases] == [False, True]
    assert not project.context(devices=BARE).app.runtime.runner.is_compiled


@pytest.mark.parametrize(
    ("app", "device", "words"),
    [
        ({"sdk": None}, {"kind": "adb"}, "app.sdk: is required, since the device has no Python"),
        ({"sdk": "absent"}, None, "absent does not exist"),
        ({"sdk": "model.onnx"}, None, "neither a folder nor an .aar"),
        ({"sdk": "empty"}, None, "has no libonnxruntime.so in lib/ or jni/"),
        ({"sdk": "wheel"}, None, "has no onnxruntime_c_api.h"),
        ({"runtime": "openvino"}, None, "app.runtime: needs Python on the device"),
        ({"packages": ["onnxruntime"]}, None, "app.packages: does nothing on a device without Python"),
        ({}, {"kind": "local", "affinity": "small"}, "affinity: 'small' is not a list of cores"),
    ],
)
def test_a_mistake_is_named(project, app, device, words):
    sdk = sdk_of("onnxruntime")
    (project.folder / "wheel" / "lib").mkdir(parents=True)
    (project.folder / "empty").mkdir()
    (project.folder / "wheel" / "lib" / "libonnxruntime.so").symlink_to(next(Path(sdk).glob("jni/x86_64/*.so.*")))
    assert words in project.mistake(app={"sdk": sdk, **app}, devices={"board": device or BOTH["c"]})


def test_a_provider_that_the_sdk_lacks_is_never_replaced_by_the_cpu(served, store):
    served.model(MODEL, {"w": KERNEL, "b": BIAS})
    apps = [{"kind": "onnx", "sdk": sdk_of("onnxruntime"), "model": "model.onnx", "provider": "nnapi"}]
    apps += [write_tflite(served) | {"sdk": sdk_of("litert"), "provider": "npu"}]
    sweep = {"app": [app | {"toolchain": SANITIZED} for app in apps]}
    run = goldrun.run(served.config(sweep=sweep, devices=BARE, golden={"model": "model.onnx"}), store)
    assert [case.status for case in run.cases] == ["error", "error"]
    assert "The provider 'nnapi' is not in the SDK's onnxruntime" in run.cases[0].reason
    assert "The npu needs its accelerator's library in the SDK" in run.cases[1].reason
