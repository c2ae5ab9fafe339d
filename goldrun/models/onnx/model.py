"""An ONNX file as a model: what it declares, its graph, and its exports."""

import functools
import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import onnx
import onnxruntime

from goldrun.models.copies import MODEL_FOLDER, copy_model, fixed_copy
from goldrun.models.modules import results_of
from goldrun.models.onnx import KEPT_FILE, MODEL_FILE, SCHEME_FILE, WEIGHT_BITS
from goldrun.models.onnx.facts import load_model
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.models.onnx.on_host import host_loading, run_runner
from goldrun.models.onnx.quantised import dump_points
from goldrun.models.onnx.unfolding import write_unfolded
from goldrun.models.recipe import RECIPE_FILE, DumpPoint, Recipe, recipe_of
from goldrun.runner.host import read_stepped
from goldrun.schemas.config.document import Key
from goldrun.schemas.config.fields import Export
from goldrun.schemas.errors import BuildError, ConfigError
from goldrun.schemas.executions import Exported, Form, Stepped, View
from goldrun.schemas.interfaces import Model
from goldrun.schemas.looping import Steps
from goldrun.schemas.quantisation import Scheme
from goldrun.schemas.records import Build, Entry, InputSet, ModelFacts
from goldrun.store.cache import Cache
from goldrun.system.hashing import digest_of, file_digest
from goldrun.system.process import run_process

_UNFED = ("string", "sequence", "map", "optional", "sparse", "bfloat16", "float8", "float4", "int4", "int2")


@functools.cache
def _tools_digest() -> str:
    """It changes with the code and the libraries that shape an export or a golden."""
    sources = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    return digest_of(sources, onnx.__version__, onnxruntime.__version__, version("onnx-ir"))


def _scheme_of(form: Form) -> Scheme | None:
    if form.lowering not in WEIGHT_BITS:
        return None
    return replace(form.scheme, activation_bits=16) if form.lowering == "wide-int8" else form.scheme


def _content_of(exported: Exported) -> tuple[str, str]:
    assert exported.build.recipe
    return exported.build.digest, file_digest(exported.build.recipe)


def _rebuilt(exported: Exported, entry: Entry) -> Exported:
    """Returns the export that an entry holds, which was made from `exported`."""
    build = replace(exported.built_into(entry), recipe=entry.folder / MODEL_FOLDER / RECIPE_FILE)
    return Exported(entry.folder / MODEL_FOLDER / MODEL_FILE, exported.facts, build)


