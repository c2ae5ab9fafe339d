"""ExecuTorch takes an exported program, and delegates what it can to XNNPACK."""

from dataclasses import replace

from goldrun.runtimes.delegating import DelegatingRuntime
from goldrun.runtimes.environments import Toolchain
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.executions import Capabilities


class ExecuTorch(DelegatingRuntime):
    toolchain = Toolchain("executorch", on_device=("executorch", "torch"), like_goldrun=("torch",))
    converter = "goldrun.runtimes.executorch.converter"
    modules = ("goldrun.runtimes.executorch.engine", "goldrun.runtimes.executorch.lowering")

    @property
    def capabilities(self) -> Capabilities:
        return replace(super().capabilities, keeps_scales=True)

    def describe(self) -> None:
        if self.model.describe().path.suffix != f".{self.source_format}":
            problem = "executorch converts PyTorch models, and this is an ONNX file. It has no route from ONNX."
            raise ConfigError(f"{problem} Name the model's source in a `torch` app.", key=("app", "runtime"))
        super().describe()
