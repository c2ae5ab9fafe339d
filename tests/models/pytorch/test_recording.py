"""What is recorded of an eager run replays to PyTorch's own result, on other values too."""

from collections import namedtuple

import numpy as np
import onnxruntime
import pytest

from tests.models.pytorch.nets import built, graph_of, sample_of, torch  # isort: skip

from goldrun.models.evaluation import evaluate
from goldrun.models.network import Network
from goldrun.models.torch.eager import Eager
from goldrun.models.torch.loaded import Loaded
from goldrun.models.torch.outputs import flattened, matched
from goldrun.models.torch.training import refuse_training, to_evaluation_mode
from goldrun.schemas.errors import InputError

nn, functional = torch.nn, torch.nn.functional


class Function(nn.Module):
    def __init__(self, function, part=None):
        super().__init__()
        self.function, self.part = function, part

    def forward(self, x):
        return self.function(self.part, x) if self.part else self.function(x)


def writes_through_views(x):
    y = x * 2
    row = y[0]
    y[:, 1::2] += 1
    row.mul_(3)
    y.transpose(0, 2)[0] = -1
    return y + row


def fills_an_empty_tensor(x):
    y = torch.empty(2, 2, 4, 6)
    y[0], y[1] = x, x.exp()
    return y


def writes_to_its_input(x):
    x.relu_().unsqueeze_(0)
    return x.data + torch.tensor([1.0, 2, 3, 4, 5, 6])


def attends(x, **options):
    return functional.scaled_dot_product_attention(x[None], x[None].cos(), x[None].sin(), **options)


