import numpy as np
import onnx
import pytest

from goldrun.checks.outputs.judge import OutputJudge
from goldrun.checks.outputs.precisions import Precisions
from goldrun.checks.outputs.reference import Reference
from goldrun.models.network import Network
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.tensors import StoredTensor
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.operand import Operand
from tests.project import make_model


def folder_of(path, samples):
    saved = TensorFolder(path)
    for sample, tensors in enumerate(samples):
        for name, values in tensors.items():
            np.save(path / (file := saved.place(name, sample)), values)
            saved.add(StoredTensor(name, sample, file, values.dtype.name, values.shape))
    return saved


@pytest.fixture
def judge(tmp_path):
    """Judges the first sample, and returns what broke and what was remarked. Without a model there is no graph."""

    def run(actual, golden, precision="fp16", *, text=None, weights=None, inputs=None, others=(), **gates):
        reference = None
        if text:
            onnx.save(make_model(text, weights), tmp_path / "model.onnx")
            network = Network(OnnxGraph(tmp_path / "model.onnx"))
            reference = Reference(network, lambda _: network, folder_of(tmp_path / "inputs", [inputs]))
        goldens = folder_of(tmp_path / "goldens", [golden, *others])
        made = OutputJudge(goldens, Gates(**gates), Precisions(precision), lambda: reference)
        found = made.judge(0, {name: Operand(values) for name, values in actual.items()}).values()
        return " ".join(text for each in found for text in each.breaches), " ".join(each.remark or "" for each in found)

    return run
