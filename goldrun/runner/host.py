"""The host's side of the runner: it packs a request with the code that carries it out, and reads the answer."""

import functools
import io
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from goldrun.runner.values import STRUCTURE, as_array
from goldrun.schemas.executions import Stepped
from goldrun.schemas.looping import ENCODER, Moment, Steps, StepTiming
from goldrun.schemas.records import RawDumps, Timing
from goldrun.schemas.tensors import RawTensor

_ROOT = Path(__file__).parents[2]
C_SOURCES = Path(__file__).with_name("c")
_ARCHIVE, REQUEST_FILE = "runner.zip", "request.json"


@functools.cache
def _archive(modules: tuple[str, ...]) -> bytes:
    """Zips the runner and the modules, in empty packages. The bytes never vary, so a device can keep them."""
    own = (path.relative_to(_ROOT) for path in sorted(Path(__file__).parent.glob("*.py")) if path.stem != "host")
    files = [*own, *(Path(f"{module.replace('.', '/')}.py") for module in modules)]
    contents = {folder / "__init__.py": b"" for file in files for folder in file.parents[:-1]}
    contents |= {file: (_ROOT / file).read_bytes() for file in files}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for file, content in contents.items():
            archive.writestr(zipfile.ZipInfo(file.as_posix()), content)
    return buffer.getvalue()


def runner_files(request: Mapping[str, Any], modules: Sequence[str]) -> dict[str, bytes]:
    """Returns what an execution's folder needs. `modules` are the engine's, and those of goldrun's that it imports."""
    return {_ARCHIVE: _archive(tuple(modules)), REQUEST_FILE: json.dumps(request).encode()}


def runner_command(python: str, program: str = "main") -> list[str]:
    start = f"import sys; sys.path[0] = '{_ARCHIVE}'; from goldrun.runner.{program} import main; main()"
    return [python, "-Bc", start]


def read_result(folder: Path) -> dict[str, Any]:
    """Raises OSError or ValueError if the runner did not finish."""
    result: dict[str, Any] = json.loads((folder / "result.json").read_bytes())
    return result


def _value_in(folder: Path, tree: Any) -> Any:
    """Puts text, a sequence or a map together from the C runner's files, as a runtime's Python API gives it."""
    if isinstance(tree, list):
        return [_value_in(folder, part) for part in tree]
    if isinstance(tree, dict):
        return dict(zip(*(_value_in(folder, tree[part]).tolist() for part in ("keys", "values")), strict=True))
    array = np.load(folder / tree)
    return np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array


def _compounds_in(folder: Path, result: Mapping[str, Any]) -> Iterator[RawTensor]:
    for number, (name, sample, tree) in enumerate(result.get("compounds", ())):
        for suffix, array in zip(("", STRUCTURE), as_array(np, _value_in(folder, tree)), strict=True):
            if array is not None:
                np.save(path := folder / f"compound-{number}-{len(suffix)}.npy", array)
                yield RawTensor(name + suffix, sample, path, "string" if array.dtype.kind == "U" else array.dtype.name)


def tensors_in(folder: Path, result: Mapping[str, Any]) -> RawDumps:
    """Lists the tensors that the runner saved. They go by the names of the model that ran."""
    tensors = (RawTensor(name, sample, folder / file, dtype) for name, sample, file, dtype in result["tensors"])
    return RawDumps((*tensors, *_compounds_in(folder, result)), result["skipped"])


def read_stepped(folder: Path, result: Mapping[str, Any], request: Steps) -> Stepped:
    """A decoder's latencies are those of the tokens after the first, unless there are none."""
    passes, skipped = (*result["step_ms"], *result["again_ms"]), int(request.script.decoding is not None)
    latency_ms = [ms for each in passes for ms in each[skipped:]] or [ms for each in passes for ms in each]
    steps = StepTiming(tuple(map(tuple, passes)), tuple(result["prompt_tokens"]), ENCODER in request.script.parts)
    measured = {key: result[key] for key in ("load_ms", "peak_memory_mb", "runtime") if key in result}
    calls = {
        (part, Moment(sample, step)): {name: folder / file for name, file in files.items()}
        for part, sample, step, files in result["calls"]
    }
    timing = Timing(tuple(result["warmup_ms"]), tuple(latency_ms), steps=steps, **measured)
    return Stepped(tensors_in(folder, result), calls, timing)
