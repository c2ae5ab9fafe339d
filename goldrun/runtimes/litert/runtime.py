"""LiteRT takes an exported program through litert-torch."""

from importlib.metadata import distributions

from goldrun.runtimes.environments import Toolchain
from goldrun.runtimes.from_pytorch import FromPyTorchRuntime
from goldrun.schemas.errors import ConfigError

ENGINE_MODULES = ("goldrun.runtimes.litert.engine", "goldrun.runtimes.litert.profiler")
_NO_CONVERTER = (
    "needs litert-torch to convert, whose pins conflict with goldrun's. "
    "Give it an environment of its own: add `packages: [litert-torch==0.10.0]` to the app."
)


class LiteRt(FromPyTorchRuntime):
    toolchain = Toolchain("litert", ("ai-edge-litert",), on_host=("litert-torch", "torch"), like_goldrun=("torch",))
    converter = "goldrun.runtimes.litert.converter"
    modules = ENGINE_MODULES
    advice_for_onnx = (
        "Name its source in a `torch` app. Or convert it yourself, as with onnx2tf, "
        "and hold the result against it in a `tflite` app."
    )

    def describe(self) -> None:
        self.require_program()
        if not (self.app.packages or any(distributions(name="litert-torch"))):
            raise ConfigError(_NO_CONVERTER, key=("app", "runtime"))
        super().describe()
