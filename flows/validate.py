"""Holds a changed model against the one that it replaces, with a trial of the old one."""

from dataclasses import replace

from goldrun.flows.trial import run_trial, trial_folder
from goldrun.runtimes.context import baseline_case
from goldrun.schemas.baselines import Validation
from goldrun.schemas.plans import Evidence, Measured, Rival, Trial
from goldrun.tasks.build import build_app
from goldrun.tasks.compare import compare_with_baseline


def validate_case(evidence: Evidence, new: Measured) -> Validation:
    """The new model has been run, and judged against its own reference."""
    plan, inputs, config = evidence.plan, evidence.inputs, evidence.plan.config
    old_plan = replace(plan, case=baseline_case(plan.case))
    # Its plain execution is only for its outputs: the two models are timed in turns.
    once = config.profile.model_copy(update={"runs": 1, "warmup": 0})
    with trial_folder(plan) as folder:
        trial = Trial(old_plan, inputs, folder, timing=once, operators=True, rival=Rival(plan, new.build))
        old = run_trial("baseline", trial, build_app(old_plan, inputs))
        return compare_with_baseline(evidence, new, old)
