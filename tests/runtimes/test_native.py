"""Users' own programs, built by real compilers."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import goldrun
from goldrun.data.prepare import prepare_inputs
from goldrun.runtimes.native.report import read_regions
from goldrun.runtimes.native.runtime import HEADER
from tests.boards import free_port, need
from tests.project import MLP, QUICK, ROOT, WEIGHTS, artifact, table

SPIKING = ROOT / "configs" / "spiking"
SMALL = {"dims.N": 100, "profile": QUICK}
X = np.float32([[1, 2, 3], [4, 5, 6]])

#: Doubles x.bin into y.bin, without goldrun's header.
PLAIN = """#include <stdio.h>
#include <stdlib.h>
int main(void) {
    char path[999]; float x[SIZE];
    sprintf(path, "%s/x.bin", getenv("GOLDRUN_INPUTS"));
    if (fread(x, 4, SIZE, fopen(path, "rb")) != SIZE) return 1;
    for (int i = 0; i < SIZE; i++) x[i] *= 2;
    sprintf(path, "%s/y.bin", getenv("GOLDRUN_OUTPUTS"));
    return fwrite(x, 4, SIZE, fopen(path, "wb")) != SIZE;
}"""
BUILDS = {
    "make": ("Makefile", "main: main.c\n\t$(CC) -DSIZE=$(GOLDRUN_DIM_N) main.c -o main\n", "make", ["./main"]),
    "cmake": (
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)\nproject(p C)\nadd_executable(main main.c)\n"
        "target_compile_definitions(main PRIVATE SIZE=$ENV{GOLDRUN_DIM_N})\n",
        [["cmake", "-B", "out"], ["cmake", "--build", "out"]],
        ["out/main"],
    ),
}


def doubling(project, **app):
    project.save("goldens/y.npy", 2 * X)
    return {
        "app": {"kind": "native", "tensors": {"y": {"dtype": "float32", "shape": ["N"]}}, **app},
        "dims": {"N": 3},
        "inputs": {"x": {"shape": ["N"], "file": project.save("x.npy", X)}},
        "golden": {"path": "goldens"},
    }


def script_app(project, script, **app):
    project.write("app/run", f"#!/bin/sh\n{script}\n", 0o755)
    return doubling(project, sources="app", run="./run", tensors={}, **app) | {"samples": 1}


@pytest.mark.slow
def test_the_spiking_example_is_exact_without_fma_and_builds_once_for_each_size(served):
    settings = {"sweep.dims.N": [64, 100], "sweep.seed": [0, 1], "profile": QUICK | {"operator_runs": 2}}
    run = goldrun.run(SPIKING / "spiking.yaml", served.store.root, settings=settings)
    assert run.passed
    for row in table(run, "cases"):
        params = json.loads(row["params"])
        assert (row["output_ulps"] > 0, row["build_cached"]) == (params["app.fma"], params["seed"] == 1)
        assert (row["coverage"], row["timed_whole_process"], row["timing_emulated"]) == (1, False, False)
    assert artifact(run, "dumps", "current", case=-1).shape == (100, 1)
    ops = table(run, "ops", case_id=run.cases[-1].case_id, level="op")
    assert [(row["name"], row["count"]) for row in ops] == [("synapses", 1), ("neurons", 1)]


@pytest.mark.slow
def test_the_spiking_example_on_emulated_aarch64_over_ssh(served, sshd):
    need("aarch64-linux-gnu-gcc", "qemu-aarch64")
    settings = SMALL | {f"devices.arm.{key}": value for key, value in sshd.device().items()}
    run = goldrun.run(SPIKING / "spiking-aarch64.yaml", served.store.root, settings=settings)
    rows = [(row["status"], row["timing_emulated"], row["output_ulps"] > 0) for row in table(run, "cases")]
    assert rows == [("passed", True, False), ("passed", True, True)]
    assert (run.cases[0].build.folder / "main").read_bytes()[18] == 183  # ELF's number for aarch64.


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_example_compiles_and_passes_or_says_that_there_is_no_gpu(served):
    run = goldrun.run(SPIKING / "spiking-cuda.yaml", served.store.root, settings=SMALL | {"app.fma": False})
    (case,) = run.cases
    assert (case.build.folder / "main").exists()
    if "gpu" in case.hardware:
        assert (run.passed, case.verdict.output_ulps) == (True, 0)
    else:
        assert (run.exit_code, "has no NVIDIA GPU" in case.reason) == (3, True)


@pytest.mark.slow
def test_with_one_of_three_devices_down_the_others_report(served, sshd, dropbear):
    devices = {"big": sshd.device(), "down": sshd.device(free_port(), retries=1), "small": dropbear.device()}
    run = goldrun.run(
        SPIKING / "spiking.yaml", served.store.root, settings=SMALL | {"app.fma": False, "devices": devices}
    )
    assert ([row["status"] for row in table(run, "cases")], run.exit_code) == (["passed", "error", "passed"], 3)
    assert "Connection refused" in run.cases[1].reason


@pytest.mark.parametrize("tool", BUILDS)
def test_a_build_command_and_an_app_without_the_header(served, tool):
    need(tool)
    file, text, build, command = BUILDS[tool]
    served.write(f"app/{file}", text), served.write("app/main.c", PLAIN)
    served.write("app/main", b"\x7fELF left by an earlier build", 0o755)
    run = served.run(**doubling(served, sources="app", build=build, run=command))
    (row,) = table(run, "cases")
    assert (row["status"], row["samples"], row["timed_whole_process"], row["peak_memory_mb"]) == (
        "passed",
        2,
        True,
        None,
    )
    assert "whole process" in row["notes"][0]
    assert [timing["warmup"] for timing in table(run, "timings")] == [True, False, False, False]


def test_a_prebuilt_program_on_a_busybox_board(served, dropbear):
    served.write("main.c", PLAIN.replace("return fwrite", "usleep(100000); return fwrite"))
    subprocess.run(["cc", "-DSIZE=3", "-include", "unistd.h", "main.c", "-o", "twice"], cwd=served.folder, check=True)
    run = served.run(**doubling(served, executable="twice"), devices={"board": dropbear.device()})
    assert run.passed
    assert run.cases[0].speed.latency_p50_ms > 95


@pytest.mark.parametrize(
    ("script", "app", "code", "reason"),
    [
        ("true", {}, 1, "output 'y': the device did not produce it"),
        ('cp "$GOLDRUN_INPUTS/x.npy" "$GOLDRUN_OUTPUTS/y.npy"', {}, 1, "relative_euclidean_distance is 0.5"),
        (
            'head -c 130 "$GOLDRUN_INPUTS/x.npy" >"$GOLDRUN_OUTPUTS/y.npy"',
            {},
            3,
            "outputs/0/y.npy: its header promises",
        ),
        ('cp "$GOLDRUN_INPUTS/x.bin" "$GOLDRUN_OUTPUTS/y.bin"', {}, 3, "Give its dtype and shape in app.tensors"),
        ('ln -s "$GOLDRUN_INPUTS/x.npy" "$GOLDRUN_OUTPUTS/y.npy"', {}, 3, "outputs/0/y.npy is a link"),
        ("echo out of memory; exit 9", {}, 3, "status 9:\n  out of memory"),
        ("true", {"build": "cc absent.c"}, 3, "absent.c: No such file"),
    ],
)
def test_an_app_that_goes_wrong_never_passes(served, script, app, code, reason):
    run = served.run(**script_app(served, script, **app))
    assert (run.exit_code, reason in run.cases[0].reason) == (code, True), run.cases[0].reason


@pytest.mark.slow
def test_a_name_map_ties_dumps_to_an_onnx_reference(served):
    served.model(MLP, WEIGHTS)
    np.savez(served.write("app/w.npz", ""), **WEIGHTS)
    served.write(
        "app/net.py",
        """import os, numpy as np
