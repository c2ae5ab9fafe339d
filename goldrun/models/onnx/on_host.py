"""Runs an ONNX model for its goldens, in the runner and in a process of its own."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from goldrun.models.onnx.facts import has_external_weights
from goldrun.models.recipe import recipe_of
from goldrun.runner.host import REQUEST_FILE, read_result
from goldrun.schemas.errors import BuildError, UnrunnableError
from goldrun.schemas.executions import Exported
from goldrun.system.process import run_process


def host_loading(exported: Exported, trust: Mapping[str, str], *, singly: bool) -> dict[str, Any]:
    """Says how the runner loads a model for its goldens."""
    return {
        "engine": "goldrun.models.onnx.singly" if singly else "goldrun.models.onnx.engine",
        "model": str(exported.path),
        "trust": dict(trust),
        # The engine must write nothing beside a model in the cache, so it is told where the weights are.
        "has_weight_files": False,
        "weights_folder": str(exported.path.parent) if has_external_weights(exported.path) else None,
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
