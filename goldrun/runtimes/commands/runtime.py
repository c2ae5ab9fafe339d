"""Converts with the user's `convert` command, and drives their `run` command as a native app is driven."""

import os
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from goldrun.models.recipe import recipe_of
from goldrun.runner.host import runner_files
from goldrun.runtimes.checkup import Checkup
from goldrun.runtimes.converting import Conversion, ConvertingRuntime
from goldrun.runtimes.environments import Environment, Toolchain
from goldrun.runtimes.native.report import read_regions, read_timing
from goldrun.runtimes.native.runtime import driver_script
from goldrun.runtimes.program_files import named_inputs, size_variables, sizes_of
from goldrun.schemas.config.apps import CommandsConfig, ModelAppConfig
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.errors import ConfigError, DeviceError, first_few
from goldrun.schemas.executions import Capabilities, Exported
from goldrun.schemas.interfaces import CommandResult, Model, Site
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Batch, Build, InputSet, RawDumps, Timing
from goldrun.schemas.telemetry import ALL_SILENT
from goldrun.schemas.tensors import RawTensor
from goldrun.store.cache import Cache
from goldrun.store.sources import command_dependencies, require_path
from goldrun.system.process import run_process

HELPER = Path(__file__).with_name("goldrun_app.py")
_KEY = ("app", "runtime")
_WHOLE_PROCESS = (
    "`run` does not time itself with goldrun_app.iterations or goldrun.h, so each latency is a whole process's, "
    "with its start-up and files."
)
#: These mean nothing to a user's own commands.
_UNUSED_KEYS = ("provider", "provider_options", "optimization", "keep_float")


def _filled(command: Sequence[str], values: dict[str, object]) -> list[str]:
    """Fills in the placeholders. A command that starts with plain `python` gets the one that `{python}` names."""
    words = ["{python}" if command[0] == "python" else command[0], *command[1:]]
    for name, value in values.items():
        words = [word.replace(f"{{{name}}}", str(value)) for word in words]
    return words


