"""Whole runs speak in PyTorch's modules, for an ONNX file that has the dynamo exporter's metadata."""

import json
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import yaml

from goldrun.diagnosis.search import candidates_in
from goldrun.report.render import render
from goldrun.report.summary import what_went_wrong
from goldrun.schemas.diagnoses import Culprit
from goldrun.schemas.records import ModelFacts, Operator
from tests.project import WEIGHTS, make_model, table
from tests.stored import case, write_report

NET = """net (float[N, 8] x) => (float[N, 6] y) {
    [n0] t0 = Gemm(x, w1, b1)
    [n1] t1 = Relu(t0)
    [n2] t2 = Mul(t1, t1)
    [n3] t3 = ReduceMean<axes = [1]>(t2)
    [n4] t4 = Sqrt(t3)
    [n5] t5 = Div(t1, t4)
    [n6] y = MatMul(t5, w2)
}"""
MODULES = ["body.fc", "body.act", *["body.norm"] * 4, "head"]
CLASSES = {"": "Net", "body": "Body", "body.fc": "Linear", "body.act": "ReLU", "body.norm": "Rms", "head": "Linear"}
OVERFLOWING = {"inputs": {"x": {"value": 300}}}


def save(project, name="model.onnx", renamed="n", **weights):
    model = make_model(NET.replace("[n", f"[{renamed}"), WEIGHTS | weights)
    for line, (node, module) in enumerate(zip(model.graph.node, MODULES, strict=True), 10):
        paths = list(dict.fromkeys(("", module.partition(".")[0], module)))
        metadata = {
            "name_scopes": repr([*paths, node.name]),
            "class_hierarchy": repr([*(f"net.{CLASSES[path]}" for path in paths), "aten.op"]),
            "stack_trace": f'File "/src/my_net.py", line {line}, in forward\n    x = f(x)',
        }
        onnx.helper.set_metadata_props(node, {f"pkg.torch.onnx.{key}": text for key, text in metadata.items()})
    onnx.save(model, project.folder / name)


def with_a_wrong_scale(project):
    save(project, "original.onnx")
    save(project, w1=WEIGHTS["w1"] * np.float32(1.02), b1=WEIGHTS["b1"] * np.float32(1.02))
    return {"golden": {"model": "original.onnx"}}


@pytest.mark.slow
def test_a_culprit_reads_as_its_module_everywhere_and_is_waived_by_its_operator(served):
    keys = with_a_wrong_scale(served) | {"diagnose": {"fail_on_culprit": True}}
    expected = "body.fc (Linear), my_net.py:10: wrong scale"
    assert f"At fault: {expected}\n" in served.call("run", served.config(**keys), "--store", "store").stdout
    run = served.run(**keys)
    assert run.cases[0].failed_checks == ("diagnosis.n0",)
    assert what_went_wrong(run)[0][1] == f"at fault is {expected}"
    assert ElementTree.parse(run.report / "junit.xml").find(".//failure").get("message") == f"At fault: {expected}."
    assert all(expected in (run.report / name).read_text() for name in ("summary.md", "report.html"))
    (stored,) = json.loads(table(run, "cases")[0]["culprits"])
    keys = ("operator", "module", "module_type", "line", "step")
    assert [stored[key] for key in keys] == ["n0", "body.fc", "Linear", "my_net.py:10", None]
    rows = table(run, "tensors")
    assert [row["module"] for row in rows] == MODULES
    assert rows[0]["module_types"] == ["Net", "Body", "Linear"]
    returned = [["body.fc"], ["body.act"], [], [], [], ["body", "body.norm"], ["", "head"]]
    assert [row["returned_by"] for row in rows] == returned


@pytest.mark.parametrize(
    ("operator", "op_type", "origin", "headline"),
    [
        ("n", "Mul", ("a.ln", "LayerNorm", "m.py:4"), "a.ln (LayerNorm), m.py:4: an offset"),
        ("a/add_1", "Add", ("a", "Block", "m.py:4"), "a (Block), m.py:4, operator add_1 (Add): an offset"),
        ("/a/b/Conv", "Conv", ("a.b", None, None), "a.b, operator Conv: an offset"),
        ("n", "Conv", ("bn", "BatchNorm2d", None), "bn (BatchNorm2d), operator n (Conv): an offset"),
        ("n", "Add", ("", "Net", "m.py:4"), "the model (Net), m.py:4, operator n (Add): an offset"),
        ("/Add", "Add", ("", None, None), "/Add (Add): an offset"),
        ("n", "Add", (None, None, None, "quantisation"), "n (Add): an offset, introduced by quantisation"),
    ],
)
def test_the_operator_is_named_unless_its_module_says_which_it_is(operator, op_type, origin, headline):
    assert Culprit(operator, op_type, (operator,), "t", 0, "offset", "", 1, 0, 0, None, *origin).headline == headline


