"""Lists the phones that adb knows, and chooses the one that a config means."""

import re
from dataclasses import dataclass

from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.system.process import NOT_FOUND, run_process

READY = "device"
#: These are the names that `to_string(ConnectionState)` gives in adb's source. A serial may have spaces in it.
_STATES = "device|offline|bootloader|host|recovery|rescue|sideload|unauthorized|authorizing|connecting|detached|unknown"
_LINE = re.compile(rf"^(\S.*?) +({_STATES}|no permissions)\b(.*)$", re.MULTILINE)
#: Waiting does not help in these states.
_NEEDS_A_PERSON = {
    "unauthorized": "is unauthorised. Unlock it, and allow USB debugging from this computer.",
    "no permissions": "may not be opened by this user. Add a udev rule for it, and join the group plugdev.",
    **dict.fromkeys(("bootloader", "recovery", "rescue", "sideload"), "has not started Android. Reboot it."),
}


@dataclass(frozen=True)
class Phone:
    serial: str
    state: str
    model: str = ""

    @property
    def title(self) -> str:
        return f"{self.serial} ({self.model})" if self.model else self.serial

    def problem(self) -> DeviceError | None:
        if self.state == READY:
            return None
        if self.state in _NEEDS_A_PERSON:
            return DeviceError(f"The phone {self.title} {_NEEDS_A_PERSON[self.state]}")
        return TransientError(f"The phone {self.title} is {self.state}. Plug it in again, or run `adb kill-server`.")


def list_phones(adb: str) -> list[Phone]:
    result = run_process([adb, "devices", "-l"], timeout_s=60)
    if result.exit_code == NOT_FOUND:
        raise DeviceError(f"{adb} was not found. Install Android's platform tools, or set the device's `adb`.")
    _, heading, listing = result.output.partition("List of devices attached")
    if result.exit_code or not heading:
        raise TransientError(f"`adb devices` {result.complaint(lines=4)}")
    models = ((serial, state, re.search(r" model:(\S+)", rest)) for serial, state, rest in _LINE.findall(listing))
    return [Phone(serial, state, model[1].replace("_", " ") if model else "") for serial, state, model in models]


def choose_phone(phones: list[Phone], serial: str | None) -> Phone:
    """Without a serial, there must be exactly one."""
    matches = [phone for phone in phones if serial in (None, phone.serial)]
    if len(matches) == 1:
        return matches[0]
    listed = ", ".join(phone.title for phone in phones)
    if matches and serial:
        raise DeviceError(f"{len(matches)} phones have the serial {serial}. Unplug all but one of them.")
    if matches:
        raise DeviceError(f"adb has {len(matches)} phones: {listed}. Choose one with the device's `serial`.")
    absent = f"adb does not see the phone {serial}" if serial else "adb sees no phone"
    others = f", only {listed}" if phones else ""
    raise TransientError(f"{absent}{others}. Plug it in, and turn on USB debugging in its developer options.")