MODELS = {
    "views": lambda: Function(writes_through_views),
    "empty": lambda: Function(fills_an_empty_tensor),
    "input": lambda: Function(writes_to_its_input),
    "causal": lambda: Function(lambda x: attends(x, is_causal=True, scale=0.3)),
    "masked": lambda: Function(lambda x: attends(x, attn_mask=torch.arange(16).reshape(4, 4) > 5)),
    "grouped": lambda: Function(lambda x: functional.scaled_dot_product_attention(x, x[:1], x[1:], enable_gqa=True)),
    "lstm": lambda: Function(lambda lstm, x: lstm(x)[0], nn.LSTM(6, 3, 2, bidirectional=True)),
    "parts": lambda: Function(lambda x: torch.cat(x.split(2, -1)[::-1], 1).topk(3, 1).values.double()),
    "cond": lambda: Function(lambda x: torch.cond(x.abs().sum() > 0, torch.sin, torch.cos, (x,))),
    "spectrum": lambda: Function(lambda x: torch.fft.rfft(x).abs()),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_recording_computes_what_pytorch_does_on_other_values(name, tmp_path):
    torch.manual_seed(0)
    model, (first, second) = MODELS[name](), torch.randn(2, 2, 4, 6)
    graph = graph_of(model, tmp_path, x=first)
    feed = {"x": second.numpy().copy()}
    replayed = evaluate(graph, feed, ["output"])["output"]
    assert np.array_equal(feed["x"], second)
    assert not any(node.is_random for node in graph.nodes)
    np.testing.assert_allclose(replayed, model(second).detach(), rtol=1e-5, atol=1e-6)


def test_what_a_module_returns_has_its_path_and_each_call_has_its_line(tmp_path):
    twice = Function(lambda norm, x: norm(norm(x).tanh() + 1), nn.LayerNorm(6))
    nodes = graph_of(
        Function(lambda part, x: part(x), nn.Sequential(twice, nn.ReLU())), tmp_path, x=torch.ones(6)
    ).nodes
    assert [(node.name, node.op_type, node.module, node.module_type) for node in nodes] == [
        ("part.0.part", "LayerNormalization", "part.0.part", "LayerNorm"),
        ("part.0/tanh", "Tanh", "part.0", "Function"),
        ("part.0/add", "Add", "part.0", "Function"),
        ("part.0.part#2", "LayerNormalization", "part.0.part", "LayerNorm"),
        ("part.1", "Relu", "part.1", "ReLU"),
    ]
    assert {node.line for node in nodes[:4]} == {f"test_recording.py:{twice.function.__code__.co_firstlineno}"}


def test_noise_is_known_to_be_random(tmp_path):
    graph = graph_of(Function(lambda x: x + torch.randn_like(x)), tmp_path, x=torch.ones(3))
    assert [node.is_random for node in graph.nodes] == [True, False]


def test_outputs_are_named_by_their_keys_and_pair_with_an_exports_by_name_and_then_by_shape():
    a, b, c = torch.ones(1, 2), torch.ones(1, 3), torch.ones(4)
    assert list(flattened((a, None, [b, {"k": c}]))) == ["output_0", "output_2.0", "output_2.1.k"]
    own = flattened(namedtuple("Result", "x states logits")(a, b, c), ["x"])
    assert list(own) == ["x_out", "states", "logits"]
    assert matched(own, [("537", ("N", 3)), ("logits", None)]) == {"537": "states", "logits": "logits"}
    with pytest.raises(InputError, match="returns a float with no tensor"):
        flattened(1.0)


def refusal(model, x):
    training, eager = to_evaluation_mode(model), Eager(Loaded(model))
    sample = sample_of(**{Loaded(model).parameters[0].name: x})
    try:
        refuse_training(eager, training, sample, eager.record(sample).recording.calls)
    except InputError as error:
        return str(error)
    return None


def test_training_mode_is_refused_only_where_it_changes_the_result():
    x = torch.randn(2, 4, 16)
    assert "changes what blocks.0.drop (Dropout)" in refusal(built().train(), x)
    assert "changes what 1 (BatchNorm1d)" in refusal(model := nn.Sequential(nn.ReLU(), nn.BatchNorm1d(4)), x)
    assert not model[1].running_mean.any()
    branching = Function(lambda x: x * 2 if branching.training else x * 3)
    assert "changes what the model (Function), test_recording.py:" in refusal(branching, x)
    assert refusal(nn.Sequential(nn.Linear(16, 4), nn.Dropout(0.0), nn.InstanceNorm1d(4), nn.LSTM(4, 2)), x) is None


@pytest.mark.parametrize(
    ("own", "other", "words"),
    [
        ({"mode": "nearest"}, {"mode": "nearest-exact"}, "`mode` were nearest-exact, not nearest"),
        ({"mode": "bicubic"}, {"mode": "bilinear"}, "`mode` were bilinear, not bicubic"),
        ({"mode": "bilinear"}, {"mode": "bilinear", "align_corners": True}, "`align_corners` were True"),
        ({"mode": "bilinear"}, {"mode": "bilinear", "recompute_scale_factor": True}, "its scale from the sizes"),
    ],
)
def test_the_closest_variant_of_a_resize_says_how_it_was_misread(own, other, words, tmp_path):
    x = torch.randn(1, 2, 7, 9)
    graph = graph_of(Function(lambda x: functional.interpolate(x, scale_factor=1.5, **own)), tmp_path, x=x)
    actual = functional.interpolate(x, scale_factor=1.5, **other).numpy()
    variant = graph.closest_variant(Network(graph).piece("output", ()), {"x": x.numpy()}, actual)
    assert words in variant.change
    np.testing.assert_allclose(variant.result, actual, atol=1e-6)


def test_a_piece_is_written_as_an_onnx_model_with_its_weights(tmp_path):
    model, x = built(), torch.randn(1, 3, 16)
    graph = graph_of(model, tmp_path, x=x)
    piece, expected = Network(graph).piece("blocks.0.norm", ()), model.blocks[0](x).detach().numpy()
    path = graph.extract(piece, tmp_path, {"x": x.numpy(), "blocks.0.norm": expected})
    (found,) = onnxruntime.InferenceSession(path).run(["blocks.0.norm"], {"x": x.numpy()})
    np.testing.assert_allclose(found, expected, atol=1e-5)
