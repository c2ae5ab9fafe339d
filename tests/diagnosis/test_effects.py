"""Effects in a graph that is long enough to run in fused stretches, and how far a search's errors may grow."""

import numpy as np
import onnx
import pytest
from scipy import special

from goldrun.diagnosis.disturbances import Disturbance
from goldrun.diagnosis.effects import EffectMeter
from goldrun.diagnosis.headroom import with_errors_scaled
from goldrun.diagnosis.spread import spread_of
from goldrun.diagnosis.stretches import Stretches
from goldrun.models.network import Network
from goldrun.models.onnx.graph import OnnxGraph

LAYERS = 20
_random = np.random.default_rng(2)
WEIGHTS = _random.standard_normal((LAYERS, 16, 16), np.float32) / 4


def tower(folder, middle="Identity(h10)"):
    """Each layer reads a transposed weight, and the first one's result skips to the end."""
    layers = [
        f"w{n}t = Transpose(w{n}) p{n} = MatMul({'m' if n == 10 else f'h{n}'}, w{n}t) h{n + 1} = Tanh(p{n})"
        for n in range(LAYERS)
    ]
    layers.insert(10, f"m = {middle}")
    body = f"{' '.join(layers)} y = Add(h{LAYERS}, h1)"
    head = '<ir_version: 10, opset_import: ["": 17]> g (float[N, 16] h0) => (float[N, 16] y)'
    model = onnx.parser.parse_model(f"{head} {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each.T, f"w{n}") for n, each in enumerate(WEIGHTS))
    onnx.save(model, folder / "model.onnx")
    return Network(OnnxGraph(folder / "model.onnx"))


def by_numpy(x, coarse=None):
    results = [x]
    for n, weights in enumerate(WEIGHTS):
        product = results[-1] @ (weights.round(1) if n == coarse else weights)
        results.append(np.tanh(product * np.float32(1.05) if n == coarse else product))
    return results[-1] + results[1]


@pytest.mark.parametrize(("budget_bytes", "fused"), [(1 << 20, 4), (20_000, 1), (1, 0)])
def test_effects_are_the_same_however_many_stretches_the_budget_fuses(tmp_path, budget_bytes, fused):
    stretches = Stretches(network := tower(tmp_path), ["y"], budget_bytes)
    disturbances = [
        Disturbance(
            network.source(f"p{n}"),
            f"p{n}",
            {f"p{n}": lambda x: x * np.float32(1.05)},
            {f"w{n}t": lambda x: x.round(1)},
        )
        for n in range(LAYERS)
    ]
    for rows in (3, 5):
        x = _random.standard_normal((rows, 16), np.float32)
        expected = [np.linalg.norm(by_numpy(x, n) - by_numpy(x)) / np.linalg.norm(by_numpy(x)) for n in range(LAYERS)]
        found = EffectMeter(stretches, {"h0": x}).measure(disturbances)
        assert list(found.values()) == pytest.approx(expected, rel=1e-3)
    assert sum(each.fused is not None for each in stretches.in_order) == fused


def test_a_stretch_that_gives_other_results_when_fused_runs_node_by_node(tmp_path):
    stretches = Stretches(tower(tmp_path, "RandomNormalLike(h10)"), ["y"], 1 << 20)
    for rows in (3, 5):
        stretches.survey({"h0": np.ones((rows, 16), np.float32)})
    is_random = [any(node.is_random for node in each.nodes) for each in stretches.in_order[1:]]
    assert ([each.fused is None for each in stretches.in_order[1:]], sum(is_random)) == (is_random, 1)


def test_a_probabilitys_error_grows_as_that_of_its_logit_would():
    logits, errors = np.float32([2, 0.2, -1, 30]), np.float32([-0.5, 0.1, 0.4, 0])
    scaled = with_errors_scaled(special.expit(logits + errors), special.expit(logits), 4, is_probability=True)
    assert scaled == pytest.approx(special.expit(logits + 4 * errors), abs=0.02)


@pytest.mark.parametrize("exponent", [1, 3, 10])
def test_other_samples_seldom_exceed_the_worst_by_more_than_the_spread(exponent):
    judged, others = 1 + np.random.default_rng(3).pareto(exponent, (2, 2000, 16))
    exceeded = others.max(1) > judged.max(1) * [spread_of(each) for each in judged]
    assert 0.08 < exceeded.mean() < 0.16


def test_samples_that_are_few_or_alike_ask_for_no_more_headroom():
    assert (spread_of([0.001, 0.01, 0.1]), spread_of([0.02] * 8), spread_of([0, 0, 0, np.inf, 1])) == (1, 1, 1)
