"""What every kind of device must do. The devices are this machine, so the tests can look at both ends."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from goldrun import DeviceError, TransientError
from goldrun.schemas.interfaces import OUTPUT_FILE
from tests.project import is_running, wait_until

AWKWARD = ["a b", "it's", '"q"', "$(touch pwned)", "`id`", "-n", "back\\slash", "two\nlines", "卷积", "*", ""]


@pytest.fixture(params=["local", "sshd", "dropbear", "command", "phone"])
def settings(request, settings_of):
    return settings_of(request.param)


def shell(site, script, *arguments, timed=False):
    return site.execute("test", lambda _: ["sh", "-c", script, "sh", *arguments], files={}, timed=timed)


@pytest.mark.parametrize("kind", ["sshd", "dropbear", "command", "phone"])
def test_only_goldruns_own_old_files_are_cleared_from_a_workdir(kind, settings_of, site_on, project):
    settings = settings_of(kind)
    ours = [f"goldrun-content/{'0a' * 32}", "goldrun-run-0123456789ab/build/app"]
    theirs = ["goldrun-content/notes.txt", f"goldrun-content/{'x' * 64}", f"goldrun-content/mine/{'0a' * 32}"]
    theirs += ["goldrun-run-experiment01/ckpt.pt", "goldrun-run-ba9876543210", "data/a"]
    paths = {name: project.write(f"on the board/{name}", name) for name in (*ours, *theirs)}
    for path in Path(settings["workdir"]).rglob("*"):
        os.utime(path, (0, 0))
    shell(site_on(settings), "true")
    assert [name for name, path in paths.items() if path.exists()] == theirs


def contents(folder):
    """Without the log that a site adds."""
    paths = (path for path in folder.rglob("*") if path != folder / OUTPUT_FILE)
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in paths}


def test_a_folder_goes_there_and_back_with_its_names_and_execute_bits(settings, site_on, project):
    for index, name in enumerate(filter(None, AWKWARD)):
        project.write(f"build/{name}/{name}", os.urandom(20_000 * (index % 2)))
    for name, padding in (("small", 0), ("large", 50_000)):
        project.write(f"build/{name}", f"#!/bin/sh\necho {name}\n#{'x' * padding}", 0o755)
    (project.folder / "build" / "empty").mkdir()
    (project.folder / "build" / "link").symlink_to("large")
    project.write("inputs/" + "n" * 200, "long")
    site = site_on(settings)
    site.deploy(project.folder / "build", project.folder / "inputs")
    script = 'cp -R "$1" "$2" . && { "$1/small" && "$1/link"; [ -x "$1/a b/a b" ] || echo plain; } >said'
    back = shell(site, script, str(site.build_folder), str(site.inputs_folder))
    assert (back / "said").read_text().split() == ["small", "large", "plain"]
    assert all(contents(back / name) == contents(project.folder / name) for name in ("build", "inputs"))


def test_arguments_and_variables_stay_text(settings, site_on):
    site = site_on(settings | {"env": {"NOTE": " ".join(AWKWARD)}, "threads": 3})
    back = shell(site, 'printf "%s|" "$@" "$NOTE" "$OMP_NUM_THREADS" "$DO_NOT_TRACK" "$(cat)" >said', *AWKWARD)
    assert contents(back) == {"said": "|".join([*AWKWARD, " ".join(AWKWARD), "3", "1", "", ""]).encode()}


@pytest.mark.parametrize(("ending", "message"), [("exit 255", "status 255"), ("kill -SEGV $$", "signal 11")])
def test_a_failing_app_is_not_retried_and_shows_its_last_words(settings, site_on, tmp_path, ending, message):
    script = f'echo x >>"$1"; seq 3000; echo Permission denied >&2; {ending}'
    with pytest.raises(DeviceError, match=rf"(?s){message}.*  3000\n  Permission denied"):
        shell(site_on(settings), script, str(tmp_path / "tries"))
    assert (tmp_path / "tries").read_text() == "x\n"


def test_a_build_that_an_earlier_trial_put_beside_is_not_sent_again_after_a_lost_link(settings, site_on, project):
    site, folders = site_on(settings), [project.write(f"{name}/file", name).parent for name in ("a", "b", "tapped")]
    site.deploy(*folders[:2])
    site.deploy_beside("tapped", folders[2], folders[1])
    shutil.rmtree(folders[2])

    def lose_the_link(root):
        raise TransientError("The link is down.")

    with pytest.raises(TransientError):
        site.attempt(lose_the_link)
    site.deploy(*folders[:2])
    assert (shell(site, f"cp {shlex.quote(str(site.build_folder))}/file .") / "file").read_text() == "a"


def test_a_missing_program_is_named(settings, site_on):
    with pytest.raises(DeviceError, match="no-such-app"):
        site_on(settings).execute("test", lambda _: ["./no-such-app"], files={}, timed=False)


def test_only_regular_files_come_back_and_each_execution_starts_empty(settings, site_on):
    site = site_on(settings)
    first = shell(site, "echo 1 >file; ln file twin; ln -s /etc/passwd link; ln -s / root; mkfifo pipe")
    assert contents(first) == {"file": b"1\n", "twin": b"1\n"}
    assert contents(shell(site, "true")) == {}


def test_a_time_out_ends_the_whole_process_group(settings, site_on, tmp_path):
    started = time.monotonic()
    with pytest.raises(DeviceError, match="time limit"):
        shell(site_on(settings, timeout_s=2), 'sleep 300 & echo $$ $! >"$1"; wait', str(tmp_path / "pids"))
    wait_until(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())), 5)
    assert time.monotonic() - started < 11


def test_what_an_app_leaves_running_ends_with_it(settings, site_on):
    pid = (shell(site_on(settings), "sleep 300 & echo $! >pid") / "pid").read_text().strip()
    wait_until(lambda: not is_running(pid), 5)


CLIENT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
from pathlib import Path
from pydantic import TypeAdapter
from goldrun.schemas.config.devices import AnyDevice
from goldrun.devices.kinds import open_device
from goldrun.devices.site import DeviceSite
config, here = TypeAdapter(AnyDevice).validate_json(sys.argv[1]), Path.cwd()
with DeviceSite(open_device(config, here), config, name="it", scratch=here, logs=here, timeout_s=300) as site:
    script = 'sleep 300 & echo $$ $! >"$1/partial"; mv "$1/partial" "$1/pids"; wait'
    site.execute("test", lambda _: ["sh", "-c", script, "sh", str(here)], files={}, timed=False)
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_or_killed_client_leaves_nothing(settings, tmp_path, how):
    command = [sys.executable, "-c", CLIENT, json.dumps(settings)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as client:
        wait_until((tmp_path / "pids").exists)
        client.send_signal(how)
    pids = (tmp_path / "pids").read_text().split()
    wait_until(lambda: not any(map(is_running, pids)), 15)
    if "workdir" in settings:
        wait_until(lambda: [path.name for path in Path(settings["workdir"]).iterdir()] == ["goldrun-content"], 15)
    wait_until(lambda: subprocess.run(["pgrep", "-f", f"kill -KILL {pids[0]} "]).returncode == 1, 15)


def test_the_work_folder_is_cleaned_and_the_facts_are_this_machines(settings, site_on, project):
    project.write("build/file", "1")
    with site_on(settings) as site:
        site.deploy(project.folder / "build", project.folder / "build")
        root, facts = Path(site.root), site.attempt(site.board.facts)
        assert (root / "build" / "file").exists()
    assert not root.exists()
    assert (facts["architecture"], facts["os"], facts["cores"]) == (
        os.uname().machine,
        f"Linux {os.uname().release}",
        str(os.cpu_count()),
    )
    assert facts["cpu"] in Path("/proc/cpuinfo").read_text()


def test_affinity(settings, site_on):
    core = max(os.sched_getaffinity(0))
    back = shell(site_on(settings | {"affinity": core}), "grep Cpus_allowed_list /proc/self/status >said", timed=True)
    assert (back / "said").read_text().split()[-1] == str(core)


def test_a_helper_in_its_own_session_is_left_alone_and_not_waited_for(settings, site_on):
    started = time.monotonic()
    pid = (shell(site_on(settings), "setsid sleep 40 & echo $! >pid; sleep 0.2") / "pid").read_text().strip()
    assert (is_running(pid), time.monotonic() - started < 30) == (True, True)
    os.kill(int(pid), signal.SIGKILL)
