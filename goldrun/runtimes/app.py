"""A case's app is its model on its runtime. It gives every runtime dumps and paired timings, whatever that offers."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from goldrun.data.calibration import overlap_in_words
from goldrun.models.modules import matches_nothing, modules_of, results_of
from goldrun.models.recipe import RECIPE_FILE, recipe_of, with_absorbed_activations
from goldrun.runtimes.base import OWN_FOLDER
from goldrun.schemas.config.apps import AppConfig, ModelChoice
from goldrun.schemas.config.root import ProfileConfig
from goldrun.schemas.errors import ConfigError, DeviceError
from goldrun.schemas.executions import Dump, Execution, Exported, Form, Profile, Round, Time, Turns
from goldrun.schemas.interfaces import (
    AlternatingRuntime,
    DescribingRuntime,
    Model,
    Runtime,
    Site,
    StagingRuntime,
    TappingRuntime,
)
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.quantisation import Scheme
from goldrun.schemas.records import Batch, Build, InputSet, ModelFacts, RawDumps, Timing
from goldrun.schemas.tensors import RawTensor
from goldrun.store.cache import Cache
from goldrun.system.walking import files_below

#: Each execution of a round times so many inferences, where the runtime cannot alternate by itself.
_RUNS_IN_A_TURN = 10
_WIDE_IN_FLOAT = (
    "16-bit activations were emulated: the runtime rounds them and computes in float32, so the latency does not "
    "predict that of hardware which has them."
)


def _named(execution: Execution, build: Build, tensors: tuple[str, ...] = ()) -> RawDumps:
    """Gives outputs that came back by position the names of the source's tensors."""
    if not execution.outputs:
        return execution.tensors
    recipe = recipe_of(build)
    for sample, files in execution.outputs.items():
        if len(files) != len(recipe.outputs):
            raise DeviceError(f"The runtime gave {len(files)} outputs for sample {sample}, not {len(recipe.outputs)}.")
    found = (
        RawTensor(name, sample, path)
        for sample, files in execution.outputs.items()
        for name, path in zip(recipe.outputs, files, strict=True)
    )
    return recipe.as_source(RawDumps(tuple(found)), tensors)


