import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from rich.console import Console

import goldrun
from benchmarks.processes import cost_of
from benchmarks.scale import write_chain
from goldrun.cli.profiles import print_profiles
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.models.workload import measure_workload
from goldrun.profiles.attribution import with_work
from goldrun.runtimes.openvino.profile import read_counters
from goldrun.schemas.profiles import OperatorProfile, OperatorTime, Origin
from tests.project import table

RANDOM = np.random.default_rng(0)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("node", "x", "weights", "flops"),
    [
        ("Conv<group = 2, strides = [2, 2]>(x, w)", (1, 4, 9, 9), [(6, 2, 3, 3)], 6 * 4 * 4 * 2 * 18),
        ("Conv<group = 4>(x, w, b)", (2, 4, 7), [(4, 1, 3), (4,)], 2 * 4 * 5 * (2 * 3 + 1)),
        ("ConvTranspose<group = 2, strides = [2, 2]>(x, w)", (1, 4, 5, 5), [(4, 3, 2, 2)], 2 * 100 * 12),
        ("MatMul(x, w)", (3, 1, 4, 5), [(2, 5, 6)], 2 * 3 * 2 * 4 * 5 * 6),
        ("MatMul(x, w)", (5,), [(5,)], 10),
        ("Gemm<transA = 1>(x, w, b)", (5, 4), [(5, 6), (6,)], 2 * 4 * 5 * 6 + 24),
        ('Einsum<equation = "...ij,kj->...ik">(x, w)', (2, 3, 4), [(5, 4)], 2 * 2 * 3 * 4 * 5),
        ("Attention(x, w, b)", (1, 2, 3, 4), [(1, 2, 5, 4), (1, 2, 5, 6)], 2 * 3 * 5 * (2 * 4 + 2 * 6 + 5)),
        ("com.microsoft.Attention<num_heads = 2>(x, w, b)", (1, 3, 8), [(8, 24), (24,)], 2 * 3 * 8 * 24 + 18 * 21),
        ("LSTM<hidden_size = 3>(x, w, b)", (7, 1, 2), [(1, 12, 2), (1, 12, 3)], 7 * 12 * (2 * 5 + 5)),
        ("MaxPool<kernel_shape = [2, 3]>(x)", (1, 2, 4, 4), [], 2 * 3 * 2 * 6),
        ("GlobalAveragePool(x)", (1, 2, 4, 4), [], 32),
        ("LayerNormalization(x, w)", (2, 8), [(8,)], 16 * 7),
        ("Add(x, w)", (3, 1), [(4,)], 12),
        ("Transpose(x)", (3, 4), [], 0),
        ("Det(x)", (3, 3), [], None),
    ],
)
def test_operations_by_hand(project, node, x, weights, flops):
    stored = {name: ones(*shape) for name, shape in zip("wb", weights, strict=False)}
    path = project.model(f"g (float[{', '.join('?' * len(x))}] x) => (y) {{ y = {node} }}", stored, opset=23)
    (found,) = measure_workload(OnnxGraph(path), {"x": ones(*x)}).nodes
    assert (found.flops, bool(found.note)) == (flops, flops is None)


def test_shapes_that_depend_on_the_data_are_the_real_ones(project):
    text = "g (float[6] x) => (y) { k = Cast<to = 9>(x)\n kept = Compress(x, k)\n y = Exp(kept)\n unused = Exp(x) }"
    assert measure_workload(OnnxGraph(project.model(text)), {"x": np.float32([1, 0, 2, 0, 0, 0])}).flops == 2