class OnnxModel:
    file_name = MODEL_FILE

    def __init__(self, source: str | Export, key: Key, cache: Cache) -> None:
        self._source, self._key, self._cache, self._view = source, key, cache, View()

    @functools.cached_property
    def _facts(self) -> ModelFacts:
        facts = load_model(self._source, self._key, self._cache)
        for spec in facts.inputs:
            if any(word in spec.dtype for word in _UNFED):
                raise ConfigError(
                    f"the model's input {spec.name!r} has the type {spec.dtype}, which goldrun cannot feed. "
                    "Export it as a plain numeric tensor.",
                    key=self._key,
                )
        return facts

    @property
    def _export_key(self) -> str:
        return digest_of(self._facts.digest, _tools_digest())

    @property
    def identity(self) -> str:
        return digest_of(self._export_key, self._route, dict(self._view.trust))

    @property
    def tools(self) -> dict[str, str]:
        return {"onnxruntime": onnxruntime.__version__, "onnx": onnx.__version__}

    def describe(self) -> ModelFacts:
        return self._facts

    def viewed(self, view: View) -> "OnnxModel":
        other = OnnxModel(self._source, self._key, self._cache)
        other._view = view
        return other

    @functools.cached_property
    def _route(self) -> dict[str, int]:
        """Has the decisions of the branches and loops that are opened. A model that does not run has none."""
        view = self._view
        if not (self._facts.nested and view.inputs):
            return {}
        inputs, model = view.inputs(), self.export(Form("fp32")).path
        samples = [sample for sample in view.samples if sample < inputs.samples]

        def make(folder: Path) -> None:
            (answer := folder / "route.json").write_text("{}")
            arguments = [str(model), str(inputs.folder), json.dumps(samples), str(answer)]
            run_process([sys.executable, "-Pm", "goldrun.models.onnx.routes", *arguments], timeout_s=view.timeout_s)

        entry = self._cache.get("route", (self._export_key, inputs.digest, samples, view.timeout_s), make)
        route: dict[str, int] = json.loads((entry.folder / "route.json").read_bytes())
        return route

    @functools.cached_property
    def _unfolded_facts(self) -> ModelFacts:
        flat = load_model(str(self._unfolded(self.export(Form())).path), self._key, self._cache)
        inner = {field: getattr(flat, field) for field in ("tensors", "nested", "activations", "narrowing")}
        return replace(self._facts, **inner)

    def unfolded(self) -> ModelFacts:
        return self._unfolded_facts if self._facts.has_inner_graphs else self._facts

    def graph(self) -> OnnxGraph:
        """Any float16 in the model is widened first."""
        unfolded, whole = (self.export(Form("fp32", unfolded=is_unfolded)) for is_unfolded in (True, False))
        return OnnxGraph(unfolded.path, (unfolded, whole), self._view.trust)

    def run_steps(
        self, parts: Mapping[str, Model], inputs: InputSet, request: Steps, folder: Path, *, singly: bool = False
    ) -> Stepped:
        exports, view = {name: each.export(Form("fp32")) for name, each in parts.items()}, self._view
        loadings = {name: host_loading(each, view.trust, folder, singly=singly) for name, each in exports.items()}
        asked = {"mode": "steps", "inputs": str(inputs.folder), "parts": loadings, "steps": asdict(request)}
        result = run_runner(asked, folder, max(view.timeout_s, view.build_timeout_s), singly=singly)
        return read_stepped(folder, result, request)

    def export(self, form: Form, taps: Sequence[str] = ()) -> Exported:
        if form.format != "onnx":
            raise ConfigError(f"is an ONNX model, and the runtime takes only {form.format}.", key=self._key)
        own, declared = self._facts.precision, form.precision or self._facts.precision
        is_unchanged = form.lowering in ("source", own) or own == "int8"
        entry, recipe = self._as_it_is(form) if is_unchanged else self._lowered(form)
        scheme = None if is_unchanged else _scheme_of(form)
        build = Build(
            entry.folder,
            entry.digest,
            entry.cached,
            precision=declared,
            effective_precision="int8" if own == "int8" else declared,
            emulated=not is_unchanged and form.lowering.startswith("rounded"),
            model_digest=self._facts.digest,
            weight_bits=WEIGHT_BITS[form.lowering] if scheme and scheme.recipe == "static" else None,
            scheme=scheme,
            recipe=recipe,
            is_precision_asked=form.is_precision_asked,
        )
        notes = [] if is_unchanged else recipe_of(build).notes
        if declared != build.effective_precision:
            notes.append(f"The model is already quantised, but is gated as the {declared} that the config declares.")
        exported = Exported(entry.folder / MODEL_FOLDER / MODEL_FILE, self._facts, replace(build, notes=tuple(notes)))
        if form.unfolded and self._facts.has_inner_graphs:
            exported = replace(self._unfolded(exported), facts=self.unfolded())
        return self._tapped(exported, taps) if taps else exported

    def _as_it_is(self, form: Form) -> tuple[Entry, Path]:
        """Returns the entry, and its recipe's file."""
        facts = self._facts
        entry, path = fixed_copy(facts, MODEL_FILE, self._cache)

        def write_recipe(folder: Path) -> None:
            outputs = [spec.name for spec in facts.outputs]
            points = {name: DumpPoint(name) for name in (*facts.operators, *outputs)}
            if facts.precision == "int8":
                points |= dump_points(path, is_reference=form.is_reference)
            Recipe(points, outputs=outputs).write(folder)

        key = self._export_key, facts.precision == "int8" and form.is_reference
        return entry, self._cache.get("recipe", key, write_recipe).folder / RECIPE_FILE

    def _lowered(self, form: Form) -> tuple[Entry, Path]:
        facts, scheme = self._facts, _scheme_of(form)
        calibration, settings = (
            form.calibration if scheme and scheme.recipe == "static" else None,
            vars(scheme or Scheme()),
        )
        # An operator goes by its results here. Unlike operators' names, those are unique.
        kept = results_of(facts, form.keep_float)

        def make(folder: Path) -> None:
            (target := folder / MODEL_FOLDER).mkdir()
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                copy_model(facts, Path(scratch, MODEL_FILE))
                Path(scratch, KEPT_FILE).write_text(json.dumps(kept))
                Path(scratch, SCHEME_FILE).write_text(json.dumps(settings))
                program = [sys.executable, "-P", "-m", "goldrun.models.onnx.lowering"]
                arguments = [scratch, str(target), form.lowering, str(calibration and calibration.folder)]
                result = run_process([*program, *arguments], env={"TMPDIR": scratch}, timeout_s=form.timeout_s)
            if result.exit_code:
                raise BuildError(f"Building the model at {form.precision or form.lowering} {result.complaint()}")

        entry = self._cache.get(
            "build", (self._export_key, form.lowering, settings, kept, calibration and calibration.digest), make
        )
        return entry, entry.folder / MODEL_FOLDER / RECIPE_FILE

    def _unfolded(self, exported: Exported) -> Exported:
        def make(folder: Path) -> None:
            write_unfolded(exported.path, recipe_of(exported.build), self._route, folder / MODEL_FOLDER)

        return _rebuilt(exported, self._cache.get("build", (_content_of(exported), self._route, _tools_digest()), make))

    def _tapped(self, exported: Exported, taps: Sequence[str]) -> Exported:
        """The export that ships is tapped, so an int8 one keeps its scales."""
        from goldrun.models.onnx.taps import write_tapped

        def make(folder: Path) -> None:
            write_tapped(exported.path, recipe_of(exported.build), taps, folder / MODEL_FOLDER)

        return _rebuilt(exported, self._cache.get("build", (_content_of(exported), list(taps), _tools_digest()), make))
