"""Dumps that are over their budget give what they give all at once."""

import numpy as np
import pytest

from tests.project import table

BLOCKS = 4
RESIDUAL = (
    "net (float[N, 256] t0) => (float[N, 256] t4) {"
    + "".join(
        f"[dense{n}] a{n} = MatMul(t{n}, w{n})\n [relu{n}] b{n} = Relu(a{n})\n [add{n}] t{n + 1} = Add(b{n}, t{n})\n"
        for n in range(BLOCKS)
    )
    + "}"
)
WEIGHTS = {f"w{n}": np.random.default_rng(n).standard_normal((256, 256), np.float32) / 16 for n in range(BLOCKS)}
KB = 1 / 1024


@pytest.mark.slow
def test_batches_of_samples_and_of_tensors_find_what_one_dump_does(served):
    served.model(RESIDUAL, WEIGHTS, "original.onnx")
    served.model(RESIDUAL, WEIGHTS | {"w1": WEIGHTS["w1"] * np.float32(1.02)})
    keys = {"golden": {"model": "original.onnx"}, "samples": 3, "gates": {"tensors": {"b2": {}}}}
    # Each tensor takes 1 kB, so these are one execution, one for each sample, and three for each.
    run = served.run(**keys, profile={"dump_samples": 2}, sweep={"profile.dump_budget_mb": [1, 13 * KB, 4 * KB]})
    exact = ("tensor", "sample", "position", "status", "gated", "culprit", "diagnosis", "piece")
    whole, *batched = (table(run, "tensors", case_id=case.case_id) for case in run.cases)
    for rows, case in zip(batched, run.cases[1:], strict=True):
        assert [[row[key] for key in exact] for row in rows] == [[row[key] for key in exact] for row in whole]
        assert [(each.operator, each.kind, each.heirs) for each in case.culprits] == [("dense1", "scale", 8)]
        assert (case.reason, case.verdict.coverage, case.verdict.dump_agrees) == (run.cases[0].reason, 1, True)
        kept = (*(run.artifacts / case.case_id / "dumps").rglob("*.npy"), *case.goldens.folder.rglob("*.npy"))
        assert {path.name for path in kept} == {"t4.npy"}
    assert len(whole) == 2 * 3 * BLOCKS + 1


def test_a_native_apps_samples_are_batched_by_the_size_of_their_goldens(served):
    served.write("app.sh", 'cp "$GOLDRUN_INPUTS/x.npy" "$GOLDRUN_OUTPUTS/y.npy"\n'
                 '[ -z "$GOLDRUN_DUMPS" ] || cp "$GOLDRUN_INPUTS/x.npy" "$GOLDRUN_DUMPS/inner.npy"')  # fmt: skip
    x = np.arange(3 * 256, dtype=np.float32).reshape(3, 256)
    for sample in range(3):
        served.save(f"right/{sample}/y.npy", x[sample]), served.save(f"right/{sample}/inner.npy", x[sample % 2])
    run = served.run(
        app={"kind": "native", "sources": "app.sh", "run": "sh app.sh"},
        inputs={"x": {"dtype": "float32", "shape": [256], "file": served.save("x.npy", x)}},
        golden={"path": "right"},
        profile={"dump_samples": 3, "dump_budget_mb": 4 * KB},
    )
    assert (run.passed, "taken in batches" in run.cases[0].notes[-1]) == (True, True), run.cases[0].reason
    assert [row["status"] for row in table(run, "tensors", tensor="inner")] == ["passed", "passed", "failed"]


@pytest.mark.slow
def test_the_search_follows_a_failed_task_gate_although_the_dumps_are_batched(served):
    served.model(RESIDUAL, WEIGHTS)
    served.write("mine.py", "def gap(outputs, goldens): return float(abs(outputs[0]['t4'] - goldens[0]['t4']).max())")
    run = served.run(
        app={"precision": "fp16"},
        samples=2,
        profile={"dump_samples": 2, "dump_budget_mb": 13 * KB},
        task={"metrics": "mine:gap"},
        gates={"metrics": {"gap": {"max": 1e-5}}},
        diagnose={"search": True, "search_runs": 5},
    )
    (case,) = run.cases
    assert (case.failed_checks, any("in batches" in note for note in case.notes)) == (("task.gap",), True)
    assert {"dense0", "dense3"} <= set(case.diagnosis.remedy.keep_float)
