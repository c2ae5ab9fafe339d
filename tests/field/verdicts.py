"""Builds the cases from public bug reports, and says of each whether a run gave it the right verdict."""

import contextlib
import importlib
import runpy
import sys
from pathlib import Path

import numpy as np

from tests.project import artifact, table

CASES = Path(__file__).with_name("cases")


def build(name, folder):
    """Writes the case's model, inputs and config into the folder, and returns the config."""
    sys.modules["making"] = importlib.reload(importlib.import_module("tests.field.cases.making"))
    with contextlib.chdir(folder):
        runpy.run_path(str(CASES / f"{name}.py"))
    return folder / "config.yaml"


def statuses(run):
    return [(case.status, [each.operator for each in case.culprits]) for case in run.cases]


def flops(run):
    return [row["raw_flops"] for row in table(run, "ops", level="total")]


def is_clean(run):
    return statuses(run) == [("passed", [])] * len(run.cases)


def blames(case, operator, kind=None):
    found = [(each.operator, each.kind if kind else None) for each in case.culprits]
    return (case.exit_code, found) == (1, [(operator, kind)])


def says(case, *words):
    return any(all(word in note for word in words) for note in (*case.notes, case.reason or ""))


def is_compared(run, *tensors):
    return all(
        row["status"] == "passed"
        for name in tensors
        for row in table(run, "tensors", tensor=name) or [{"status": None}]
    )


def _double_qdq(run):
    (case,) = run.cases
    pieces = [each.piece for each in case.culprits]
    return (case.exit_code, pieces, case.diagnosis.hidden_by_dumping) == (1, [("q1", "dq1", "q2", "dq2")], True)


def _local_functions(run):
    fp32, fp16, int8 = run.cases
    is_counted = flops(run) == [2 * 4 * 16 * (16 + 4) + 4 * (16 + 4) + 3 * 4 * 16 + 4] * 3
    return (
        is_counted
        and fp32.exit_code == int8.exit_code == 0
        and blames(fp16, "norm/square", "overflow")
        and fp16.diagnosis.remedy
    )


def _nbits(run):
    right = np.load(run.artifacts.parents[2] / "right.npy")
    is_sound = np.allclose(artifact(run, "outputs", "y", case=1), right, atol=1e-2)
    return blames(run.cases[0], "proj") and run.cases[1].status == ("passed" if is_sound else "failed")


def _scores_zero(run):
    # On x86 without VNNI the first convolution really saturates, and is a second culprit.
    (case,) = run.cases
    leads = [(each.operator, "channels 4 to 7" in each.evidence) for each in case.culprits[:1]]
    return (case.exit_code, leads) == (1, [("join", True)]) and says(case, "channels 4 to 7", "are all zero")


def _scalar_if(run):
    # A convolution of 4 x 14 results with 2 x 3 weights each, and a Relu of those results.
    is_counted = flops(run) == [56 * 12 + 56] * 6
    moved = [case.verdict.output_distance > 1e-3 for case in run.cases if case.build.precision == "int8"]
    # Asked for fp16, OpenVINO computes in bf16 on a processor that has only that, which is rightly reported.
    as_asked = [case for case in run.cases if case.build.effective_precision != "bf16"]
    is_sound = run.passed and not any(case.culprits for case in as_asked)
    return is_sound and is_counted and moved == [True, True] and is_compared(run, "c")


#: Each function tells whether a run of its case has the verdict in that case's docstring.
RIGHT = {
    "argmax_map_fp16": lambda run: is_clean(run) and says(run.cases[0], "1 of 2,304", "pick (ArgMax)"),
    "fp16_model_cast_overflow": lambda run: blames(run.cases[0], "to_half", "overflow"),
    "golden_dilated_same_conv": lambda run: is_clean(run) and says(run.cases[0], "atrous", "second implementation"),
    "golden_dilated_same_pool": lambda run: (
        blames(run.cases[0], "pool", "shape") and statuses(run)[1] == ("passed", [])
    ),
    "ir3_opset7_unnamed": lambda run: is_clean(run) and all(round(each, -2) == 16_300 for each in flops(run)),
    "local_functions": _local_functions,
    "nbits_accuracy_level": _nbits,
    "ort_double_qdq": _double_qdq,
    "ort_optimiser_breaks_load": lambda run: run.exit_code == 3 and says(run.cases[0], "`app.optimization: none`"),
    "ov_hardmax_ties": lambda run: blames(run.cases[0], "pick", "tie"),
    "ov_int64_mod": lambda run: blames(run.cases[0], "bucket"),
    "ov_layernorm_keepdims": lambda run: blames(run.cases[0], "divide"),
    "ov_resize_nearest_tie": lambda run: blames(run.cases[0], "shrink"),
    "qdq_one_step_uint8_output": is_clean,
    "scalar_if": _scalar_if,
    "string_label": lambda run: is_clean(run) and is_compared(run, "label", "scores"),
    "topk_order_fp16": lambda run: is_clean(run) and says(run.cases[0], "best (TopK) only changed the order"),
    "yolo_scores_zero": _scores_zero,
    "zipmap": lambda run: is_clean(run) and is_compared(run, "probability"),
}
