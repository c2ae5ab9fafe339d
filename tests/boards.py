"""Real SSH servers on loopback, with throw-away keys and homes, and a link that can be cut."""

import getpass
import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from goldrun.system.process import supervised
from tests.project import wait_until


def need(*programs):
    """`.ci/run` installs them all, and sets GOLDRUN_CI so that none is skipped."""
    paths = [shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin") for program in programs]
    if not all(paths):
        (pytest.fail if "GOLDRUN_CI" in os.environ else pytest.skip)(f"needs {', '.join(programs)}")
    return paths[0]


def new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path


def at_home(home):
    """An environment in which programs take `home` for this user's."""
    if not any(Path("/usr").glob("lib*/*/libnss_wrapper.so")):
        need("libnss-wrapper")
    others = [
        line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith(f"{getpass.getuser()}:")
    ]
    (home / "passwd").write_text(
        "\n".join((f"{getpass.getuser()}:*:{os.getuid()}:{os.getgid()}::{home}:/bin/sh", *others, ""))
    )
    return {
        "LD_PRELOAD": "libnss_wrapper.so",
        "NSS_WRAPPER_PASSWD": str(home / "passwd"),
        "NSS_WRAPPER_GROUP": "/etc/group",
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@dataclass
class Server:
    home: Path
    port: int
    host_key: str

    def known_hosts(self, port=None):
        path = self.home / f"known hosts {port or self.port}"
        path.write_text(f"[127.0.0.1]:{port or self.port} {self.host_key}\n")
        return path

    def device(self, port=None, **keys):
        return {
            "kind": "ssh",
            "host": "127.0.0.1",
            "port": port or self.port,
            "identity_file": str(self.home / "key"),
            "known_hosts": str(self.known_hosts(port)),
            "ssh_config": "/dev/null",
            "backoff_s": 0.05,
            **keys,
        }


def _sshd(home, port):
    program = need("sshd", "ssh")
    with suppress(OSError):
        Path("/run/sshd").mkdir(exist_ok=True)
    settings = {
        "ListenAddress": "127.0.0.1",
        "PidFile": "none",
        "UsePAM": "no",
        "StrictModes": "no",
        "MaxStartups": 100,
    }
    command = [program, "-D", "-e", "-f", "/dev/null", "-p", port, "-h", new_key(home / "host_key")]
    return [*command, *(f"-o{key}={value}" for key, value in settings.items())], (home / "host_key.pub").read_text()


def _dropbear(home, port):
    """A small board: nothing but busybox on the path, and a banner at every login."""
    program, busybox = need("dropbear", "dropbearkey", "ssh"), need("busybox")
    (home / "bin").mkdir()
    subprocess.run([busybox, "--install", "-s", home / "bin"], check=True)
    (home / "login").write_text(
        f'#!/bin/sh\necho Welcome\nPATH={home}/bin exec {busybox} sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    (home / "login").chmod(0o755)
    made = subprocess.run(
        ["dropbearkey", "-t", "ed25519", "-f", home / "host_key"], capture_output=True, text=True, check=True
    )
    command = [program, "-F", "-E", "-s", "-p", f"127.0.0.1:{port}", "-r", home / "host_key", "-P", home / "pid"]
    return [*command, "-c", home / "login"], re.search(r"ssh-ed25519 \S+", made.stdout)[0]


@contextmanager
def ssh_server(kind, home):
    port = free_port()
    command, host_key = {"sshd": _sshd, "dropbear": _dropbear}[kind](home, port)
    (home / ".ssh").mkdir(0o700)
    shutil.copy(f"{new_key(home / 'key')}.pub", home / ".ssh" / "authorized_keys")

    def listens():
        assert server.poll() is None, (home / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (home / "log").open("wb") as log, supervised(list(map(str, command)), env=at_home(home), stderr=log) as server:
        wait_until(listens)
        yield Server(home, port, " ".join(host_key.split()[:2]))


class Link:
    """Passes TCP on to a port. It counts the bytes, and drops every connection on request or past a budget."""

    def __init__(self, port):
        self.bytes, self.budget, self.is_up = 0, None, True
        self._target, self._open = port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.is_up:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes += len(data)
                if self.budget is not None and self.bytes > self.budget:
                    self.budget = None
                    self.cut()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        for end in list(self._open):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        with ExitStack() as stack:
            for end in (self._listener, *self._open):
                stack.enter_context(end)
            self._listener.shutdown(socket.SHUT_RDWR)
