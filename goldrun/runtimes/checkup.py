"""What `goldrun doctor` needs to know of a runtime, to try it on a tiny app with a config's own settings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from goldrun.devices.findings import Finding
from goldrun.schemas.interfaces import Site
from goldrun.schemas.records import Build, InputSet

CUDA = "CUDA"
#: Each library's title maps to the name that it is linked by.
CUDA_LIBRARIES = {"cuBLAS": "cublas", "cuDNN": "cudnn"}
_MODEL = '<ir_version: 8, opset_import: ["" : 13]> twice (float[2, 1] x) => (float[2, 1] y) { y = Add(x, x) }'


@dataclass(frozen=True)
class TinyApp:
    """An app that doubles its input `x`, which has two elements."""

    noun: str
    #: It writes the app into a folder, and returns the settings of the `app` section that must change.
    write: Callable[[Path], dict[str, Any]]
    input_on_gpu: bool = False


@dataclass(frozen=True)
class Checkup:
    title: str
    #: Cases with one title and identity are tried once.
    identity: str
    #: Without a tiny app, the user's own is tried.
    tiny: TinyApp | None = None
    #: A build that works is worth a line of its own.
    shows_build: bool = True
    #: The user's sources are built too, besides the tiny app.
    builds_sources: bool = False
    #: The device must have these of CUDA and its libraries.
    needs: frozenset[str] = frozenset()
    #: It profiles through a separate tool, which is then tried too.
    has_profiler: bool = False
    #: It dumps once and reads the result, and returns whether there was anything to dump.
    try_dumping: Callable[[Site, Build, InputSet], bool] | None = None
    #: It makes further checks at the site, whose device has the given name.
    examine: Callable[[Site, str], Iterable[Finding]] = lambda site, name: ()


@runtime_checkable
class ExaminedRuntime(Protocol):
    """A runtime that tells `goldrun doctor` how it is best tried."""

    def checkup(self) -> Checkup: ...


def tiny_model(settings: dict[str, Any]) -> TinyApp:
    def write(folder: Path) -> dict[str, Any]:
        import onnx

        onnx.save(onnx.parser.parse_model(_MODEL), folder / "twice.onnx")
        return settings | {"model": str(folder / "twice.onnx")}

    return TinyApp("model", write)


def tiny_program(file: str, source: str, settings: dict[str, Any], *, input_on_gpu: bool = False) -> TinyApp:
    def write(folder: Path) -> dict[str, Any]:
        (folder / file).write_text(source)
        return settings | {"sources": [folder], "outputs": [], "tensors": {}, "names": {}}

    return TinyApp("program", write, input_on_gpu)
