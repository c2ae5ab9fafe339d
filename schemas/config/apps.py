"""The `app` section: what is built and run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from goldrun.schemas.config.fields import (
    ONE_OR_MORE,
    Command,
    Commands,
    Environment,
    LocalPath,
    ModelSource,
    PrecisionField,
    Program,
    Requirement,
    Seconds,
    Section,
    Source,
    Words,
    mistake,
    one_of,
)
from goldrun.schemas.config.formats import TensorFormat
from goldrun.schemas.config.inputs import InputConfig, prepared_like
from goldrun.schemas.config.plugins import MODEL_RUNTIMES, RUNTIMES, installed
from goldrun.schemas.dtypes import FINEST_FIRST, Precision
from goldrun.schemas.errors import suggest
from goldrun.schemas.quantisation import CalibrationMethod, RecipeName, Scheme

Optimization = Literal["all", "extended", "basic", "none"]
Target = Literal["c", "cuda"]

_RECIPE_SPELLINGS = {"weight": "weights", "weight-only": "weights", "weight_only": "weights"}
_METHOD_SPELLINGS = {"min-max": "minmax", "min_max": "minmax", "kl": "entropy"}
_BLOCK_SIZES: dict[Precision, int] = {"int4": 32, "int8": 128}

_CUDA_FLAG = re.compile(
    r"--?(fmad|gencode|generate-code|gpu-architecture|gpu-code|Xcompiler|Xptxas|use_fast_math|maxrregcount|ccbin"
    r"|rdc|lineinfo|ftz|prec-div|prec-sqrt|cudart|expt-\w+)\b|-(arch|code)=(sm_|compute_|native|all)"
)


@dataclass(frozen=True)
class ModelChoice:
    """The model that an app's runtime is given, and the precision that it is lowered to."""

    kind: str
    source: Source
    precision: Precision | None = None
    keep_float: tuple[str, ...] = ()
    trust_remote_code: bool = False
    scheme: Scheme = field(default_factory=Scheme)


def _runtime(name: str) -> str:
    known, typed = [*MODEL_RUNTIMES, *installed(RUNTIMES)], name.strip().lower()
    if (found := {"ort": "onnxruntime", "ov": "openvino"}.get(typed, typed)) not in known:
        raise mistake(f"{name!r} is not a valid choice. {suggest(name, known)}")
    return found


class CommandsConfig(Section):
    """Any toolchain, in two commands. In both, `{python}` or a leading `python` is the environment's Python."""

    convert: Command
    """Runs on the host. It reads the ONNX file `{model}` and fills the folder `{output}`. It may also take
    `{precision}`, and `{inputs}` to calibrate on."""
    run: Command
    """Runs on the device, in that folder. It writes the model's k-th output to `$GOLDRUN_OUTPUTS/<k>.npy`."""
    depends_on: Annotated[list[LocalPath], ONE_OR_MORE] = []
    """Files and folders whose change makes a new build, besides those that the commands name."""
    cwd: LocalPath = Field(default=Path(), validate_default=True)
    """Where `convert` runs. The default is the config's folder."""
    precisions: Annotated[list[PrecisionField], ONE_OR_MORE, Field(min_length=1)] = list(FINEST_FIRST)
    """The precisions that the toolchain has. The default is all."""
    channels_last: bool | None = None
    """Whether tensors come back with axis 1 moved last. By default, their shapes and values tell."""


#: A runtime is a name, or the user's own commands.
RuntimeField = Annotated[
    Annotated[str, AfterValidator(_runtime), Field(examples=list(MODEL_RUNTIMES)), Tag("<name>")]
    | Annotated[CommandsConfig, Tag("<commands>")],
    Discriminator(lambda value: "<commands>" if isinstance(value, dict | CommandsConfig) else "<name>"),
]


class RunnerToolchain(Section):
    """The compiler for the C runner."""

    cc: Program | None = None
    """A C compiler for the device, such as `aarch64-linux-gnu-gcc`. The default is `cc`, or for a phone the NDK's."""
    flags: Words = []
    """For that compiler, such as `--sysroot=/opt/sdk/sysroot`."""


