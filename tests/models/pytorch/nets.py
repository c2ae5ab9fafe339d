"""Models in a user's folder, and ways to hold an export against a model without a process of its own."""

import warnings
from functools import partial

import numpy as np

from tests.torch_nets import torch  # isort: skip  (It skips the test where PyTorch is absent.)

from goldrun.models.evaluation import evaluate
from goldrun.models.network import Network
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.models.pairing import find_counterparts
from goldrun.models.torch.calls import as_array
from goldrun.models.torch.eager import Eager, Sample
from goldrun.models.torch.graph import TorchGraph
from goldrun.models.torch.loaded import Loaded

#: Its lines are numbered in the tests' expectations.
NET = """import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act, self.norm, self.drop = nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16), nn.Dropout(0.5)

    def forward(self, x):
        y = self.drop(self.act(self.fc(x)))
        return self.norm(x + y)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.Sequential(Block(), Block()), nn.Linear(16, 5)

    def forward(self, x, *, gain=None):
        y = self.blocks(x if gain is None else x * gain)
        return {"scores": self.head(y.mean(1)), "states": [y, None, (x,)]}


def build():
    return Net().eval()
"""


def built(text=NET):
    """Builds the model as a user would by hand, with the seed that goldrun promises."""
    names = {}
    exec(text, names)
    torch.manual_seed(0)
    return names["build"]()


def traced(model, path, *inputs, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, inputs, path, dynamo=False, **options)
    return path


def sample_of(**inputs):
    return Sample(0, inputs, {name: name for name in inputs})


def graph_of(model, folder, **inputs):
    eager = Eager(Loaded(model.eval()))
    recorded, files = eager.record(sample_of(**inputs)), {}
    for name, tensor in (eager.weights | recorded.constants).items():
        np.save(files.setdefault(name, folder / f"{len(files)}.npy"), as_array(tensor))
    return TorchGraph(recorded.recording, lambda: files, None)


def counterparts(source, exported, folder, x):
    """Traces `exported`, and pairs its tensors with those of `source`."""
    export = OnnxGraph(traced(exported.eval(), folder / "net.onnx", x, input_names=["x"], output_names=["output"]))
    feed = {"x": x.numpy()}
    values = evaluate(export, feed, [name for node in export.nodes for name in node.outputs])
    shown = {name: partial(np.asarray, each) for name, each in values.items()}
    return find_counterparts(Network(graph_of(source, folder, x=x)), feed, None, Network(export), shown, "fp32")
