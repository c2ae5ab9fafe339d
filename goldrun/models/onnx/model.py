"""An ONNX file as a model: what it declares, its graph, and its exports."""

import functools
import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import onnx
import onnxruntime

from goldrun.models.copies import MODEL_FOLDER, copy_model, fixed_copy
from goldrun.models.onnx import KEPT_FILE, MODEL_FILE
from goldrun.models.onnx.facts import load_model
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.models.onnx.quantised import dump_points
from goldrun.models.recipe import RECIPE_FILE, DumpPoint, Recipe, recipe_of
from goldrun.schemas.config.document import Key
from goldrun.schemas.config.fields import Export
from goldrun.schemas.errors import BuildError, ConfigError
from goldrun.schemas.executions import Exported, Form
from goldrun.schemas.records import Build, Entry, ModelFacts
from goldrun.store.cache import Cache
from goldrun.system.hashing import digest_of, file_digest
from goldrun.system.process import run_process
from goldrun.tensors.names import matches

_NOT_NUMERIC = ("string", "sequence", "map", "optional", "sparse", "float8", "float4", "int4", "int2")
_WEIGHT_BITS = {"int8": 8, "symmetric-int8": 8, "narrow-int8": 7}


@functools.cache
def _tools_digest() -> str:
    """It changes with the code and the libraries that shape an export or a golden."""
    sources = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    return digest_of(sources, onnx.__version__, onnxruntime.__version__, version("onnx-ir"))


class OnnxModel:
    file_name = MODEL_FILE

    def __init__(self, source: str | Export, key: Key, cache: Cache) -> None:
        self._source, self._key, self._cache = source, key, cache

    @functools.cached_property
    def _facts(self) -> ModelFacts:
        facts = load_model(self._source, self._key, self._cache)
        for role, verb, specs in (("input", "feed", facts.inputs), ("output", "read", facts.outputs)):
            for spec in specs:
                if any(word in spec.dtype for word in _NOT_NUMERIC) or spec.dtype == "bfloat16":
                    raise ConfigError(
                        f"the model's {role} {spec.name!r} has the type {spec.dtype}, which goldrun cannot {verb}. "
                        "Export it as a plain numeric tensor.",
                        key=self._key,
                    )
        return facts

    @property
    def identity(self) -> str:
        return digest_of(self._facts.digest, _tools_digest())

    def describe(self) -> ModelFacts:
        return self._facts

    def graph(self) -> OnnxGraph:
        """Any float16 in the model is widened first."""
        exported = self.export(Form("fp32"))
        return OnnxGraph(exported.path, exported)

    def export(self, form: Form, taps: Sequence[str] = ()) -> Exported:
        if form.format != "onnx":
            raise ConfigError(f"is an ONNX model, and the runtime takes only {form.format}.", key=self._key)
        own, declared = self._facts.precision, form.precision or self._facts.precision
        is_unchanged = form.lowering in ("source", own) or own == "int8"
        entry, recipe = self._as_it_is() if is_unchanged else self._lowered(form)
        build = Build(
            entry.folder,
            entry.digest,
            entry.cached,
            precision=declared,
            effective_precision="int8" if own == "int8" else declared,
            emulated=not is_unchanged and form.lowering.startswith("rounded"),
            model_digest=self._facts.digest,
            weight_bits=None if is_unchanged else _WEIGHT_BITS.get(form.lowering),
            recipe=recipe,
        )
        notes = [] if is_unchanged else recipe_of(build).notes
        if declared != build.effective_precision:
            notes.append(f"The model is already quantised, but is gated as the {declared} that the config declares.")
        exported = Exported(entry.folder / MODEL_FOLDER / MODEL_FILE, self._facts, replace(build, notes=tuple(notes)))
        return self._tapped(exported, taps) if taps else exported

    def _as_it_is(self) -> tuple[Entry, Path]:
        """Returns the entry, and its recipe's file."""
        facts = self._facts
        entry, path = fixed_copy(facts, MODEL_FILE, self._cache)

        def write_recipe(folder: Path) -> None:
            outputs = [spec.name for spec in facts.outputs]
            points = {name: DumpPoint(name) for name in (*facts.tensors, *outputs)}
            Recipe(points | dump_points(path) if facts.precision == "int8" else points, outputs=outputs).write(folder)

        return entry, self._cache.get("recipe", self.identity, write_recipe).folder / RECIPE_FILE

    def _lowered(self, form: Form) -> tuple[Entry, Path]:
        facts, calibration = self._facts, form.calibration if form.lowering in _WEIGHT_BITS else None
        # An operator goes by its results here. Unlike operators' names, those are unique.
        kept = [name for name, op in facts.tensors.items() if any(matches(each, op.name) for each in form.keep_float)]

        def make(folder: Path) -> None:
            (target := folder / MODEL_FOLDER).mkdir()
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                copy_model(facts, Path(scratch, MODEL_FILE))
                Path(scratch, KEPT_FILE).write_text(json.dumps(kept))
                program = [sys.executable, "-P", "-m", "goldrun.models.onnx.lowering"]
                arguments = [scratch, str(target), form.lowering, str(calibration and calibration.folder)]
                result = run_process([*program, *arguments], env={"TMPDIR": scratch}, timeout_s=form.timeout_s)
            if result.exit_code:
                raise BuildError(f"Building the model at {form.precision or form.lowering} {result.complaint()}")

        entry = self._cache.get("build", (self.identity, form.lowering, kept, calibration and calibration.digest), make)
        return entry, entry.folder / MODEL_FOLDER / RECIPE_FILE

    def _tapped(self, exported: Exported, taps: Sequence[str]) -> Exported:
        """The export that ships is tapped, so an int8 one keeps its scales."""
        from goldrun.models.onnx.taps import write_tapped

        def make(folder: Path) -> None:
            write_tapped(exported.path, recipe_of(exported.build), taps, folder / MODEL_FOLDER)

        entry = self._cache.get("build", (exported.build.digest, list(taps), _tools_digest()), make)
        build = replace(exported.built_into(entry), recipe=entry.folder / MODEL_FOLDER / RECIPE_FILE)
        return Exported(entry.folder / MODEL_FOLDER / MODEL_FILE, self._facts, build)
