"""The host's side of the runner: it packs a request with the code that carries it out, and reads the answer."""

import functools
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from goldrun.schemas.records import RawDumps
from goldrun.schemas.tensors import RawTensor

_ROOT = Path(__file__).parents[2]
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


def tensors_in(folder: Path, result: Mapping[str, Any]) -> RawDumps:
    """Lists the tensors that the runner saved. They go by the names of the model that ran."""
    tensors = (RawTensor(name, sample, folder / file, dtype) for name, sample, file, dtype in result["tensors"])
    return RawDumps(tuple(tensors), result["skipped"])
