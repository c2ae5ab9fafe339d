"""Finds the class for each kind of model, runtime and device: goldrun's own, and those of entry points."""

import functools
import pkgutil
from collections.abc import Callable, Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Any, get_args

from pydantic import PlainSerializer, ValidationInfo, WrapValidator

from goldrun.schemas.config.fields import Section, mistake
from goldrun.schemas.errors import suggest

APPS, DEVICES, MODELS, RUNTIMES = "goldrun.apps", "goldrun.devices", "goldrun.models", "goldrun.runtimes"
#: These can be a model app's `runtime`.
MODEL_RUNTIMES = {
    "onnxruntime": "goldrun.runtimes.onnxruntime.runtime:OnnxRuntime",
    "openvino": "goldrun.runtimes.openvino.runtime:OpenVino",
    "qnn": "goldrun.runtimes.qnn.runtime:Qnn",
    "ncnn": "goldrun.runtimes.ncnn.runtime:Ncnn",
    "litert": "goldrun.runtimes.litert.runtime:LiteRt",
    "executorch": "goldrun.runtimes.executorch.runtime:ExecuTorch",
}
#: The built-in kinds are named as entry points are, so that each is imported only when a config uses it.
BUILT_IN = {
    MODELS: {"onnx": "goldrun.models.onnx.model:OnnxModel", "torch": "goldrun.models.torch.model:TorchModel"},
    RUNTIMES: MODEL_RUNTIMES
    | {
        "commands": "goldrun.runtimes.commands.runtime:CommandsRuntime",
        "tflite": "goldrun.runtimes.litert.ready:ReadyLiteRt",
        "native": "goldrun.runtimes.native.runtime:NativeRuntime",
        "matlab": "goldrun.runtimes.matlab.runtime:MatlabRuntime",
        "ascend": "goldrun.runtimes.ascend.runtime:AscendRuntime",
    },
    DEVICES: {
        "local": "goldrun.devices.local:LocalDevice",
        "ssh": "goldrun.devices.ssh:SshDevice",
        "adb": "goldrun.devices.adb:AdbDevice",
        "command": "goldrun.devices.command:CommandDevice",
        "adc": "goldrun.devices.adc:AdcDevice",
    },
}
#: These read the files that vendors' own tools write.
DUMP_FORMATS = ("goldrun.runtimes.ascend.dumps.reader:AscendDumps",)
PROFILE_READERS = (
    "goldrun.runtimes.ascend.profile.reader:read_export",
    "goldrun.runtimes.onnxruntime.profile:read_export",
)


@functools.cache
def installed(group: str) -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=group)}


def class_of(group: str, kind: str) -> Any:
    """Raises KeyError for a kind that the group lacks."""
    built_in = BUILT_IN.get(group, {}).get(kind)
    return pkgutil.resolve_name(built_in) if built_in else installed(group)[kind].load()


def open_to(groups: Sequence[str], built_in: Any) -> WrapValidator:
    """Opens a union by `kind` to plugins: any other kind is validated by its plugin's `config_type`."""
    kinds = [get_args(section.model_fields["kind"].annotation)[0] for section in get_args(built_in)]

    def validate(section: Any, handler: Callable[[Any], Any], info: ValidationInfo) -> Any:
        kind = section.get("kind") if isinstance(section, dict) else None
        if kind is None or kind in kinds:
            return handler(section)
        added = {name: entry for group in groups for name, entry in installed(group).items()}
        if kind not in added:
            raise mistake(f"{kind!r} is not a known kind. {suggest(kind, [*kinds, *added])}", "kind")
        try:
            config_type = added[kind].load().config_type
        except Exception as error:  # It is another package's code.
            raise mistake(f"its plugin cannot be loaded: {type(error).__name__}: {error}", "kind") from error
        return config_type.model_validate(section, context=info.context)

    return WrapValidator(validate)


def _own_fields(section: Section) -> dict[str, Any]:
    return section.model_dump(mode="json")


#: A plugin's section is not among the union's members, so each writes itself.
AS_ITSELF = PlainSerializer(_own_fields)
