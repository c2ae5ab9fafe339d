"""The programs that run on a device, on a system without Linux's /proc and affinity calls."""

import json
import os
import subprocess

from goldrun.runner import calibrate
from tests.project import ROOT


def test_bandwidth_is_calibrated_without_sched_getaffinity(project, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(calibrate, "bandwidth", float)
    monkeypatch.chdir(project.folder)
    project.write("request.json", json.dumps({"bandwidth": True, "threads": None, "models": [], "numpy": False}))
    calibrate.main()
    assert json.loads((project.folder / "peaks.json").read_text()) == {"bytes_per_s": os.cpu_count()}


def test_an_app_that_times_itself_runs_quietly_where_the_shell_has_no_clock(project):
    driver = (ROOT / "goldrun/runtimes/native/driver.sh").read_text().replace("/proc/", "no-proc/")
    project.write("driver.sh", f"date() {{ echo 1700000000N; }}\n{driver}")
    app = ["sh", "-c", 'echo iteration 5 >"$GOLDRUN_REPORT"']
    done = subprocess.run(["sh", "driver.sh", "timing", ".", ".", "1", *app], cwd=project.folder, capture_output=True)
    assert (done.returncode, done.stderr, (project.folder / "report").read_text()) == (0, b"", "iteration 5\n")
