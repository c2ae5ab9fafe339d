"""The `adb` device: an Android phone, on USB or on the network."""

import os
import re
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Literal

from goldrun.devices.copying import CopyingDevice
from goldrun.devices.ndk import ndk_compilers
from goldrun.devices.phones import READY, choose_phone, list_phones
from goldrun.schemas.config.apps import Toolchain
from goldrun.schemas.config.devices import AdbDeviceConfig
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.interfaces import CommandResult
from goldrun.system.process import run_process

_SHORT_S = 30


class AdbDevice(CopyingDevice):
    # Since Android 7, adbd passes standard input on, and closes it when the link ends.
    holds_input = True

    def __init__(self, config: AdbDeviceConfig, scratch: Path) -> None:
        super().__init__(config, scratch)
        self._adb, self._asked = config.adb, config.serial or os.environ.get("ANDROID_SERIAL") or None
        self._is_connected = False

    @cached_property
    def _serial(self) -> str:
        """Once the only phone is chosen, another that is plugged in changes nothing."""
        return self._asked or choose_phone(list_phones(self._adb), None).serial

    @property
    def identity(self) -> str:
        return f"adb {self._serial}"

    def _connect(self) -> None:
        """Raises an error that names the phone's state, unless it is ready or becomes so."""
        phones = list_phones(self._adb)
        states = [phone.state for phone in phones if phone.serial == self._serial]
        is_address = re.fullmatch(r".+:\d+", self._serial)
        if states == ["offline"]:
            revival = ["disconnect", self._serial] if is_address else ["-s", self._serial, "reconnect"]
            run_process([self._adb, *revival], timeout_s=_SHORT_S)
        if is_address and states in ([], ["offline"]):
            run_process([self._adb, "connect", self._serial], timeout_s=_SHORT_S)
        if problem := choose_phone(phones if states == [READY] else list_phones(self._adb), self._serial).problem():
            raise problem
        self._is_connected = True

    def _command(self, *words: object) -> list[str]:
        if not self._is_connected:
            self._connect()
        return [self._adb, "-s", self._serial, *map(str, words)]

    def argv(self, line: str) -> list[str]:
        return self._command("shell", line)

    def link_error(self, result: CommandResult, *, started: bool) -> DeviceError:
        self._is_connected = False
        return TransientError(f"The link to the phone {self._serial} broke: adb {result.complaint(lines=4)}")

    def copy(self, direction: Literal["push", "pull"], local: Path, remote: PurePosixPath) -> None:
        ends = (local, remote) if direction == "push" else (remote, local)
        result = run_process(self._command(direction, *ends), timeout_s=self.config.transfer_timeout_s)
        # With these words, adb passes on an error of the phone's own file system.
        if result.exit_code and re.search(r"remote (couldn't|write failed|open failed|secure_mkdirs)", result.output):
            raise DeviceError(f"`adb {direction}` {result.complaint(lines=2)}\nCheck the workdir and its free space.")
        if result.exit_code:
            raise self.link_error(result, started=False)

    def compilers(self) -> Toolchain:
        asked = self.call("getprop ro.product.cpu.abi; getprop ro.build.version.sdk", _SHORT_S)
        if not (answer := re.fullmatch(r"(\S+)\n(\d+)\n", self.require("Asking for the ABI", asked))):
            raise DeviceError(f"The phone {self._serial} does not tell its ABI. Set app.toolchain.cc.")
        return ndk_compilers(answer[1], int(answer[2]))
