"""Runs NNCF's accuracy control on an ONNX model, in an environment that has NNCF. Nothing here imports goldrun.

python nncf_side.py MODEL CALIBRATION_FOLDER JUDGED_FOLDER DROP RESULT.onnx
"""

import json
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# NNCF puts a stub in place of its telemetry if this variable is set, and also if it cannot import that package.
os.environ["NNCF_CI"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

import nncf  # noqa: E402
import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402


def samples_in(folder: str) -> list[dict[str, Any]]:
    return [{file.stem: np.load(file) for file in each.iterdir()} for each in sorted(Path(folder).iterdir())]


def session_of(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # goldrun's builds run with these too. Or products can saturate, and one left in float is quantised after all.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("optimization.disable_specified_optimizers", "WeightBiasQuantization")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def closeness(model: onnx.ModelProto, items: Iterable[tuple[dict[str, Any], Any]]) -> tuple[float, list[float]]:
    """Returns 1 less the mean relative distance, and the same for each sample."""
    session = session_of(model)
    found = [1 - float(np.linalg.norm(session.run(None, x)[0] - y) / np.linalg.norm(y)) for x, y in items]
    return float(np.mean(found)), found


def main(source: str, calibration: str, judged: str, drop: str, target: str) -> None:
    started, model = (time.perf_counter(), sum(os.times()[:4])), onnx.load(source)
    if next(each.version for each in model.opset_import if not each.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)  # Or NNCF has no scale for each channel.
    session = session_of(model)
    items = [(sample, session.run(None, sample)[0]) for sample in samples_in(judged)]
    has_attention = any(node.op_type == "MatMul" for node in model.graph.node)
    # NNCF returns a smoothed product to float with its unsmoothed weights, which ruins it. So a model that has only
    # such products never gets better, unless SmoothQuant is off.
    is_smoothed = any(node.op_type == "Conv" for node in model.graph.node)
    unsmoothed = nncf.AdvancedQuantizationParameters(smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=-1))
    quantised = nncf.quantize_with_accuracy_control(
        model,
        nncf.Dataset(samples_in(calibration)),
        nncf.Dataset(items, lambda item: item[0]),
        closeness,
        max_drop=float(drop),
        model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
        advanced_quantization_parameters=None if is_smoothed else unsmoothed,
    )
    spent = {"wall_s": time.perf_counter() - started[0], "cpu_s": sum(os.times()[:4]) - started[1]}
    onnx.save(quantised, target)
    Path(target).with_suffix(".json").write_text(
        json.dumps({"spent": spent, "drop": 1 - closeness(quantised, items)[0]})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
