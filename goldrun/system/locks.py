"""Keeps measurements apart, from each other and from goldrun's own work, across processes.

These are flock locks, so the system frees them when their holder dies.
"""

import fcntl
import hashlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from goldrun.schemas.errors import DeviceError
from goldrun.system.progress import log
from goldrun.system.stopping import current_stop

_DAY_S = 86_400
_LINE_BYTES = 200
#: A lock file has lines for the names of so many holders that share it.
_MOST_SHARERS = 251
_thread = threading.local()

#: This describes what the thread is doing, for those who wait for its locks.
occupation: ContextVar[str | None] = ContextVar("occupation", default=None)
#: This function holds a device against other hosts. It takes the device's identity, its name and the seconds to wait.
across_hosts: ContextVar[Callable[[str, str, float], AbstractContextManager[None]] | None] = ContextVar(
    "across_hosts", default=None
)


def holder_name() -> str:
    process = f"process {os.getpid()} on {socket.gethostname()}"
    return f"{process} ({occupation.get()})" if occupation.get() else process


def waited_too_long(wait_s: float, what: str, holder: str) -> DeviceError:
    return DeviceError(
        f"Waited {wait_s:g} s for {what}, which {holder} has. Let that run finish, or raise the device's wait_s."
    )


def lock_path(name: str) -> Path:
    """Returns the file of a lock that all users and stores of this machine share."""
    # Not the temporary directory of the moment: runs with different TMPDIRs must meet here.
    folder = Path(os.environ.get("GOLDRUN_LOCKS", "/tmp/goldrun-locks"))
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder / f"{hashlib.sha256(name.encode()).hexdigest()[:24]}.lock"


def _open(path: Path) -> int:
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    os.fchmod(descriptor, 0o666)
    return descriptor


def _is_alive(holder: str) -> bool:
    try:
        os.kill(int(holder.split()[1]), 0)
    except PermissionError:
        return True
    except (ProcessLookupError, ValueError, IndexError):
        return False
    return True


def _holders(descriptor: int) -> str:
    """Names the lock's holders. The first line has the exclusive one; the others have sharers, perhaps killed ones."""
    content = os.pread(descriptor, _LINE_BYTES * (1 + _MOST_SHARERS), 0)
    lines = (content[start : start + _LINE_BYTES] for start in range(0, len(content) or 1, _LINE_BYTES))
    exclusive, *sharers = (line.strip(b"\0 ").decode(errors="replace") for line in lines)
    return " and ".join(dict.fromkeys(filter(_is_alive, sharers))) or exclusive or "another run"


@contextmanager
def locked(path: Path, what: str, *, shared: bool = False, wait_s: float = _DAY_S) -> Iterator[None]:
    """Holds the lock file. `what` says what a waiter is waiting for."""
    with ExitStack() as stack:
        stack.callback(os.close, descriptor := _open(path))
        started, announced = time.monotonic(), False
        while True:
            try:
                fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                waited_s = time.monotonic() - started
            current_stop.get().check()
            if waited_s >= wait_s:
                raise waited_too_long(wait_s, what, _holders(descriptor))
            if waited_s > 1 and not announced:
                log.info("waiting for %s, which %s has", what, _holders(descriptor), extra={"until": "waiting"})
                announced = True
            time.sleep(min(0.001 + waited_s / 2, 0.05))
        if announced:
            log.debug("no longer waiting", extra={"ended": "waiting"})
        offset = _LINE_BYTES * (1 + threading.get_native_id() % _MOST_SHARERS) if shared else 0
        os.pwrite(descriptor, holder_name().encode()[:_LINE_BYTES].ljust(_LINE_BYTES), offset)
        if shared:
            stack.callback(os.pwrite, descriptor, bytes(_LINE_BYTES), offset)
        yield


def _device_lock(identity: str) -> Path:
    return lock_path(f"device {identity}")


def holder_of(identity: str) -> str | None:
    """Names the process of this machine that holds the device, if one does."""
    with ExitStack() as stack:
        stack.callback(os.close, descriptor := _open(_device_lock(identity)))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return _holders(descriptor)
    return None


@contextmanager
def device_turn(identity: str, what: str, wait_s: float) -> Iterator[None]:
    """Locks the device on this machine and, unless the device is this machine, against all other hosts."""
    shared, started = across_hosts.get(), time.monotonic()
    with ExitStack() as stack:
        stack.enter_context(locked(_device_lock(identity), what, wait_s=wait_s))
        if shared and identity != "local":
            stack.enter_context(shared(identity, what, max(round(wait_s - (time.monotonic() - started), 1), 0)))
        yield


@contextmanager
def _processor(*, shared: bool, wait_s: float) -> Iterator[None]:
    if getattr(_thread, "holds_processor", False):
        yield
        return
    what = "this machine's processor"
    with ExitStack() as stack:
        # A waiting measurement keeps the turnstile, so that a stream of host work cannot starve it.
        with locked(lock_path("turnstile"), what, wait_s=wait_s):
            stack.enter_context(locked(lock_path("processor"), what, shared=shared, wait_s=wait_s))
        _thread.holds_processor = True
        try:
            yield
        finally:
            _thread.holds_processor = False


def host_work() -> AbstractContextManager[None]:
    """Marks work that loads the host. Any number can run together, but none during a timing on the host."""
    return _processor(shared=True, wait_s=_DAY_S)


def quiet_host(wait_s: float) -> AbstractContextManager[None]:
    """Waits for all host work to end, and holds back any more."""
    return _processor(shared=False, wait_s=wait_s)
