"""Stands in for a phone's adbd, on loopback. The adb that talks to it is real, and so are its mksh and toybox."""

import os
import signal
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from goldrun.system.process import supervised
from tests.boards import free_port, need
from tests.project import wait_until

_VERSION, _MOST_BYTES, _BLOCK = 0x01000001, 1 << 18, 1 << 16
_STDOUT, _STDERR, _EXIT, _CLOSE_STDIN = 1, 2, 3, 4
PROPERTIES = {
    "ro.product.manufacturer": "Acme",
    "ro.product.model": "Phone 9",
    "ro.soc.model": "SM8550",
    "ro.build.version.release": "14",
    "ro.build.version.sdk": "34",
    "ro.product.cpu.abi": "x86_64",
}
BATTERY = """Current Battery Service state:
  AC powered: false
  USB powered: true
  Max charging current: 500000
  status: 2
  level: 83
  scale: 100
  voltage: 4211
  temperature: 291
"""
THERMAL = """IsStatusOverride: false
Thermal Status: {status}
Cached temperatures:
\tTemperature{{mValue=88.0, mType=0, mName=CPU0, mStatus=0}}
HAL Ready: true
Current temperatures from HAL:
\tTemperature{{mValue=83.0, mType=8, mName=soc, mStatus=0}}
\tTemperature{{mValue={degrees}, mType=0, mName=CPU0, mStatus=0}}
\tTemperature{{mValue=30.1, mType=3, mName=skin, mStatus=0}}
Current cooling devices from HAL:
"""


@contextmanager
def adb_server(home):
    """Yields the variables that lead adb to it. It looks for no emulator, and for nothing on USB or the network."""
    port, adb = free_port(), need("adb")
    leading = {"ANDROID_ADB_SERVER_PORT": str(port)}
    env = {"HOME": str(home), "TMPDIR": str(home), "ADB_EMU": "0", "ADB_USB": "0", "ADB_MDNS": "0", **leading}

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with supervised([adb, "nodaemon", "server"], env=env, stderr=subprocess.DEVNULL):
        wait_until(listens)
        yield leading


class _Stream:
    """One service on the link. Each write waits until the other side has acknowledged it."""

    def __init__(self, send):
        self.arrived, self.acknowledged = SimpleQueue(), SimpleQueue()
        self._send, self._held, self._writing = send, b"", threading.Lock()

    def end(self):
        self.arrived.put(None)
        self.acknowledged.put(False)

    def read(self, count):
        while len(self._held) < count:
            if (data := self.arrived.get()) is None:
                raise EOFError
            self._held += data
        data, self._held = self._held[:count], self._held[count:]
        return data

    def write(self, data):
        with self._writing:
            self._send(b"WRTE", data)
            if not self.acknowledged.get():
                self.acknowledged.put(False)
                raise EOFError


