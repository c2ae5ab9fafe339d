"""The precision search beside NNCF's `quantize_with_accuracy_control`, on the same samples and the same allowed drop.

    python -m benchmarks.against_nncf [MODEL...] [--python PYTHON_WITH_NNCF] [--limit-s SECONDS] [--static]

The metric is 1 less the outputs' mean relative distance. NNCF aims at the limit itself, so the search gets no margin.
NNCF makes only static builds, and `--static` holds the search to those too.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.brute_force import PRODUCTS, first_outputs
from benchmarks.figures import figure
from benchmarks.int8_models import Subject, subject
from benchmarks.int8_runs import FOLDER, Spent, clocked, config_for
from benchmarks.pretrained import DOWNLOADS

DROP = 0.05
_MOVES = ("Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Split", "MaxPool")
_METRIC = """import numpy as np


def closeness(outputs, goldens):
    pairs = [(ours[name], right[name]) for ours, right in zip(outputs, goldens) for name in ours]
    return 1 - float(np.mean([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
"""


def float_products(path: Path) -> int:
    """Counts the products of which an operand is not dequantised from integers, even by way of a move."""
    nodes, integers = onnx.load(path).graph.node, set[str]()
    for node in nodes:
        is_moved = node.op_type in _MOVES and node.input[0] in integers
        if is_moved or node.op_type == "DequantizeLinear":
            integers.add(node.output[0])
    return sum(node.op_type in (*PRODUCTS, "MatMulNBits") and not integers.issuperset(node.input[:2]) for node in nodes)


def qualities(own: Subject, path: Path) -> dict[str, float]:
    """Describes either tool's result in the same way."""
    found = {"float_products": float_products(path), "megabytes": path.stat().st_size / 1e6}
    for kind in ("judged", "unseen"):
        pairs = zip(*(first_outputs(each, own.samples[kind]) for each in (path, own.model)), strict=True)
        found[f"{kind}_drop"] = float(np.mean([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
    return found


def nncf_result(own: Subject, python: str, limit_s: float) -> dict[str, Any] | None:
    """Returns what NNCF took and left, or None if it ran out of time. A result is kept, since it takes so long."""
    if not (kept := DOWNLOADS / f"nncf-{own.name}.json").exists():
        folders = [next(iter(own.inputs(kind).values()))["file"] for kind in ("calibration", "judged")]
        script, theirs = Path(__file__).with_name("nncf_side.py"), FOLDER / f"{own.name}-nncf.onnx"
        try:
            subprocess.run([python, "-P", script, own.model, *folders, str(DROP), theirs], check=True, timeout=limit_s)
        except subprocess.TimeoutExpired:
            return None
        found = json.loads(theirs.with_suffix(".json").read_bytes())
        kept.write_text(json.dumps(found | qualities(own, theirs)))
    return json.loads(kept.read_bytes())


def compare(own: Subject, python: str, limit_s: float, *, is_static: bool) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "closeness.py").write_text(_METRIC)
    config = config_for(own) | {"task": {"metrics": "closeness:closeness"}}
    config["gates"] = {"relative_euclidean_distance": None, "metrics": {"closeness": {"drop": DROP}}}
    shutil.rmtree(FOLDER / "store" / "cache", ignore_errors=True)  # Both sides start from the float model's file.
    search = {"search": True, "search_margin": 1} | ({"search_recipes": ["static"]} if is_static else {})
    run = clocked(f"{own.name}-drop", config | {"diagnose": search})
    spent, ours = run.spent("inputs", "finished"), qualities(own, Path(run.parsed("remedy")["file"]))
    if not (theirs := nncf_result(own, python, limit_s)):
        unfinished = f"{ours} after {spent.wall_s:.0f} s; NNCF had no result after {limit_s:.0f} s"
        figure(f"{own.name}: the whole case against NNCF", unfinished, "no more in float, in half the time")
        return
    for name, each in ours.items():
        target = "no more" if name == "float_products" else ""
        figure(
            f"{own.name}: {name.replace('_', ' ')}, against NNCF's", f"{each:.3g} against {theirs[name]:.3g}", target
        )
    figure(f"{own.name}: the whole case's time over NNCF's", spent.against(Spent(**theirs["spent"])), "at most 0.5")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", default=["minilm", "recogniser"])
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--limit-s", type=float, default=3600)
    parser.add_argument("--static", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.models:
        compare(subject(name), arguments.python, arguments.limit_s, is_static=arguments.static)
