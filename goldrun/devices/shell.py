"""What the `ssh`, `adb` and `command` devices share: a machine that is driven through its POSIX shell."""

import math
import re
import secrets
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from shlex import join, quote
from typing import IO

from goldrun.devices.archives import MISMATCH, SUMS, Upload, unpack
from goldrun.schemas.config.devices import RemoteDeviceConfig
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.interfaces import CommandResult
from goldrun.system.process import KEPT_BYTES, if_killed, run_process

_TOOLS = ("tar", "sha256sum", "setsid", "find")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_CONTENT = "goldrun-content"
_SHORT_S = 120
#: An execution ends itself this long after its time limit, in case the link is dead.
_GRACE_S = 10


def _hex_names(prefix: str, digits: int) -> str:
    """Returns the tests with which `find` takes only names of the prefix and so many hexadecimal digits."""
    return f'-name "{prefix}{"?" * digits}" ! -name "{prefix}*[!0123456789abcdef]*"'


class ShellDevice(ABC):
    """Each script is framed by marks. They tell its output from a login banner, and its status from the link's."""

    #: The link passes standard input on, and closes it when the link ends.
    holds_input = False

    def __init__(self, config: RemoteDeviceConfig, scratch: Path) -> None:
        self.python = config.python or "python3"
        self.is_host = False
        self.config = config
        self.mark = f"goldrun-{secrets.token_hex(6)}"
        self.resources = ExitStack()
        self._scratch = scratch
        self._guards: dict[PurePosixPath, ExitStack] = {}
        self._home = PurePosixPath()

    @abstractmethod
    def argv(self, line: str) -> list[str]:
        """Returns the host's command that runs one line in the device's shell."""

    @abstractmethod
    def link_error(self, result: CommandResult, *, started: bool) -> DeviceError:
        """Returns the error for a command whose script did not reach its end, or was not even `started`."""

    @abstractmethod
    def send(self, archive: Path, folder: PurePosixPath) -> None:
        """Unpacks the archive in the folder, which exists."""

    @abstractmethod
    def receive(self, folder: PurePosixPath, archive: Path) -> int:
        """Writes the folder as an archive. Returns where in the file that starts."""

    def call(
        self,
        script: str,
        timeout_s: float,
        stdin: IO[bytes] | int = subprocess.DEVNULL,
        stdout: IO[bytes] | None = None,
    ) -> CommandResult:
        """Runs a script on the device. The result is the script's own, unless it ran out of time."""
        framed = f'{"" if stdout else "exec 2>&1; "}echo {self.mark}; ({script}); echo "{self.mark}:$?" >&2'
        # A daemon that the script started may keep the link open. A download must be left to arrive whole.
        last_line = None if stdout else re.compile(rf"{self.mark}:\d+\r?\n".encode())
        result = run_process(
            self.argv(f"sh -c {quote(framed)}"),
            cwd=self.config.cwd,
            timeout_s=timeout_s,
            stdin=stdin,
            stdout=stdout,
            until=last_line,
        )
        output = result.output.replace("\r\n", "\n").split(f"{self.mark}\n", 1)[-1]
        if end := re.search(rf"{self.mark}:(\d+)", output):
            return CommandResult(int(end[1]), output[: end.start()], result.duration_s)
        if not result.timed_out:
            raise self.link_error(
                replace(result, output=output),
                started=bool(stdout) or f"{self.mark}\n" in result.output or len(output) > KEPT_BYTES // 2,
            )
        return replace(result, output=output)

    def require(self, what: str, result: CommandResult) -> str:
        if result.timed_out:
            raise TransientError(f"{what} got no answer from the device in {result.duration_s:.0f} s.")
        if result.exit_code:
            raise DeviceError(f"{what} on the device {result.complaint()}")
        return result.output

    def make_folder(self) -> PurePosixPath:
        workdir, name = self.config.workdir, f"goldrun-run-{secrets.token_hex(6)}"
        at_home = workdir.partition("/")[0] == "~"
        place = '"${HOME:-.}"' + quote(workdir[1:]) if at_home else quote(workdir)
        days = self.config.keep_days
        script = (
            f"for tool in {' '.join(_TOOLS)}; do command -v $tool >/dev/null || "
            '{ echo "It has no $tool, which goldrun needs. busybox has it."; exit 1; }; done; '
            f"umask 077; mkdir -p -- {place}/{_CONTENT} {place}/{name} && cd -- {place} || "
            '{ echo "Set the workdir to a folder that can be written."; exit 1; }; '
            f"find {_CONTENT} -maxdepth 1 -type f {_hex_names('', 64)} -mtime +{days} -exec rm -f {{}} \\; ; "
            f"find . -maxdepth 1 -type d {_hex_names('goldrun-run-', 12)} -mtime +{days} -exec rm -rf {{}} \\; ; "
            f'echo; echo "$(cat {_BOOT_ID} 2>/dev/null)"; pwd'
        )
        *_, boot_id, home = self.require("Making a work folder", self.call(script, _SHORT_S)).splitlines()
        self._home = PurePosixPath(home)
        self.is_host = _BOOT_ID.exists() and boot_id == _BOOT_ID.read_text().strip()
        folder, guard = self._home / name, ExitStack()
        guard.enter_context(if_killed(self.argv(f"sh -c {quote(self._removal(folder))}"), self.config.cwd))
        self._guards[folder] = guard
        return folder

    @property
    def _pid_file(self) -> str:
        # After a reboot, the number in it would be another process's.
        return f'{quote(str(self._home / self.mark))}"-$(cat {_BOOT_ID} 2>/dev/null).pid"'

    @property
    def _stop(self) -> str:
        kill = f"read p 2>/dev/null <{self._pid_file} && kill -KILL $p -$p 2>/dev/null"
        return f"{kill}; rm -f {quote(str(self._home / self.mark))}-*.pid"

    def _removal(self, folder: PurePosixPath) -> str:
        return f"{self._stop}; rm -rf {quote(str(folder))}"

    def remove_folder(self, remote: PurePosixPath) -> None:
        with self._guards.pop(remote, ExitStack()):
            self.require("Removing a folder", self.call(self._removal(remote), _SHORT_S))

    def push(self, local: Path, remote: PurePosixPath) -> None:
        content, staging = self._home / _CONTENT, remote.with_name(f"{remote.name}.partial")
        store, place = quote(str(content)), quote(str(staging))
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            upload, archive = Upload.of(local, Path(scratch)), Path(scratch, "upload.tar")
            # What the device has kept is checked like the rest. If any of it was altered, everything is sent.
            for reuse in (True, False) if upload.can_reuse else (False,):
                prepare = f"umask 077; rm -rf {place} && mkdir -p {place} {store}"
                if reuse:
                    prepare += f" && ls {store}"
                upload.write(archive, set(self.require("Preparing an upload", self.call(prepare, _SHORT_S)).split()))
                self.send(archive, staging)
                install = f"cd {place} && sh install {store} {quote(str(remote))} && rm -rf {place}"
                result = self.call(install, self.config.transfer_timeout_s)
                if result.exit_code != MISMATCH:
                    self.require("Installing an upload", result)
                    return
        raise TransientError("An upload did not match its hashes on the device.")

    def pull(self, remote: PurePosixPath, local: Path) -> None:
        sums = f"cd {quote(str(remote))} && find . -type f ! -path ./{SUMS} -exec sha256sum {{}} + >{SUMS}"
        self.require("Hashing the results", self.call(sums, self.config.transfer_timeout_s))
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            start = self.receive(remote, archive := Path(scratch, "results.tar"))
            with archive.open("rb") as file:
                file.seek(start)
                unpack(file, local)

    def supervising(
        self, argv: Sequence[str], cwd: PurePosixPath, env: Mapping[str, str], timeout_s: float, *, on_link: bool
    ) -> str:
        """Returns a script that runs the command in a process group, and ends it in time or when its link closes."""
        # Android's shell keeps further descriptors from its children, so the link must be their standard input.
        triggers = {f"sleep {math.ceil(timeout_s + _GRACE_S)}": "</dev/null", **({"cat": "<&3"} if on_link else {})}
        exports = "".join(f"export {name}={quote(value)}; " for name, value in env.items())
        return (
            f"{self._stop}; cd {quote(str(cwd))} || exit 127; exec 3<&0; "
            "setsid=$(command -v setsid); trap '' HUP PIPE; "
            f'(trap - HUP PIPE; {exports}exec "$setsid" {join(argv)}) </dev/null 3<&- & '
            f'p=$!; echo $p >{self._pid_file}; all="$p -$p"; '
            + "".join(
                f'setsid sh -c "{trigger}; kill -KILL $p -$p" {source} >/dev/null 2>&1 & all="$all $! -$!"; '
                for trigger, source in triggers.items()
            )
            + f"wait $p; status=$?; kill -KILL $all 2>/dev/null; rm -f {self._pid_file}; exit $status"
        )

    def run(
        self, argv: Sequence[str], *, cwd: PurePosixPath, env: Mapping[str, str], timeout_s: float
    ) -> CommandResult:
        script = self.supervising(argv, cwd, env, timeout_s, on_link=self.holds_input)
        return self.ended(self.call(script, timeout_s, subprocess.PIPE if self.holds_input else subprocess.DEVNULL))

    def ended(self, result: CommandResult) -> CommandResult:
        """Finishes a `supervising` script: stops it if it timed out, and makes a signal's status negative."""
        if result.timed_out:
            with suppress(DeviceError):
                self.call(self._stop, _SHORT_S)
        # A shell reports death by a signal as 128 and its number.
        return replace(result, exit_code=128 - result.exit_code) if 128 < result.exit_code < 160 else result

    def close(self) -> None:
        self.resources.close()
