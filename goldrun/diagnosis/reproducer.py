"""Writes a culprit's piece as a small model with its inputs, its expected output and a config."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from goldrun.diagnosis.replay import Replay, Values
from goldrun.diagnosis.sample import Finding
from goldrun.models.network import Network
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.root import DEFAULT_DEVICE, DEFAULT_DEVICES
from goldrun.schemas.graphs import Piece, ReplayError
from goldrun.schemas.interfaces import OwnFormatGraph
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


@dataclass(frozen=True)
class Shipped:
    """The app's own model, whose pieces may differ from the reference's."""

    network: Network
    #: This maps the reference's tensors to its own, unless they have the same names.
    own_names: Mapping[str, str] | None = None

    def piece_for(self, tensor: str, replay: Replay) -> tuple[Piece, dict[str, str]] | None:
        """Returns its piece that makes one of the reference's tensors, and the reference's name for each input."""
        names = self.own_names if self.own_names is not None else {name: name for name in replay.cut}
        if names.get(tensor) not in self.network.producers:
            return None
        in_order = sorted(replay.cut & names.keys(), key=replay.network.producers.__getitem__)
        known = {names[name]: name for name in in_order}
        piece = self.network.piece(names[tensor], known)
        return piece, {name: known.get(name, name) for name in piece.inputs}


def write_reproducer(
    folder: Path, finding: Finding, replay: Replay, shipped: Shipped | None, case: Case, build: Build
) -> bool:
    """Returns False, and leaves nothing, if the piece cannot be written as a model."""
    tensor, expected = finding.piece.tensor, replay.evaluate(finding.piece)
    own = shipped.piece_for(tensor, replay) if shipped else None
    app = case.config.app.settings_for_a_piece(build.precision) if own else None
    network, piece, sources = replay.network, finding.piece, {name: name for name in finding.piece.inputs}
    if shipped and own and app:
        network, (piece, sources) = shipped.network, own
    inputs = {name: replay.value(source) for name, source in sources.items()}
    folder.mkdir(parents=True)
    try:
        model = network.graph.extract(piece, folder, inputs | {piece.tensor: expected})
    except ReplayError:
        shutil.rmtree(folder)
        return False
    if app and isinstance(network.graph, OwnFormatGraph):
        app |= {"kind": network.graph.piece_kind}
        inputs = dict(zip(network.graph.piece_inputs(piece), inputs.values(), strict=True))
    files = _save(folder / "inputs", inputs)
    _save(folder / "expected", {piece.tensor: expected})
    _save(folder / "actual", {piece.tensor: replay.value(tensor)})

    config: dict[str, Any] = {"name": f"{case.config.name}-reproducer"}
    config["app"] = {"kind": "onnx", "model": model.name, **(app or {})}
    if app:
        device = case.config.devices[case.device]
        settings = device.model_dump(mode="json", exclude_defaults=True, exclude={"cwd", "recover", "set"})
        if settings != DEFAULT_DEVICES[DEFAULT_DEVICE]:
            config["devices"] = {case.device: settings}
    config["inputs"] = {name: {"file": file} for name, file in files.items()}
    config["golden"] = {"kind": "directory", "path": "expected" if app else "actual"}
    if expected.dtype.kind in "fc" and finding.allowance:
        config["gates"] = {"relative_euclidean_distance": finding.allowance}
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    (folder / "config.yaml").write_text(_HEADING + (_ON_THE_DEVICE if app else _RECORDED) + text, "utf-8")
    return True
