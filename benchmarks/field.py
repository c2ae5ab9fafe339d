"""Counts right verdicts on cases from public bug reports, beside Polygraphy: `python -m benchmarks.field [CASE...]`."""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import goldrun
from benchmarks.figures import figure
from benchmarks.processes import serving
from goldrun.schemas.records import RunResult
from tests.field.verdicts import RIGHT, build

#: A runtime may crash, so this is a process of its own. Its status is 0 for a pass, and 1 for a failure.
_POLYGRAPHY = """
import sys, numpy, onnxruntime
from polygraphy.comparator import Comparator, IterationResult, RunResults, SimpleCompareFunc
from goldrun.tensors.manifest import TensorFolder, operand
from pathlib import Path
try:
    inputs, outputs = (TensorFolder.read(Path(each)) for each in sys.argv[2:])
    session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    expected = session.run(names, {name: operand(inputs, name, 0).whole() for name in inputs.names})
    sides = {"onnxruntime": dict(zip(names, expected)), "case": {x: operand(outputs, x, 0).whole() for x in names}}
    results = RunResults([(side, [IterationResult(found, runner_name=side)]) for side, found in sides.items()])
    passed = bool(Comparator.compare_accuracy(results, compare_func=SimpleCompareFunc()))
except Exception:
    sys.exit(2)
sys.exit(0 if passed else 1)
"""


def polygraphy_agrees(run: RunResult, folder: Path) -> bool:
    """Holds each case's outputs against ONNX Runtime's, and tells whether that gives the same passes and failures."""
    model = next(path for path in (folder / "float.onnx", folder / "model.onnx") if path.exists())
    for case in run.cases:
        assert case.inputs
        arguments = model, case.inputs.folder, run.artifacts / case.case_id / "outputs"
        status = subprocess.run([sys.executable, "-c", _POLYGRAPHY, *arguments], capture_output=True).returncode
        if {0: "passed", 1: "failed"}.get(status, "error") != case.status:
            return False
    return True


def main() -> None:
    logging.getLogger("goldrun").propagate = False
    names, ours, theirs = sys.argv[1:] or list(RIGHT), 0, 0
    with tempfile.TemporaryDirectory() as home:
        os.environ["PREFECT_HOME"] = f"{home}/prefect"
        with serving(Path(home)):
            for name in names:
                (folder := Path(home, name)).mkdir()
                run = goldrun.run(build(name, folder), folder / "store")
                is_right = bool(RIGHT[name](run))
                agrees = is_right and polygraphy_agrees(run, folder)
                ours, theirs = ours + is_right, theirs + agrees
                print(
                    f"{name:28} goldrun {'right' if is_right else 'WRONG'}, Polygraphy {'right' if agrees else 'wrong'}"
                )
    figure(
        f"Right verdicts on {len(names)} cases from bug reports; Polygraphy's pass or fail", f"{ours}; {theirs}", "All"
    )


if __name__ == "__main__":
    main()
