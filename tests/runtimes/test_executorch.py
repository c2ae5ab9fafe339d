"""What only ExecuTorch has. The contract suite has the rest."""

import numpy as np

from tests.project import artifact, table
from tests.runtimes.toolchains import SUBJECTS

NET = """from torch import nn


def build():
    norm = nn.BatchNorm2d(8)
    norm.running_mean.normal_()
    layers = nn.Conv2d(3, 8, 3), norm, nn.Dropout(), nn.Conv2d(8, 8, 1), nn.ReLU(inplace=True), nn.Conv2d(8, 4, 1)
    return nn.Sequential(*layers).eval()
"""


def test_an_onnx_model_is_refused(project):
    assert "It has no route from ONNX" in project.mistake(app={"runtime": "executorch"})


def test_a_tapped_int8_build_gives_the_very_outputs_that_ship(served):
    SUBJECTS["executorch"].require()
    served.write("net.py", NET)
    app = {"kind": "torch", "model": "net:build", "runtime": "executorch", "precision": "int8"}
    run = served.run(app=app, inputs={"input": "float32 [1, 3, 12, 12]"})
    (case,) = run.cases
    assert (case.reason, case.culprits, case.verdict.dump_distance) == (None, (), 0)
    assert not any("scales" in each for each in case.not_checked)
    # The first convolution now makes the normalisation's result, and the second the activation's.
    assert {row["tensor"] for row in table(run, "tensors", status="not_dumped")} == {"0", "3"}
    assert artifact(run, "dumps", "1").dtype == np.int8
