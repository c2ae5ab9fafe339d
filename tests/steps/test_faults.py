"""Faults that only a later step shows. `make faults` tries them all."""

import os

import numpy as np
import pytest

import goldrun
from tests.project import table
from tests.steps.models import FAULTS, with_fault

_ALWAYS = ("cache_spoilt_as_it_leaves", "state_never_reset")
_SLIGHT = "keys_rounded_to_fp16"
#: The second makes the model an int8 one, whose limits it meets. The third is named a step early, while it still
#: drops only padding.
_MISSED = {_SLIGHT, "values_rounded_to_steps", "window_drops_a_token_late"}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(FAULTS.keys() - _MISSED) if "GOLDRUN_ALL_FAULTS" in os.environ else _ALWAYS)
def test_a_fault_that_the_first_call_cannot_show_fails_and_is_named_with_its_step(served, name):
    fault = FAULTS[name]
    run = served.run(**with_fault(served, fault))
    (case,), first = run.cases, table(run, "steps", step=0)[0]
    assert first["distance"] < 1e-5
    assert case.status == "failed", case.reason
    assert [(each.operator, each.loop_step) for each in case.culprits] == [(fault.operator, fault.step)]
    assert f" at step {fault.step}: " in case.culprits[0].headline
    assert {row["step"] for row in table(run, "tensors", culprit=True)} >= {fault.step}


@pytest.mark.slow
def test_a_fault_within_the_limits_is_still_named_and_its_reproducer_holds_that_steps_state(served):
    (case,) = served.run(**with_fault(served, FAULTS[_SLIGHT])).cases
    (culprit,) = case.culprits
    assert (case.status, culprit.operator, culprit.loop_step > 0) == ("passed", "write_k0", True)
    (again,) = goldrun.run(culprit.reproducer / "config.yaml", store=served.store.root).cases
    held = np.load(culprit.reproducer / "inputs" / "0" / "past_k0.npy").shape[2]
    assert (again.status, held) == ("failed", culprit.loop_step)
