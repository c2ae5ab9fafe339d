"""Runs an ONNX model for its goldens, in the runner and in a process of its own."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from goldrun.models.onnx.weightless import load_weightless
from goldrun.models.recipe import recipe_of
from goldrun.runner.host import REQUEST_FILE, read_result
from goldrun.schemas.errors import BuildError, UnrunnableError
from goldrun.schemas.executions import Exported
from goldrun.system.process import run_process


def _without_weights(exported: Exported, folder: Path) -> Path:
    """ONNX Runtime then maps the weights where they lie, in half the memory that it needs to parse them."""
    folder.mkdir(exist_ok=True)
    (path := folder / f"{exported.build.digest}.onnx").write_bytes(load_weightless(exported.path).SerializeToString())
    return path


def host_loading(exported: Exported, trust: Mapping[str, str], folder: Path, *, singly: bool) -> dict[str, Any]:
    """Says how the runner, which will work in the folder, loads a model for its goldens."""
    return {
        "engine": "goldrun.models.onnx.singly" if singly else "goldrun.models.onnx.engine",
        "model": str(exported.path if singly else _without_weights(exported, folder)),
        "trust": dict(trust),
        # The engine must write nothing beside a model in the cache, so it is told where the weights are.
        "has_weight_files": False,
        "weights_folder": str(exported.path.parent),
        "outputs": recipe_of(exported.build).outputs,
    }


def run_runner(asked: Mapping[str, Any], folder: Path, timeout_s: float, *, singly: bool) -> dict[str, Any]:
    """Runs the runner on the host, in the folder, and returns its result."""
    folder.mkdir(exist_ok=True)
    (folder / REQUEST_FILE).write_text(json.dumps(asked))
    program = [sys.executable, "-Pc", "from goldrun.runner.main import main; main()"]
    if (result := run_process(program, cwd=folder, timeout_s=timeout_s)).exit_code:
        advice = "\nIf it needs longer, raise profile.timeout_s." if result.timed_out else ""
        problem = f"The execution on the host, for the goldens, {result.complaint()}{advice}"
        is_refusal = result.exit_code == 1 and not (result.timed_out or singly)
        raise (UnrunnableError if is_refusal else BuildError)(problem).with_log("golden", result.output)
    return read_result(folder)
