"""Converts an ONNX file with onnx2tf."""

from __future__ import annotations

import os
import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from goldrun.runner import Refusal
from goldrun.runtimes.litert.engine import MODEL_FILE, ports_of
from goldrun.runtimes.litert.finishing import finish

_WRITTEN = Path("written")


def _keys(names: list[str], ports: list[dict[str, Any]]) -> dict[str, str]:
    """onnx2tf keeps the order, and of a name at least its letters and digits. It drops an input that nothing reads."""
    keys = [port["key"] for port in ports]
    if len(keys) == len(names):
        return dict(zip(names, keys))
    by_letters = {re.sub(r"[\W_]", "", key): key for key in keys}
    return {name: by_letters.get(re.sub(r"[\W_]", "", name), "") for name in names}


def convert(request: dict[str, Any]) -> None:
    if version("onnx2tf").startswith("1."):
        raise Refusal("onnx2tf 1 downloads test data as it converts. Name onnx2tf==2.6.9 or later in app.packages.")
    # It starts its simplifier by name, and goes on without a word if that is not found.
    os.environ.update(PATH=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]), TQDM_DISABLE="1")
    import onnx2tf

    names, path = request["input_names"], Path(request["output"], MODEL_FILE)
    onnx2tf.convert(
        request["model"], output_folder_path=str(_WRITTEN), keep_shape_absolutely_input_names=names, verbosity="warn"
    )
    if not (written := next(_WRITTEN.glob("*_float32.tflite"), None)):
        raise Refusal("onnx2tf wrote no float32 model.")
    shutil.move(written, path)
    ports = ports_of(path)
    finish(request, "onnx2tf", _keys(names, ports["inputs"]), _keys(request["outputs"], ports["outputs"]))
