import io
import os
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest
from prefect import flow

from goldrun import DeviceError, TransientError
from goldrun.devices import kinds
from goldrun.devices.archives import SUMS, unpack
from goldrun.schemas.plans import Lease
from goldrun.system.process import supervised
from goldrun.tasks._stage import at_site, retrying, stage
from tests.boards import at_home, free_port, new_key
from tests.devices.test_contract import contents, shell
from tests.project import is_running, wait_until

MB = 1 << 20


@pytest.fixture
def as_task(served, monkeypatch):
    """Does something at a site as a stage would: in a Prefect task that is tried again after a lost link."""

    @stage("step", host_only=False)
    def step(action, lease):
        with at_site(lease) as site:
            return action(site)

    def run(site, action):
        monkeypatch.setitem(kinds._leased, lease := Lease("test"), site)
        return flow(name="steps")(lambda: retrying(step, lease)(action, lease))()

    return run


@pytest.mark.slow
def test_only_what_the_device_lacks_is_uploaded_and_what_it_keeps_is_verified(sshd, link, site_on, project):
    for name in "abc":
        project.write(f"build/{name}", os.urandom(MB))
    project.write("inputs/x", "1")
    workdir = project.folder / "work"

    def uploaded_mb():
        with site_on(sshd.device(link.port, workdir=str(workdir))) as site:
            before = link.bytes
            site.deploy(project.folder / "build", project.folder / "inputs")
            assert contents(Path(site.build_folder)) == contents(project.folder / "build")
            return round((link.bytes - before) / MB)

    assert (uploaded_mb(), uploaded_mb()) == (3, 0)
    project.write("build/b", os.urandom(MB))
    assert uploaded_mb() == 1
    for kept in (workdir / "goldrun-content").iterdir():
        kept.write_bytes(bytes(MB))
    assert (uploaded_mb(), uploaded_mb()) == (3, 0)
    for kept in (workdir / "goldrun-content").iterdir():
        os.utime(kept, (0, 0))
    assert (uploaded_mb(), len(list((workdir / "goldrun-content").iterdir()))) == (3, 3)


@pytest.mark.parametrize("budget", [MB, 3 * MB], ids=["while pushing", "while pulling"])
def test_a_link_cut_in_a_transfer_is_made_again(as_task, sshd, link, site_on, project, budget):
    content = project.write("build/file", os.urandom(2 * MB)).read_bytes()
    project.write("inputs/x", "1")
    site, link.budget = site_on(sshd.device(link.port, workdir=str(project.folder / "work"))), budget
    as_task(site, lambda site: site.deploy(project.folder / "build", project.folder / "inputs"))
    copied = as_task(site, lambda site: shell(site, 'cp "$1/file" .', str(site.build_folder)))
    assert contents(copied) == {"file": content}
    assert (link.budget, site.board.notes) == (None, ["The link to the board was lost, and a step took 2 tries."])


def test_a_link_cut_in_an_execution_ends_it_and_its_partial_files_are_never_seen(
    as_task, sshd, link, site_on, tmp_path
):
    first = tmp_path / "first"
    threading.Thread(target=lambda: wait_until(lambda: first.exists() and first.read_text()) and link.cut()).start()
    script = 'if [ -e "$1" ]; then echo 2 >whole; else echo 1 >partial; echo $$ >"$1"; sleep 300; fi'
    assert contents(as_task(site_on(sshd.device(link.port)), lambda site: shell(site, script, str(first)))) == {
        "whole": b"2\n"
    }
    assert not is_running(first.read_text().strip())


def test_a_device_that_stays_down_is_recovered_or_given_up(as_task, sshd, link, site_on, tmp_path):
    link.is_up = False
    with pytest.raises(DeviceError, match=r"Could not reach the board in 3 tries\. ssh to 127"):
        as_task(site_on(sshd.device(free_port(), retries=2)), lambda site: shell(site, "true"))
    power = tmp_path / "power"
    threading.Thread(target=lambda: wait_until(power.exists) and setattr(link, "is_up", True)).start()
    site = site_on(sshd.device(link.port, retries=1, recover="touch power; sleep 0.5", cwd=str(tmp_path)))
    assert contents(as_task(site, lambda site: shell(site, "touch ran"))) == {"ran": b""}


@pytest.mark.parametrize("fault", ["is not known", "has changed", "never asks for a password"])
def test_keys_are_checked_whatever_the_users_config_says(as_task, sshd, site_on, project, fault):
    other = new_key(project.folder / "other")
    lax = project.write("config", "StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\nBatchMode no\n")
    hosts = project.write(
        "hosts", f"[127.0.0.1]:{sshd.port} {Path(f'{other}.pub').read_text()}" * (fault == "has changed")
    )
    wrong = {"identity_file": str(other)} if "password" in fault else {"known_hosts": str(hosts)}
    with pytest.raises(DeviceError, match=fault) as caught:
        as_task(site_on(sshd.device(ssh_config=str(lax), backoff_s=60, **wrong)), lambda site: shell(site, "true"))
    assert "tries" not in str(caught.value)


def test_an_alias_in_the_home_config_with_a_jump_host_and_an_agent(
    sshd, dropbear, site_on, tmp_path_factory, monkeypatch
):
    home = tmp_path_factory.mktemp("home")
    (home / ".ssh").mkdir(0o700)
    (home / ".ssh" / "known_hosts").write_text(sshd.known_hosts().read_text() + dropbear.known_hosts().read_text())
    (home / ".ssh" / "config").write_text(
        f"Host gate\n Port {sshd.port}\nHost board twin\n Port {dropbear.port}\n ProxyJump gate\n RequestTTY force\n"
        "Host *\n HostName 127.0.0.1\n"
    )
    for name, value in {**at_home(home), "SSH_AUTH_SOCK": str(home / "agent")}.items():
        monkeypatch.setenv(name, value)
    with supervised(["ssh-agent", "-D", "-a", str(home / "agent")], stdout=subprocess.DEVNULL):
        wait_until((home / "agent").exists)
        subprocess.run(["ssh-add", "-q", sshd.home / "key", dropbear.home / "key"], check=True)
        with site_on({"kind": "ssh", "host": "board"}) as site:
            assert contents(shell(site, "echo $HOME >home")) == {"home": f"{dropbear.home}\n".encode()}
            assert site.root.parent == dropbear.home / ".goldrun-device"
    identities = [site_on({"kind": "ssh", "host": host}).device.identity for host in ("board", "twin", "gate")]
    assert identities[0] == identities[1] != identities[2]


def archive_of(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, kind, content in members:
            entry = tarfile.TarInfo(name)
            entry.type, entry.size, entry.linkname = kind, len(content) * (kind == tarfile.REGTYPE), content.decode()
            archive.addfile(entry, io.BytesIO(content))
    return io.BytesIO(buffer.getvalue())


@pytest.mark.parametrize("name", ["../outside", "{}/outside", "link/outside"])
def test_what_comes_back_cannot_write_outside_its_folder(tmp_path, name):
    members = [("link", tarfile.SYMTYPE, bytes(tmp_path)), (name.format(tmp_path), tarfile.REGTYPE, b"x")]
    with pytest.raises(DeviceError):
        unpack(archive_of(*members), tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_download_that_differs_from_the_devices_hashes_is_refused(tmp_path):
    with pytest.raises(TransientError, match="does not match"):
        unpack(
            archive_of(("a", tarfile.REGTYPE, b"x"), (SUMS, tarfile.REGTYPE, b"0" * 64 + b"  ./a\n")), tmp_path / "run"
        )
