import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from goldrun.profiles.counters import papi, perf, plan
from goldrun.profiles.counters.meaning import Expectation, explained
from goldrun.schemas.profiles import Count
from tests.project import PAPI, ROOT, table

RESNET = Expectation(8.2e9, "fp32", None)
PAGES = 2000
#: In each iteration a worker thread touches so many new pages, and the start-up ten times as many.
TOUCHER = """#define _DEFAULT_SOURCE
#include <goldrun.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>
static void *touch(void *pages) {
    size_t page = getpagesize(), size = (size_t)pages * page;
    char *memory = mmap(0, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += page) memory[at] = 1;
    munmap(memory, size);
    return 0;
}
int main(void) {
    float y = 1;
    pthread_t worker;
    touch((void *)20000);
    while (goldrun_iterate()) {
        goldrun_begin("touch");
        pthread_create(&worker, 0, touch, (void *)2000);
        pthread_join(worker, 0);
        goldrun_work(3, 4096);
        goldrun_end();
    }
    goldrun_output("y", GOLDRUN_FLOAT32, &y, 0, 0);
}
"""


@pytest.fixture(scope="module")
def perf_counts():
    command = ["perf", "stat", "-x", ";", "-e", "page-faults", "true"]
    if not shutil.which("perf") or not subprocess.run(command, capture_output=True, text=True).stderr[:1].isdigit():
        pytest.skip("perf cannot count here")


@pytest.fixture(scope="module")
def libpapi():
    command = [PAPI.parents[1] / "bin" / "papi_command_line", "perf::PAGE-FAULTS"]
    if not PAPI.exists() or "Successfully added" not in subprocess.run(command, capture_output=True, text=True).stdout:
        pytest.skip("PAPI is not installed, or cannot count here")
    return str(PAPI)


def count_toucher(served, device, **profile):
    served.write("main.c", TOUCHER)
    served.save("goldens/y.npy", np.float32(1))
    app = {"kind": "native", "target": "c", "sources": "main.c", "flags": ["-pthread"]}
    profile = {"counters": ["page-faults", "perf::TASK-CLOCK"], "dump_samples": 0, **profile}
    run = served.run(app=app, golden={"path": "goldens"}, devices={"board": device}, profile=profile)
    assert run.passed, run.cases[0].reason
    return run, table(run, "counters")


@pytest.mark.slow
def test_perf_counts_a_worker_threads_loop_over_ssh(served, perf_counts, sshd):
    device = sshd.device(workdir=str(served.folder / "board"))
    run, (faults, clock) = count_toucher(served, device, counter_tool="perf", operator_runs=2)
    assert faults["value"] == pytest.approx(PAGES, rel=0.01)
    assert (faults["source"], faults["scope"], faults["multiplexed"], faults["note"]) == (
        "perf",
        "all threads",
        False,
        None,
    )
    assert (clock["unit"], 100 * PAGES < clock["value"] < 1e6 * PAGES) == ("ns", True)
    assert [(row["raw_flops"], row["raw_bytes_accessed"]) for row in table(run, "ops", level="op")] == [(3, 4096)]


def test_a_perf_without_the_gate_subtracts_two_runs(served, perf_counts):
    old = f'#!/bin/sh\ncase "$*" in *--control*) exit 129;; esac\nexec {shutil.which("perf")} "$@"\n'
    device = {"kind": "local", "env": {"PATH": f"{served.write('old/perf', old, 0o755).parent}:/usr/bin:/bin"}}
    _, (faults, _) = count_toucher(served, device, counter_tool="perf")
    assert (faults["value"], "difference" in faults["note"]) == (pytest.approx(PAGES, rel=0.05), True)


def test_papi_follows_a_childs_threads_where_it_is_allowed_to(served, libpapi, tmp_path):
    source, shim = ROOT / "tests" / "stand_ins" / "hardware_counters.c", tmp_path / "shim.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, source], check=True)
    device = {"kind": "local", "papi_library": libpapi, "env": {"LD_PRELOAD": str(shim)}}
    _, (faults, _) = count_toucher(served, device, counter_tool="papi")
    assert (faults["source"], faults["scope"], faults["value"]) == (
        "papi",
        "all threads",
        pytest.approx(PAGES, rel=0.01),
    )


