"""What another package needs to add a kind of device or app. docs/plugins.md shows how."""

from goldrun.schemas.config.apps import AppConfig
from goldrun.schemas.config.devices import DeviceConfig
from goldrun.schemas.config.fields import LocalPath
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.interfaces import App, CommandResult, Device, ProfilingDevice, Site
from goldrun.schemas.profiles import OperatorProfile, OperatorTime
from goldrun.schemas.records import Batch, Build, InputSet, RawDumps, Timing
from goldrun.schemas.tensors import Packing, Quantisation, RawTensor
from goldrun.store.cache import Cache
from goldrun.system.process import run_process

__all__ = [
    "App", "AppConfig", "Batch", "Build", "Cache", "CommandResult", "Config", "Device", "DeviceConfig", "InputSet",
    "LocalPath", "OperatorProfile", "OperatorTime", "Packing", "ProfileConfig", "ProfilingDevice", "Quantisation",
    "RawDumps", "RawTensor", "Site", "Timing", "run_process",
]  # fmt: skip
