"""An export that was made elsewhere is held against its source, and the step that broke it is named."""

import numpy as np
import onnx
import pytest

import goldrun
from tests.models.pytorch.nets import NET, built, torch, traced
from tests.project import QUICK, table

GOLDEN = {"kind": "torch", "model": "net:build"}
PLAIN = NET.replace('{"scores": self.head(y.mean(1)), "states": [y, None, (x,)]}', "self.head(y.mean(1)), y")
PLAIN = PLAIN.replace("*, gain", "gain")  # The older exporter gives every argument by position.
X = torch.linspace(-2, 2, 48).reshape(1, 3, 16).sin()


def test_each_faulty_export_has_its_module_line_and_cause_and_a_sound_one_has_none(served):
    served.write("net.py", PLAIN)
    served.save("x.npy", X.numpy())
    traced(built(PLAIN), served.folder / "sound.onnx", X)
    (slight := built(PLAIN)).blocks[0].norm.eps = 1e-6
    traced(slight, served.folder / "slight.onnx", X)
    (rough := built(PLAIN)).blocks[1].norm.eps = 1e-2
    rough.blocks[0].act.approximate = "tanh"
    traced(rough, served.folder / "rough.onnx", X)
    name = onnx.load(served.folder / "sound.onnx").graph.input[0].name  # The exporter made it up.
    sweep = {"app.model": ["sound.onnx", "slight.onnx", "rough.onnx"]}
    run = served.run(golden=GOLDEN, inputs={name: {"file": "x.npy"}}, sweep=sweep)
    assert [(row["status"], row["broken_by"]) for row in table(run, "cases")] == [("passed", None)] * 2 + [
        ("failed", "export")
    ]
    assert [[(x.module, x.line, x.step, x.evidence) for x in case.culprits] for case in run.cases] == [
        [],
        [("blocks.0.norm", "net.py:12", "export", "it acts as if `eps` were 1e-06, not 1e-05")],
        [
            ("blocks.0.act", "net.py:11", "export", "it acts as if `approximate` were tanh, not none"),
            ("blocks.1.norm", "net.py:12", "export", "it acts as if `eps` were 0.01, not 1e-05"),
        ],
    ]
    reproducer = run.cases[2].culprits[1].reproducer / "config.yaml"
    assert goldrun.run(reproducer, store=served.store.root, settings={"profile": QUICK}).exit_code == 1


def test_a_branch_that_tracing_froze_is_found_on_the_one_sample_that_takes_the_other(served):
    text = PLAIN.replace("x + y)", "x + y if x.max() < 50 else x - y)")
    served.write("net.py", text)
    served.save("x.npy", np.stack([X, X / 2, 100 * X]))
    traced(built(text), served.folder / "model.onnx", X, input_names=["x"])
    (case,) = served.run(golden=GOLDEN, inputs={"x": {"file": "x.npy"}}).cases
    assert (case.status, case.diagnosis.broken_by) == ("failed", "export")
    assert [(each.module, each.line, each.sample) for each in case.culprits] == [("blocks.0", "net.py:12", 2)]


def test_what_an_export_adds_to_a_module_is_blamed_on_that_module_and_not_on_the_next(served):
    served.write("net.py", PLAIN)
    clamping = PLAIN.replace("return self.norm(x + y)", "return self.norm(x + y).clamp(-1, 1)")
    traced(built(clamping), served.folder / "clamps.onnx", X, input_names=["x"])
    (dropping := built(PLAIN)).blocks[1].drop.train()
    traced(dropping, served.folder / "drops.onnx", X, input_names=["x"], training=torch.onnx.TrainingMode.PRESERVE)
    plain = {"optimization": "none"}  # ONNX Runtime would remove the dropout.
    run = served.run(app=plain, golden=GOLDEN, sweep={"app.model": ["clamps.onnx", "drops.onnx"]})
    assert [[(x.module, x.module_type, x.kind, x.step) for x in case.culprits] for case in run.cases] == [
        [("blocks.0", "Block", "departure", "export"), ("blocks.1", "Block", "departure", "export")],
        [("blocks.1.drop", "Dropout", "departure", "export")],
    ]