@pytest.mark.parametrize("origin", [{}, {"module": "fc", "module_type": "Linear"}])
def test_every_rendering_says_which_step_broke_it(project, origin):
    culprit = {"operator": "n", "op_type": "Gemm", "kind": "scale", "evidence": "it is", "tensor": "t", **origin}
    cases = [case(status="failed", reason="too far", culprits=[culprit | {"step": "export"}])]
    render(project.store, folder := write_report(project.store, 0, cases), folder)
    for name in ("summary.md", "junit.xml", "report.html"):
        assert "wrong scale, introduced by the export." in (folder / name).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "app", [{}, {"precision": "int8"}, {"runtime": "openvino"}, {"runtime": "openvino", "precision": "int8"}], ids=str
)
def test_a_kernel_has_the_module_of_its_main_operator(served, app):
    save(served)
    rows = table(served.run(app=app, profile={"operator_runs": 2}), "ops", level="op")
    modules = {name: row["module"] for row in rows for name in row["operators"] or ()}
    assert [modules[name] for name in ("n0", "n3", "n6")] == ["body.fc", "body.norm", "head"]
    if not app:  # ONNX Runtime fuses the activation into the product.
        assert modules["n1"] == "body.fc"


@pytest.mark.slow
def test_a_gate_on_a_module_holds_what_it_returns(served):
    # The normalisation takes the wrong scale out again, so only the tensors before it are wrong.
    keys, loose = with_a_wrong_scale(served), {"relative_euclidean_distance": 0.1}
    run = served.run(**keys, gates={"tensors": {"body": {}}})
    assert (run.passed, [row["tensor"] for row in table(run, "tensors", gated=True)]) == (True, ["t5", "y"])
    run = served.run(**keys, gates={"tensors": {"body.*": {}, "body.act": loose}})
    assert run.cases[0].failed_checks == ("tensors.t0",)


def test_a_pattern_that_matches_a_tensor_keeps_its_meaning(served):
    run = served.run(**with_a_wrong_scale(served), gates={"tensors": {"*y": {}}})
    assert [row["tensor"] for row in table(run, "tensors", gated=True)] == ["y"]


def test_only_a_module_that_returns_an_intermediate_tensor_needs_dumps(project):
    save(project)
    profile = {"dump_samples": 0}
    assert project.check(gates={"tensors": {"head": {}}}, profile=profile)[0].samples == 1
    assert "Set profile.dump_samples" in project.mistake(gates={"tensors": {"body": {}}}, profile=profile)


@pytest.mark.parametrize(
    ("keys", "noun"),
    [({"app": {"keep_float": "body.nrom"}}, "operator"), ({"gates": {"tensors": {"body.nrom": {}}}}, "tensor")],
)
def test_a_misspelt_module_is_answered_with_the_modules(project, keys, noun):
    save(project)
    expected = f"matches no {noun} or module. Did you mean 'body.norm'? Use one of: body, body.fc, body.act"
    assert expected in project.mistake(**keys)


@pytest.mark.slow
def test_keep_float_keeps_a_module_and_all_below_it(served):
    save(served)
    sweep = {"app.keep_float": [["body.fc"], ["body.n*"], ["body"]]}
    run = served.run(app={"precision": "fp16"}, sweep=sweep, **OVERFLOWING)
    assert [each.status for each in run.cases] == ["failed", "passed", "passed"]


def test_the_search_suggests_modules_where_the_operators_have_other_names(served):
    save(served, "original.onnx", renamed="source")
    save(served)
    run = served.run(
        app={"precision": "fp16"}, golden={"model": "original.onnx"}, diagnose={"search": True}, **OVERFLOWING
    )
    assert yaml.safe_load(run.cases[0].diagnosis.remedy.config_lines) == {"app": {"keep_float": ["body.norm"]}}


def test_the_search_stands_in_for_a_module_that_the_export_has_lost():
    def facts(**modules):
        operators = {name: Operator(name, "Add", module) for name, module in modules.items()}
        return ModelFacts(None, "", (), (), (), operators, "fp32")

    app = facts(n0="stem.bn", n1="", n2="head", same=None)
    reference = facts(conv="stem.conv", bn="stem.bn", add="", fc="head", unknown=None, same="head")
    ranked = ["fc", "unknown", "conv", "add", "same", "bn"]
    assert candidates_in(app, reference, ranked) == ["head", "stem", "n1", "same", "stem.bn"]