class CommandsRuntime(ConvertingRuntime):
    def __init__(self, config: Config, cache: Cache, model: Model | None) -> None:
        assert isinstance(config.app, ModelAppConfig) and isinstance(config.app.runtime, CommandsConfig) and model  # noqa: PT018
        self._config, self._app, self._commands = config, config.app, config.app.runtime
        self._environment = Environment(Toolchain(), self._app.packages, self._app.build_timeout_s)
        super().__init__(cache, model, channels_last=self._commands.channels_last)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            forms=dict.fromkeys(self._commands.precisions, "fp32"),
            operator_times=True,
            accelerator="what `run` uses",
            uses_launcher=True,
        )

    def describe(self) -> None:
        commands = self._commands
        for name in ("{model}", "{output}"):
            if not any(name in word for word in commands.convert):
                raise ConfigError(f'needs "{name}" among its arguments.', key=(*_KEY, "convert"))
        for key in _UNUSED_KEYS:
            if getattr(self._app, key) != type(self._app).model_fields[key].default:
                raise ConfigError("does not reach your commands. Give them an argument instead.", key=("app", key))
        require_path(commands.cwd, (*_KEY, "cwd"))
        for word in commands.convert[:2]:
            if word.endswith((".py", ".sh")) and not shutil.which(word):
                require_path(commands.cwd / word, (*_KEY, "convert"))
        _ = self._dependencies

    @cached_property
    def _dependencies(self) -> dict[str, str]:
        commands = self._commands
        return command_dependencies([*commands.convert, *commands.run], commands.cwd, commands.depends_on, _KEY)

    @property
    def converter_title(self) -> str:
        return f"`{' '.join(self._commands.convert)}`"

    def converter_identity(self, inputs: InputSet) -> object:
        """goldrun cannot know which package converts, so a change of any makes a new build."""
        commands, program = self._commands, shutil.which(self._commands.convert[0])
        stat = Path(program).stat() if program else None
        calibrates = any("{inputs}" in word for word in commands.convert)
        return (
            [commands.convert, commands.run, str(commands.cwd), self._dependencies],
            [stat and (stat.st_size, stat.st_mtime_ns), dict(self._environment.versions)],
            inputs.digest if calibrates else None,
        )

    def convert(self, conversion: Conversion) -> CommandResult:
        commands, python = self._commands, self._environment.host_python
        values: dict[str, object] = {"model": conversion.model, "output": conversion.output, "python": python}
        values["precision"] = conversion.exported.build.precision
        if any("{inputs}" in word for word in commands.convert):
            values["inputs"] = named_inputs(conversion.inputs, self.cache)
        variables = dict(ALL_SILENT)
        if self._app.packages:
            variables |= {"PATH": os.pathsep.join([str(Path(python).parent), *os.get_exec_path()]), "PYTHONPATH": ""}
        command, timeout_s = _filled(commands.convert, values), self._app.build_timeout_s
        result = run_process(command, cwd=commands.cwd, env=variables, timeout_s=timeout_s)
        if not result.exit_code and any(conversion.output.iterdir()):
            self._add_files_of_run(conversion.output)
        return result

    def _add_files_of_run(self, build: Path) -> None:
        """Copies the files that `run` names from the config's folder, unless `convert` has written them."""
        for word in self._commands.run:
            is_inside = word in self._dependencies and not Path(word).is_absolute() and ".." not in Path(word).parts
            if is_inside and (self._commands.cwd / word).is_file() and not (build / word).exists():
                (build / word).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self._commands.cwd / word, build / word)

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        return replace(super().build(model, inputs), inputs_folder=named_inputs(inputs, self.cache))

    def staged(self, inputs: InputSet, cache: Path) -> Path:
        return named_inputs(inputs, Cache(cache))

    def _run(self, site: Site, build: Build, inputs: InputSet, mode: str, samples: int, **settings: int) -> Path:
        variables = size_variables(sizes_of(self._config, inputs))
        variables |= {f"GOLDRUN_{name.upper()}": str(value) for name, value in settings.items()}
        variables["GOLDRUN_INPUT_NAMES"] = "\n".join(spec.name for spec in self.model.describe().inputs)
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        exports += 'export PYTHONPATH="$PWD/helper${PYTHONPATH:+:$PYTHONPATH}" PYTHONDONTWRITEBYTECODE=1\n'
        files = {"driver.sh": driver_script(exports), f"helper/{HELPER.name}": HELPER.read_bytes()}
        files |= runner_files({}, ()) if self._app.packages else {}
        values: dict[str, object] = {"python": self._environment.python(site.python), "precision": build.precision}
        driver = ["sh", "driver.sh", mode, str(site.build_folder), str(site.inputs_folder), str(samples)]
        command = [*driver, *site.launcher, *_filled(self._commands.run, values)]
        return site.execute(
            mode,
            lambda _: self._environment.enclosing(command, site.python),
            files=files,
            timed=mode != "dump",
        )

    def _outputs(self, folder: Path, build: Build, samples: Iterable[int], tensors: Sequence[str] = ()) -> RawDumps:
        recipe, found = recipe_of(build), list[RawTensor]()
        expected = [f"{index}.npy" for index in range(len(recipe.outputs))]
        for sample in samples:
            own = folder / "outputs" / str(sample)
            written = sorted(path.name for path in own.glob("*.npy"))
            if {name for name in written if name[:-4].isdigit()} != set(expected):
                raise DeviceError(
                    f"`run` wrote {first_few(written, 4) or 'no .npy file'} for sample {sample}, but the model that "
                    f"was converted has {len(expected)} output{'s' * (len(expected) > 1)}. Write the k-th, "
                    "counting from 0, to $GOLDRUN_OUTPUTS/<k>.npy. A tapped model has more than yours."
                )
            found += [RawTensor(name, sample, own / file) for name, file in zip(recipe.outputs, expected, strict=True)]
        return recipe.as_source(RawDumps(tuple(found)), tensors)

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        folder = self._run(site, build, inputs, "timing", inputs.samples, iterations=profile.warmup + profile.runs)
        timing = read_timing(folder, profile.warmup, {"runtime": "commands", "program": " ".join(self._commands.run)})
        if timing.whole_process:
            timing = replace(timing, notes=(_WHOLE_PROCESS, *timing.notes[1:]))
        return timing, self._outputs(folder, build, range(inputs.samples))

    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None:
        if not profile.operator_runs:
            return None
        settings = {"iterations": profile.warmup + profile.operator_runs, "warmup": profile.warmup, "regions": 1}
        return read_regions(self._run(site, build, inputs, "operators", 1, **settings), profile.warmup)

    def dump(self, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps:
        folder = self._run(site, build, inputs, "dump", max(batch.samples) + 1, first_sample=min(batch.samples))
        return self._outputs(folder, build, batch.samples, batch.tensors or ())

    def checkup(self) -> Checkup:
        """The commands may be written for one model, so that model is tried, and no tiny one."""
        return Checkup("your commands", self._app.model_dump_json(exclude={"precision"}))
