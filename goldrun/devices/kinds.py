"""Opens the device that a case names, and keeps it open for the tasks that run under one lease."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from goldrun.devices.site import DeviceSite
from goldrun.schemas.config.apps import Toolchain
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.devices import DeviceConfig
from goldrun.schemas.config.plugins import DEVICES, class_of
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.interfaces import CompilingDevice, Device
from goldrun.schemas.plans import Lease

#: A connection and a lock cannot be handed on as a record, so tasks find them here by the lease's id.
_leased: dict[Lease, DeviceSite] = {}


def open_device(config: DeviceConfig, scratch: Path) -> Device:
    """`scratch` is a host folder that lasts as long as the device is used."""
    device: Device = class_of(DEVICES, config.kind)(config, scratch)
    return device


def compilers_for(config: DeviceConfig) -> Toolchain:
    """Returns the compilers that the device knows for itself. Most kinds know none."""
    if not issubclass(class_of(DEVICES, config.kind), CompilingDevice):
        return Toolchain()
    with tempfile.TemporaryDirectory(prefix="goldrun-") as scratch:
        device = open_device(config, Path(scratch))
        assert isinstance(device, CompilingDevice)
        try:
            return device.compilers()
        except TransientError as error:  # A build is not tried again.
            raise DeviceError(str(error)) from error
        finally:
            device.close()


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


@contextmanager
def leasing(case: Case, scratch: Path, logs: Path) -> Iterator[Lease]:
    """The device is locked from its first use, and is cleared and freed on leaving."""
    lease = Lease(secrets.token_hex(8))
    with open_site(case, scratch, logs) as _leased[lease]:
        try:
            yield lease
        finally:
            del _leased[lease]


def site_of(lease: Lease) -> DeviceSite:
    return _leased[lease]
