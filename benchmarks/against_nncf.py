"""The precision search beside NNCF's `quantize_with_accuracy_control`, on the same samples and the same allowed drop.

    python -m benchmarks.against_nncf [MODEL...] [--python PYTHON_WITH_NNCF] [--limit-s SECONDS]

The metric is 1 less the outputs' mean relative distance. NNCF aims at the limit itself, so the search gets no margin.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnx

from benchmarks.brute_force import PRODUCTS
from benchmarks.figures import figure
from benchmarks.int8_models import Subject, subject
from benchmarks.int8_runs import FOLDER, Spent, clocked, config_for

DROP = 0.05
_METRIC = """import numpy as np


def closeness(outputs, goldens):
    pairs = [(ours[name], right[name]) for ours, right in zip(outputs, goldens) for name in ours]
    return 1 - float(np.mean([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
"""


def float_products(path: Path | str) -> int:
    """Counts the products of which an operand is not dequantised from integers, even by way of a move."""
    nodes, integers = onnx.load(path).graph.node, set[str]()
    for node in nodes:
        is_moved = node.op_type in ("Reshape", "Transpose", "Squeeze", "Unsqueeze") and node.input[0] in integers
        if is_moved or node.op_type == "DequantizeLinear":
            integers.add(node.output[0])
    return sum(node.op_type in (*PRODUCTS, "MatMulNBits") and not integers.issuperset(node.input[:2]) for node in nodes)


def compare(own: Subject, python: str, limit_s: float) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "closeness.py").write_text(_METRIC)
    config = config_for(own) | {"task": {"metrics": "closeness:closeness"}}
    config["gates"] = {"relative_euclidean_distance": None, "metrics": {"closeness": {"drop": DROP}}}
    shutil.rmtree(FOLDER / "store" / "cache", ignore_errors=True)  # Both sides start from the float model's file.
    run = clocked(f"{own.name}-drop", config | {"diagnose": {"search": True, "search_margin": 1}})
    folders = [next(iter(own.inputs(kind).values()))["file"] for kind in ("calibration", "judged")]
    script, theirs = Path(__file__).with_name("nncf_side.py"), FOLDER / f"{own.name}-nncf.onnx"
    ours, floats = run.spent("inputs", "finished"), float_products(run.parsed("remedy")["file"])
    try:
        subprocess.run([python, "-P", script, own.model, *folders, str(DROP), theirs], check=True, timeout=limit_s)
    except subprocess.TimeoutExpired:
        unfinished = f"{floats} products in float after {ours.wall_s:.0f} s; NNCF had no result after {limit_s:.0f} s"
        figure(f"{own.name}: the whole case against NNCF", unfinished, "no more, in half the time")
        return
    found = json.loads(theirs.with_suffix(".json").read_bytes())
    counts = f"{floats} against {float_products(theirs)}"
    figure(f"{own.name}: products in float, against NNCF's", f"{counts} (its drop: {found['drop']:.3f})", "no more")
    ratio = ours.against(Spent(**found["spent"]))
    figure(f"{own.name}: the whole case's time over NNCF's", ratio, "at most 0.5")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", default=["minilm", "distilbert"])
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--limit-s", type=float, default=3600)
    arguments = parser.parse_args()
    for name in arguments.models:
        compare(subject(name), arguments.python, arguments.limit_s)
