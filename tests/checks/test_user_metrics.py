"""Nothing that a user's metric does can end, block or garble a run."""

import json
import subprocess
import sys

import pytest

from goldrun import DeviceError
from goldrun.system.locks import host_work, quiet_host
from goldrun.system.process import supervised
from tests.project import MLP, WEIGHTS, is_running

TASK = {"metrics": "mine:score"}
BRIEF = {"dump_samples": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "words"), [("sys.exit(0)", "it called sys.exit(0)"), ("os._exit(0)", "exited with status 0")]
)
def test_a_metric_that_exits_neither_hides_a_wrong_model_nor_passes_a_sound_one(served, ending, words):
    served.write("mine.py", f"import os, sys\ndef score(outputs): {ending}")
    served.model(MLP, WEIGHTS | {"w2": -WEIGHTS["w2"]}, "wrong.onnx")
    sweep = {"app.model": ["wrong.onnx", "model.onnx"]}
    run = served.run(task=TASK, golden={"model": "model.onnx"}, sweep=sweep, profile=BRIEF)
    assert [(case.exit_code, words in case.reason) for case in run.cases] == [(1, True), (2, True)]
    assert (run.report / "cases.parquet").exists()


def test_a_module_that_ends_in_a_call_of_exit_is_a_mistake(project):
    project.write("mine.py", "import sys\ndef score(outputs): return 1\ndef main(): return 0\nsys.exit(main())")
    done = project.call("run", project.config(task=TASK))
    assert (done.exit_code, "__name__ == '__main__'" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_metric_that_hangs_is_ended_with_what_it_started(served, tmp_path):
    start = f"open({str(tmp_path / 'pid')!r}, 'w').write(str(subprocess.Popen(['sleep', '300']).pid))"
    served.write("mine.py", f"import subprocess, time\ndef score(outputs):\n    {start}\n    time.sleep(300)")
    (case,) = served.run(task=TASK | {"timeout_s": 4}, profile=BRIEF).cases
    assert (case.exit_code, "raise task.timeout_s" in case.reason) == (2, True)
    assert not is_running((tmp_path / "pid").read_text())


@pytest.mark.slow
def test_what_a_metric_prints_stays_out_of_the_json(served):
    served.write(
        "mine.py", "import os\nprint('loading')\ndef score(outputs):\n    os.system('echo scoring')\n    return 0.5"
    )
    done = served.cli("run", served.config(task=TASK, profile=BRIEF), "--json")
    assert (json.loads(done.stdout)["exit_code"], "scoring" in done.stderr) == (0, True)


@pytest.mark.slow
def test_a_metric_finds_its_siblings_and_files_whatever_they_are_called(served):
    served.write("factor.txt", "3")
    served.write("tools/__init__.py", "from .reading import read")
    served.write(
        "tools/reading.py",
        "import pathlib\ndef read(): return (pathlib.Path(__file__).parents[1] / 'factor.txt').read_text()",
    )
    served.write("json.py", "def score(outputs):\n    from tools import read\n    return int(read())")
    assert served.run(task={"metrics": "json:score"}, profile=BRIEF).cases[0].verdict.metrics["score"].actual == 3


def test_a_waiter_names_the_work_that_holds_the_host_and_not_itself():
    code = (
        "import time\nfrom goldrun.system.locks import host_work\nwith host_work(): print(flush=True); time.sleep(60)"
    )
    with supervised([sys.executable, "-c", code], stdout=subprocess.PIPE) as holder, holder.stdout:
        holder.stdout.readline()
        with host_work():
            pass
        with pytest.raises(DeviceError, match=rf"which process {holder.pid} on \S+ has"), quiet_host(0.1):
            pass