class CaseApp:
    def __init__(self, config: AppConfig, runtime: Runtime, model: Model | None, reference: Model | None) -> None:
        self.runtime, self.capabilities = runtime, runtime.capabilities
        self._config, self._choice, self._model, self._reference = config, config.chosen_model(), model, reference
        #: The device has failed on these taps, for these reasons. The case's later builds leave them out.
        self.failing_taps: dict[str, str] = {}
        #: It lays out the samples to calibrate on, and gives None where those are the judged ones.
        self.calibration: Callable[[], InputSet | None] = lambda: None

    def describe(self) -> ModelFacts | None:
        """Returns the facts of the app's own model. Raises ConfigError for settings that cannot work with it."""
        facts = self._model.describe() if self._model else None
        if facts and self._choice:
            self._check_precision(self._choice, facts)
        return (self.runtime.describe() if isinstance(self.runtime, DescribingRuntime) else None) or facts

    def _check_precision(self, choice: ModelChoice, facts: ModelFacts) -> None:
        if facts.precision == "int8" and choice.precision in ("fp16", "bf16"):
            problem = f"{facts.path.name} is already quantised. Use int8, or start from the float model."
            raise ConfigError(problem, key=("app", "precision"))
        if (precision := choice.precision or facts.precision) not in self.capabilities.forms:
            offered = ", ".join(self.capabilities.forms)
            raise ConfigError(f"the runtime has no {precision}. Use one of: {offered}.", key=("app", "precision"))
        quantises_activations = precision == "int8" and choice.scheme.recipe == "static"
        bits = getattr(self._config, "activation_bits", 8)
        if quantises_activations and bits not in self.capabilities.activation_bits:
            raise ConfigError("the runtime has only 8-bit activations.", key=("app", "activation_bits"))
        self._check_scheme(choice, facts)
        operators, key = [operator.name for operator in facts.operators.values()], ("app", "keep_float")
        for pattern in choice.keep_float:
            if not results_of(facts, [pattern]):
                problem = matches_nothing(pattern, "operator", operators, modules_of(facts))
                raise ConfigError(f"{pattern!r} {problem}", key=key)
        if choice.keep_float and facts.precision != "fp32":
            raise ConfigError(f"needs a float32 model, and this one is {facts.precision}.", key=key)

    def _check_scheme(self, choice: ModelChoice, facts: ModelFacts) -> None:
        scheme, recipes = choice.scheme, self.capabilities.recipes
        if choice.precision != "int8" or scheme == Scheme():
            return
        if facts.precision == "int8" and (scheme.recipe, scheme.calibration_method) != ("static", "minmax"):
            key = "calibration_method" if scheme.recipe == "static" else "recipe"
            raise ConfigError(f"needs a float model, and {facts.path.name} is already quantised.", key=("app", key))
        if scheme.recipe not in recipes:
            problem = f"the runtime has no recipe {scheme.recipe}. Use one of: {', '.join(recipes)}."
            raise ConfigError(problem, key=("app", "recipe"))
        if scheme.calibration_method != "minmax" and self.capabilities.forms["int8"] in ("source", "fp32"):
            raise ConfigError("the toolchain calibrates by itself. Leave this out.", key=("app", "calibration_method"))

    @property
    def can_keep_float(self) -> bool:
        """It can if goldrun itself lowers a float32 model."""
        if not (self._model and self._choice) or self._model.describe().precision != "fp32":
            return False
        return self.capabilities.forms[self._choice.precision or "fp32"] not in ("source", "fp32")

    def _export(self, inputs: InputSet, taps: tuple[str, ...] = (), *, unfolded: bool = False) -> Exported | None:
        if not (self._model and self._choice):
            return None
        precision = self._choice.precision or self._model.describe().precision
        lowering, kept = self.capabilities.forms[precision], self._choice.keep_float if self.can_keep_float else ()
        apart, timeout_s = self.calibration(), self._config.build_timeout_s
        form = Form(lowering, precision, self.capabilities.format, kept, apart or inputs, timeout_s)
        form = replace(form, unfolded=unfolded, is_precision_asked=self._choice.precision is not None)
        is_reference = (
            self._reference is not None and self._reference.describe().digest == self._model.describe().digest
        )
        exported = self._model.export(replace(form, is_reference=is_reference, scheme=self._choice.scheme), taps)
        return replace(exported, calibration=apart)

    @property
    def calibrates(self) -> bool:
        """Tells whether samples set the ranges of its build."""
        if not (self._model and self._choice and self._choice.precision == "int8"):
            return False
        return self._choice.scheme.recipe == "static" and self._model.describe().precision != "int8"

    def build(self, inputs: InputSet) -> Build:
        build = self.runtime.build(self._export(inputs), inputs)
        if build.scheme and build.scheme.activation_bits == 16 and self.capabilities.emulates_wide_activations:
            build = replace(build, emulated=True, notes=(*build.notes, _WIDE_IN_FLOAT))
        if self.calibrates and (overlap := overlap_in_words(inputs, self.calibration())):
            build = replace(build, notes=(*build.notes, overlap))
        files = files_below(build.folder, lambda path: path.name in (OWN_FOLDER, RECIPE_FILE))
        return replace(build, size_bytes=sum(path.stat().st_size for path in files))

    def inputs_as_read(self, build: Build, inputs: InputSet, cache: Cache) -> Path | None:
        """Returns the `inputs_folder` that the build would have for other inputs of the same shapes."""
        if build.inputs_folder and isinstance(self.runtime, StagingRuntime):
            return self.runtime.staged(inputs, cache.root)
        return build.inputs_folder and self.build(inputs).inputs_folder

    @property
    def requantises_when_tapped(self) -> bool:
        """It does if the toolchain quantises by itself, and so calibrates a tapped build anew."""
        capabilities = self.capabilities
        if not (self._model and self._choice) or capabilities.own_dumps or capabilities.keeps_scales:
            return False
        is_left_to_it = self._choice.precision == "int8" and capabilities.forms["int8"] in ("source", "fp32")
        return is_left_to_it and self._model.describe().precision != "int8"

    def _tensors_of(self, batch: Batch) -> tuple[str, ...] | None:
        """Where there is a model, "every tensor" is every one of the reference's, or else of the app's own."""
        model = self._reference or self._model
        return tuple(model.unfolded().tensors) if model and batch.tensors is None else batch.tensors

    @property
    def dumps_from_another_build(self) -> bool:
        """It does if the runtime has no dumps of its own, or if the tensors lie in functions, branches or loops."""
        return not self.capabilities.own_dumps or bool(self._model and self._model.describe().has_inner_graphs)

    def build_tapped(self, inputs: InputSet, batch: Batch, left_out: Mapping[str, str] | None = None) -> Build:
        """`left_out` has the reason for each tensor of the app's own model that is not to be tapped."""
        tensors, left_out = self._tensors_of(batch) or (), left_out or {}
        taps = () if self.capabilities.own_dumps else tuple(name for name in tensors if name not in left_out)

        def export(kept: Sequence[str]) -> Exported:
            exported = self._export(inputs, tuple(kept), unfolded=bool(tensors))
            assert exported
            return exported

        if isinstance(self.runtime, TappingRuntime):
            build = self.runtime.build_with_taps(export, taps, inputs)
            return replace(build, untapped={**build.untapped, **left_out})
        return self.runtime.build(self._export(inputs, taps, unfolded=bool(tensors)), inputs)

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        execution = self.runtime.execute(site, build, Time(inputs, profile))
        if execution.timing is None:
            raise DeviceError("The runtime returned no timing from the timed execution.")
        return execution.timing, _named(execution, build)

    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None:
        if not self.capabilities.operator_times:
            return None
        return self.runtime.execute(site, build, Profile(inputs, profile)).operators

    def dump(self, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps:
        """The build is the tapped one, if the app dumps from another build."""
        tensors = self._tensors_of(batch)
        execution = self.runtime.execute(site, build, Dump(inputs, replace(batch, tensors=tensors)))
        dumps = _named(execution, build, tensors or ())
        return with_absorbed_activations(dumps, self._reference.unfolded().activations) if self._reference else dumps

    def time_in_turns(
        self, old: tuple[Site, Build], rival: "CaseApp", new: tuple[Site, Build], request: Turns
    ) -> list[Round]:
        """This app has the old build. Without the runtime's help, a round is four executions: old, new, new, old."""
        # One process can load both only if they have the same runtime, packages and settings.
        own, other = (app._config.model_dump(exclude={"model"}) for app in (self, rival))
        if isinstance(self.runtime, AlternatingRuntime) and own == other:
            return self.runtime.time_in_turns(old, new, request)
        first_sample = replace(request.inputs, sample_names=request.inputs.sample_names[:1])
        settings, deadline = (
            ProfileConfig(warmup=request.warmup, runs=_RUNS_IN_A_TURN),
            time.monotonic() + request.seconds,
        )
        rounds: list[Round] = []
        while not rounds or (len(rounds) < request.rounds and time.monotonic() < deadline):
            sides = ((self, old), (rival, new), (rival, new), (self, old))
            a, b, c, d = (
                statistics.median(app.time(*side, first_sample, settings)[0].latency_ms) for app, side in sides
            )
            rounds.append(Round(math.sqrt(b * c / (a * d)), math.sqrt(a * d)))
        return rounds