class AppConfig(Section):
    """What every kind of app has. Other code asks its methods, and never tests its kind."""

    kind: str
    build_timeout_s: Seconds = 3600
    """Time limit for the build."""

    def runtime_kind(self) -> str:
        return self.kind

    def chosen_model(self) -> ModelChoice | None:
        return None

    def calibration_inputs(self, judged: Mapping[str, InputConfig]) -> dict[str, InputConfig]:
        """Returns the inputs that it calibrates on in place of the `judged` ones, with the preprocessing of those."""
        return {}

    def gives_goldens(self) -> bool:
        """Tells whether it names a model that can be its own reference."""
        return hasattr(self, "model")

    def required_outputs(self) -> list[str]:
        """Returns the outputs that the config lists, which then replace those of the model."""
        return []

    def refusal_of_gpu_inputs(self) -> str | None:
        """Says why no input can be on the GPU, if that is so."""
        return None

    def settings_for_a_piece(self, precision: Precision) -> dict[str, Any] | None:
        """Returns the section that runs a small ONNX model as this app runs its own, if it can."""
        return None


class ModelAppConfig(AppConfig):
    """A model on any runtime."""

    model: Source
    """The model: a path, `hf://owner/repo/path` or `{export: COMMAND}`."""
    precision: PrecisionField | None = None
    """`fp32`, `fp16`, `bf16`, `int8` or `int4`. The default is the model's own."""
    keep_float: Annotated[list[str], ONE_OR_MORE] = []
    """Operators or PyTorch modules, by name or pattern, that stay in float32 at a lower precision."""
    activation_bits: Literal[8, 16] = 8
    """The width of a static build's activations: 8 or 16."""
    recipe: Annotated[RecipeName, one_of(RecipeName, _RECIPE_SPELLINGS)] | None = None
    """How to quantise: `static` (the default for int8), `dynamic`, or `weights`, which is the only one for int4."""
    calibration: dict[str, InputConfig] = {}
    """Samples for a static build's ranges, as in `inputs`, whose preprocessing they get. The default is those."""
    calibration_method: Annotated[CalibrationMethod, one_of(CalibrationMethod, _METHOD_SPELLINGS)] = "minmax"
    """How a static build's ranges are chosen: `minmax`, `percentile` or `entropy`."""
    calibration_percentile: Annotated[float, Field(gt=50, le=100)] = 99.999
    """With `percentile`, each range holds so many percent of its tensor's values."""
    block_size: Literal[16, 32, 64, 128, 256] | None = None
    """How many weights share a scale in the recipe `weights`. The default is 32 for int4, and 128 for int8."""
    runtime: RuntimeField = "onnxruntime"
    """`onnxruntime`, `openvino`, `qnn`, `ncnn`, `litert`, `executorch`, a plugin's, or `{convert: ..., run: ...}`."""
    packages: Annotated[list[Requirement], ONE_OR_MORE] = []
    """What pip is to install into an environment of the runtime's own, such as `[onnxruntime==1.22.0]`."""
    provider: Annotated[str, AfterValidator(str.strip), Field(min_length=1)] = "cpu"
    """The execution provider, such as `cuda` or `CUDAExecutionProvider`; for OpenVINO, the device, such as `GPU`."""
    provider_options: dict[str, str | bool] = {}
    """Passed to the provider."""
    optimization: Annotated[Optimization, one_of(Optimization, {"false": "none", "off": "none"})] = "all"
    """ONNX Runtime's graph optimisation: `all`, `extended`, `basic` or `none`."""
    sdk: LocalPath | None = None
    """The runtime's C release, for devices without Python: a folder with `include/` and `lib/`, or an `.aar`."""
    toolchain: RunnerToolchain = RunnerToolchain()
    """How the C runner is compiled against that."""

    def runtime_kind(self) -> str:
        return self.runtime if isinstance(self.runtime, str) else "commands"

    @model_validator(mode="after")
    def _recipe_suits_the_precision(self) -> Self:
        if self.precision == "int4" and self.recipe not in (None, "weights"):
            raise mistake("int4 quantises only the weights. Leave this out, or set precision: int8.", "recipe")
        return self

    def calibration_inputs(self, judged: Mapping[str, InputConfig]) -> dict[str, InputConfig]:
        return {name: prepared_like(judged.get(name), own) for name, own in self.calibration.items()}

    def _scheme(self) -> Scheme:
        if self.precision not in _BLOCK_SIZES:
            return Scheme()
        if self.precision == "int4" or self.recipe == "weights":
            return Scheme("weights", block_size=self.block_size or _BLOCK_SIZES[self.precision])
        if self.recipe == "dynamic":
            return Scheme("dynamic")
        percentile = self.calibration_percentile if self.calibration_method == "percentile" else None
        return Scheme("static", self.activation_bits, self.calibration_method, percentile)

    def chosen_model(self) -> ModelChoice:
        return ModelChoice(self.kind, self.model, self.precision, tuple(self.keep_float), scheme=self._scheme())

    def refusal_of_gpu_inputs(self) -> str:
        return f"{'an' if self.kind[0] in 'aeiou' else 'a'} {self.kind} app takes its inputs from the host."

    def settings_for_a_piece(self, precision: Precision) -> dict[str, Any]:
        kept = {"runtime", "provider", "provider_options", "optimization", "packages", "activation_bits"}
        kept |= {"recipe", "calibration_method", "calibration_percentile", "block_size", "sdk", "toolchain"}
        own = self.model_dump(mode="json", include=kept, exclude_defaults=True)
        return {"kind": "onnx", **own, "precision": precision}