def _shell(stream, line, env):
    """As adbd does, it sends the shell SIGHUP and closes its input when the stream ends."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["sh", "-c", line], env=env, cwd="/", start_new_session=True, bufsize=0, **pipes) as shell:

        def listen():
            with suppress(EOFError, OSError, ValueError):
                while True:
                    kind, size = struct.unpack("<BI", stream.read(5))
                    data = stream.read(size)
                    shell.stdin.close() if kind == _CLOSE_STDIN else shell.stdin.write(data)
            shell.send_signal(signal.SIGHUP)
            shell.stdin.close()

        def pass_on(kind, pipe):
            with suppress(EOFError, OSError):
                while data := pipe.read(_BLOCK):
                    stream.write(struct.pack("<BI", kind, len(data)) + data)

        threading.Thread(target=listen, daemon=True).start()
        (errors := threading.Thread(target=pass_on, args=(_STDERR, shell.stderr), daemon=True)).start()
        pass_on(_STDOUT, shell.stdout)
        errors.join()
        status = shell.wait()
        stream.write(struct.pack("<BIB", _EXIT, 1, status if status >= 0 else 128 - status))


def _sync(stream):
    def request():
        word, size = struct.unpack("<4sI", stream.read(8))
        return word, b"" if word == b"DONE" else stream.read(size)

    for word, name in iter(request, (b"QUIT", b"")):
        path = Path(os.fsdecode(name.rpartition(b",")[0] if word == b"SEND" else name))
        if word == b"STAT":
            found = (path.stat().st_mode, path.stat().st_size, 0) if path.exists() else (0, 0, 0)
            stream.write(struct.pack("<4sIII", word, *found))
        elif word == b"SEND":
            path.write_bytes(b"".join(data for _, data in iter(request, (b"DONE", b""))))
            stream.write(b"OKAY" + bytes(4))
        else:
            with path.open("rb") as file:
                while data := file.read(_BLOCK):
                    stream.write(struct.pack("<4sI", b"DATA", len(data)) + data)
            stream.write(b"DONE" + bytes(4))


class Phone:
    def __init__(self, home, *, is_authorised=True):
        self.home, self.is_authorised = home, is_authorised
        #: The link is dropped, once, when a shell line has this text in it.
        self.drops_at = None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.serial = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self._links = []
        (home / "bin").mkdir()
        toybox = need("toybox")
        for tool in {*subprocess.check_output([toybox], text=True).split()} - {"sh"}:
            (home / "bin" / tool).symlink_to(toybox)
        (home / "bin" / "sh").symlink_to(need("mksh"))
        for tool in ("getprop", "dumpsys"):
            (home / "bin" / tool).write_text(f'#!{home}/bin/sh\ncat "{home}/$1" 2>/dev/null || echo\n')
            (home / "bin" / tool).chmod(0o755)
        for name, text in (PROPERTIES | {"battery": BATTERY}).items():
            (home / name).write_text(f"{text}\n")
        self.heat(0, 41.5)

    def heat(self, status, degrees):
        (self.home / "next").write_text(THERMAL.format(status=status, degrees=degrees))
        (self.home / "next").replace(self.home / "thermalservice")

    def device(self, **keys):
        return {"kind": "adb", "serial": self.serial, "workdir": str(self.home / "tmp"), "backoff_s": 0.2, **keys}

    def unplug(self):
        for link in self._links:
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def accept(self):
        with suppress(OSError):
            while link := self.listener.accept()[0]:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._links.append(link)
                threading.Thread(target=self._talk, args=(link,), daemon=True).start()

    def _serve(self, service, stream, close):
        with suppress(EOFError, OSError):
            kind, _, line = service.partition(":")
            _sync(stream) if kind == "sync" else _shell(stream, line, {"PATH": str(self.home / "bin")})
            close()

    def _talk(self, link):
        streams, sending = {}, threading.Lock()

        def send(word, first, second, data=b""):
            magic = int.from_bytes(word, "little") ^ 0xFFFFFFFF
            with sending:
                link.sendall(struct.pack("<4s5I", word, first, second, len(data), 0, magic) + data)

        with suppress(OSError, struct.error), link, link.makefile("rb") as incoming:
            while True:
                word, theirs, ours, size, _, _ = struct.unpack("<4s5I", incoming.read(24))
                data = incoming.read(size)
                if word == b"CNXN" and self.is_authorised:
                    send(word, _VERSION, _MOST_BYTES, b"device::ro.product.model=Phone 9;features=shell_v2,cmd")
                elif word == b"CNXN" or (word == b"AUTH" and theirs == 2):  # It knows none of the host's keys.
                    send(b"AUTH", 1, 0, os.urandom(20))
                elif word == b"OPEN" and self.drops_at and self.drops_at.encode() in data:
                    self.drops_at = None
                    break
                elif word == b"OPEN":

                    def on_stream(word, data=b"", number=theirs):
                        send(word, number, number, data)

                    streams[theirs] = _Stream(on_stream)
                    on_stream(b"OKAY")
                    arguments = (os.fsdecode(data.rstrip(b"\0")), streams[theirs], lambda end=on_stream: end(b"CLSE"))
                    threading.Thread(target=self._serve, args=arguments, daemon=True).start()
                elif word == b"WRTE":
                    streams[ours].arrived.put(data)
                    send(b"OKAY", ours, theirs)
                elif word == b"OKAY":
                    streams[ours].acknowledged.put(True)
                elif word == b"CLSE" and ours in streams:
                    streams[ours].end()
        for stream in streams.values():
            stream.end()


@contextmanager
def phone_at(home, **keys):
    phone = Phone(home, **keys)
    threading.Thread(target=phone.accept, daemon=True).start()
    try:
        yield phone
    finally:
        phone.listener.shutdown(socket.SHUT_RDWR)
        phone.listener.close()
        phone.unplug()
