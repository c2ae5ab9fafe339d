"""Exports a project's model without a run."""

from dataclasses import replace

from goldrun.data.prepare import prepare_inputs
from goldrun.models.onnx.model import OnnxModel
from goldrun.schemas.executions import Form


def export(project, lowering, x, taps=(), **fields):
    """The model is `model.onnx`, and int8 is calibrated on its input `x`."""
    form, cache = Form(lowering, **fields), project.store.cache
    if lowering.endswith("int8"):
        context = project.context(dims={}, inputs={"x": {"file": project.save("x.npy", x)}})
        form = replace(form, calibration=prepare_inputs(context.input_plan, 0, cache))
    return OnnxModel(str(project.folder / "model.onnx"), ("app", "model"), cache).export(form, taps)
