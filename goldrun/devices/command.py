"""The `command` device, which the user's own run, push and pull commands reach."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from shlex import quote

from goldrun.devices.shell import ShellDevice
from goldrun.schemas.config.devices import CommandDeviceConfig
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.interfaces import CommandResult
from goldrun.system.process import NOT_FOUND, run_process


def _filled(template: Sequence[str], **values: object) -> list[str]:
    return [re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), word) for word in template]


class CommandDevice(ShellDevice):
    """Only single files are copied: transports disagree on folders, and many drop execute bits."""

    def __init__(self, config: CommandDeviceConfig, scratch: Path) -> None:
        super().__init__(config, scratch)
        self.identity = json.dumps(config.run)
        self._templates = config

    def argv(self, line: str) -> list[str]:
        return _filled(self._templates.run, command=line)

    def link_error(self, result: CommandResult, *, started: bool) -> DeviceError:
        return self._error("run", result)

    def _error(self, which: str, result: CommandResult) -> DeviceError:
        ending = "" if result.exit_code else "ended before the device's shell did. It "
        said = f"The device's `{which}` command {ending}{result.complaint(lines=4)}"
        return DeviceError(said) if result.exit_code == NOT_FOUND else TransientError(said)

    def _copy(self, which: str, local: Path, remote: PurePosixPath) -> None:
        argv = _filled(getattr(self._templates, which), local=local, remote=remote)
        result = run_process(argv, cwd=self.config.cwd, timeout_s=self.config.transfer_timeout_s)
        if result.exit_code:
            raise self._error(which, result)
        if not local.is_file():
            raise DeviceError(f"The device's `{which}` command did not write the file {{local}}.")

    def send(self, archive: Path, folder: PurePosixPath) -> None:
        self._copy("push", archive, folder / "upload.tar")
        script = f"cd {quote(str(folder))} && tar xmf upload.tar && rm upload.tar"
        self.require("Unpacking an upload", self.call(script, self.config.transfer_timeout_s))

    def receive(self, folder: PurePosixPath, archive: Path) -> int:
        remote = folder.with_name(f"{folder.name}.tar")
        script = f"cd {quote(str(folder))} && tar cf {quote(str(remote))} ."
        self.require("Packing the results", self.call(script, self.config.transfer_timeout_s))
        self._copy("pull", archive, remote)
        self.require("Removing an archive", self.call(f"rm {quote(str(remote))}", self.config.transfer_timeout_s))
        return 0
