"""`compare` on folders. Tests named for a fault follow the numbers in docs/replace-msaccucmp.md."""

import json
import shutil

import numpy as np
import pytest

from tests.ascend import node, tensor, write_dump, write_golden, write_graph

X = np.random.default_rng(0).uniform(1, 2, (1, 6, 2, 2)).astype(np.float16)
NETWORK = ("compare", "-m", "npu", "-g", "golden", "-f", "graph.json")


def chain(*steps, folder="npu"):
    """A network of (name, dumped tensor, golden) steps after a Data operator."""
    nodes = [node("data", "Data")]
    for task, (name, dumped, golden) in enumerate(steps, start=1):
        nodes.append(node(name, "Op", [nodes[-1]["name"]]))
        if dumped is not None:
            write_dump(
                folder, name, [dumped if isinstance(dumped, dict) else tensor(dumped, "NC1HWC0", padding=9)], task=task
            )
        if golden is not None:
            write_golden("golden", name, golden)
    return write_graph("graph.json", [*nodes, node("out", "NetOutput", [nodes[-1]["name"]], fused=[])])


def test_a_sound_network_exits_0_and_keeps_full_precision(command):
    golden = X.astype(np.float64) * (1 + 1e-9)
    chain(("a/b", X, golden), ("=1+1", X, X))
    outcome = command(*NETWORK, "--check")
    assert (outcome.code, outcome.rows()["a/b:output:0"]["RelativeEuclideanDistance"]) == (0, "0.000000")
    assert "'=1+1:output:0" in outcome.rows()
    row = outcome.tensors["a/b:output:0"]
    assert (row["relative_euclidean_distance"], row["golden_mean"]) == pytest.approx((1e-9, golden.mean()), rel=1e-6)
    assert [(each["status"], each["is_output"]) for each in outcome.tensors.values()] == [
        ("not_dumped", False), ("passed", False), ("passed", True), ("not_dumped", False)
    ]  # fmt: skip


@pytest.mark.parametrize("bad", [pytest.param(X * np.nan, id="fault_1"), pytest.param(X * 100, id="fault_6")])
def test_the_advisor_names_the_first_bad_operator(command, bad):
    chain(("conv", X, X), ("pool1", bad, X), ("prob", bad, X))
    outcome = command(*NETWORK, "-advisor")
    assert (outcome.code, outcome.advice[:2]) == (0, ["Global Consistency", "2"])
    assert "pool1" in outcome.advice[2]
    assert command(*NETWORK, "--check").code == 1


def test_an_intermediate_tensor_decides_only_if_a_gate_names_it(command):
    chain(("conv", X * 2, X), ("prob", X, X))
    assert command(*NETWORK, "--check").code == 0
    assert command(*NETWORK, "--check", "--gate", "tensors.conv*.cosine_similarity=0.9").code == 1
    assert command(*NETWORK, "--check", "--gate", "tensors.cnov*.cosine_similarity=0.9").code == 1
    assert command(*NETWORK, "--check", "-s", "1").code == 1


@pytest.mark.parametrize("last", [("prob", X, None), ("prob", None, X)])
def test_an_unchecked_output_never_passes(command, last):
    chain(("conv", X, X), last)
    outcome = command(*NETWORK, "--check", "-advisor")
    assert (outcome.code, "prob:output:0 was not compared" in outcome.advice[2]) == (1, True)


@pytest.mark.parametrize(("dumped", "golden"), [(X, X[:, :2]), (tensor(X.reshape(4, 6)), X.reshape(6, 4))])
def test_fault_9_shapes_that_differ_are_not_made_to_fit(command, dumped, golden):
    chain(("a", dumped, golden))
    outcome = command(*NETWORK, "--check")
    row = outcome.rows()["a:output:0"]
    assert (outcome.code, row["CosineSimilarity"], row["CompareFailReason"][:17]) == (1, "NaN", "The shapes differ")


