"""A PyTorch source as a model: eager PyTorch gives its goldens and its graph, and runtimes get an export."""

import functools
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import PackageNotFoundError, version
from math import prod
from pathlib import Path
from typing import Any, ClassVar

from pydantic import TypeAdapter

from goldrun.models.signatures import other_kind_of_file
from goldrun.models.torch.examples import made_up_calls
from goldrun.models.torch.graph import TorchGraph
from goldrun.models.torch.operators import node_of
from goldrun.models.torch.process import Origin, worker
from goldrun.models.torch.recording import Recording
from goldrun.runner.host import read_stepped
from goldrun.schemas.config.document import Key
from goldrun.schemas.config.fields import HUB_PREFIX, HUB_REPOSITORY, Export, function_in
from goldrun.schemas.config.plugins import MODELS, class_of
from goldrun.schemas.errors import ConfigError, InputError, first_few, suggest
from goldrun.schemas.executions import Dump, Exported, Form, Stepped, View
from goldrun.schemas.interfaces import Model
from goldrun.schemas.looping import MAIN, Steps
from goldrun.schemas.records import Entry, InputSet, ModelFacts, Operator, RawDumps
from goldrun.schemas.tensors import RawTensor, TensorSpec
from goldrun.store.cache import Cache
from goldrun.store.sources import fetch
from goldrun.system.hashing import digest_of, file_digest
from goldrun.system.progress import log
from goldrun.tensors.manifest import TensorFolder

_LIBRARIES = ("torch", "onnxscript")
_EXPORT_FILE = "model.onnx"


@dataclass(frozen=True)
class _Card:
    """What a model was when a run first loaded it. A later load must give the same digest."""

    origin: Origin
    digest: str
    #: These are the names of the arguments of `forward`.
    arguments: list[str]
    required: list[str]
    #: It has `*args` or `**kwargs`.
    takes_any: bool
    known: list[TensorSpec]
    #: A decoder has the inputs and the outputs' names of each of its parts, and the card is that of one `part`.
    parts: dict[str, tuple[list[TensorSpec], list[str]]] = field(default_factory=dict)
    part: str = MAIN

    def of_part(self, part: str) -> "_Card":
        names = [spec.name for spec in self.parts[part][0]]
        return replace(self, arguments=names, required=names, takes_any=False, known=self.parts[part][0], part=part)


_STORED_CARD = TypeAdapter(_Card)


@functools.cache
def _code_digest() -> str:
    return digest_of([file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))])