class OnnxAppConfig(ModelAppConfig):
    """An ONNX model on a runtime."""

    kind: Literal["onnx"]


def _is_onnx(source: object) -> bool:
    return isinstance(source, str) and source.lower().endswith(".onnx")


def _pytorch_source(source: Any) -> Any:
    if _is_onnx(source):
        raise mistake(
            "is an ONNX file. Make that an `onnx` app's model, and give its source to `golden: {kind: torch}`."
        )
    return source


TorchSource = Annotated[ModelSource, AfterValidator(_pytorch_source)]


class TorchAppConfig(ModelAppConfig):
    """A PyTorch model, which goldrun exports for the runtime."""

    kind: Literal["torch"]
    model: TorchSource
    """A `module:function` that returns it, a `.pt2` file, or a Transformers model's `hf://owner/repo` or folder."""
    trust_remote_code: bool = False
    """A Transformers model may run the code in its own repository."""

    def chosen_model(self) -> ModelChoice:
        """A validation's baseline takes the model's place, and may be an earlier export."""
        kind = "onnx" if _is_onnx(self.model) else self.kind
        return replace(super().chosen_model(), kind=kind, trust_remote_code=self.trust_remote_code)


class TfliteAppConfig(AppConfig):
    """A LiteRT file that was made elsewhere. It cannot give goldens, so the config needs a `golden`."""

    kind: Literal["tflite"]
    model: Source
    """The `.tflite` file: a path, `hf://owner/repo/path` or `{export: COMMAND}`."""
    precision: PrecisionField | None = None
    """The default is the file's own. `fp16` makes XNNPACK compute a float file in float16."""
    channels_last: bool | None = None
    """Whether the file has axis 1 of its inputs and outputs last. By default, their shapes tell."""
    packages: Annotated[list[Requirement], ONE_OR_MORE] = []
    """What pip is to install into an environment of the runtime's own, such as `[ai-edge-litert==2.3.0]`."""
    provider: Annotated[str, AfterValidator(str.strip), Field(min_length=1)] = "cpu"
    """`cpu`, or in the C runner `gpu` or `npu`."""
    provider_options: dict[str, str | bool] = {}
    """With `cpu_fallback: true`, the CPU takes the operators that the provider does not."""
    sdk: LocalPath | None = None
    """The runtime's C release, for devices without Python: a folder with `include/` and `lib/`, or an `.aar`."""
    toolchain: RunnerToolchain = RunnerToolchain()
    """How the C runner is compiled against that."""

    def gives_goldens(self) -> bool:
        return False

    def refusal_of_gpu_inputs(self) -> str:
        return "a tflite app takes its inputs from the host."


class CudaOptions(Section):
    """For `target: cuda` only."""

    arch: str | None = None
    """The GPU's architecture, such as `sm_87`. The default is the compiler's."""
    flags: Words = []
    """For the CUDA compiler."""


class ProgramAppConfig(AppConfig):
    sources: Annotated[list[LocalPath], ONE_OR_MORE] = []
    """Files, and folders whose contents, are copied into the build folder."""
    target: Annotated[Target, one_of(Target, {"cpu": "c", "c++": "c", "gpu": "cuda"})] | None = None
    """`c` or `cuda`. It alone selects the compiler."""
    cuda: CudaOptions = CudaOptions()
    """Options of the CUDA target."""
    fma: bool | None = None
    """Whether the compiler may fuse a multiply and an add. The default is its own choice."""
    precision: PrecisionField = "fp32"
    """What the app computes in, which sets the default gate."""
    outputs: Annotated[list[str], ONE_OR_MORE] = []
    """The outputs that the app must write. The default is every golden that is not an intermediate tensor's."""
    tensors: dict[str, TensorFormat] = {}
    """How to read the app's files that do not describe themselves, by tensor name or pattern."""
    names: dict[str, str] = {}
    """For each of the app's own names that differs, the tensor's name among the goldens."""

    def required_outputs(self) -> list[str]:
        return self.outputs

    def refusal_of_gpu_inputs(self) -> str | None:
        advice = "is on the GPU, but the target is c. Set app.target: cuda, or keep the input on the host."
        return advice if self.target == "c" else None

    @model_validator(mode="after")
    def _has_no_stray_cuda_options(self) -> Self:
        if self.cuda != CudaOptions() and self.target != "cuda":
            raise mistake(f"is CUDA-only, but the target is {self.target or 'not set'}. Set target: cuda.", "cuda")
        return self


