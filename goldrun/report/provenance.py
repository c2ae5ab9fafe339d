"""Collects what a run records about the host's software and the user's checkout."""

import json
import platform
from importlib.metadata import version
from pathlib import Path

from goldrun.store.parquet import Row
from goldrun.system.process import run_process


def provenance(folder: Path) -> Row:
    """Returns the columns for the software's versions and for the git checkout that holds the config's `folder`."""
    import onnxruntime

    versions = {name: version(name) for name in ("goldrun", "numpy", "onnx", "prefect")}
    versions |= {"onnxruntime": onnxruntime.__version__, "python": platform.python_version()}
    row: dict[str, object] = {"versions": json.dumps(versions)}
    head = run_process(["git", "rev-parse", "HEAD"], cwd=folder, timeout_s=30)
    if head.exit_code == 0:
        changes = run_process(["git", "--no-optional-locks", "status", "--porcelain", "-uno"], cwd=folder, timeout_s=30)
        row |= {
            "git_commit": head.output.split()[-1],
            "git_dirty": None if changes.exit_code else bool(changes.output),
        }
    return row