@pytest.mark.parametrize("golden", [X.transpose(0, 2, 3, 1), X[0]])
def test_a_golden_in_the_other_order_or_without_unit_axes_is_compared(command, golden):
    chain(("a", X, golden))
    assert command(*NETWORK).rows()["a:output:0"]["MaxAbsoluteError"] == "0.000000"


def test_the_graph_settles_an_order_that_the_dump_leaves_open(command):
    x = X.reshape(-1)[:8].reshape(1, 2, 2, 2)
    chain(("a", tensor(x, "NC1HWC0", "NHWC"), x))
    outcome = command(*NETWORK)
    assert (outcome.code, "NCHW or NHWC" in outcome.log) == (22, True)
    write_graph("graph.json", [node("data", "Data"), node("a", "Op", ["data"], order="NHWC")])
    assert command(*NETWORK, "--check").code == 0


def test_faults_10_to_12_pairing(command):
    nodes = [
        node("onnx::Gather_1_0", "Op"),
        node("Cast_5", "Cast", ["onnx::Gather_1_0"]),
        node("part_const", "Const", fused=["Gather_7"]),
        node("part_gather", "GatherV2", ["Cast_5"], fused=["Gather_7"]),
        node("trans_Cast_0", "Cast", ["part_gather"], fused=[], origin="Gather_7"),
        node("out", "NetOutput", ["trans_Cast_0"], fused=[]),
    ]
    write_graph("graph.json", nodes)
    for name, value in {"onnx::Gather_1_0": 1.5, "Cast_5": 1, "Gather_7": 7}.items():
        write_golden("golden", name, [value])
    write_dump("npu", "Cast_5", [tensor([1])], [tensor([1.5])])
    write_dump("npu", "trans_Cast_0", [tensor([9])])
    outcome = command(*NETWORK, "--check")
    errors = {name: row["max_absolute_error"] for name, row in outcome.tensors.items() if row["status"] != "not_dumped"}
    assert (outcome.code, errors) == (1, {"Cast_5:input:0": 0, "Cast_5:output:0": 0, "trans_Cast_0:output:0": 2})


@pytest.mark.parametrize(
    ("golden", "expected"), [pytest.param(65504, "NO", id="fault_18"), (90000, "YES"), (None, "YES")]
)
def test_overflow_needs_a_golden_that_differs(command, golden, expected):
    chain(("first", X, X), ("a", tensor(np.float16([1, 65504])), golden and np.float32([1, golden])))
    outcome = command(*NETWORK, "-advisor")
    assert outcome.rows()["a:output:0"]["OverFlow"] == expected
    assert (outcome.advice[:2] == ["FP16 Overflow", "2"]) == (expected == "YES")


def test_a_wrong_input_is_told_apart(command):
    chain(("a", X, X))
    write_dump("npu", "a", [tensor(X, "NCHW")], [tensor(-X, "NCHW")])
    write_golden("golden", "data", X)
    assert command(*NETWORK, "-advisor").advice[:2] == ["Input Inconsistent", "1"]


def test_a_damaged_dump_fails_the_command_and_the_rest_are_compared(command, project):
    chain(("a", X, X), ("b", X, X), ("c", X, X))
    (path,) = project.folder.glob("npu/Op.b.*")
    path.write_bytes(path.read_bytes()[:-3])
    done = project.cli(*NETWORK, "-out", "out 0")
    assert (done.returncode, f"[ERROR] npu/{path.name}" in done.stderr) == (11, True)
    assert [row["status"] for row in command(*NETWORK).tensors.values()][1:4] == ["passed", "not_dumped", "passed"]


def test_selection_algorithms_and_the_element_limit(command):
    chain(*((name, tensor(np.float32([1, 2, 9])), np.float32([1, 3, 3])) for name in "abcde"))
    table = command(*NETWORK, "-r", "1,-1,2", "-alg", "6", "1", "-max", "2").table()
    assert [[row[1], *row[-3:-1]] for row in table] == [
        ["OpSequence", "MeanAbsoluteError", "MaxAbsoluteError"], *([n, "0.500000", "1.000000"] for n in "135")
    ]  # fmt: skip
    assert list(command(*NETWORK, "-s", "4,2").rows()) == ["b:output:0", "d:output:0"]