BLOCK = """block (float[1, 16, 8, 8] x) => (float[1, 10] y) {
    [conv1] a = Conv<pads = [1, 1, 1, 1]>(x, w1)
    [norm] n = BatchNormalization(a, one, one, one, one)
    [relu1] r = Relu(n)
    [conv2] b = Conv(r, w2)
    [add] s = Add(b, r)
    [relu2] t = Relu(s)
    [pool] p = GlobalAveragePool(t)
    [flatten] f = Flatten(p)
    [dense] y = MatMul(f, w3)
}"""
SHAPES = {"w1": (16, 16, 3, 3), "w2": (16, 16, 1, 1), "w3": (16, 10)}
WEIGHTS = {name: RANDOM.standard_normal(shape, np.float32) for name, shape in SHAPES.items()} | {"one": ones(16)}
BY_HAND = {"conv1": 1024 * 288, "norm": 2048, "conv2": 1024 * 32, "flatten": 0, "dense": 320}
BY_HAND |= dict.fromkeys(("relu1", "add", "relu2", "pool"), 1024)
LOOSE = {"relative_euclidean_distance": 1}


@pytest.mark.slow
def test_work_follows_the_operators_through_every_build(served):
    served.model(BLOCK, WEIGHTS)
    builds = [{"precision": each} for each in ("fp32", "fp16", "int8")] + [{"runtime": "openvino"}]
    sweep = {"app": [{"kind": "onnx", "model": "model.onnx", **each} for each in builds]}
    devices = {"host": {"kind": "local", "peaks": {"gflops": {"FP32": 1e4, "int8": 2e4}, "bandwidth_gb_s": 1e3}}}
    run = served.run(profile={"operator_runs": 2, "dump_samples": 0}, sweep=sweep, devices=devices, gates=LOOSE)
    for case in run.cases:
        total, *rows = table(run, "ops", case_id=case.case_id)
        assert (total["raw_flops"], total["flops_coverage"]) == (sum(BY_HAND.values()), 1), case.label
        assert (total["peak_flops"], total["peak_source"]) == (2e13 if "int8" in case.label else 1e13, "config")
        for row in (row for row in rows if row["level"] == "op"):
            assert row["raw_flops"] == sum(BY_HAND[name] for name in row["operators"] or ())
            assert ("Conv" in row["op_type"]) == any("conv" in name for name in row["operators"] or ()), row
        trace = json.loads((run.artifacts / case.case_id / "profile" / "trace.json").read_bytes())["traceEvents"]
        assert {e["name"] for e in trace if e["ph"] == "X"} == {row["name"] for row in rows if row["level"] == "op"}
    first = next(row for row in table(run, "ops", case_id=run.cases[0].case_id) if "conv1" in (row["operators"] or ()))
    assert first["operators"] == ["conv1", "norm", "relu1"]
    assert first["raw_bytes_accessed"] == 4 * (1024 + 16 * 16 * 9 + 16 + 1024)


@pytest.mark.slow
def test_unnamed_nodes_are_followed_and_a_calibration_serves_every_store(served):
    served.model(
        "g (float[N, 8] x) => (float[N, 8] y) { a = Exp(x)\n b = Softmax(a)\n c = Tile(b, r)\n y = Exp(c) }".replace(
            "8] y", "24] y"
        ),
        {"r": np.int64([1, 3])},
    )
    config = served.config(profile={"operator_runs": 1, "calibrate": True})
    runs = [goldrun.run(config, served.folder / store) for store in ("one", "another")]
    assert sorted(row["raw_flops"] for row in table(runs[0], "ops", level="op")) == [0, 8, 24, 40]
    first, second = (
        (row["peak_flops"], row["peak_bandwidth"], row["peak_source"])
        for run in runs
        for row in table(run, "ops", level="total")
    )
    assert first == second
    assert (1e8 < first[0] < 1e14, 1e8 < first[1] < 1e13, first[2]) == (True, True, "calibrated")


@pytest.fixture
def block(project):
    return measure_workload(OnnxGraph(project.model(BLOCK, WEIGHTS)), {"x": ones(1, 16, 8, 8)})


def test_a_provider_that_compiles_the_graph_gets_all_its_work(block):
    kernels = [
        OperatorTime(name, kind, 1, origin=Origin()) for name, kind in (("copy", "MemcpyToHost"), ("TRT_0", "TRT"))
    ]
    assert [each.flops for each in with_work(OperatorProfile(2, kernels), block).operators] == [
        0,
        sum(BY_HAND.values()),
    ]