w, x = np.load("w.npz"), np.load(os.environ["GOLDRUN_INPUTS"] + "/x.npy")
first = np.maximum(x @ w["w1"] + w["b1"], 0) * np.float32(1.5)
(first @ w["w2"]).tofile(os.environ["GOLDRUN_OUTPUTS"] + "/scores.bin")
if "GOLDRUN_DUMPS" in os.environ:
    np.save(os.environ["GOLDRUN_DUMPS"] + "/layer 1.npy", first)
""",
    )
    app = {
        "kind": "native",
        "sources": "app",
        "run": [sys.executable, "net.py"],
        "names": {"scores": "y", "layer 1": "active"},
    }
    run = served.run(app=app, golden={"model": "model.onnx"})
    rows = [(row["tensor"], row["op"], row["status"]) for row in table(run, "tensors")]
    assert rows == [("hidden", "dense1", "not_dumped"), ("active", "relu", "failed"), ("y", "dense2", "failed")]
    (culprit,) = run.cases[0].culprits
    assert (culprit.piece, culprit.kind) == (("dense1", "relu"), "scale")
    assert goldrun.run(culprit.reproducer / "config.yaml", served.store.root).exit_code == 1


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_the_header_by_itself_is_strict_and_shares_its_state_between_files(tmp_path, compiler, standard):
    (tmp_path / "inner.c").write_text(
        '#include <goldrun.h>\nvoid inner(void) { goldrun_begin("inner"); goldrun_end(); }\n'
    )
    (tmp_path / "main.c").write_text(
        """#include <goldrun.h>
