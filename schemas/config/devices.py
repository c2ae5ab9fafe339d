"""The `devices` section: where the app runs."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_serializer,
    model_validator,
)

from goldrun.schemas.config.fields import (
    BY_KIND,
    ONE_OR_MORE,
    Command,
    Environment,
    LocalPath,
    NonNegative,
    PrecisionField,
    Program,
    Seconds,
    Section,
    mistake,
    one_of,
)
from goldrun.schemas.config.plugins import AS_ITSELF, DEVICES, open_to
from goldrun.schemas.dtypes import Precision

ADC_PORT, ADC_WORKSPACE = 22118, "HIAI_PROJECTS/workspace_mind_studio"
#: Android numbers them in this order, from 0.
ThermalStatus = Literal["none", "light", "moderate", "severe", "critical", "emergency", "shutdown"]
THERMAL_STATUSES: tuple[ThermalStatus, ...] = get_args(ThermalStatus)


def _cores(value: object) -> object:
    """Accepts a list of cores, or text as `taskset` writes them: 0-3,6."""
    if not isinstance(value, str):
        return value
    spans = [re.fullmatch(r"\s*(\d{1,4})(?:\s*-\s*(\d{1,4}))?\s*", part) for part in value.split(",")]
    cores = [core for span in spans if span for core in range(int(span[1]), int(span[2] or span[1]) + 1)]
    if not all(spans) or not cores:
        raise mistake(f"{value!r} is not a list of cores. Write [0, 1], 0-3,6 or big.")
    return cores


_CoreList = Annotated[list[Annotated[int, Field(ge=0, lt=4096)]], ONE_OR_MORE, BeforeValidator(_cores)]


def _big_or_listed(value: object, _: ValidatorFunctionWrapHandler) -> object:
    """A plain union would report a mistake once for each of its members."""
    is_big = isinstance(value, str) and value.strip().lower() == "big"
    return "big" if is_big else TypeAdapter(_CoreList).validate_python(value)


def _ssh_word(word: str) -> str:
    if not re.fullmatch(r"[\w.@:%,\[\]+][\w.@:%,\[\]+-]*", word):
        raise mistake(f"{word!r} is not a name that ssh takes.")
    return word


_SshWord = Annotated[str, AfterValidator(_ssh_word)]
_ShellLines = Annotated[list[str], ONE_OR_MORE]


def _for_every_precision(peak: object) -> object:
    return peak if isinstance(peak, dict) else dict.fromkeys(get_args(Precision), peak)


class PeaksConfig(Section):
    """The most that the device can do. What is left out is calibrated."""

    gflops: Annotated[dict[PrecisionField, PositiveFloat], BeforeValidator(_for_every_precision)] = {}
    """10^9 operations a second: one number, or one for each precision as in `{fp16: 8000, int8: 16000}`."""
    bandwidth_gb_s: PositiveFloat | None = None
    """10^9 bytes a second, to and from main memory."""


class DeviceConfig(Section):
    """What every kind of device has."""

    is_without_python_by_default: ClassVar[bool] = False

    kind: str
    python: str | None = None
    """The device's Python. The default is `python3`, or on `local` the one that runs goldrun. With `null` and an
    `app.sdk`, and by default on a phone, models run in the C runner."""
    threads: PositiveInt | None = None
    """Threads for the runtime, and `OMP_NUM_THREADS`. The default is the runtime's own."""
    affinity: Annotated[_CoreList | Literal["big"], WrapValidator(_big_or_listed)] = []
    """The cores that the app may use, such as `[4, 5]`, `0-3`, or `big` for all but the slowest kind. Needs
    `taskset`."""
    env: Environment = {}
    """Environment variables for the app."""
    launcher: Command | None = None
    """Goes before a `native` app's command or the C runner, such as `[qemu-aarch64]`."""
    emulated: bool | None = None
    """Marks timings as emulated. The default is true for a `qemu-*` launcher."""
    peaks: PeaksConfig = PeaksConfig()
    """The most that the device can do."""
    npu: NonNegativeInt = 0
    """The id of the Ascend chip that an `ascend` app runs on."""
    papi_library: str | None = None
    """The path of `libpapi.so` on the device, if the loader does not find it."""
    setup: _ShellLines = []
    """Shell lines that run on the device before each case."""
    teardown: _ShellLines = []
    """The same after it, however it ended."""
    recover: _ShellLines = []
    """Shell lines that run on the host when the device stays unreachable or an execution hangs."""
    cwd: LocalPath = Field(default=".", validate_default=True)
    """Where the device's commands on the host run. The default is the config's folder."""
    cool_down_s: Annotated[NonNegative, Field(le=86_400)] = 0
    """A pause before each timed execution."""
    cool_down_c: float | None = None
    """Then wait, for at most `wait_s`, until the hottest sensor is at most this warm."""
    cool_down_status: Annotated[ThermalStatus, one_of(ThermalStatus)] | None = None
    """The same, until Android's thermal status is no worse than this, such as `none` or `light`."""
    sysfs: str = "/sys"
    """Where the device's temperatures and clocks are read."""
    retries: Annotated[int, Field(ge=0, le=20)] = 3
    """Further tries after a lost link."""
    backoff_s: NonNegative = 1
    """The pause before the first of them. It doubles each time, up to a minute."""
    wait_s: Seconds = 3600
    """How long to wait while another run has the device, or for a worker to take its case."""
    lock: str | None = None
    """A name for the hardware, where hosts reach it by different addresses or other hardware by the same."""
    set: dict[str, Any] = {}
    """Other keys of the config for this device alone, such as `{profile.runs: 10}`."""

    @property
    def lacks_python(self) -> bool:
        return self.python is None and (self.is_without_python_by_default or "python" in self.model_fields_set)

    @model_serializer(mode="wrap")
    def _with_python_as_given(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """`python: null` means something else than leaving the key out."""
        fields = {key: value for key, value in handler(self).items() if key != "python"}
        return fields | {"python": self.python} if "python" in self.model_fields_set else fields

    def is_emulated(self, *, uses_launcher: bool) -> bool:
        by_launcher = any(PurePosixPath(word).name.startswith("qemu-") for word in self.launcher or ())
        return by_launcher and uses_launcher if self.emulated is None else self.emulated


class LocalDeviceConfig(DeviceConfig):
    """The machine that runs goldrun."""

    kind: Literal["local"]


class RemoteDeviceConfig(DeviceConfig):
    workdir: Annotated[str, Field(min_length=1)] = "~/.goldrun-device"
    """goldrun's folder on the device. It must allow programs to run."""
    keep_days: PositiveInt = 7
    """Uploads that were not used for this long are deleted from it."""
    transfer_timeout_s: Seconds = 3600
    """Time limit for one push or pull."""


class SshLinkConfig(RemoteDeviceConfig):
    host: _SshWord
    """A host name, or an alias from your ssh config."""
    user: _SshWord | None = None
    """This and the next four default to your ssh config."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The server's port."""
    identity_file: LocalPath | None = None
    """A private key."""
    known_hosts: LocalPath | None = None
    """The file that holds the host's key."""
    jump: _SshWord | None = None
    """A jump host, as for `ssh -J`."""
    ssh_config: LocalPath | None = None
    """A file to use in place of `~/.ssh/config`."""
    connect_timeout_s: PositiveInt = 10
    """Time limit for connecting."""


class SshDeviceConfig(SshLinkConfig):
    """A machine that the system's OpenSSH client reaches."""

    kind: Literal["ssh"]


class AdcDeviceConfig(SshLinkConfig):
    """An older Ascend installation: `ssh`, except that its daemon starts the profiler."""

    kind: Literal["adc"]
    workdir: str = f"~/{ADC_WORKSPACE}"
    """The daemon's workspace, as SSH reaches it."""
    adc: Program = "adc"
    """The program, on the host."""
    adc_host: _SshWord | None = None
    """The daemon's address. The default is where ssh connects."""
    adc_port: Annotated[int, Field(ge=1, le=65535)] = ADC_PORT
    """The daemon's port."""
    profiling_options: Annotated[str, Field(min_length=1)] = "task_trace"
    """What the profiler collects."""

    @model_validator(mode="after")
    def _suits_the_daemon(self) -> Self:
        if self.port == ADC_PORT:
            raise mistake("is SSH's, which moves the files. The daemon's is adc_port.", "port")
        if not self.workdir.rstrip("/").endswith(f"/{ADC_WORKSPACE}"):
            raise mistake(f"must end in /{ADC_WORKSPACE}, where the daemon looks for apps.", "workdir")
        return self


class AdbDeviceConfig(RemoteDeviceConfig):
    """An Android phone or board that adb reaches."""

    is_without_python_by_default: ClassVar[bool] = True

    kind: Literal["adb"]
    serial: Annotated[str, Field(pattern=r"^[^-\s]")] | None = None
    """As `adb devices` lists it, or `HOST:PORT`. The default is `ANDROID_SERIAL`, or else the only phone."""
    adb: Program = "adb"
    """The program, on the host."""
    workdir: Annotated[str, Field(min_length=1)] = "/data/local/tmp/goldrun"
    """goldrun's folder on the phone. It must allow programs to run, which `/sdcard` does not."""


class CommandDeviceConfig(RemoteDeviceConfig):
    """A machine that your own commands reach. They run on the host."""

    kind: Literal["command"]
    run: Command
    """Runs `{command}`, which is one line for the device's shell."""
    push: Command
    """Copies the file `{local}` to `{remote}`."""
    pull: Command
    """Copies the file `{remote}` to `{local}`."""

    @model_validator(mode="after")
    def _has_placeholders(self) -> Self:
        for key in ("run", "push", "pull"):
            for placeholder in ["{command}"] if key == "run" else ["{local}", "{remote}"]:
                if not any(placeholder in word for word in getattr(self, key)):
                    raise mistake(f'needs "{placeholder}" among its arguments.', key)
        return self


_BuiltIn = LocalDeviceConfig | SshDeviceConfig | AdbDeviceConfig | CommandDeviceConfig | AdcDeviceConfig
AnyDevice = Annotated[_BuiltIn, Field(discriminator="kind"), open_to([DEVICES], _BuiltIn), BY_KIND, AS_ITSELF]