class TorchModel:
    file_name: ClassVar[str] = "pytorch-source.json"
    graph_type: ClassVar[type[TorchGraph]] = TorchGraph

    def __init__(self, source: str | Export, key: Key, cache: Cache) -> None:
        self._source, self._key, self._cache, self._view = source, key, cache, View()

    def viewed(self, view: View) -> "TorchModel":
        other = TorchModel(self._source, self._key, self._cache)
        other._view = view
        if "_card" in vars(self):
            other._card = self._card
        return other

    @property
    def _kept(self) -> Cache:
        return Cache(self._view.lasting_cache) if self._view.lasting_cache else self._cache

    @functools.cached_property
    def tools(self) -> dict[str, str]:
        try:
            return {name: version(name) for name in _LIBRARIES}
        except PackageNotFoundError as error:
            raise ConfigError(f"needs {error.name}: pip install 'goldrun[torch]'.", key=self._key) from error

    def _located(self) -> str:
        """Returns the function, the repository, or the local file or folder."""
        if isinstance(self._source, str) and (function_in(self._source) or HUB_REPOSITORY.fullmatch(self._source)):
            return self._source
        path = fetch(self._source, self._key, self._cache, export_name="model.pt2")
        if path.is_dir() and not (path / "config.json").is_file():
            raise ConfigError(f"{path} has no config.json, so it is no Transformers model.", key=self._key)
        if path.suffix == ".py":
            raise ConfigError(
                f"names a file. Add the function that builds the model: {path.stem}:build.", key=self._key
            )
        if path.is_file() and (what := other_kind_of_file(path, only_pointers=True)):
            raise ConfigError(f"{path} {what}", key=self._key)
        return str(path)

    def _as_mistake(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except InputError as error:
            raise ConfigError(str(error), key=self._key) from error

    @functools.cached_property
    def _card(self) -> _Card:
        if Path(str(self._source)).name == self.file_name:
            return _STORED_CARD.validate_json(Path(str(self._source)).read_bytes())
        _ = self.tools
        origin = Origin(self._located(), self._view.trust_remote_code, self._view.generates)
        log.info("loading %s", origin.source if origin.source.startswith(HUB_PREFIX) else Path(origin.source).name)
        found = self._as_mistake(lambda: worker.load(origin, self._view.build_timeout_s))
        card = _STORED_CARD.validate_python(found | {"origin": origin})
        return card.of_part(MAIN) if card.parts else card

    def parts(self) -> dict[str, str]:
        return {part: str(self._saved(self._card.of_part(part))[1]) for part in self._card.parts if part != MAIN}

    def ports(self) -> tuple[list[TensorSpec], list[TensorSpec]]:
        inputs, outputs = self._card.parts[self._card.part]
        return inputs, [TensorSpec(name, "float32", None) for name in outputs]

    def fixed(self) -> tuple[Entry, Path]:
        return self._saved(self._card)

    def _saved(self, card: _Card) -> tuple[Entry, Path]:
        content = _STORED_CARD.dump_json(card)

        def make(folder: Path) -> None:
            (folder / self.file_name).write_bytes(content)

        entry = self._kept.get("source", content, make)
        return entry, entry.folder / self.file_name

    def _ask(self, method: str, timeout_s: float | None = None, **arguments: Any) -> Any:
        card, limit_s = self._card, timeout_s or self._view.build_timeout_s
        if card.parts and method != "run_steps":
            method, arguments = "on_part", {"part": card.part, "request": method, "arguments": arguments}
        return self._as_mistake(lambda: worker.ask(card.origin, card.digest, limit_s, method, **arguments))

    def _arguments_for(self, names: Sequence[str]) -> dict[str, str]:
        """Maps another model's inputs to the arguments of `forward`: by name, and then in order."""
        card = self._card
        left = (
            name for name in dict.fromkeys((*(each.name for each in card.known), *card.arguments)) if name not in names
        )
        found = {name: name if name in card.arguments else next(left, name if card.takes_any else "") for name in names}
        for name in (name for name, argument in found.items() if not argument):
            problem = (
                f"takes {first_few(card.arguments, 8)}, so nothing is left for the input {name!r} of the app's model."
            )
            raise ConfigError(problem, key=self._key)
        return found

    def inputs_for(self, named: Collection[str]) -> list[TensorSpec]:
        card, export = self._card, self._view.export()
        given, known = list(export.inputs if export else ()), {each.name: each for each in card.known}
        taken = self._arguments_for([each.name for each in given])
        for name in (name for name in named if name not in taken and name not in card.arguments):
            if not card.takes_any or card.known:
                choices = [*taken, *(each for each in card.arguments if each not in taken.values())]
                raise ConfigError(f"the model has no such input. {suggest(name, choices)}", key=("inputs", name))
        wanted = {*card.required, *named, *(() if export else known)} or set(card.arguments[:1])
        names = [
            x for x in dict.fromkeys((*card.arguments, *named)) if x in wanted and x not in (*taken, *taken.values())
        ]
        return [*given, *(known.get(name, TensorSpec(name, "", None)) for name in names)]

    @functools.cached_property
    def _inputs(self) -> InputSet:
        assert self._view.inputs
        return self._view.inputs()

    @functools.cached_property
    def _samples(self) -> TensorFolder:
        return TensorFolder.read(self._inputs.folder)

    @functools.cached_property
    def _names(self) -> dict[str, Any]:
        return self._names_for(self._samples.names)

    def _names_for(self, inputs: Sequence[str]) -> dict[str, Any]:
        """Says which argument each input is, and which outputs the model that it is held against has."""
        export = self._view.export()
        arguments = self._arguments_for([each.name for each in export.inputs]) if export else {}
        return {
            "arguments": [(name, arguments.get(name, name)) for name in inputs],
            "outputs": [(each.name, each.shape) for each in export.outputs] if export else None,
        }

    def _binding(self, inputs: InputSet) -> dict[str, Any]:
        return self._names | {"folder": str(inputs.folder)}

    @property
    def _key_of_work(self) -> str:
        return digest_of(self._card.digest, self._card.part, self.tools, _code_digest(), self._names)

    @functools.cached_property
    def _recorded(self) -> tuple[Entry, Recording]:
        sample = next(iter(self._view.samples), 0)

        def make(folder: Path) -> None:
            self._ask("record", binding=self._binding(self._inputs), number=sample, folder=str(folder))

        entry = self._kept.get("recording", (self._key_of_work, self._inputs.digest, sample), make)
        return entry, Recording.read(entry.folder)

    @property
    def identity(self) -> str:
        return digest_of(self._key_of_work, self._recorded[0].digest)

    @functools.cached_property
    def _facts(self) -> ModelFacts:
        recording = self._recorded[1]
        nodes, computed = [node_of(*each) for each in enumerate(recording.calls)], set(recording.computed)

        def specs(names: Sequence[str]) -> tuple[TensorSpec, ...]:
            return tuple(TensorSpec(name, recording.types[name][0], tuple(recording.types[name][1])) for name in names)

        return ModelFacts(
            path=self.fixed()[1],
            digest=self._card.digest,
            external_files=(),
            inputs=specs(recording.inputs),
            outputs=specs(recording.outputs),
            tensors={
                name: Operator(node.name, node.op_type, node.module, node.module_type, node.line)
                for node in nodes
                for name in node.outputs
                if name in computed
            },
            precision="fp32",
            random_operators=tuple(node.name for node in nodes if node.is_random),
            module_types=recording.module_types,
            unmatched_outputs=tuple(recording.unmatched_outputs),
        )

    def describe(self) -> ModelFacts:
        return self._facts

    def unfolded(self) -> ModelFacts:
        return self._facts

    def _files(self) -> dict[str, Path]:
        entry, recording = self._recorded
        key = self._card.digest, _code_digest()
        weights = self._kept.get("weights", key, lambda folder: self._ask("save_weights", folder=str(folder)))
        places = ((weights.folder, recording.weights), (entry.folder, recording.constants))
        return {name: folder / file for folder, files in places for name, file in files.items()}

    def _run_eagerly(self, request: Dump, further: Sequence[int], folder: Path, timeout_s: float) -> RawDumps:
        folder.mkdir(exist_ok=True)
        batch, binding = request.batch, self._binding(request.inputs)
        samples = {"dumped": batch.samples, "tensors": batch.tensors, "further": list(further)}
        saved = self._ask("compute", timeout_s, binding=binding, folder=str(folder), **samples)
        return RawDumps(tuple(RawTensor(name, sample, folder / file) for name, sample, file in saved))

    def run_steps(
        self, parts: Mapping[str, Model], inputs: InputSet, request: Steps, folder: Path, *, singly: bool = False
    ) -> Stepped:
        """One worker holds all the parts."""
        names = self._names_for([port.name for port in request.script.parts[MAIN].inputs])
        timeout_s = max(self._view.timeout_s, self._view.build_timeout_s)
        places = {"inputs": str(inputs.folder), "folder": str(folder)}
        return read_stepped(
            folder, self._ask("run_steps", timeout_s, names=names, asked=asdict(request), **places), request
        )

    @functools.cached_property
    def _examples(self) -> InputSet:
        """It is exported for these samples. No real call of a decoder has every open size above 1, so it makes some."""
        if self._card.parts:
            return made_up_calls(self._card.known, self._kept)
        return self._view.examples() if self._view.examples else self._inputs

    def graph(self) -> TorchGraph:
        return self.graph_type(self._recorded[1], self._files, self._run_eagerly)

    def _sizes(self) -> tuple[int, dict[str, list[int]], object]:
        """Returns the sample to export with, the axes on which samples differ, and that sample's types and shapes."""
        examples = TensorFolder.read(self._examples.folder)
        tensors, varying = examples.tensors.values(), dict[str, list[int]]()
        for name in examples.names:
            shapes = {each.shape for each in tensors if each.name == name}
            if axes := [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1]:
                varying[name] = axes
        # PyTorch takes a size of 0 or 1 for a constant, so the example is the sample whose open sizes are largest.
        open_sizes: dict[int, list[int]] = {}
        for each in tensors:
            open_sizes.setdefault(each.sample, []).extend(each.shape[axis] for axis in varying.get(each.name, ()))
        sample = max(
            open_sizes, key=lambda each: (min(open_sizes[each], default=0) > 1, prod(open_sizes[each])), default=0
        )
        return sample, varying, [(each.name, each.dtype, each.shape) for each in tensors if each.sample == sample]

    def _exported(self, file: str, write: Callable[[Path, dict[str, Any]], None]) -> tuple[Entry, str]:
        """Returns the cache's entry for an export, and its key. `write` gets its folder and the worker's arguments."""
        _ = self._recorded  # It refuses a model in training mode.
        sample, varying, example = self._sizes()
        arguments = {"binding": self._binding(self._examples), "number": sample, "varying": varying}
        key = digest_of(self._key_of_work, varying, example, file)
        return self._kept.get(
            "export", key, lambda folder: write(folder, arguments | {"path": str(folder / file)})
        ), key

    @functools.cached_property
    def _converted(self) -> Model:
        def write(_: Path, arguments: dict[str, Any]) -> None:
            log.info("exporting to ONNX")
            self._ask("export", **arguments)

        entry, _ = self._exported(_EXPORT_FILE, write)
        model: Model = class_of(MODELS, "onnx")(str(entry.folder / _EXPORT_FILE), self._key, self._cache)
        return model.viewed(self._view)

    @functools.cached_property
    def _program(self) -> Model:
        from goldrun.models.torch.program import PORTS_FILE, PROGRAM_FILE, ProgramModel

        def write(folder: Path, arguments: dict[str, Any]) -> None:
            log.info("exporting a program")
            (folder / PORTS_FILE).write_text(json.dumps(self._ask("export_program", **arguments)))

        return ProgramModel(self, *self._exported(PROGRAM_FILE, write))

    def converted(self, format: str = "onnx") -> Model:
        return self._program if format == "pt2" else self._converted

    def export(self, form: Form, taps: Sequence[str] = ()) -> Exported:
        return self.converted(form.format).export(form, taps)