def test_a_frozen_size_that_stops_the_export_names_its_module(served):
    text = PLAIN.replace("x + y)", "x + y.reshape(1, int(x.shape[1]), 16))")
    served.write("net.py", text)
    traced(built(text), served.folder / "model.onnx", X, input_names=["x"], dynamic_axes={"x": {1: "length"}})
    (case,) = served.run(golden=GOLDEN, dims={"length": 5}).cases
    assert case.status == "error"
    assert case.reason.startswith("The export broke it: on sample 0, which its source runs, it stops in blocks.0 ")


@pytest.mark.parametrize(
    ("body", "app", "step", "kind"),
    [
        ("(self.fc(x) * 3e5).sin() * 0 + (self.fc(x) * 3e5).mean()", {"precision": "fp16"}, "quantisation", "overflow"),
        ("(((self.fc(x) * 9).long() + 2**40) % 7).float()", {"runtime": "openvino"}, "runtime", None),
    ],
    ids=["float16 overflows", "OpenVINO has no int64"],
)
def test_a_sound_export_is_not_blamed_for_a_later_step(served, body, app, step, kind):
    served.write("net.py", PLAIN.replace("self.drop(self.act(self.fc(x)))", body))
    (case,) = served.run(app={"kind": "torch", "model": "net:build", **app}, inputs={"x": "float32 [1, 3, 16]"}).cases
    first = case.culprits[0]
    assert (case.status, case.diagnosis.broken_by, first.step, first.module) == ("failed", step, step, "blocks.0")
    assert kind in (None, first.kind)


def test_a_sound_int8_build_has_no_culprit_although_the_export_splits_each_linear_layer(served):
    outliers = "model = Net().eval()\n    model.blocks[0].fc.weight.data[0] *= 30\n    return model"
    served.write("net.py", PLAIN.replace("16", "64").replace("return Net().eval()", outliers))
    app, inputs = {"kind": "torch", "model": "net:build", "precision": "int8"}, {"x": "float32 [1, 40, 64]"}
    sweep = {"app.runtime": ["onnxruntime", "openvino"]}
    run = served.run(app=app, inputs=inputs, sweep=sweep, gates={"relative_euclidean_distance": 1e-3})
    assert [(case.status, case.culprits, case.diagnosis.broken_by) for case in run.cases] == [
        ("failed", (), "quantisation")
    ] * 2
    assert "The quantisation broke it" in " ".join(run.cases[0].notes)


SQUARES = """class Squares(nn.Module):
    def forward(self, x):
        if torch.compiler.is_exporting():
            with open("exports.txt", "a") as file:
                file.write("x")
        return (x * 1e3).square().sqrt() / 1e3


"""


def test_the_search_suggests_a_module_without_exporting_again_and_its_gate_holds_in_batches(served):
    served.write("net.py", PLAIN.replace("nn.GELU()", "Squares()").replace("class Block", f"{SQUARES}class Block"))
    app, inputs = {"kind": "torch", "model": "net:build", "precision": "fp16"}, {"x": "float32 [1, 3, 16]"}
    (case,) = served.run(app=app, inputs=inputs, diagnose={"search": True}).cases
    assert sorted(case.diagnosis.remedy.keep_float) == ["blocks.0.act", "blocks.1.act"]
    assert (served.folder / "exports.txt").read_text() == "xx"  # One export runs both blocks.
    gates, profile = {"tensors": {"blocks.0": {"cosine_similarity": 0.99}}}, {"dump_budget_mb": 0.002}
    run = served.run(app=app | {"keep_float": ["*.act"]}, inputs=inputs, gates=gates, profile=profile)
    assert (run.passed, table(run, "tensors", tensor="blocks.0.norm")[0]["gated"]) == (True, True)
