"""Float16 models that outgrow protobuf's limit when they are widened."""

import numpy as np
import onnx
import onnxruntime
import pytest

from goldrun.models.onnx import KEPT_FILE, SCHEME_FILE
from goldrun.models.onnx import lowering as precision
from tests.project import make_model


def widened(project, size, holder):
    """Widens a model that looks values up in two float16 tables, of threes and of fours, and checks its result."""
    tables = {"a": np.full(size, 3, np.float16), "b": np.full(size, 4, np.float16)}
    model = make_model("g (int64[1] i) => (float16[1] y) { p = Gather(a, i) q = Gather(b, i) y = Add(p, q) }", tables)
    while holder == "constants" and model.graph.initializer:
        table = model.graph.initializer.pop()
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [table.name], value=table))
    source = project.write(f"source/{KEPT_FILE}", "[]").parent
    project.write(f"source/{SCHEME_FILE}", "{}")
    onnx.save(model, source / "model.onnx")
    del model, tables
    precision.convert(source, project.folder, "fp32", project.folder)
    (y,) = onnxruntime.InferenceSession(project.folder / "model.onnx").run(None, {"i": np.array([size - 1])})
    assert (y.dtype, y.tolist()) == (np.float32, [7])
    return project.folder / "model.onnx"


@pytest.mark.parametrize("holder", ["initializers", "constants"])
@pytest.mark.parametrize(("size", "is_external"), [(1000, False), (2000, True)])
def test_the_widened_size_decides_where_the_weights_go(project, monkeypatch, holder, size, is_external):
    monkeypatch.setattr(precision, "_MOST_INLINE_BYTES", 10_000)
    path = widened(project, size, holder)
    assert (path.stat().st_size < 10_000, path.with_name("model.onnx.data").exists()) == (True, is_external)
