"""The `app` section for Huawei's Ascend chips."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from goldrun.schemas.config.apps import AppConfig, ModelChoice
from goldrun.schemas.config.fields import (
    ONE_OR_MORE,
    Command,
    Commands,
    Environment,
    LocalPath,
    Section,
    Source,
    Words,
    located_by,
    mistake,
    one_of,
)
from goldrun.schemas.dtypes import Precision

PrecisionMode = Literal[
    "force_fp16", "allow_fp32_to_fp16", "allow_mix_precision", "allow_mix_precision_fp16", "allow_mix_precision_bf16",
    "allow_fp32_to_bf16", "cube_fp16in_fp32out", "force_fp32", "must_keep_origin_dtype",
    "fp16", "origin", "mixed_float16", "mixed_bfloat16",
]  # fmt: skip

#: goldrun sets these flags of atc's itself. Each maps to the key that decides it.
_OWN_FLAGS = {
    **dict.fromkeys(("model", "framework", "output", "mode"), "app.model"),
    **dict.fromkeys(("precision_mode", "precision_mode_v2"), "app.precision_mode"),
    **dict.fromkeys(("input_shape", "dynamic_batch_size", "dynamic_image_size", "dynamic_dims"), "inputs and dims"),
    "soc_version": "app.soc_version",
    "fusion_switch_file": "app.fusion_switches",
    "out_nodes": "the model's own outputs",
}


def _soc(name: str) -> str:
    """Accepts a chip's name as atc takes it, or as `npu-smi info` shows it."""
    if not (match := re.fullmatch(r"(?i:ascend)?\s*(\w[\w-]*)", name.strip(), re.ASCII)):
        raise mistake(f"{name!r} is not a chip's name. Write Ascend and the Name that `npu-smi info` shows.")
    return f"Ascend{match[1].upper() if match[1].islower() else match[1]}" if match[1][0].isdigit() else name.strip()


def _atc_flags(flags: list[str], folder: Path) -> list[str]:
    """atc runs in a scratch folder, so a file that a flag names gets its whole path."""
    located = []
    for flag in flags:
        head, equals, value = flag.rpartition("=")
        name = flag.partition("=")[0].lstrip("-") if flag.startswith("-") else ""
        if name == "insert_op_conf":
            raise mistake("AIPP changes the model's inputs, so its goldens would not apply. Leave it out.")
        if key := _OWN_FLAGS.get(name):
            raise mistake(f"{flag.partition('=')[0]} follows from {key}. Leave it out.")
        path = folder / value
        located.append(f"{head}{equals}{path}" if len(value) < 200 and path.is_file() else flag)
    return located


class FusionSwitches(Section):
    """Passes of atc's by name, each `on` or `off`."""

    graph: dict[str, bool] = {}
    """Those that its switch file lists under `GraphFusion`."""
    ub: dict[str, bool] = {}
    """Those under `UBFusion`."""


class AscendAppConfig(AppConfig):
    """An ONNX model, converted by atc, and run by ais_bench or your own AscendCL application."""

    kind: Literal["ascend"]
    model: Source
    """The model: a path, `hf://owner/repo/path` or `{export: COMMAND}`."""
    soc_version: Annotated[str, AfterValidator(_soc)]
    """The chip, such as `Ascend310P3`."""
    precision_mode: Annotated[PrecisionMode, one_of(PrecisionMode, {"fp32": "force_fp32"})] = "force_fp16"
    """A value of atc's `--precision_mode` or `--precision_mode_v2`. It sets the default gate."""
    fusion: bool = True
    """False turns all fusion off, so that more operators are dumped."""
    fusion_switches: FusionSwitches = FusionSwitches()
    """Single passes."""
    atc_flags: Annotated[Words, located_by(_atc_flags)] = []
    """Further flags for atc."""
    msprof_flags: Words = []
    """Further flags for msprof, each as `--option=value`."""
    export_profile: Command = ["msprof", "--export=on", "--output={folder}"]
    """Runs on the host, for a profile that the device did not export."""
    set_env: LocalPath | None = None
    """The toolkit's `set_env.sh` on the host. The default is the one in its usual place."""
    device_set_env: str | None = None
    """The same on the device."""
    sources: LocalPath | None = None
    """Your own application's folder, with `src`, `out`, `data` and `model`. Without it, ais_bench runs the model."""
    build: Commands = []
    """A command, or a list of them, that builds it in a copy of that folder."""
    run: Command = ["./main"]
    """Runs it, in `out`."""
    om_name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] = "model"
    """It loads `../model/<om_name>.om`."""
    build_env: Environment = {}
    """Environment variables for its build."""
    depends_on: Annotated[list[LocalPath], ONE_OR_MORE] = []
    """Files and folders outside `sources` whose change makes a new build."""

    def chosen_model(self) -> ModelChoice:
        return ModelChoice("onnx", self.model)

    def refusal_of_gpu_inputs(self) -> str:
        return "an ascend app takes its inputs from the host."

    def settings_for_a_piece(self, precision: Precision) -> dict[str, Any]:
        # Its other flags, and its own application, belong to the whole model.
        kept = {"kind", "soc_version", "precision_mode", "fusion", "fusion_switches", "set_env", "device_set_env"}
        return self.model_dump(mode="json", include=kept, exclude_defaults=True)

    @model_validator(mode="after")
    def _is_run_one_way(self) -> Self:
        for key in ("build", "run", "build_env", "depends_on") if self.sources is None else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise mistake("is for your own application. Name its folder in `sources`.", key)
        if PurePosixPath(self.run[0]).parts[:1] in (("out",), ("..",)):
            raise mistake("runs in `out`. Name the program from there, as ./main.", "run")
        for flag in self.msprof_flags:
            if not re.match(r"--(?!(output|application|type|summary-format)=)[\w-]+=", flag):
                raise mistake(f"{flag} is not --option=value, or is one that goldrun sets.", "msprof_flags")
        return self
