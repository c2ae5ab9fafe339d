"""The context of a case with `loop` or `generate`. Each part of its model is also a case of single calls."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from goldrun.data.plan import InputPlan
from goldrun.data.prompts import Publication, plan_prompts
from goldrun.data.streams import plan_streams, step_duration_ms, stream_script
from goldrun.models.decoders import Ports, decoder_script
from goldrun.models.sequences import HostRun, digest_of_model, joined_digest, review_calls, run_on_host
from goldrun.runtimes.context import CaseContext, NamedModel, context_of
from goldrun.runtimes.loop_app import LoopApp
from goldrun.schemas.config.apps import ModelChoice
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.fields import Export
from goldrun.schemas.config.gates import Gates, Limits
from goldrun.schemas.config.root import Config, ReferenceGolden, TaskConfig
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.executions import View
from goldrun.schemas.graphs import Review
from goldrun.schemas.interfaces import DecodingSource, Model, SourceModel
from goldrun.schemas.looping import ENCODER, MAIN, PREFILL, TOKENS, Moment, Script, Steps
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import InputSet, ModelFacts
from goldrun.schemas.tensors import TensorSpec
from goldrun.tensors.manifest import TensorFolder, operand

#: A part is built for the calls of so many samples, and calibrated on those of so many.
_TYPICAL_SAMPLES, _CALIBRATION_SAMPLES = 2, 16
#: A stream gives so many calls. A decoder gives these steps, since the length of its text is not known beforehand.
_CALLS_OF_A_STREAM, _STEPS_OF_A_TEXT = 16, (0, 1, 4, 16, 64, 256)


class _PartContext(CaseContext):
    """Its samples are calls that the model made on the host, so they are worked out only once they are needed."""

    def __init__(self, whole: "LoopContext", part: str, case: Case) -> None:
        super().__init__(case, whole.store, whole.build_cache, whole.key if part == MAIN else ("generate", part))
        self._whole, self._part = whole, part

    @cached_property
    def inputs(self) -> InputSet:
        return self._whole.typical_run.calls(self._part)

    @cached_property
    def calibration(self) -> InputSet | None:
        run = self._whole.calibration_run
        return run.calls(self._part) if run else None


class LoopContext(CaseContext):
    """Its samples are whole sequences, which no graph can be given. For that, there are its `parts`."""

    #: In a validation, the old model follows the tokens of this case's goldens.
    _teacher: "LoopContext | None" = None

    def _view(self, samples: Sequence[int], choice: ModelChoice | None = None) -> View:
        return replace(super()._view(samples, choice), inputs=None, generates=self.config.generate is not None)

    def _reference_view(self, samples: Sequence[int]) -> View:
        """A decoder's source has its own inputs. Any other takes those of the file that it is held against."""
        view, own = super()._reference_view(samples), self.named_model
        is_held = own is not None and not (isinstance(own, SourceModel) or self.config.generate)
        return replace(view, export=lambda: own.describe() if own and is_held else None)

    def _sources(self, main: Model, named: Mapping[str, str | Export | None]) -> dict[str, tuple[str, str | Export]]:
        """Gives the kind and the source of each further part."""
        if not (self.config.generate and isinstance(main, DecodingSource)):
            return {part: ("onnx", source) for part, source in named.items() if source}
        choice = self.config.app.chosen_model() if main is self.named_model else self._golden_choice
        assert choice
        return {part: (choice.kind, file) for part, file in main.parts().items()}

    @cached_property
    def _own_sources(self) -> dict[str, tuple[str, str | Export]]:
        assert self.named_model
        named = {part: getattr(self.config.generate, part, None) for part in (ENCODER, PREFILL)}
        for part in (part for part in named if named[part] and isinstance(self.named_model, SourceModel)):
            raise ConfigError("is for an ONNX app. A PyTorch model has its own parts.", key=("generate", part))
        return self._sources(self.named_model, named)

    @cached_property
    def _reference_sources(self) -> dict[str, tuple[str, str | Export]]:
        assert self.reference
        if self.reference is self.named_model and isinstance(self.reference, SourceModel):
            return self._own_sources
        golden, generate = self.config.golden, self.config.generate
        named = {part: getattr(golden, part, None) or getattr(generate, part, None) for part in (ENCODER, PREFILL)}
        return self._sources(self.reference, named)

    def _opened(self, main: Model, sources: Mapping[str, tuple[str, str | Export]], section: str) -> dict[str, Model]:
        view = self._view(self._followed)
        return {MAIN: main} | {x: self._open(ModelChoice(*each), (section, x), view) for x, each in sources.items()}

    @cached_property
    def _own_parts(self) -> dict[str, Model]:
        assert self.named_model
        return self._opened(self.named_model, self._own_sources, "generate")

    @cached_property
    def _reference_parts(self) -> dict[str, Model] | None:
        return self._opened(self.reference, self._reference_sources, "golden") if self.reference else None

    def named_models(self) -> Iterator[NamedModel]:
        yield from super().named_models()
        for section, part in itertools.product(("generate", "golden"), (ENCODER, PREFILL)):
            if source := getattr(getattr(self.config, section), part, None):
                model = self._open(ModelChoice("onnx", source), (section, part), self._view(self._followed))
                yield NamedModel(section, part, source, model)

    def _inputs_of(self, model: Model) -> Sequence[TensorSpec]:
        if not isinstance(model, SourceModel):
            return model.describe().inputs
        if isinstance(model, DecodingSource) and self.config.generate:
            return model.ports()[0]
        assert self.config.loop
        named = (*self.config.inputs, *self.config.loop.over, *(x for x in self.config.loop.state if "*" not in x))
        return model.inputs_for(list(dict.fromkeys(named)))

    def _outputs_of(self, model: Model) -> Sequence[TensorSpec] | None:
        """A source tells them only once it has run, unless it is a decoder."""
        if isinstance(model, DecodingSource) and self.config.generate:
            return model.ports()[1]
        return None if isinstance(model, SourceModel) else model.describe().outputs

    def _script_of(self, parts: Mapping[str, Model]) -> Script:
        if self.config.generate:
            ports = {x: Ports(self._inputs_of(each), self._outputs_of(each) or ()) for x, each in parts.items()}
            return decoder_script(self.config, ports, self.publication.decoding(has_encoder=ENCODER in parts))
        assert self.config.loop
        inputs, outputs = self._inputs_of(parts[MAIN]), self._outputs_of(parts[MAIN])
        names = None if outputs is None else [spec.name for spec in outputs]
        return stream_script(self.config.loop, [spec.name for spec in inputs], names)

    @cached_property
    def publication(self) -> Publication:
        return Publication(self.config)

    @cached_property
    def script(self) -> Script:
        return self._script_of(self._own_parts)

    @cached_property
    def reference_script(self) -> Script | None:
        return self._script_of(self._reference_parts) if self._reference_parts else None

    @cached_property
    def takes_the_same_calls(self) -> bool:
        """Tells whether the reference has the app's parts and inputs, so that it can replay the device's steps."""

        def names(script: Script) -> dict[str, set[str]]:
            return {name: {port.name for port in part.inputs} for name, part in script.parts.items()}

        other, decoding = self.reference_script, self.script.decoding
        return other is not None and (names(other), other.decoding) == (names(self.script), decoding)

    @property
    def reference_digest(self) -> str | None:
        parts = self._reference_parts or {}
        return joined_digest({name: digest_of_model(each) for name, each in parts.items()}) if parts else None

    @property
    def has_quantised_reference(self) -> bool:
        parts = (self._reference_parts or {}).values()
        return any(not isinstance(each, SourceModel) and each.describe().precision == "int8" for each in parts)

    @property
    def step_ms(self) -> float | None:
        return step_duration_ms(self.config)

    def _plan_of(self, config: Config) -> InputPlan:
        declared = [spec for model in self._own_parts.values() for spec in self._inputs_of(model)]
        return (plan_prompts if config.generate else plan_streams)(config, declared, self.script, self.store.cache)

    @cached_property
    def input_plan(self) -> InputPlan:
        return self._plan_of(self.config)

    @cached_property
    def calibration_plan(self) -> InputPlan | None:
        """An input with `text` gives a decoder's prompts."""
        config = self.config
        if not (named := config.app.calibration_inputs(config.inputs)):
            return None
        changes: dict[str, Any] = {"samples": None} if any(each.source for each in named.values()) else {}
        for name in [name for name, each in named.items() if config.generate and each.text]:
            prompts = {"prompts": named[name].text, "column": next(iter(named.pop(name).column or ()), None)}
            changes["generate"] = config.generate and config.generate.model_copy(update=prompts)
        return self._plan_of(config.model_copy(update=changes | {"inputs": config.inputs | named}))

    def _moments(self, inputs: InputSet, samples: int) -> list[Moment]:
        script, fed, found = self.script, TensorFolder.read(inputs.folder), list[Moment]()
        over = [port.name for port in script.parts[MAIN].inputs if port.role == "over"]
        for sample in inputs.first(samples):
            count = min(filter(None, (script.steps, *(operand(fed, name, sample).shape[0] for name in over))))
            spread = (index * (count - 1) // (_CALLS_OF_A_STREAM - 1) for index in range(_CALLS_OF_A_STREAM))
            found += (Moment(sample, step) for step in dict.fromkeys(_STEPS_OF_A_TEXT if script.decoding else spread))
        return found

    def _host_run(self, inputs: InputSet, *, of_reference: bool, singly: bool = False) -> HostRun:
        parts, script = (
            (self._reference_parts, self.reference_script) if of_reference else (self._own_parts, self.script)
        )
        assert parts and script  # noqa: PT018
        choice = self.config.app.chosen_model()
        is_static = choice is not None and choice.precision == "int8" and choice.scheme.recipe == "static"
        moments = self._moments(inputs, _CALIBRATION_SAMPLES if is_static else _TYPICAL_SAMPLES)
        request, trust = Steps(script, inputs.samples, capture=moments), dict(self._view(()).trust)
        return run_on_host(parts, inputs, request, self.store.cache, trust, singly=singly)

    @cached_property
    def typical_run(self) -> HostRun:
        """Its calls are what the parts are exported, converted, calibrated and profiled for."""
        run = self._host_run(self.inputs, of_reference=self.takes_the_same_calls)
        if not run.moments[MAIN]:
            raise ConfigError("every text ends with its first token, so the decoder never runs.", key=("generate",))
        return run

    @cached_property
    def calibration_run(self) -> HostRun | None:
        return self._host_run(self.calibration, of_reference=self.takes_the_same_calls) if self.calibration else None

    @cached_property
    def review(self) -> Review:
        """This is what a second implementation says of the reference, on each part's last typical call."""
        if not self._reference_parts or isinstance(self.reference, SourceModel):
            return Review()
        run = self.typical_run if self.takes_the_same_calls else self._host_run(self.inputs, of_reference=True)
        return review_calls(self._reference_parts, run, self._view(()), self.store.cache)

    @cached_property
    def golden_run(self) -> HostRun:
        """A second implementation may be right where the first is not, and then the operators run one at a time."""
        singly = self.review.needs_single_nodes
        is_typical = self.takes_the_same_calls and not singly
        return self.typical_run if is_typical else self._host_run(self.inputs, of_reference=True, singly=singly)

    @cached_property
    def forced_tokens(self) -> dict[int, list[int]]:
        if self._teacher or not self.config.generate:
            return self._teacher.forced_tokens if self._teacher else {}
        goldens = TensorFolder.read(self.golden_run.entry.folder)
        return {sample: operand(goldens, TOKENS, sample).whole()[0].tolist() for sample in goldens.samples}

    def part_case(self, part: str) -> Case:
        """Returns the case of one part's single calls. Without a reference that can take those, it is its own."""
        config, golden = self.config, self.config.golden
        app = config.app.model_copy(update={"calibration": {}})
        if isinstance(self.named_model, SourceModel):
            app = app.model_copy(update={"model": str(self.named_model.fixed()[1])})
        if part:
            app = app.model_copy(update={"model": self._own_sources[part][1], "keep_float": []})
        if not self.takes_the_same_calls:
            golden = ReferenceGolden(kind="reference")
        elif part and isinstance(golden, ReferenceGolden) and self._reference_sources[part] == self._own_sources[part]:
            golden = golden.model_copy(update={"model": None})
        elif part:
            golden = golden.model_copy(update={"model": self._reference_sources[part][1]})
        elif isinstance(self.reference, SourceModel) and self.reference is not self.named_model:
            golden = golden.model_copy(update={"model": str(self.reference.fixed()[1])})
        limits = config.gates.model_dump(include={*Limits.model_fields, "preset", "ignore"}, exclude_unset=True)
        changes: dict[str, Any] = {"app": app, "golden": golden, "gates": Gates(**limits), "task": TaskConfig()}
        changes |= {"loop": None, "generate": None, "samples": None, "inputs": {}}
        if part:
            changes["validation"] = config.validation.model_copy(update={"baseline": None})
        changes["profile"] = config.profile.model_copy(update={"dump_samples": min(config.profile.dump_samples, 1)})
        return replace(self.case, config=config.model_copy(update=changes))

    @cached_property
    def parts(self) -> dict[str, CaseContext]:
        return {part: _PartContext(self, part, self.part_case(part)) for part in self._own_parts}

    @cached_property
    def model(self) -> Model | None:
        return self.parts[MAIN].model

    @cached_property
    def app(self) -> LoopApp:
        return LoopApp(self)

    @cached_property
    def facts(self) -> ModelFacts | None:
        return self.app.describe()

    @cached_property
    def baseline(self) -> "LoopContext | None":
        if not isinstance(old := self._open_baseline(), LoopContext):
            return None
        old._teacher = self
        return old


def loop_context_of(plan: CasePlan) -> LoopContext:
    context = context_of(plan)
    assert isinstance(context, LoopContext)
    return context
