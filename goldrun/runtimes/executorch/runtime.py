"""ExecuTorch takes an exported program, and delegates what it can to XNNPACK."""

from dataclasses import replace

from goldrun.runtimes.environments import Toolchain
from goldrun.runtimes.from_pytorch import FromPyTorchRuntime
from goldrun.schemas.executions import Capabilities


class ExecuTorch(FromPyTorchRuntime):
    toolchain = Toolchain("executorch", on_device=("executorch", "torch"), like_goldrun=("torch",))
    converter = "goldrun.runtimes.executorch.converter"
    modules = ("goldrun.runtimes.executorch.engine", "goldrun.runtimes.executorch.lowering")
    advice_for_onnx = "It has no route from ONNX. Name the model's source in a `torch` app."

    @property
    def capabilities(self) -> Capabilities:
        return replace(super().capabilities, keeps_scales=True)
