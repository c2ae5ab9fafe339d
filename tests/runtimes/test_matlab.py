"""The generated scripts, executed by GNU Octave against doubles of the coders."""

import json
import shlex

import numpy as np
import pytest

from tests.boards import need
from tests.project import ROOT, table

STEP = """%{
function decoy = step(nothing)
%}
function [next, fired] = step(v, ... the potentials
    w, s, leak)
next = v * leak + w * single(s);
fired = next > 0;
end
"""
REFERENCE = """import os, numpy as np
v, w, s, leak = (np.load(f"{os.environ['GOLDRUN_INPUTS']}/{name}.npy") for name in ("v", "w", "s", "leak"))
np.savez(os.environ["GOLDRUN_OUTPUTS"] + "/all.npz", next=(v * leak + w @ s)[:, 0], fired=v * leak + w @ s > 0)
"""


def config(project, gpu=False, **app):
    project.write("m/step.m", STEP), project.write("reference.py", REFERENCE)
    matlab = str(ROOT / "tests" / "stand_ins" / "matlab" / "matlab")
    weights = {"dtype": "single", "shape": ["N", "M"], "location": "gpu" if gpu else "host"}
    return {
        "app": {
            "kind": "matlab",
            "sources": "m",
            "function": "step",
            "matlab": matlab,
            "tensors": {"next": {"shape": ["N"]}},
            **app,
        },
        "dims": {"N": 5, "M": 3},
        "inputs": {"leak": "float32", "s": "bool [M, 1]", "w": weights, "v": "float32 [N, 1]"},
        "golden": {"run": ["{python}", "reference.py"]},
        "samples": 2,
    }


@pytest.mark.slow
@pytest.mark.parametrize("gpu", [False, True])
def test_the_target_chooses_the_coder_and_the_mex_function_matches_numpy(served, gpu):
    need("octave-cli")
    options = {"target": "cuda", "fma": False, "cuda": {"flags": ["-DNOTE=it's"]}} if gpu else {}
    run = served.run(**config(served, gpu, **options))
    assert run.passed, run.cases[0].reason
    assert (len(table(run, "timings")), len(table(run, "tensors", status="passed"))) == (4, 4)
    call = json.loads((run.cases[0].build.folder / "codegen.json").read_text())
    assert (call["config"]["coder"], call["config"]["build"]) == ("GPU Coder" if gpu else "MATLAB Coder", "mex")
    assert [tuple(each.values()) for each in call["args"]] == [
        ("single", [5, 1], False), ("single", [5, 3], gpu), ("logical", [3, 1], False), ("single", [1, 1], False)
    ]  # fmt: skip
    if gpu:
        assert shlex.split(call["config"]["GpuConfig"]["CompilerFlags"]) == ["--fmad=false", "-DNOTE=it's"]


def test_arrays_of_higher_rank_keep_their_element_order(served):
    need("octave-cli")
    x = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    served.write("f.m", "function [y, z] = f(x)\ny = x(:, end:-1:1, :);\nz = single(x(:, :, 2)) * 1i;\nend\n")
    served.save("g/y.npy", x[:, ::-1]), served.save("g/z.npy", x[:, :, 1] * 1j)
    app = config(served)["app"] | {"sources": "f.m", "function": "f", "tensors": {}}
    assert served.run(app=app, inputs={"x": {"file": served.save("x.npy", x)}}, golden={"path": "g"}).passed


def test_a_failed_codegen_shows_matlabs_words(served):
    need("octave-cli")
    keys = config(served)
    served.write("m/step.m", STEP.replace("next > 0", "next >"))
    run = served.run(**keys)
    assert (run.exit_code, "parse error" in run.cases[0].reason) == (3, True)


def test_mistakes(project):
    keys = config(project)
    assert "the target is c" in project.mistake(**config(project, gpu=True))
    assert "Did you mean 'step'" in project.mistake(**config(project, function="stpe"))
    assert "lacks 'w'" in project.mistake(**keys | {"inputs": {"v": "float32"}})
    assert "Did you mean 'leak'" in project.mistake(**keys | {"inputs": {"laek": "float32"}})
