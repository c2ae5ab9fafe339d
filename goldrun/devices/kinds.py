"""Finds the device that a case names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from goldrun.devices.adc import AdcDevice
from goldrun.devices.command import CommandDevice
from goldrun.devices.local import LocalDevice
from goldrun.devices.site import DeviceSite
from goldrun.devices.ssh import SshDevice
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.devices import DeviceConfig
from goldrun.schemas.config.plugins import DEVICES, installed
from goldrun.schemas.interfaces import Device

_BUILT_IN: dict[str, Callable[[Any, Path], Device]] = {
    "local": LocalDevice,
    "ssh": SshDevice,
    "command": CommandDevice,
    "adc": AdcDevice,
}


def open_device(config: DeviceConfig, scratch: Path) -> Device:
    """`scratch` is a host folder that lasts as long as the device is used."""
    device: Device = (_BUILT_IN.get(config.kind) or installed(DEVICES)[config.kind].load())(config, scratch)
    return device


def open_site(case: Case, scratch: Path, logs: Path) -> DeviceSite:
    config = case.config.devices[case.device]
    return DeviceSite(
        open_device(config, scratch),
        config,
        name=f"the device {case.device!r}",
        scratch=scratch,
        logs=logs,
        timeout_s=case.config.profile.timeout_s,
    )