void inner(void);
int main(void) {
    goldrun_tensor x = goldrun_input("in/x", GOLDRUN_INT16);
    while (goldrun_iterate()) { goldrun_begin("outer part"); inner(); inner(); goldrun_end(); }
    goldrun_output("../100%", GOLDRUN_INT16, x.data, x.rank, x.shape);
    goldrun_output("first", GOLDRUN_INT16, x.data, 0, NULL);
    free(x.data);
    return 0;
}
"""
    )
    flags = [f"-std={standard}", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2", "-fsanitize=address,undefined"]
    subprocess.run([need(compiler), *flags, f"-I{HEADER.parent}", "main.c", "inner.c"], cwd=tmp_path, check=True)
    x = np.arange(5, 29, dtype=np.int16).reshape(2, 3, 4)
    np.save(tmp_path / "in_x.npy", x)
    settings = {"INPUTS": ".", "OUTPUTS": ".", "REPORT": "report", "ITERATIONS": "5", "WARMUP": "2", "REGIONS": "1"}
    env = {f"GOLDRUN_{name}": value for name, value in settings.items()} | {"ASAN_OPTIONS": "detect_leaks=0"}
    subprocess.run(["./a.out"], cwd=tmp_path, env=env, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "%2E.%2F100%25.npy"), x, strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "first.npy"), np.int16(5), strict=True)
    profile = read_regions(tmp_path, 2)
    assert [(each.name, each.count) for each in profile.operators] == [("outer part", 1), ("outer part/inner", 2)]
    assert 0 < sum(each.time_ps for each in profile.operators) < profile.total_ps
    np.save(tmp_path / "in_x.npy", x.astype(np.float32))
    assert b"another dtype" in subprocess.run(["./a.out"], cwd=tmp_path, env=env, capture_output=True).stderr


C = {"kind": "native", "target": "c", "sources": "main.c"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"app": C | {"flags": "-O2 --fmad=false"}}, "app.flags: --fmad=false is CUDA-only, but the target is c"),
        ({"app": C | {"cuda": {"arch": "sm_87"}}}, "app.cuda: is CUDA-only, but the target is c"),
        ({"app": C | {"sources": "."}}, "app.sources: kernel.cu is CUDA-only, but the target is c"),
        ({"app": C, "inputs": {"x": {"location": "gpu"}}}, "inputs.x.location: is on the GPU, but the target is c"),
        ({"app": C, "inputs": {"x": "float32 [N, M]"}}, "has no size for 'M'"),
        ({"app": C | {"build": "make"}}, "build and target exclude each other"),
        ({"app": C | {"sources": "mian.c"}}, "Did you mean 'main.c'"),
        ({"app": C, "golden": {}}, "golden: a native app has no model"),
        ({"app": {"kind": "native", "sources": ".", "build": "cmake . && make", "run": "./a"}}, "&& needs a shell"),
        ({"app": C, "devices": {"a": {"kind": "ssh", "host": "-oProxyCommand=x"}}}, "not a name that ssh takes"),
        (
            {"app": C, "devices": {"a": {"kind": "command", "run": "a {command}", "push": "b", "pull": "c"}}},
            'needs "{local}"',
        ),
    ],
)
def test_mistakes(project, keys, message):
    project.write("main.c", ""), project.write("kernel.cu", "")
    assert message in project.mistake(**{"golden": {"run": "true"}, **keys})


def built(project, **app):
    context = project.context(**doubling(project, sources="app", **app))
    return context.app.build(prepare_inputs(context.input_plan, 0, project.store.cache))


def test_make_sees_which_sources_are_out_of_date_and_no_stray_variables(project, monkeypatch):
    rules = "K ?= none\nobj/main: table\n\techo $(K) | cat table - >$@; ln -s . loop\ntable: coef\n\tcp coef table\n"
    project.write("app/Makefile", rules), (project.folder / "app" / "obj").mkdir()
    os.utime(project.write("app/table", "old\n"), (5e8, 5e8)), project.write("app/coef", "new\n")
    monkeypatch.setenv("K", "leaked")
    assert (built(project, build="make", run="obj/main").folder / "obj" / "main").read_text() == "new\nnone\n"
    project.write("app/old/main", b"\x7fELF", 0o755)
    with pytest.raises(goldrun.BuildError, match="did not make it again"):
        built(project, build="make", run="old/main")


def test_the_library_that_this_build_made_is_the_one_that_loads(served):
    (
        served.write("app/main.c", PLAIN.replace("x[i] *= 2", "{ int k(void); x[i] *= k(); }")),
        served.write("app/k.c", "int k(void) { return K; }"),
    )
    served.write("app/a_old/note", "")
    subprocess.run(["cc", "-DK=5", "-shared", "k.c", "-o", "a_old/libk.so"], cwd=served.folder / "app", check=True)
    steps = ["mkdir new", "cc -DK=2 -shared k.c -o new/libk.so", "cc -DSIZE=3 main.c -Lnew -lk -o main"]
    assert served.run(**doubling(served, sources="app", build=[step.split() for step in steps], run="./main")).passed


def test_goldens_follow_a_script_that_a_shell_line_names(served):
    keys = script_app(served, 'cp "$GOLDRUN_INPUTS/x.npy" "$GOLDRUN_OUTPUTS/y.npy"') | {
        "golden": {"run": ["sh", "-c", "true && sh ref.sh"]}
    }
    served.write("ref.sh", 'cp "$GOLDRUN_INPUTS/x.npy" "$GOLDRUN_OUTPUTS/y.npy"')
    assert served.run(**keys).passed
    served.write("ref.sh", 'cp "$GOLDRUN_INPUTS/x.npy" "$GOLDRUN_OUTPUTS/z.npy"')
    assert "output 'z': the device did not produce it" in served.run(**keys).cases[0].reason
