"""Builds a config's model as a run does, and runs any variant of it in this process with every tensor kept."""

import functools
import importlib
import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from goldrun.data.prepare import prepare_inputs
from goldrun.diagnosis.allowance import Allowances
from goldrun.diagnosis.replay import Observation, Replay
from goldrun.diagnosis.sample import Finding, SampleDiagnosis
from goldrun.models.onnx.walking import output_suffixes
from goldrun.models.recipe import recipe_of, with_absorbed_activations
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.schemas.records import RawDumps
from goldrun.schemas.tensors import RawTensor
from goldrun.store.layout import Store
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load
from goldrun.tensors.operand import Operand

ROOT = Path(__file__).parents[1]
STORE = Store(ROOT / ".goldrun")

#: Each example's config and settings.
MODELS: dict[str, tuple[Path, dict[str, Any]]] = {
    "demo": (ROOT / "configs/demo/digits.yaml", {"samples": 40}),
    "minilm": (ROOT / "configs/minilm/minilm.yaml", {"app.model": "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"}),
    "resnet50": (ROOT / "configs/resnet50/resnet50.yaml", {}),
}


class Bench:
    """One model at one precision."""

    def __init__(self, config: Path | dict[str, Any], store: Store = STORE, **settings: Any) -> None:
        self.context = context = CaseContext(expand_cases(load_document(config, settings))[0], store)
        self.inputs = prepare_inputs(context.input_plan, context.config.seed, store.cache)
        self.build = context.app.build(self.inputs)
        self.built = self.build.folder / "model" / "model.onnx"
        self.recipe = recipe_of(self.build)
        self.reference = context.reference.describe()
        self.network = context.network
        self.precision = self.build.precision

    def feed(self, sample: int) -> dict[str, Any]:
        stored = TensorFolder.read(self.inputs.folder)
        return {name: np.array(load(stored.open(name, sample))) for name in stored.names}

    def _engine(self, path: Path, tensors: list[str], runtime: str, optimization: str, shapes: dict[str, Any]) -> Any:
        request = {
            "model": str(path), "mode": "dump", "provider": "cpu", "provider_options": {}, "threads": None,
            "optimization": optimization, "precision": self.build.precision, "fixed_shapes": shapes,
            "session_config": self.context.app.runtime.own_settings(self.build).get("session_config", {}),
            "suffixes": output_suffixes(tensors), "has_weight_files": True,
        }  # fmt: skip
        engine = importlib.import_module(f"goldrun.runtimes.{runtime}.engine").Engine(request)
        outputs = {spec.name for spec in self.reference.outputs}
        engine.load([name for name in tensors if name not in outputs])
        return engine

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def goldens(self, sample: int) -> dict[str, Operand]:
        names = list(self.reference.tensors)
        engine = self._engine(self.reference.path, names, "onnxruntime", "none", {})
        return {
            name: Operand(x)
            for name, (x, _) in zip(names, engine.fetch(engine.feed(self.feed(sample)), names), strict=True)
        }

    @functools.cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        names, found = [spec.name for spec in self.reference.outputs], {}
        engine = self._engine(self.reference.path, [], "onnxruntime", "none", {})
        for feed in map(self.feed, range(self.inputs.samples)):
            outputs = {name: x for name, (x, _) in zip(names, engine.fetch(engine.feed(feed), names), strict=True)}
            for name, x in (feed | outputs).items():
                low, high = found.get(name, (np.inf, -np.inf))
                found[name] = min(low, float(x.min())), max(high, float(x.max()))
        return found

    def dumps(self, sample: int, model: onnx.ModelProto | None = None) -> dict[str, Operand]:
        app, feed = self.context.config.app, self.feed(sample)
        points = {name: self.recipe.points[name] for name in self.reference.tensors if name in self.recipe.points}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            path.write_bytes(model.SerializeToString() if model else self.built.read_bytes())
            tensors = list(dict.fromkeys(point.tensor for point in points.values()))
            engine = self._engine(path, tensors, app.runtime, "all", {name: list(x.shape) for name, x in feed.items()})
        if app.runtime == "openvino" and self.build.precision != "int8":
            self.precision = engine.facts()["precision"]
        tensors = [name for name in tensors if not engine.unreadable(name)]
        fetched = dict(zip(tensors, engine.fetch(engine.feed(feed), tensors), strict=True))
        raws = [
            RawTensor(name, 0, Path(point.tensor), fetched[point.tensor][1], None, point.quantisation, point.rounded_to)
            for name, point in points.items()
            if point.tensor in fetched
        ]
        by_file = {
            Path(name): x.view(ml_dtypes.bfloat16) if kind == "bfloat16" else x for name, (x, kind) in fetched.items()
        }
        named = with_absorbed_activations(RawDumps(tuple(raws)), self.reference.activations).tensors
        return {raw.name: Operand(np.array(by_file[raw.path]), raw.quantisation, raw.rounded_to) for raw in named}

    def diagnose(self, sample: int, dumps: dict[str, Operand]) -> dict[str, Finding]:
        inputs = {name: Operand(x) for name, x in self.feed(sample).items()}
        seen = Observation(inputs, dumps, self.goldens(sample), lambda name: self.ranges.get(name))
        return SampleDiagnosis(
            Allowances(Replay(self.network, seen, 1 << 28), self.precision, self.build.weight_bits)
        ).run()
