"""LiteRT takes an exported program through litert-torch, and an ONNX file through onnx2tf."""

from importlib.metadata import distributions
from typing import Any, ClassVar

from goldrun.runtimes.delegating import DelegatingRuntime
from goldrun.runtimes.environments import Toolchain, package_name
from goldrun.runtimes.litert.providers import C_ENGINE, check_provider, on_its_provider, provider_settings
from goldrun.schemas.config.plugins import MODELS, class_of
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.executions import Capabilities, Exported
from goldrun.schemas.interfaces import Model, SourceModel
from goldrun.schemas.records import Build, InputSet
from goldrun.store.cache import Cache

ENGINE_MODULES = ("goldrun.runtimes.litert.engine", "goldrun.runtimes.litert.profiler")
#: Each format has its converter, in the version that goldrun was tested with.
_CONVERTERS = {"pt2": "litert-torch==0.10.0", "onnx": "onnx2tf==2.6.9"}


class LiteRt(DelegatingRuntime):
    toolchain = Toolchain("litert", ("ai-edge-litert",), on_host=("litert-torch", "torch"), like_goldrun=("torch",))
    converter = "goldrun.runtimes.litert.from_program"
    modules = (*ENGINE_MODULES, "goldrun.runtimes.litert.finishing")
    source_title: ClassVar[str] = "a PyTorch model"
    c_engine, refused_keys = C_ENGINE, ("optimization",)

    def __new__(cls, config: Config, cache: Cache, model: Model | None) -> "LiteRt":
        """A model that is no program gets the subclass."""
        choice = config.app.chosen_model()
        is_program = not choice or issubclass(class_of(MODELS, choice.kind), SourceModel)
        return super().__new__(cls if is_program else LiteRtFromOnnx)

    def describe(self) -> None:
        line, named = _CONVERTERS[self.source_format], set(map(package_name, self.app.packages))
        converter = package_name(line)
        for other in named.intersection(map(package_name, _CONVERTERS.values())) - {converter}:
            raise ConfigError(f"{other} cannot convert {self.source_title}. Use {line}.", key=("app", "packages"))
        if not (named or any(distributions(name=converter))):
            problem = f"needs {converter} to convert {self.source_title}, and its pins conflict with goldrun's."
            advice = f"Give it an environment of its own: add `packages: [{line}]` to the app."
            raise ConfigError(f"{problem} {advice}", key=("app", "runtime"))
        super().describe()
        check_provider(self.app, is_compiled=self.runner.is_compiled)
        self.runner.check()

    @property
    def capabilities(self) -> Capabilities:
        return on_its_provider(super().capabilities, self.app)

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        self.runner.prepare()
        return super().build(model, inputs)

    def own_settings(self, build: Build) -> dict[str, Any]:
        return provider_settings(self.app)


class LiteRtFromOnnx(LiteRt):
    """onnx2tf pins a LiteRT that has no operator times and no float16, so the build runs in another environment."""

    toolchain = Toolchain(
        "litert", ("ai-edge-litert",), ("onnx2tf", "ai-edge-quantizer"), converts_apart=True, least_python=(3, 12)
    )
    converter = "goldrun.runtimes.litert.from_onnx"
    source_format, source_title = "onnx", "an ONNX model"
    channels_last = None