def test_work_that_cannot_be_traced_is_not_guessed(block):
    kernels = [OperatorTime(name, "Conv", 1, origin=Origin()) for name in ("k1", "k2", "conv2")]
    profile = with_work(OperatorProfile(3, kernels), block)
    assert [(each.flops, bool(each.note)) for each in profile.operators[:2]] == [(None, True)] * 2
    assert "conv1" not in profile.operators[2].operators
    assert "traced to none" in profile.notes[0]


def test_a_region_takes_the_work_of_the_operator_that_it_is_named_after(block):
    regions = [OperatorTime(name, "x", 1) for name in ("block/conv2", "other")]
    assert [each.flops for each in with_work(OperatorProfile(2, regions), block).operators] == [BY_HAND["conv2"], None]


def test_each_direction_of_openvinos_recurrent_layer_has_its_half(project):
    text = 'g (float[7, 1, 2] x) => (y) { y = LSTM<hidden_size = 3, direction = "bidirectional">(x, w, r) }'
    workload = measure_workload(
        OnnxGraph(project.model(text, {"w": ones(2, 12, 2), "r": ones(2, 12, 3)})), {"x": ones(7, 1, 2)}
    )
    shapes = "f32[1,7,2], f32[1,1,3], f32[1,1,3], i32[1], f32[1,12,2], f32[1,12,3], f32[1,12] -> f32[1,7,3]"
    kernel = {"type": "RNNSeq", "names": [], "precision": "f32", "shapes": shapes, "bytes": 456}
    kernels = dict.fromkeys(("LSTMSequence_8", "LSTMSequence_9"), kernel)
    recorded = {"runs": [{"seconds": 3, "nodes": [(name, "LSTMSequence", 1) for name in kernels]}], "kernels": kernels}
    profile = with_work(read_counters(project.write("profile.json", json.dumps(recorded)), 0), workload)
    assert ([each.flops for each in profile.operators], profile.notes) == ([workload.flops / 2] * 2, ())


@pytest.mark.slow
def test_packed_weights_count_at_their_own_size(served):
    served.model("g (float[1, 256] x) => (float[1, 64] y) { y = MatMul(x, w) }", {"w": ones(256, 64)})
    apps = [{"precision": "fp32"}, {"precision": "int4"}, {"precision": "int8", "recipe": "dynamic"}]
    sweep = {"app": [{"kind": "onnx", "model": "model.onnx", **app} for app in apps]}
    run = served.run(sweep=sweep, profile={"operator_runs": 1, "dump_samples": 0})
    weights = [row["raw_bytes_accessed"] - 4 * (256 + 64) for row in table(run, "ops", level="total")]
    assert weights == [256 * 64 * 4, 256 * 64 / 2 + 8 * 64 * 4, 256 * 64]


def test_the_summary_says_when_its_flops_are_of_only_a_part(capsys):
    profile = OperatorProfile(4, (OperatorTime("a", "MatMul", 1, flops=8), OperatorTime("b", "Loop", 3)))
    case = SimpleNamespace(label="host", operators=profile, first_operators={}, bandwidth_share=None, counts=())
    print_profiles(Console(width=120), [case])
    assert "25% of the time" in capsys.readouterr().out


def test_finding_shapes_does_not_hold_every_tensor(tmp_path):
    width = 2**21
    write_chain(tmp_path, 120, width)  # 960 MB of tensors.
    script = (
        "import goldrun, numpy, pathlib; from goldrun.models.workload import measure_workload\n"
        "from goldrun.models.onnx.graph import OnnxGraph\n"
        f"work = measure_workload(OnnxGraph(pathlib.Path('model.onnx')), {{'t0': numpy.ones((1, {width}), 'f')}})\n"
        f"assert work.sizes['t60'].shape == (1, {width})"
    )
    assert cost_of([sys.executable, "-c", script], tmp_path).peak_mb < 500