class Toolchain(Section):
    """The compilers. A `build` command finds them in `CC`, `CXX` and `CUDACXX`."""

    cc: Program | None = None
    """The C compiler, such as `aarch64-linux-gnu-gcc`. The default is `cc`, or for a phone the NDK's."""
    cxx: Program | None = None
    """The C++ compiler, which is also CUDA's host compiler. The default is `c++`."""
    nvcc: Program | None = None
    """The CUDA compiler. The default is `nvcc`."""


class NativeAppConfig(ProgramAppConfig):
    """Your own program: prebuilt, built by a command, or compiled for a target."""

    kind: Literal["native"]
    executable: LocalPath | None = None
    """A prebuilt program."""
    build: Commands = []
    """A command, or a list of them, that runs in the build folder."""
    run: Command | None = None
    """Runs in the build folder on the device. The default is the `executable`, or the `./main` of a `target`."""
    flags: Words = ["-O2"]
    """For the target's compiler."""
    libraries: Words = ["m"]
    """What a target links, without `-l`."""
    toolchain: Toolchain = Toolchain()
    """The compilers."""
    build_env: Environment = {}
    """Environment variables for the build."""
    depends_on: Annotated[list[LocalPath], ONE_OR_MORE] = []
    """Files and folders outside `sources` whose change makes a new build."""
    input_format: Annotated[Literal["both", "npy", "bin"], one_of(Literal["both", "npy", "bin"])] = "both"
    """Which files the app finds in `$GOLDRUN_INPUTS`: `npy`, `bin` or `both`."""

    @model_validator(mode="after")
    def _is_built_one_way(self) -> Self:
        ways = [key for key in ("executable", "build", "target") if getattr(self, key)]
        if len(ways) > 1:
            raise mistake(f"{' and '.join(ways)} exclude each other. Keep one.", ways[-1])
        if not self.sources and not self.executable:
            raise mistake("is required, unless the app is one prebuilt `executable`.", "sources")
        if not (self.run or self.executable or self.target):
            raise mistake("is required. Add the command that runs the app, such as [./main].", "run")
        for key in ("fma", "flags", "libraries"):
            if not self.target and getattr(self, key) != type(self).model_fields[key].default:
                raise mistake("applies to a `target` only. A `build` command takes `build_env`.", key)
        for name in self.build_env.keys() & {"CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS"} if self.target else ():
            raise mistake("is not read by a `target`. Use `toolchain` and `flags`.", "build_env", name)
        if self.target == "c":
            if flag := next(filter(_CUDA_FLAG.match, self.flags), None):
                raise mistake(f"{flag} is CUDA-only, but the target is c. Remove it, or set target: cuda.", "flags")
            if self.toolchain.nvcc:
                raise mistake("is CUDA-only, but the target is c. Set target: cuda.", "toolchain", "nvcc")
        return self


class MatlabAppConfig(ProgramAppConfig):
    """A MATLAB function, made into a MEX function by MATLAB Coder or GPU Coder."""

    kind: Literal["matlab"]
    function: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]
    """The entry point. Its arguments are the inputs and its results the outputs, by name."""
    target: Annotated[Target, one_of(Target, {"cpu": "c", "gpu": "cuda"})] = "c"
    """`c` for MATLAB Coder, `cuda` for GPU Coder."""
    matlab: str = "matlab"
    """The MATLAB program, on the host and on the device."""

    @model_validator(mode="after")
    def _suits_the_coder(self) -> Self:
        if not self.sources:
            raise mistake("is required. Name the function's file or folder.", "sources")
        if self.fma is not None and self.target == "c":
            raise mistake("is CUDA-only in a MATLAB app, but the target is c. Set target: cuda.", "fma")
        return self
