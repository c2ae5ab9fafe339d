"""The `command` device, which the user's own run, push and pull commands reach."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from goldrun.devices.copying import CopyingDevice
from goldrun.schemas.config.devices import CommandDeviceConfig
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.interfaces import CommandResult
from goldrun.system.process import NOT_FOUND, run_process


def _filled(template: Sequence[str], **values: object) -> list[str]:
    return [re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), word) for word in template]


class CommandDevice(CopyingDevice):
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

    def copy(self, direction: Literal["push", "pull"], local: Path, remote: PurePosixPath) -> None:
        argv = _filled(getattr(self._templates, direction), local=local, remote=remote)
        result = run_process(argv, cwd=self.config.cwd, timeout_s=self.config.transfer_timeout_s)
        if result.exit_code:
            raise self._error(direction, result)
        if not local.is_file():
            raise DeviceError(f"The device's `{direction}` command did not write the file {{local}}.")
