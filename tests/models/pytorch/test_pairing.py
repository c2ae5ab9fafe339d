"""An export's tensors are paired with its source's by their values, whatever their names."""

import copy

import onnx
import pytest

from tests.models.pytorch import nets  # isort: skip

torch, nn = nets.torch, nets.torch.nn


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.relu = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU()
        self.bn.running_mean.normal_(), self.bn.running_var.uniform_(0.1, 2)

    def forward(self, x):
        return self.relu(self.bn(self.conv(x))) + x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = Residual(), Residual(), Residual()

    def forward(self, x):
        return self.c(self.b(self.a(x))).mean((2, 3))


@pytest.fixture(params=["named", "nameless"])
def pair(request, tmp_path, monkeypatch):
    def without_names(*arguments, traced=nets.traced, **options):
        model = onnx.load(path := traced(*arguments, **options))
        for node in model.graph.node:
            node.name = ""
        onnx.save(model, path)
        return path

    if request.param == "nameless":
        monkeypatch.setattr(nets, "traced", without_names)

    def found(alter):
        torch.manual_seed(0)
        alter(other := copy.deepcopy(source := Net()))
        return nets.counterparts(source, other, tmp_path, torch.randn(1, 4, 8, 8))

    return found


def wrong(found):
    return [name for name, each in found.items() if each.error > 1e-5]


def test_a_folded_normalisation_pairs_with_the_convolution_that_took_it_in(pair):
    found = pair(lambda _: None)
    assert (found["b.bn"].tensor, "b.conv" in found, wrong(found)) == ("/b/conv/Conv_output_0", False, [])
    assert len(found) == 10


def test_a_fault_that_was_folded_in_shows_at_the_normalisation_alone(pair):
    found = pair(lambda net: setattr(net.b.bn, "eps", 1e-2))
    assert (found["b.bn"].tensor, wrong(found), len(found)) == ("/b/conv/Conv_output_0", ["b.bn"], 10)


def test_tensors_pair_again_after_one_that_is_nothing_like_its_golden(pair):
    found = pair(lambda net: net.a.conv.weight.data.normal_())
    assert (wrong(found), found["a.bn"].error > 1, len(found)) == (["a.bn"], True, 10)
