"""Keeps a device fit to measure on: its own commands, its temperature, and new tries after a lost link."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath

from goldrun.devices.cores import CORES_SCRIPT, big_cores
from goldrun.devices.facts import FACTS_SCRIPT, read_facts
from goldrun.devices.sensors import SENSORS_SCRIPT, Reading
from goldrun.schemas.config.devices import THERMAL_STATUSES, DeviceConfig
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.interfaces import CommandResult, Device
from goldrun.system.process import run_process
from goldrun.system.progress import log

_LINE_TIMEOUT_S = 600
_LONGEST_PAUSE_S = 60


class Board:
    def __init__(self, device: Device, config: DeviceConfig, name: str) -> None:
        self.notes: list[str] = []
        self._device = device
        self._config = config
        self._name = name
        self._losses = 0
        self._is_set_up = False
        self._may_have_sensors = True

    def shell(self, script: str, cwd: PurePosixPath, *arguments: str) -> CommandResult:
        return self._device.run(
            ["sh", "-c", script, "sh", *arguments], cwd=cwd, env=self._config.env, timeout_s=_LINE_TIMEOUT_S
        )

    def _failures(self, key: str, lines: Sequence[str], run: Callable[[str], CommandResult]) -> Iterator[str]:
        for line in lines:
            if (result := run(line)).exit_code:
                yield f"The {key} line `{line}` of {self._name} {result.complaint()}"

    def set_up(self, cwd: PurePosixPath) -> None:
        """Runs the setup lines. They run again after a lost link, which may have been a reboot."""
        self._is_set_up = True
        for failure in self._failures("setup", self._config.setup, lambda line: self.shell(line, cwd)):
            raise DeviceError(failure)

    def tear_down(self, cwd: PurePosixPath) -> None:
        if self._is_set_up:
            self.notes += self._failures("teardown", self._config.teardown, lambda line: self.shell(line, cwd))

    def recover(self) -> None:
        def on_the_host(line: str) -> CommandResult:
            log.info("recovering %s: %s", self._name, line)
            return run_process(["sh", "-c", line], cwd=self._config.cwd, timeout_s=_LINE_TIMEOUT_S)

        self.notes += self._failures("recover", self._config.recover, on_the_host)

    @property
    def pauses_s(self) -> list[float]:
        """Lists the pause before each further try. They double, and start over after `recover` if there is one."""
        pauses = [min(self._config.backoff_s * 2**n, _LONGEST_PAUSE_S) for n in range(self._config.retries)]
        return [*pauses, 0, *pauses] if self._config.recover else pauses

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Marks one try at a step. A TransientError that leaves it asks for another, and the last is a DeviceError."""
        tries, self._losses = self._losses + 1, 0
        if tries == self._config.retries + 2:
            self.recover()
        try:
            yield
        except TransientError as error:
            if tries > len(self.pauses_s):
                tried = f" in {tries} tries" if tries > 1 else ""
                raise DeviceError(f"Could not reach {self._name}{tried}. {error}") from error
            log.info("lost the link to %s: %s", self._name, str(error).splitlines()[-1].strip())
            self._losses = tries
            raise
        if tries > 1:
            self.notes.append(f"The link to {self._name} was lost, and a step took {tries} tries.")

    def facts(self, cwd: PurePosixPath) -> dict[str, str]:
        return read_facts(self.shell(FACTS_SCRIPT, cwd).output)

    def sense(self, cwd: PurePosixPath) -> Reading:
        output = self.shell(SENSORS_SCRIPT, cwd, self._config.sysfs).output if self._may_have_sensors else ""
        self._may_have_sensors = bool(output)
        return Reading.of(output)

    def big_cores(self, cwd: PurePosixPath) -> list[int]:
        if cores := big_cores(self.shell(CORES_SCRIPT, cwd, self._config.sysfs).output):
            return cores
        raise DeviceError(f"`affinity: big` is set, but {self._name} does not show its cores' speeds. List the cores.")

    def _excess(self, cwd: PurePosixPath) -> tuple[str, str, str] | None:
        """While the device is too hot, returns how hot it is, its limit, and the key that sets that."""
        limit_c, status = self._config.cool_down_c, self._config.cool_down_status
        if limit_c is None and status is None:
            return None
        reading = self.sense(cwd)
        if limit_c is not None:
            if reading.temperature_c is None:
                raise DeviceError(f"cool_down_c is set, but {self._name} shows no temperature. Use cool_down_s.")
            if reading.temperature_c > limit_c:
                return f"{reading.temperature_c:g} °C", f"{limit_c:g} °C", "cool_down_c"
        if status is not None:
            if (found := reading.phone.thermal_status) is None:
                raise DeviceError(f"cool_down_status is set, but {self._name} shows none. It came with Android 10.")
            if THERMAL_STATUSES.index(found) > THERMAL_STATUSES.index(status):
                return f"the thermal status {found}", status, "cool_down_status"
        return None

    def cool_down(self, cwd: PurePosixPath) -> None:
        time.sleep(self._config.cool_down_s)
        deadline = time.monotonic() + self._config.wait_s
        while excess := self._excess(cwd):
            found, limit, key = excess
            if time.monotonic() > deadline:
                raise DeviceError(f"After {self._config.wait_s:g} s, {self._name} is still at {found}. Raise {key}.")
            log.info("cooling from %s to %s", found, limit, extra={"stage": "cooling"})
            time.sleep(1)
