"""Binds libpapi on a device. This file travels alone, and needs only Python 3.8.

    python goldrun_papi.py              tries each event of papi-request.json by counting it
    python goldrun_papi.py COMMAND...   counts them for the command and all its threads

Either way it writes papi.json.
"""

from __future__ import annotations

import ctypes
import ctypes.util
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

_LIBRARY_VERSION, _INHERIT, _CPU_COMPONENT = 21, 28, 0


class PapiError(Exception):
    """A call did not return success."""


class Papi:
    def __init__(self, path: str | None) -> None:
        home = os.environ.get("PAPI_DIR")
        self.path = path or (home and f"{home}/lib/libpapi.so") or ctypes.util.find_library("papi") or "libpapi.so"
        try:
            self.library = ctypes.CDLL(self.path)
            self.library.PAPI_strerror.restype = ctypes.c_char_p
        except (OSError, AttributeError) as error:
            raise PapiError(f"libpapi was not loaded ({error})") from error
        self.version = self.library.PAPI_get_opt(_LIBRARY_VERSION, None) & 0x7FFF0000
        self.call("library_init", self.version, success=self.version)

    def call(self, name: str, *arguments: Any, success: int = 0) -> None:
        status = getattr(self.library, f"PAPI_{name}")(*arguments)
        if status != success:
            raise PapiError(f"PAPI_{name}: {(self.library.PAPI_strerror(status) or b'error').decode()}")


class EventSet:
    """Counts from its creation, on the calling thread and, if it `inherits`, on whatever that starts afterwards."""

    def __init__(self, papi: Papi, events: list[str], *, inherits: bool) -> None:
        self.papi, self.events, self.number = papi, events, ctypes.c_int(-1)
        self.values = (ctypes.c_longlong * len(events))()
        papi.call("create_eventset", ctypes.byref(self.number))
        try:
            if inherits:
                papi.call("assign_eventset_component", self.number, _CPU_COMPONENT)
                papi.call("set_opt", _INHERIT, (ctypes.c_int * 256)(self.number.value, 1))
            for event in events:
                papi.call("add_named_event", self.number, event.encode())
            papi.call("start", self.number)
        except PapiError:
            self._destroy()
            raise

    def _destroy(self) -> None:
        self.papi.call("cleanup_eventset", self.number)
        self.papi.call("destroy_eventset", ctypes.byref(self.number))

    def read(self) -> dict[str, int]:
        self.papi.call("read", self.number, self.values)
        return dict(zip(self.events, self.values))

    def close(self) -> None:
        self.papi.call("stop", self.number, self.values)
        self._destroy()


def _open(folder: Path, *, inherits: bool) -> EventSet:
    request = json.loads((folder / "papi-request.json").read_bytes())
    return EventSet(Papi(request["library"]), request["events"], inherits=inherits)


def _write(folder: Path, before: dict[str, int], after: dict[str, int], **more: float) -> None:
    values = {event: count - before[event] for event, count in after.items()}
    (folder / "papi.json").write_text(json.dumps(dict(more, values=values)))


class ThreadCounter:
    """Lets a Python app count its own thread, where PAPI cannot follow a child."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.events = folder, _open(folder, inherits=False)

    def enable(self) -> None:
        self.thread_s, self.process_s = time.thread_time(), time.process_time()
        self.before = self.events.read()

    def disable(self) -> None:
        after = self.events.read()
        share = (time.thread_time() - self.thread_s) / (time.process_time() - self.process_s)
        _write(self.folder, self.before, after, thread_share=min(share, 1))
        self.events.close()


def count_command(command: list[str]) -> int:
    """Counts a command between its `enable` and `disable` if it sends them, and otherwise from start to end."""
    for name in ("control", "answer"):
        os.mkfifo(name)
    control, answer = (os.open(name, os.O_RDWR) for name in ("control", "answer"))
    events = _open(Path(), inherits=True)
    readings = {b"enable\n": events.read()}
    child = subprocess.Popen(command)
    threading.Thread(target=lambda: (child.wait(), os.write(control, b"exit\n")), daemon=True).start()
    while b"exit\n" not in readings:
        word = os.read(control, 64)
        readings[b"exit\n" if b"exit" in word else word] = events.read()
        os.write(answer, b"ack\n")
    events.close()
    for name in ("control", "answer"):
        Path(name).unlink()
    _write(Path(), readings[b"enable\n"], readings.get(b"disable\n", readings[b"exit\n"]))
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _problem(papi: Papi, events: list[str], *, inherits: bool) -> str | None:
    try:
        EventSet(papi, events, inherits=inherits).close()
    except PapiError as error:
        return str(error)
    return None


def _utility(papi: Papi, name: str, *arguments: str) -> str:
    """Returns what one of PAPI's programs prints, if it is there."""
    program = shutil.which(str(Path(papi.path).parent.parent / "bin" / name)) or shutil.which(name)
    return subprocess.run([program, *arguments], capture_output=True, text=True).stdout if program else ""


def probe(request: dict[str, Any]) -> dict[str, Any]:
    try:
        papi = Papi(request["library"])
    except PapiError as error:
        return {"problem": str(error)}
    found: dict[str, Any] = {"version": f"{papi.version >> 24}.{papi.version >> 16 & 255}", "problems": {}}
    groups: dict[bool, list[list[str]]] = {True: [], False: []}
    for event in (*request["events"], *request["others"]):
        inherits = _problem(papi, [event], inherits=True) is None
        found["problems"][event] = None if inherits else _problem(papi, [event], inherits=False)
        if found["problems"][event] is None and event in request["events"]:
            # Events that need more counters than there are go in executions of their own.
            fitting = (each for each in groups[inherits] if not _problem(papi, [*each, event], inherits=inherits))
            group = next(fitting, [])
            groups[inherits] += [] if group else [group]
            group.append(event)
    found["all_threads"], found["calling_thread"] = groups[True], groups[False]
    found["components"] = _utility(papi, "papi_component_avail") if all(found["problems"].values()) else ""
    found["presets"] = {name: _utility(papi, "papi_avail", "-e", name) for name in request["describe"]}
    return found


if __name__ == "__main__":
    try:
        if sys.argv[1:]:
            sys.exit(count_command(sys.argv[1:]))
        Path("papi.json").write_text(json.dumps(probe(json.loads(Path("papi-request.json").read_bytes()))))
    except (PapiError, OSError) as failure:
        sys.exit(str(failure))
