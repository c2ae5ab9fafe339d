"""A base for runtimes that convert a model in a process of their own, and are seen into by tapping the source."""

import json
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from goldrun.models.network import Network
from goldrun.models.onnx.fixed_shapes import fix_shapes
from goldrun.models.recipe import RECIPE_FILE, recipe_of
from goldrun.runtimes.base import OWN_FOLDER, ExecutingByKind
from goldrun.runtimes.orientation import Orienter
from goldrun.runtimes.refusals import TappedBuildError, refused_taps
from goldrun.schemas.errors import BuildError, ExecutionError, first_few
from goldrun.schemas.executions import Capabilities, Dump, Execution, Exported, Request
from goldrun.schemas.interfaces import CommandResult, Model, Site
from goldrun.schemas.records import FOLDED_AWAY, Batch, Build, InputSet
from goldrun.schemas.tensors import Shape
from goldrun.store.cache import Cache
from goldrun.system.hashing import digest_of, folder_digests
from goldrun.system.locks import host_work
from goldrun.tensors.manifest import TensorFolder, constant_shapes

_LOG_FILE = "convert.log"


@dataclass(frozen=True)
class Conversion:
    """What a converter is given."""

    #: This is a copy of the export's main file, alone in a scratch folder with its weights.
    model: Path
    #: This empty folder becomes the build.
    output: Path
    exported: Exported
    #: These are the samples to calibrate on.
    inputs: InputSet
    #: These are the shapes of the inputs that have one shape in all samples.
    shapes: Mapping[str, Shape]


def converted_digest(files: Mapping[str, str]) -> str:
    """Takes each file's digest. The log has times and scratch paths in it, which say nothing of what was built."""
    return digest_of({name: digest for name, digest in files.items() if name != f"{OWN_FOLDER}/{_LOG_FILE}"})


def _fixed_shapes(inputs: InputSet) -> dict[str, Shape]:
    return constant_shapes(TensorFolder.read(inputs.folder).tensors.values())


class ConvertingRuntime(ExecutingByKind):
    """It caches conversions, leaves out the taps that the converter refuses, and restores the shapes that come back."""

    def __init__(self, cache: Cache, model: Model, *, channels_last: bool | None = False) -> None:
        """`channels_last` is None for a toolchain that returns some tensors so, and others not."""
        self.cache, self.model, self._orienter = cache, model, Orienter(model, cache, channels_last)

    @property
    @abstractmethod
    def capabilities(self) -> Capabilities: ...

    @property
    @abstractmethod
    def converter_title(self) -> str:
        """Names the converter at the start of a sentence."""

    @abstractmethod
    def converter_identity(self, inputs: InputSet) -> object:
        """Returns all that changes a conversion besides the export, its precision and the inputs' shapes."""

    @abstractmethod
    def convert(self, conversion: Conversion) -> CommandResult:
        """Runs the converter's process. It may raise BuildError for a result that cannot be used."""

    def _key(self, model: Exported, inputs: InputSet) -> object:
        build = model.build
        return (
            build.digest,
            build.precision,
            _fixed_shapes(inputs),
            self.converter_identity(model.calibration or inputs),
        )

    def _fill(self, folder: Path, model: Exported, inputs: InputSet) -> None:
        # Converters write beside their input, and many fail on a path with a space or a quote in it.
        with tempfile.TemporaryDirectory(prefix="goldrun-convert-") as name:
            source, output, shapes = Path(name, "source", model.path.name), Path(name, "output"), _fixed_shapes(inputs)
            shutil.copytree(model.path.parent, source.parent, ignore=shutil.ignore_patterns(RECIPE_FILE))
            output.mkdir()
            if self.capabilities.format == "onnx":
                fix_shapes(source, shapes)
            result = self.convert(Conversion(source, output, model, model.calibration or inputs, shapes))
            if result.exit_code or not any(output.iterdir()):
                outcome = "" if result.exit_code else " wrote nothing and"
                advice = "\nIf it needs longer, raise app.build_timeout_s." if result.timed_out else ""
                problem = f"{self.converter_title}{outcome} {result.complaint()}{advice}"
                raise BuildError(problem).with_log("convert", result.output)
            shutil.copytree(output, folder, dirs_exist_ok=True, ignore_dangling_symlinks=True)
        (folder / OWN_FOLDER).mkdir(exist_ok=True)
        (folder / OWN_FOLDER / _LOG_FILE).write_text(result.output, "utf-8")

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        assert model
        entry = self.cache.get("build", self._key(model, inputs), lambda folder: self._fill(folder, model, inputs))
        digest = converted_digest(folder_digests(entry.folder))
        return replace(model.built_into(entry), digest=digest, log=entry.folder / OWN_FOLDER / _LOG_FILE)

    def build_with_taps(
        self, export: Callable[[Sequence[str]], Exported], taps: Sequence[str], inputs: InputSet
    ) -> Build:
        """Builds with as many of the taps as the converter takes. Which those are is cached too."""
        network = Network(self.model.graph())
        constant = (network.fixed | set(network.shape_tensors)) - set(network.outputs)
        untapped = {name: FOLDED_AWAY for name in taps if name in constant}
        whole = export(wanted := [name for name in taps if name not in untapped])
        recipe = recipe_of(whole.build)
        own_outputs = {spec.name for spec in whole.facts.outputs}
        added = [name for name in wanted if name in recipe.points and name not in own_outputs]

        def narrow(folder: Path) -> None:
            def convert(kept: list[str]) -> None:
                dropped = set(added).difference(kept)
                self.build(export([name for name in wanted if name not in dropped]), inputs)

            (folder / "refused.json").write_text(json.dumps(refused_taps(added, convert) if added else {}))

        entry = self.cache.get("taps", (self._key(whole, inputs), added), narrow)
        refused: dict[str, str] = json.loads((entry.folder / "refused.json").read_bytes())
        if added and len(refused) == len(added):  # The converter itself may be what is broken, and be mended.
            self.cache.discard(entry.folder)
        build = self.build(export([name for name in wanted if name not in refused]) if refused else whole, inputs)
        return replace(build, untapped=untapped | refused)

    def layouts(self, site: Site, build: Build, inputs: InputSet) -> dict[str, tuple[Shape, Sequence[int]]]:
        self.execute(site, build, Dump(inputs, Batch((0,), ())))
        return dict(self._orienter.layouts)

    def execute(self, site: Site, build: Build, request: Request) -> Execution:
        try:
            execution = super().execute(site, build, request)
        except ExecutionError as error:
            if not isinstance(request, Dump):
                raise
            raise TappedBuildError(str(error)) from error
        if not execution.tensors.tensors:
            return execution
        with host_work():
            tensors, moved = self._orienter.restored(execution.tensors, request.inputs)
        if isinstance(request, Dump):
            tensors = replace(tensors, skipped=tensors.skipped | build.untapped)
        timing = execution.timing
        if timing and moved:
            names = first_few([repr(name) for name in moved], 3)
            note = f"The build returns {names} with the channels last. They were moved back for the comparison."
            timing = replace(timing, notes=(*timing.notes, note))
        return replace(execution, timing=timing, tensors=tensors)
