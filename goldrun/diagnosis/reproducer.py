"""Writes a culprit's piece as a small model with its inputs, its expected output and a config."""

from pathlib import Path
from typing import Any

import yaml

from goldrun.diagnosis.replay import Replay, Values
from goldrun.diagnosis.sample import Finding
from goldrun.models.network import Network
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.root import DEFAULT_DEVICE, DEFAULT_DEVICES
from goldrun.schemas.records import Build
from goldrun.tensors.manifest import save_sample

_HEADING = "# The piece at fault, with the inputs that it had on the device.\n"
_ON_THE_DEVICE = """# `goldrun run config.yaml` runs it as the case did.
# expected/ has what the reference makes of those inputs, and actual/ what the device made.
"""
_RECORDED = """# The app cannot run a piece by itself, so `goldrun run config.yaml` runs the reference's piece
# against actual/, which is what the device made.
"""


def _save(folder: Path, tensors: dict[str, Values]) -> dict[str, str]:
    saved = save_sample(folder, tensors)
    return {tensor.name: f"{folder.name}/{tensor.file}" for tensor in saved.tensors.values()}


def write_reproducer(
    folder: Path, finding: Finding, replay: Replay, shipped: Network | None, case: Case, build: Build
) -> None:
    """`shipped` is the app's own model, whose piece may differ from the reference's."""
    tensor, expected = finding.piece.tensor, replay.evaluate(finding.piece)
    app = case.config.app.settings_for_a_piece(build.precision) if shipped and tensor in shipped.producers else None
    network = shipped if shipped and app else replay.network
    piece = network.piece(tensor, replay.cut) if app else finding.piece
    inputs = {name: replay.value(name) for name in piece.inputs}
    folder.mkdir(parents=True)
    model = network.graph.extract(piece, folder, inputs | {tensor: expected})
    files = _save(folder / "inputs", inputs)
    _save(folder / "expected", {tensor: expected})
    _save(folder / "actual", {tensor: replay.value(tensor)})

    config: dict[str, Any] = {"name": f"{case.config.name}-reproducer"}
    config["app"] = {"kind": "onnx", "model": model.name, **(app or {})}
    if app:
        device = case.config.devices[case.device]
        settings = device.model_dump(mode="json", exclude_defaults=True, exclude={"cwd", "recover"})
        if settings != DEFAULT_DEVICES[DEFAULT_DEVICE]:
            config["devices"] = {case.device: settings}
    config["inputs"] = {name: {"file": file} for name, file in files.items()}
    config["golden"] = {"kind": "directory", "path": "expected" if app else "actual"}
    if expected.dtype.kind in "fc" and finding.allowance:
        config["gates"] = {"relative_euclidean_distance": finding.allowance}
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    (folder / "config.yaml").write_text(_HEADING + (_ON_THE_DEVICE if app else _RECORDED) + text, "utf-8")
