"""Diagnoses the samples that an execution dumped."""

import functools
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from goldrun.checks.tensors import operand
from goldrun.diagnosis.allowance import Allowances
from goldrun.diagnosis.replay import Observation, Replay
from goldrun.diagnosis.sample import Finding, SampleDiagnosis
from goldrun.models.onnx.graph import Network
from goldrun.runtimes.engines import OnnxApp
from goldrun.schemas.records import Build, InputSet
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.operand import Operand


def _of_sample(folder: TensorFolder, sample: int) -> dict[str, Operand]:
    return {name: operand(folder, name, sample) for name in folder.names if (name, sample) in folder.tensors}


class Diagnostician:
    def __init__(self, reference: OnnxApp, inputs: InputSet, goldens: Path, build: Build, budget_mb: float) -> None:
        self.network = Network(reference.float_model(inputs))
        self._inputs, self._goldens = TensorFolder.read(inputs.folder), TensorFolder.read(goldens)
        self._samples = inputs.samples
        self._build = build
        self._budget_bytes = int(budget_mb * 2**20)
        self._ranges = functools.cache(self._range)

    def _range(self, name: str) -> tuple[float, float] | None:
        folder = self._goldens if name in self.network.outputs else self._inputs
        if (name, 0) not in folder.tensors:
            return None
        low = high = 0.0
        for sample in range(self._samples):
            values = operand(folder, name, sample).whole()
            finite = values[np.isfinite(values)]
            low, high = min(low, float(finite.min(initial=0))), max(high, float(finite.max(initial=0)))
        return low, high

    def has_goldens(self, sample: int) -> bool:
        """Of the intermediate tensors too."""
        return any(each == sample and name not in self.network.outputs for name, each in self._goldens.tensors)

    def replay(self, dumps: Iterable[TensorFolder], sample: int, goldens: TensorFolder | None = None) -> Replay:
        """Of a tensor that is in several folders, the later one's counts."""
        shown = {name: each for folder in dumps for name, each in _of_sample(folder, sample).items()}
        right = _of_sample(goldens or self._goldens, sample)
        seen = Observation(_of_sample(self._inputs, sample), shown, right, self._ranges)
        return Replay(self.network, seen, self._budget_bytes)

    def findings(self, replay: Replay, only: Collection[str] | None, earlier: dict[str, Finding]) -> dict[str, Finding]:
        allowances = Allowances(replay, self._build.gate_precision, self._build.weight_bits)
        return SampleDiagnosis(allowances, earlier).run(only)
