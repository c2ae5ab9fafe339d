"""Finds each product's effect by quantising it alone with ONNX Runtime's quantiser, and running the result.

Nothing here imports goldrun. `python -m benchmarks.brute_force NAME...` measures again. Otherwise a result is kept.
"""

import json
import logging
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from benchmarks.int8_models import Subject, subject
from benchmarks.pretrained import DOWNLOADS, Array, Sample

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Sample | None:
        return next(self._samples, None)


def first_outputs(model: Path | bytes, samples: Iterable[Sample]) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or products saturate on x86 without VNNI.
    options.add_session_config_entry("optimization.disable_specified_optimizers", "WeightBiasQuantization")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options)
    return [session.run(None, sample)[0] for sample in samples]


def distance(name: str, actual: Array, golden: Array) -> float:
    """The detector's boxes and scores are separate quantities, and the worse of the two counts."""
    parts = (np.s_[..., :4], np.s_[..., 4:]) if name == "detector" else (np.s_[...],)
    return max(float(np.linalg.norm(actual[part] - golden[part]) / np.linalg.norm(golden[part])) for part in parts)


def fold(source: Path, target: Path) -> None:
    """Folds constants and batch normalisation, and raises the opset to one with a scale for each channel."""
    model = onnx.load(source)
    if next(each.version for each in model.opset_import if not each.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(target), 3
    skipped = ["TransposeOptimizer", "MatMulAddFusion"]
    onnxruntime.InferenceSession(model.SerializeToString(), options, disabled_optimizers=skipped)


def _measure(own: Subject, folder: Path) -> dict[str, float]:
    fold(own.model, folded := folder / "folded.onnx")
    nodes, goldens = onnx.load(folded).graph.node, first_outputs(own.model, own.samples["judged"])
    effects = {}
    for node in (node for node in nodes if node.op_type in PRODUCTS):
        # A Relu is part of the product before it, in any int8 build.
        unit = [node, *(each for each in nodes if each.op_type == "Relu" and each.input[0] == node.output[0])]
        quantization.quantize_static(
            folded,
            folder / "one.onnx",
            _Reader(own.samples["calibration"]),
            op_types_to_quantize=[each.op_type for each in unit],
            nodes_to_quantize=[each.name for each in unit],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        pairs = zip(first_outputs(folder / "one.onnx", own.samples["judged"]), goldens, strict=True)
        effects[node.name] = float(np.sqrt(np.mean([distance(own.name, *pair) ** 2 for pair in pairs])))
    return effects


def brute_force(name: str, *, again: bool = False) -> dict[str, Any]:
    """Returns the root mean square distance over the judged samples for each product, and what finding it took."""
    if again or not (kept := DOWNLOADS / f"brute-force-{name}.json").exists():
        logging.disable(logging.WARNING)
        own, started = subject(name), (time.perf_counter(), time.process_time())
        with tempfile.TemporaryDirectory() as folder:
            effects = _measure(own, Path(folder))
        spent = {"seconds": time.perf_counter() - started[0], "cpu_seconds": time.process_time() - started[1]}
        (kept := DOWNLOADS / f"brute-force-{name}.json").write_text(json.dumps({"effects": effects, **spent}))
    return json.loads(kept.read_bytes())


if __name__ == "__main__":
    for each in sys.argv[1:]:
        print(each, f"{brute_force(each, again=True)['seconds']:.0f} s", flush=True)