def test_an_algorithm_of_the_users(command, project):
    chain(("a", X, X * 0 + 1))
    code = "def compare(a, g, args):\n    return f'{g.sum() * int(args.k)}', f'{a.shape} {args.shape_type.name}'"
    project.write("mine/algorithm/alg_Total.py", code)
    row = command(*NETWORK, "-c", "mine", "-alg", "Total,0", "-a", "Total:k=2").rows()["a:output:0"]
    assert (row["Total"], row["CompareFailReason"]) == ("48.0", "(24,) Tensor")
    assert "k" in command(*NETWORK, "-c", "mine", "-alg", "Total").rows()["a:output:0"]["CompareFailReason"]


def test_an_algorithm_that_exits_cannot_pass_a_wrong_tensor(command, project):
    chain(("a", X, X * 0 + 1))
    project.write("mine/algorithm/alg_Quit.py", "def compare(a, g, args):\n    raise SystemExit(0)")
    outcome = command(*NETWORK, "-c", "mine", "-alg", "Quit", "--check")
    assert (outcome.code, outcome.rows()["a:output:0"]["CompareFailReason"]) == (1, "Quit failed: SystemExit: 0")


def test_the_report_on_one_operator(command):
    golden = np.ones((3, 25_000), np.float32)
    mine = golden.copy()
    golden[0, 1], mine[2, 7], mine[2, 24_000] = 0, 1.5, 4
    chain(("net/a", tensor(mine), golden))
    outcome = command(*NETWORK, "-op", "net/a", "-n", "2", "-ml", "40000")
    assert outcome.table("net_a_output_0_absolute_error_topn.csv")[1:] == [
        ["74000", "2 24000 0 0", "4.000000\t", "1.000000\t", "3.000000\t", "3.000000\t"],
        ["1", "0 1 0 0", "1.000000\t", "0.000000\t", "1.000000\t", "-\t"],
    ]
    assert [row[0] for row in outcome.table("*_relative_error_topn.csv")] == ["Index", "74000", "50007"]
    parts = [outcome.table(f"net_a_output_0_{part}.csv") for part in range(2)]
    assert [(len(part), part[1][0]) for part in parts] == [(40_001, "0"), (35_001, "40000")]
    assert "MaxAbsoluteError:3.000000\n" in outcome.file("*_summary.txt").read_text()
    assert not list(command(*NETWORK, "-op", "net_a", "--ignore_single_op_result").out.glob("*_0_0.csv"))


def test_batch_mode_compares_each_devices_last_inference(command, project):
    for device, index, x in (("0", "9", X * 5), ("0", "10", X), ("1", "0", X * 2)):
        chain(("a", x, X), folder=f"dump/2024/{device}/net/1/{index}")
    shutil.copy("graph.json", project.write("graphs/other.json", "{}").with_name("net.json"))
    outcome = command("compare", "-m", "dump/2024", "-g", "golden", "-f", "graphs", "--check")
    distances = [
        outcome.rows(f"{name}_result_*.csv")["a:output:0"]["RelativeEuclideanDistance"]
        for name in ("0_net_10", "1_net_0")
    ]
    assert (outcome.code, distances, "1_net_0 a:output:0" in outcome.log) == (1, ["0.000000", "1.000000"], True)


