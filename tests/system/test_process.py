import subprocess
import sys

from goldrun.system.process import KEPT_BYTES, run_process
from tests.project import is_running, wait_until

SPAWNER = "trap '' TERM; sleep 300 & echo $! > child; wait"


def child_of(folder):
    return int(wait_until(lambda: (folder / "child").exists() and (folder / "child").read_text()))


def test_a_time_out_ends_the_whole_group(tmp_path):
    result = run_process(["sh", "-c", f"echo begun; {SPAWNER}"], cwd=tmp_path, timeout_s=1)
    assert result.timed_out
    assert "time limit" in result.complaint()
    assert "begun" in result.complaint()
    wait_until(lambda: not is_running(child_of(tmp_path)))


def test_a_child_left_behind_is_ended_and_not_waited_for(tmp_path):
    result = run_process(["sh", "-c", "sleep 300 & echo $! > child; exit 4"], cwd=tmp_path, timeout_s=200)
    assert (result.exit_code, result.timed_out) == (4, False)
    wait_until(lambda: not is_running(child_of(tmp_path)))


def test_killing_goldrun_ends_its_grandchildren(tmp_path):
    code = f"from goldrun.system.process import *; run_process(['sh', '-c', {SPAWNER!r}], timeout_s=300)"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as parent:
        child = child_of(tmp_path)
        assert is_running(child)
        parent.kill()
    wait_until(lambda: not is_running(child))


def test_only_the_end_of_a_flood_is_kept():
    result = run_process(["sh", "-c", "head -c 30000000 /dev/zero; echo the end"], timeout_s=60)
    assert len(result.output) == KEPT_BYTES
    assert result.output.endswith("the end\n")


def test_a_missing_program_is_a_result():
    assert "no-such-program: No such file" in run_process(["no-such-program"], timeout_s=5).complaint()