def test_papi_counts_an_onnx_model_and_says_what_it_cannot(served, libpapi):
    served.model("g (float[256, 256] x) => (float[256, 256] y) { y = MatMul(x, x) }")
    events = ["perf::TASK-CLOCK", "papi_sp_ops", "no-such-event", "perf::CONTEXT-SWITCHES"]
    devices = {"host": {"kind": "local", "papi_library": libpapi, "threads": 1}}
    done = served.call("run", served.config(profile={"counters": events, "counter_tool": "papi"}, devices=devices))
    assert done.exit_code == 0, done.stderr
    report = type("Run", (), {"report": next((served.folder / ".goldrun" / "reports").iterdir())})
    clock, operations, unknown, switches = table(report, "counters")
    timed_ns = min(row["latency_ms"] for row in table(report, "timings")) * 1e6
    assert (clock["source"], timed_ns / 10 < clock["value"] < timed_ns * 10) == ("papi", True)
    assert (operations["event"], operations["expected"]) == ("PAPI_SP_OPS", 2 * 256**3)
    if operations["value"] is not None:  # This machine has hardware counters.
        assert operations["value"] == pytest.approx(2 * 256**3, rel=0.5)
    assert (unknown["value"], switches["value"]) == (None, None)
    assert "no-such-event: It cannot be counted. Through PAPI" in done.stdout
    assert "in the kernel" in switches["note"]


def test_doctor_tries_each_event(project, libpapi, perf_counts):
    devices = {"host": {"kind": "local", "papi_library": libpapi}}
    done = project.cli("doctor", project.config(profile={"counters": ["page-faults", "nonsense"]}, devices=devices))
    lines = {line.split()[2]: line for line in done.stdout.splitlines() if " host: " in line}
    assert (lines["page-faults"].split()[0], "on all threads" in lines["page-faults"]) == ("passed", True)
    assert (lines["nonsense"].split()[0], done.returncode) == ("failed", 3)


def test_without_either_tool_the_reason_says_what_to_install(served):
    devices = {"host": {"kind": "local", "papi_library": "/nowhere/libpapi.so"}}
    run = served.run(profile={"counters": "PAPI_L2_DCM", "counter_tool": "papi"}, devices=devices)
    (row,) = table(run, "counters")
    assert (run.passed, row["value"], "install PAPI" in row["note"]) == (True, None, True)


def test_an_event_cannot_carry_a_command(project):
    assert "not the name of one event" in project.mistake(profile={"counters": ["cycles; $(id)"]})


def test_390_double_and_0_single_operations_for_a_whole_network():
    seen = Count("PAPI_DP_OPS", 390, "papi", scope="calling thread", thread_share=0.02)
    double, single = (explained(each, RESNET).note for each in (seen, replace(seen, event="PAPI_SP_OPS", value=0)))
    for words in ("a count for one inference, not a rate", "far below the model's estimated 8.2e+09", "2% of the CPU"):
        assert (words in double, words in single) == (True, True)
    assert "The model is single precision, and this event counts double" in double
    assert ("threads that were not counted" in single, "single precision" in single) == (True, False)


@pytest.mark.parametrize(
    ("value", "expected", "words"),
    [
        (8.61e9, RESNET, "It is 105% of"),
        (40e9, RESNET, "4.9 times"),
        (5, replace(RESNET, precision="int8"), "integers"),
        (5, replace(RESNET, accelerator="cuda"), "its own PAPI component"),
        (5, RESNET, "instructions that this event leaves out"),
        (5, replace(RESNET, flops=None), "no model to estimate"),
    ],
)
def test_each_gap_has_its_explanation(value, expected, words):
    assert words in explained(Count("PAPI_SP_OPS", value, "papi", scope="all threads"), expected).note


