"""Defines `goldrun devices`."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table

from goldrun.cli.options import FILE, json_option
from goldrun.cli.output import print_json, printable
from goldrun.cli.text import plain
from goldrun.devices.kinds import open_device
from goldrun.devices.phones import list_phones
from goldrun.devices.shell import ShellDevice
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.schemas.config.devices import AdbDeviceConfig, DeviceConfig
from goldrun.schemas.config.folders import find_configs
from goldrun.schemas.errors import DeviceError
from goldrun.system.locks import holder_of

_PATIENCE_S = 15


@dataclass(frozen=True)
class Listed:
    name: str
    kind: str
    #: Devices with the same identity share one lock.
    identity: str | None
    #: This is `ready`, or else what is wrong.
    state: str
    held_by: str | None = None


def _configured(paths: Sequence[str]) -> Iterator[tuple[str, DeviceConfig]]:
    for path in find_configs(paths).paths if paths else ():
        yield from {case.device: case.config.device for case in expand_cases(load_document(path))}.items()


def _phones() -> Iterator[tuple[str, DeviceConfig]]:
    try:
        phones = list_phones("adb") if shutil.which("adb") else []
    except DeviceError as error:
        click.echo(f"Phones are not listed, since {printable(str(error))}", err=True)
        return
    for phone in phones:
        yield phone.model or phone.serial, AdbDeviceConfig(kind="adb", serial=phone.serial)


def _examined(name: str, config: DeviceConfig) -> Listed:
    """It takes no lock, and runs nothing on a device that this machine holds, since that may be timing."""
    identity = None
    with tempfile.TemporaryDirectory(prefix="goldrun-") as scratch:
        device = open_device(config, Path(scratch))
        try:
            identity = config.lock or device.identity
            if holder := holder_of(identity):
                return Listed(name, config.kind, identity, "busy", holder)
            if isinstance(device, ShellDevice):
                device.require("A trial command", device.call("true", _PATIENCE_S))
        except DeviceError as error:
            return Listed(name, config.kind, identity, " ".join(str(error).split()))
        finally:
            device.close()
    return Listed(name, config.kind, identity, "ready")


def _with_other_hosts(listed: Listed) -> Listed:
    from goldrun.flows.server.leases import lease_holder

    holder = None if listed.held_by or listed.identity in (None, "local") else lease_holder(str(listed.identity))
    return replace(listed, state="busy", held_by=holder) if holder else listed


@click.command()
@click.argument("configs", type=FILE, metavar="[CONFIG]...", nargs=-1)
@json_option
def devices(configs: tuple[str, ...], as_json: bool) -> None:
    """List the phones that adb sees and the configs' devices, with who holds each.

    \b
    Example: goldrun devices zoo/
    """
    wanted = list({(name, each.model_dump_json()): (name, each) for name, each in _configured(configs)}.values())
    with ThreadPoolExecutor(8) as pool:
        found = list(dict.fromkeys(pool.map(lambda pair: _examined(*pair), wanted)))
    named = {each.identity for each in found}
    found += [each for each in (_examined(*phone) for phone in _phones()) if each.identity not in named]
    if os.environ.get("PREFECT_API_URL"):
        found = list(map(_with_other_hosts, found))
    if as_json:
        return print_json(found)
    if not found:
        return click.echo("adb sees no phone. To list boards too, name their configs: goldrun devices net.yaml")
    table = Table("Device", "Kind", "Address", "State", "Held by", box=None, pad_edge=False)
    for each in found:
        table.add_row(*(plain(cell or "") for cell in astuple(each)))
    return Console().print(table)