def test_a_fused_run_against_an_unfused_one(command):
    write_graph("fused.json", [node("data", "Data"), node("convrelu", "Conv2D", ["data"], ["conv", "relu"], "relu")])
    write_graph("plain.json", [node("data", "Data"), node("conv", "Conv2D", ["data"]), node("relu", "Relu", ["conv"])])
    write_dump("fused", "convrelu", [tensor(X, "NC1HWC0", padding=5)])
    write_dump("plain", "conv", [tensor(-X, "NC1HWC0")])
    write_dump("plain", "relu", [tensor(X, "NHWC", address=64)])
    outcome = command("compare", "-m", "fused", "-g", "plain", "-f", "fused.json", "-cf", "plain.json", "--check")
    row = outcome.rows()["convrelu:output:0"]
    assert (outcome.code, row["GroundTruth"], row["Address"], row["MaxAbsoluteError"]) == (
        0,
        "conv,relu",
        "64",
        "0.000000",
    )


def test_two_runs_pair_by_name_and_a_lost_operator_fails_the_check(command):
    chain(("a", X, None), ("b", X, None), folder="before")
    write_dump("after", "a", [tensor(X, "NC1HWC0", padding=-1)])
    outcome = command("compare", "-m", "after", "-g", "before", "--check")
    assert (outcome.code, [row["status"] for row in outcome.tensors.values()]) == (1, ["passed", "not_dumped"])


def test_integers_inside_a_quantised_region_are_left_out(command):
    steps = [
        ("c.quant", "AscendQuant", "DT_INT8"),
        ("c", "Conv2D", "DT_INT32"),
        ("c.dequant", "AscendDequant", "DT_FLOAT16"),
    ]
    nodes = [node("data", "Data")]
    for name, op_type, dtype in steps:
        nodes.append(node(name, op_type, [nodes[-1]["name"]], dtype=dtype))
        write_dump("npu", name, [tensor(X * 1.05 if "deq" in name else X.astype(np.int8))], op_type=op_type)
    write_graph("graph.json", nodes)
    write_graph(
        "quant.json",
        [node(name, op_type, fused=["c"], origin="c" if "deq" in name else None) for name, op_type, _ in steps],
    )
    write_golden("golden", "c", X)
    assert command(*NETWORK).code == 6
    outcome = command(*NETWORK, "-q", "quant.json", "--check")
    assert (outcome.code, list(outcome.tensors)) == (0, ["data", "c.dequant:output:0"])


@pytest.mark.parametrize("kind", ["folder", "npz"])
def test_ordinary_arrays_pair_by_name(command, project, kind):
    sides = {
        "my run": {"layer10": X, "layer2": X * 2, "sub/ü": X},
        "the goldens": {"layer2": X, "layer10": X, "sub/ü": X, "z": X},
    }
    for side, arrays in sides.items():
        np.savez(f"{side}.npz", **arrays)
        for name, array in arrays.items():
            project.save(f"{side}/{name}.npy", array)
    mine, golden = (side + ".npz" * (kind == "npz") for side in sides)
    outcome = command("compare", "-m", mine, "-g", golden)
    distances = {name: row["RelativeEuclideanDistance"] for name, row in outcome.rows().items()}
    assert list(distances.items()) == [
        ("layer2", "1.000000"),
        ("layer10", "0.000000"),
        ("sub/ü", "0.000000"),
        ("z", "NaN"),
    ]
    assert (outcome.code, "Address" in outcome.table()[0]) == (0, False)


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("-ffts", 2, "does not support -ffts"),
        ("-p 1", 2, "does not support -p"),
        ("-fancy", 2, "does not support -fancy"),
        ("-alg Cosine", 31, "Did you mean 'CosineSimilarity'"),
        ("-a CosineSimilarity:x=1", 6, "for an algorithm in -c"),
        ("-r 0,2,1", 6, "start and step from 1"),
        ("-r 1,2,1 -s 1", 6, "exclude each other"),
        ("-s 1,99", 6, "with the id 99"),
        ("-r 9,99,1", 6, "selects none"),
        ("-m ~nobody-at-all/x", 3, "does not exist"),
        ("-n 5", 6, "need -op"),
        ("-op b", 6, "no such operator"),
        ("-op a -i 0", 12, "no input 0"),
        ("-op data", 2, "never dumped"),
        ("--check -max 5", 6, "whole tensors"),
        ("-cf graph.json", 6, "-g holds arrays"),
        ("-f junk.json", 13, "not JSON"),
        ("-f odd.json", 13, "lacks the key 'type'"),
        ("-g empty", 18, "neither dumps nor"),
        ("-g other", 2, "nothing was compared"),
        ("-m golden -g npu", 20, "Swap them"),
        ("-m absent", 3, "does not exist"),
    ],
)
def test_refusals(command, project, flags, code, message):
    chain(("a", X, X))
    project.write("junk.json", "{"), project.write("odd.json", '{"graph": [{"op": [{"name": "a"}]}]}')
    project.write("empty/notes.txt", ""), project.save("other/b.npy", X)
    outcome = command(*NETWORK, *flags.split())
    assert (outcome.code, message in outcome.log) == (code, True), outcome.log


