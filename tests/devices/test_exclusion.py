"""Separate processes write down when they enter and leave a measurement or host work."""

import subprocess
import sys

import pytest

from goldrun import DeviceError
from goldrun.system.locks import lock_path, locked
from tests.project import wait_until

WORKER = """
import subprocess, sys, tempfile
from pathlib import Path
from goldrun.schemas.config.devices import LocalDeviceConfig
from goldrun.devices.local import LocalDevice
from goldrun.devices.site import DeviceSite
from goldrun.system.locks import host_work

role, journal = sys.argv[1:]
command = ["sh", "-c", f'echo +{role} >> "$0"; sleep 0.1; echo -{role} >> "$0"', journal]
config, scratch = LocalDeviceConfig(kind="local"), Path(tempfile.mkdtemp(dir="."))
device = LocalDevice(config, scratch.absolute())
print(flush=True); input()
for _ in range(5):
    if role == "host":
        with host_work():
            subprocess.run(command)
    else:
        with DeviceSite(device, config, name="it", scratch=scratch, logs=scratch, timeout_s=60) as site:
            site.execute(role, lambda _: command, files={}, timed=role == "timing")
"""


def test_a_timing_overlaps_nothing_and_a_dump_no_other_execution(tmp_path):
    journal = tmp_path / "journal"
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, role, journal], cwd=tmp_path, stdin=-1, stdout=-1)
        for role in ("timing", "timing", "dump", "dump", "host", "host")
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    assert [worker.communicate() and worker.returncode for worker in workers] == [0] * 6
    active, seen = [], []
    for line in journal.read_text().split():
        (active.append if line[0] == "+" else active.remove)(line[1:])
        seen.append(list(active))
    assert len(seen) == 60
    assert all(state == ["timing"] for state in seen if "timing" in state)
    assert all(state.count("dump") <= 1 for state in seen)
    assert any(len(state) > 1 for state in seen)


def test_a_waiter_names_the_holder_and_a_killed_holder_frees_the_device(tmp_path):
    code = "from goldrun.system.locks import *\nwith locked(lock_path('board'), 'it'): open('held', 'w'); input()"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdin=subprocess.PIPE) as holder:
        wait_until((tmp_path / "held").exists)
        with pytest.raises(DeviceError, match=f"process {holder.pid}"), locked(lock_path("board"), "it", wait_s=0.1):
            pass
        holder.kill()
    with locked(lock_path("board"), "it", wait_s=5):
        pass
