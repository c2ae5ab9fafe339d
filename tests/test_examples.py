"""The configs that need pretrained models. They skip where the hub cannot be reached and nothing is cached."""

import os
import sys

import numpy as np
import onnx
import pytest

import goldrun
from benchmarks.bench import MODELS
from benchmarks.profiles import onnx_tool_flops, profile_of
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.store.sources import fetch
from tests.project import QUICK, ROOT, artifact, table

pytestmark = pytest.mark.models

RESNET = ROOT / "configs" / "resnet50" / "resnet50.yaml"
MINILM = ROOT / "configs" / "minilm" / "minilm.yaml"


@pytest.fixture(autouse=True)
def _hub(project, tmp_path_factory):
    """One cache serves all of these tests, in every process, so that each model is exported once."""
    base = tmp_path_factory.getbasetemp()
    (shared := (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "models").mkdir(exist_ok=True)
    project.store.create()
    project.store.cache.root.symlink_to(shared)
    try:
        fetch("hf://microsoft/resnet-50/config.json", (), project.store.cache, export_name="")
    except goldrun.BuildError as error:
        pytest.skip(str(error))


@pytest.mark.slow
def test_resnet50_sees_the_cat_and_one_altered_weight_fails(served):
    settings = {"samples": 1, "profile": QUICK, "app.precision": "fp32"}
    run = goldrun.run(RESNET, served.store.root, settings=settings)
    assert run.passed, run.cases[0].reason
    assert artifact(run, "outputs", "logits").argmax() == 285
    assert table(run, "cases")[0]["coverage"] == 1

    original = CaseContext(expand_cases(load_document(RESNET))[0], served.store).facts.path
    model = onnx.load(original)
    (node,) = (node for node in model.graph.node if node.name == "stage3/block2/spatial/conv")
    (weight,) = (tensor for tensor in model.graph.initializer if tensor.name == node.input[1])
    weight.raw_data = (onnx.numpy_helper.to_array(weight) * np.float32(1.02)).tobytes()
    onnx.save(model, served.folder / "altered.onnx")
    settings |= {"app.model": served.folder / "altered.onnx", "golden.model": original}
    run = goldrun.run(RESNET, served.store.root, settings=settings)
    assert (run.exit_code, run.cases[0].goldens.cached) == (1, True)
    assert table(run, "tensors", status="failed")[0]["op"] == node.name
    assert [(each.operator, each.kind) for each in run.cases[0].culprits] == [(node.name, "scale")]


@pytest.mark.slow
def test_minilm_and_its_quantised_form_share_goldens(served):
    run = goldrun.run(MINILM, served.store.root, settings={"profile": QUICK})
    full, quantised = table(run, "cases")
    assert (full["status"], full["samples"], full["coverage"]) == ("passed", 16, 1)
    assert [case.verdict.metrics["recall_at_k"].actual for case in run.cases] == [1, 1]
    assert run.passed
    assert (quantised["effective_precision"], quantised["golden_cached"]) == ("int8", True)
    assert quantised["golden_hash"] == full["golden_hash"]
    assert 0.01 < quantised["output_distance"] < 0.5
    assert {row["kernel"][:2] for row in table(run, "tensors") if row["kernel"]} == {"c-"}


@pytest.mark.slow
def test_resnet50_on_two_runtimes_and_two_devices(served, sshd):
    settings = {
        "samples": 1,
        "profile": QUICK | {"dump_samples": 0},
        "devices.board": sshd.device(python=sys.executable),
    }
    run = goldrun.run(RESNET.with_name("runtimes.yaml"), served.store.root, settings=settings)
    assert [(row["device"], row["status"]) for row in table(run, "cases")] == [("host", "passed")] * 2 + [
        ("board", "passed")
    ] * 2
    assert [artifact(run, "outputs", "logits", case).argmax() for case in range(4)] == [285] * 4


@pytest.mark.slow
@pytest.mark.parametrize("link", ["ssh", "adc"])
def test_resnet50_on_the_ascend_stand_ins(served, sshd, ada, toolkit, link):
    settings = {
        "samples": 1,
        "profile": QUICK | {"warmup": 0, "runs": 1, "operator_runs": 1},
        **{f"app.{key}": toolkit / "set_env.sh" for key in ("set_env", "device_set_env")},
        "app.precision_mode": "force_fp16",
        "app.model": {"export": ["{python}", "export_model.py", "{output}"], "cwd": RESNET.parent},
        "devices.npu": ada[0] if link == "adc" else sshd.device(python=sys.executable),
    }
    settings["devices.npu"] |= {"env": {"STAND_IN_FAULT": "stage2/block1/spatial/conv:1.5"} if link == "ssh" else {}}
    run = goldrun.run(ROOT / "configs" / "ascend" / f"resnet50-{link}.yaml", served.store.root, settings=settings)
    (case,), (total,) = run.cases, table(run, "ops", level="total")
    found = [(each.operator, each.kind, len(each.piece)) for each in case.culprits]
    assert found == [("stage2/block1/spatial/conv", "scale", 3)] * (link == "ssh"), case.reason
    assert case.status == ("failed" if found else "passed")
    assert found or artifact(run, "outputs", "logits").argmax() == 285
    # 53 convolutions, 16 sums with their Relus, two pools and the dense layer.
    assert sum(row["local_error"] is not None for row in table(run, "tensors")) == 53 + 2 * 16 + 3
    assert (total["raw_flops"], total["flops_coverage"]) == (pytest.approx(8.2e9, rel=0.02), 1)


@pytest.mark.parametrize(
    ("name", "runtime"), [("resnet50", "onnxruntime"), ("minilm", "onnxruntime"), ("minilm", "openvino")]
)
def test_flops_agree_with_onnx_tool_and_cover_the_optimised_profile(project, name, runtime):
    config, settings = MODELS[name]
    settings = settings | {"app.precision": "fp32", "app.runtime": runtime, "samples": 1}
    total, *files = profile_of(config, settings, project.store)
    assert total["raw_flops"] == pytest.approx(onnx_tool_flops(*files), rel=0.02)
    assert total["flops_coverage"] >= 0.95
