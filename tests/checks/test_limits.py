"""No limit is loosened in silence, and every verdict says what it did not check."""

import json
import sys

import numpy as np
import onnx
import pytest

from goldrun.checks.goldens.reference import reference_goldens
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.models.onnx.model import OnnxModel
from tests.project import MLP, WEIGHTS, make_model, table

CLASSIFIER = """g (float[N, 8] x) => (string[N] label, seq(float[N, 4]) halves, float[N, 8] noise) {
    best = ArgMax<axis = 1, keepdims = 0>(x)
    label = ai.onnx.ml.LabelEncoder<keys_int64s = [0, 1], values_strings = ["ash", "elm"], default_string = "oak">(best)
    halves = SplitToSequence<axis = 1>(x, size)
    noise = RandomNormalLike(x)
}"""

SKEWING_PYTHON = f"""#!/bin/sh
{sys.executable} "$@" || exit
{sys.executable} -c "import glob, numpy
for file in glob.glob('*/*.npy'): numpy.save(file, numpy.load(file) * numpy.float32(1.005))"
"""


def save_classifier(project, name="model.onnx", size=4, word="oak"):
    model = make_model(CLASSIFIER.replace("oak", word), {"size": np.int64(size)})
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 2))
    onnx.save(model, project.folder / name)


@pytest.mark.slow
def test_text_and_sequences_are_compared_and_an_output_can_be_left_out(served):
    save_classifier(served, "right.onnx")
    save_classifier(served, word="fir", size=2)
    keys = {"inputs": {"x": {"value": list(range(8))}}, "gates": {"ignore": "noise"}}
    (case,) = served.run(golden={"model": "right.onnx"}, **keys).cases
    assert case.failed_checks[:2] == ("tensors.label", "tensors.halves")
    assert "1 of 1 texts differ: [0] is 'fir', where the golden has 'oak'" in case.reason
    (case,) = served.run(app={"model": "right.onnx"}, **keys).cases
    assert (case.status, "the outputs that gates.ignore names ('noise')" in case.not_checked) == ("passed", True)
    served.save("saved/label.npy", np.array(["oak"])), served.save("saved/halves.npy", np.arange(8.0).reshape(2, 1, 4))
    assert served.run(app={"model": "right.onnx"}, golden={"path": "saved"}, **keys).passed
    assert "'nose' matches no output. Did you mean 'noise'?" in served.mistake(gates={"ignore": ["nose"]})


@pytest.mark.parametrize(
    ("line", "stored", "limit"),
    [
        ("b1 = DequantizeLinear(codes, step)", np.int8, 1e-4),
        ("b1 = Cast<to = 1>(codes)", np.float16, 1e-4),
    ],
)
def test_one_narrow_weight_does_not_loosen_a_model_that_is_its_own_reference(served, line, stored, limit):
    weights = {"w1": WEIGHTS["w1"], "w2": WEIGHTS["w2"], "codes": np.arange(16).astype(stored), "step": np.float32(0.1)}
    served.model(MLP.replace("[dense1]", f"{line} [dense1]"), weights)
    # This device's results are 0.5% too large, which the limits of fp16 and of int8 would let pass.
    served.write("python", SKEWING_PYTHON, 0o755)
    (case,) = served.run(devices={"host": {"kind": "local", "python": str(served.folder / "python")}}).cases
    assert (case.status, case.reason.endswith(f"above the limit of {limit:g}")) == ("failed", True)


def test_an_output_that_no_quantiser_reaches_keeps_the_limit_of_fp32(served):
    text = """g (float[N, 8] x) => (float[N, 8] coarse, float[N, 8] fine) {
        q = QuantizeLinear(x, step, zero)
        coarse = DequantizeLinear(q, step, zero)
        fine = Mul(x, gain)
    }"""
    grid = {"step": np.float32(0.05), "zero": np.uint8(128)}
    served.model(text, grid | {"gain": np.float32(1.005)})
    served.model(
        "g (float[N, 8] x) => (float[N, 8] coarse, float[N, 8] fine) { coarse = Identity(x) fine = Identity(x) }",
        name="float.onnx",
    )
    assert served.run(golden={"model": "float.onnx"}).cases[0].failed_checks == ("tensors.fine",)
    assert served.run(golden={"model": "float.onnx"}, app={"precision": "int8"}).passed


def test_every_rendering_says_what_was_not_checked(served):
    done = served.call("run", served.config(app={"precision": "fp16"}, profile={"dump_samples": 0}), "--store", "store")
    (report,) = served.store.root.glob("reports/*")
    texts = [done.stdout, *((report / name).read_text() for name in ("summary.md", "junit.xml", "report.html"))]
    phrases = json.loads(served.call("report", "--json", "--store", "store").stdout)["cases"][0]["not_checked"]
    assert phrases == [
        "the model against its source, since the goldens come from this same file",
        "real fp16 arithmetic, since it was emulated",
        "67% of the tensors, for lack of a dump or a golden",
    ]
    assert all(f"Not checked: {phrase}." in text for text in texts for phrase in phrases)


def test_a_nightly_says_how_far_a_new_model_moved_its_outputs(served):
    assert served.run(history={"gate": True}).cases[0].changes == ()
    served.model(weights=WEIGHTS | {"w2": WEIGHTS["w2"] * np.float32(1.25)})
    note = next(note for note in table(served.run(history={"gate": True}), "cases")[0]["notes"] if "model has" in note)
    assert note.endswith("Its outputs have moved by a distance of up to 0.25.")


def test_new_versions_that_change_the_goldens_are_named_once(served, monkeypatch):
    def notes():
        context = served.context()
        return reference_goldens(context, context.inputs, dumped=0, scratch=served.folder).notes

    def doubling(*arguments, **options):
        found = compute(*arguments, **options)
        for tensor in found.tensors:
            np.save(tensor.path, 2 * np.load(tensor.path))
        return found

    assert notes() == ()
    compute, old = OnnxGraph.compute, served.context().reference.tools
    monkeypatch.setattr(OnnxGraph, "compute", doubling)
    monkeypatch.setattr(OnnxModel, "tools", old | {"onnx": "99"})
    monkeypatch.setattr(OnnxModel, "identity", "newer")
    assert notes() == (f"New versions changed the goldens, by a distance of up to 1: onnx {old['onnx']} -> 99.",)
    assert notes() == ()