@pytest.mark.parametrize("lost", [("b", X, None), ("b", None, X)])
def test_a_selected_operator_that_was_not_compared_fails_the_check(command, lost):
    chain(("a", X, X), lost, ("c", X, X))
    assert [command(*NETWORK, "--check", "-s", ids).code for ids in ("0,1,3", "1,2")] == [0, 1]


def test_every_net_output_decides_except_a_branchs(command, project):
    chain(("a", X, X), ("y", -X, X))
    branch = {"name": "then", "op": [node("unrun", "Op"), node("out", "NetOutput", ["unrun"])]}
    outputs = [node("out", "NetOutput", ["a"]), node("out2", "NetOutput", ["y"])]
    for count in (1, 2):
        main = [node("a", "If") | {"subgraph_name": ["then"]}, node("y", "Op", ["a"]), *outputs[:count]]
        project.write("graph.json", json.dumps({"graph": [branch, {"name": "main", "op": main}]}))
        assert command(*NETWORK, "--check").code == count - 1


def test_values_outside_a_guessed_shape_are_not_taken_for_padding(command):
    chain(("a", tensor(X, "NC1HWC0", original_shape=()), X))
    assert command(*NETWORK, "--check").code == 0
    write_golden("golden", "a", X[:, :3])
    assert command(*NETWORK, "--check").code == 1


@pytest.mark.parametrize("hiding", ["slice", "name", "order", "quantile"])
def test_nothing_hides_a_difference_between_two_runs(command, hiding):
    weights = np.ones((3, 3, 1, 9), np.float16)
    for folder, error in (("good", 0), ("bad", 0.08)):
        if hiding == "order":
            weights[1:] += error
            write_dump(folder, "w", [tensor(weights, "FRACTAL_Z", "HWCN")])
            continue
        names = {"slice": ("a", "a"), "name": ("blk/add", "blk.add"), "quantile": ("x_quantile", "b")}[hiding]
        for task, name in enumerate(names):
            path = write_dump(folder, name, [tensor(X * (1 + error * (not task)))], task=task)
            path.rename(f"{path}.4.0.{task}.0" if hiding == "slice" else path)
    assert [command("compare", "-m", mine, "-g", "good", "--check").code for mine in ("good", "bad")] == [0, 1]


def test_each_plain_file_is_judged_by_its_own_type_wherever_it_lies(command, project):
    for side, y in (("m", 1.009), ("g", 1)):
        project.save(f"{side}/half.npy", X), project.save(f"{side} store/y.npy", np.float32([y]))
        (project.folder / side / "linked").symlink_to(project.folder / f"{side} store")
        np.savez(f"{side}/more.npz", z=np.uint16([16256 + (y > 1)]))
    outcome = command("compare", "-m", "m", "-g", "g", "--dtype", "bfloat16")
    assert {name: row["status"] for name, row in outcome.tensors.items()} == {
        "half": "passed",
        "linked/y": "failed",
        "more/z": "failed",
    }
