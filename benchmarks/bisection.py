"""Bisects planted commits among 64, and published releases of a runtime, with the real command on one server.

`python -m benchmarks.bisection [wrong|slower|releases] [TRIES]`
"""

import contextlib
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from click.testing import CliRunner

from benchmarks.figures import figure
from benchmarks.planted_commits import plant, write_model, write_program
from goldrun.cli import main as goldrun
from goldrun.flows.server.connection import prefect_server
from tests.project import Project

COMMITS, MOST_STEPS = 64, 8
GOOD_RELEASE = "1.19.2"
FLOAT_BETWEEN_INTEGERS = """net (float[1, 8, 16, 16] x) => (float[1, 8, 14, 14] y) {
    codes = QuantizeLinear(x, step, zero)
    taken = DequantizeLinear(codes, step, zero)
    [conv] made = Conv(taken, w, b)
    result = QuantizeLinear(made, step, zero)
    y = DequantizeLinear(result, step, zero)
}"""


def bisect(folder: Path, *arguments: str) -> dict[str, Any]:
    with contextlib.chdir(folder):
        done = CliRunner().invoke(goldrun, ["bisect", *arguments, "--json"], catch_exceptions=False)
    return json.loads(done.stdout)


def planted(fault: str, tries: int) -> None:
    """The tries are of an ONNX model and of a C program by turns."""
    places, right, steps, reruns, seconds = random.Random(fault), 0, [], [], []
    for number in range(tries):
        with tempfile.TemporaryDirectory() as name:
            at, write = places.randint(1, COMMITS), (write_model, write_program)[number % 2]
            hashes, started = plant(Path(name), write, fault, at, COMMITS), time.monotonic()
            found = bisect(Path(name), "net.yaml", "--good", hashes[0], "--bad", hashes[-1])
        seconds.append(time.monotonic() - started)
        steps.append(len(found.get("steps", ())))
        reruns.append(len(found.get("reruns", ())))
        right += (is_right := found.get("first_bad") == hashes[at] and steps[-1] <= MOST_STEPS)
        outcome = found.get("headline") or found["error"]
        print(
            f"{write.__name__}, at {at}: {is_right}, {steps[-1]}+{reruns[-1]}, {seconds[-1]:.0f} s. {outcome}",
            flush=True,
        )
    costs = f"at most {max(steps)} steps and {max(reruns)} reruns; median {statistics.median(seconds):.0f} s"
    what = {"wrong": "a wrong commit", "slower": "a commit that is 10% slower"}[fault]
    figure(f"Bisections that find {what} among {COMMITS}", f"{right} of {tries}; {costs}", "19 of 20, in 8 steps")


def weights_with_an_outlier() -> dict[str, Any]:
    kernel = np.random.default_rng(0).laplace(0, 0.02, (8, 8, 3, 3)).astype(np.float32)
    kernel[0, 0, 0, 0] = 2
    return {"w": kernel, "b": np.zeros(8, np.float32), "step": np.float32(0.04), "zero": np.uint8(128)}


def releases() -> None:
    """A public bug report says that a quantised convolution's results changed after 1.20."""
    with tempfile.TemporaryDirectory() as name:
        (project := Project(Path(name))).model(FLOAT_BETWEEN_INTEGERS, weights_with_an_outlier())
        config, started = project.config(gates={"relative_euclidean_distance": 0.02}), time.monotonic()
        found = bisect(Path(name), str(config), "--package", "onnxruntime", "--good", GOOD_RELEASE)
    if "error" in found:
        sys.exit(found["error"])
    costs = f"{len(found['steps'])} steps and {len(found['reruns'])} reruns, {time.monotonic() - started:.0f} s"
    figure(f"A real change in ONNX Runtime since {GOOD_RELEASE}", f"{found['headline']} {costs}", "Found")


def main() -> None:
    with tempfile.NamedTemporaryFile() as log, prefect_server(Path(log.name), None, show_logs=False):
        for part in sys.argv[1:2] or ("wrong", "slower", "releases"):
            if part == "releases":
                releases()
            else:
                planted(part, int(sys.argv[2]) if sys.argv[2:] else 20)


if __name__ == "__main__":
    main()
