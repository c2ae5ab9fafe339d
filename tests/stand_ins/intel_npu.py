"""OpenVINO with an Intel NPU, played by its CPU device."""

from goldrun.runtimes.openvino.engine import openvino

_Core = openvino.Core


class _Compiled:
    def __init__(self, compiled, device):
        self._compiled, self._device = compiled, device

    def __getattr__(self, name):
        return getattr(self._compiled, name)

    def get_property(self, name):
        return {"EXECUTION_DEVICES": self._device}[name]

    def get_runtime_model(self):
        """The real one has only inputs and outputs too, and none of them tells a precision."""
        value = openvino.opset13.parameter([1])
        return openvino.Model([openvino.opset13.result(value)], [value])


class Core:
    #: OTHER is a device that goldrun knows nothing about.
    available_devices = ("CPU", "NPU", "OTHER")

    def __init__(self):
        self._core = _Core()
        self.read_model = self._core.read_model

    def get_property(self, device, name):
        return {"FULL_DEVICE_NAME": f"A stand-in for {device}"}[name]

    def compile_model(self, model, device, settings):
        device, hint = device.rpartition(":")[2], settings.get("INFERENCE_PRECISION_HINT", "f16")
        if device == "NPU" and hint not in ("f16", "i8"):
            raise RuntimeError(f"Wrong value {hint} for INFERENCE_PRECISION_HINT. Supported values: f16, i8")
        return _Compiled(self._core.compile_model(model, "CPU", settings | {"INFERENCE_PRECISION_HINT": "f32"}), device)