def test_a_missing_preset_names_those_that_count(site_on, project):
    """The device's Python is a script that answers as PAPI does on Skylake."""
    problems = {"PAPI_FP_OPS": "Event does not exist", "PAPI_SP_OPS": None, "PAPI_DP_OPS": None}
    answer = {"version": "7.2", "problems": problems, "all_threads": [], "calling_thread": [], "components": ""}
    python = project.write("python", f"#!/bin/sh\necho '{json.dumps(answer | {'presets': {}})}' >papi.json", 0o755)
    found = plan.plan_counting(
        site_on({"kind": "local", "python": str(python)}), ["PAPI_FP_OPS"], "papi", None, in_app=True
    )
    assert "does not exist on this CPU, but these do: PAPI_SP_OPS, PAPI_DP_OPS." in found.problems["PAPI_FP_OPS"]


def test_perfs_rows_are_weighted_marked_and_never_taken_for_zero(tmp_path):
    rows = [
        "# started on some day",
        "10;;scalar:u;5;100.00;;",
        "100;;packed:u;5;40.00;;",
        "<not counted>;;cycles:u;0;0.00;;",
        "0;;context-switches:u;5;100.00;;",
        "1000;;cpu_core/instructions/u;5;75.00;;",
        "200;;cpu_atom/instructions/u;5;25.00;;",
    ]
    (tmp_path / "perf.csv").write_text("\n".join(rows))
    formulas = {"ops": {"scalar": 1, "packed": 8}} | {
        name: {name: 1} for name in ("cycles", "context-switches", "instructions")
    }
    found = perf.read_perf(tmp_path, formulas)
    assert [(each.value, each.running_share) for each in found.values()] == [(810, 0.4), (None, 0), (None, 0), (800, 1)]
    assert "multiplexed: counted for 40%" in explained(Count("ops", 810, running_share=0.4), RESNET).note


def test_a_derivation_is_written_as_arithmetic():
    natives = "".join(f" Native Code[{number}]: 0x4 |{name}|\n" for number, name in enumerate("AB"))
    assert papi.derivation(f"Postfix Processing String:   |N0|N1|+|4|*|N1|-||\n{natives}") == "(A + B) * 4 - B"
    assert papi.derivation(f"Derived Type: |DERIVED_SUB|\nPostfix Processing String: ||\n{natives}") == "A - B"


def test_the_recorded_output_of_the_tools(samples):
    def text(name):
        return (samples / "profiles" / name).read_text()

    lanes = [f"FP_ARITH:{width}B_PACKED_DOUBLE * {width // 64}" for width in (128, 256, 512)]
    assert papi.derivation(text("papi/papi_avail-e-DP_OPS-skylake-table.txt")) == " + ".join(
        ["FP_ARITH:SCALAR_DOUBLE", *lanes]
    )
    assert papi.derivation(text("papi/papi_avail-e-FP_OPS-7.2-vm.txt")) == "RETIRED_SSE_AVX_FLOPS:ANY"
    assert "no default PMU" in papi.why_disabled(text("papi/papi_component_avail-7.0-disabled.txt"))
    assert papi.why_disabled(text("papi/papi_component_avail-7.2-vm.txt")) is None
    values = [each.value for each in perf.read_stat(text("perf/perf-stat.csv"), ",").values()]
    assert values == pytest.approx([376.99e6, 21847, 164, None, None])


@pytest.mark.parametrize(
    ("rows", "values"),
    [
        ([(100, "faults"), (70, "faults:u")], [100, 70]),
        ([(70, "faults:u"), (70, "faults:u")], [70, 70]),
    ],
    ids=["with privileges", "without"],
)
def test_an_event_and_its_user_mode_part_are_not_added_up(tmp_path, rows, values):
    (tmp_path / "perf.csv").write_text("".join(f"{value};;{name};9;100.00;;\n" for value, name in rows))
    readings = perf.read_perf(tmp_path, {name: {name: 1} for name in ("faults", "faults:u")})
    assert [each.value for each in readings.values()] == values


def test_a_count_above_an_incomplete_estimate_is_not_blamed_on_padding():
    note = explained(Count("PAPI_SP_OPS", 5e6), Expectation(1e6, "fp32", None, is_partial=True)).note
    assert ("work is unknown" in note, "pads" in note) == (True, False)
