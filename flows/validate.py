"""Holds a changed model against the one that it replaces, with a trial of the old one."""

from dataclasses import replace

from goldrun.checks.baseline.validation import SPEED_CHECK
from goldrun.flows.steps import Phases
from goldrun.flows.trial import dumping_trial, lease_for, run_trial, trial_folder
from goldrun.runtimes.context import baseline_case, case_opened
from goldrun.schemas.baselines import Parting, Validation
from goldrun.schemas.errors import GoldrunError, explain
from goldrun.schemas.plans import Evidence, Measured, Rival, Saved, Trial
from goldrun.schemas.records import Batch
from goldrun.store.results import scratch_of
from goldrun.tasks.build import build_app
from goldrun.tasks.compare import (
    choose_sample_to_follow,
    compare_dumps_with_baseline,
    compare_steps_with_baseline,
    compare_with_baseline,
)

_NO_DUMPS = "To see where the two models part, set profile.dump_samples to 1, with room in profile.dump_budget_mb."
_NONE_DIFFERS = "The models agree on the dumped samples. To see where they part, raise profile.dump_samples."


def _parting(evidence: Evidence, new: Measured, baseline: Evidence, old: Measured) -> tuple[Parting | None, str | None]:
    """Dumps the old model on a sample that the new one has dumped. Returns where they part, or why that is unknown."""
    if (sample := choose_sample_to_follow(evidence, new, old)) is None:
        return None, _NO_DUMPS
    with (
        lease_for(baseline.plan, "parting") as lease,
        dumping_trial("parting", baseline, Batch((sample,)), lease) as dumped,
    ):
        parting = compare_dumps_with_baseline(evidence, new, dumped, sample)
    return parting, None if parting else _NONE_DIFFERS


def validate_case(evidence: Evidence, new: Measured) -> Validation:
    """The new model has been run, and judged against its own reference."""
    plan, inputs, config = evidence.plan, evidence.inputs, evidence.plan.config
    old_plan = replace(plan, case=baseline_case(plan.case))
    # Its plain execution is only for its outputs: the two models are timed in turns.
    once = config.profile.model_copy(update={"runs": 1, "warmup": 0})
    with trial_folder(plan) as folder:
        trial = Trial(old_plan, inputs, folder, timing=once, operators=True, rival=Rival(plan, new.build))
        old = run_trial("baseline", trial, build_app(old_plan, inputs))
        found = compare_with_baseline(evidence, new, old)
        if not any(each.status == "failed" and each.id != SPEED_CHECK for each in found.outcomes):
            return found
        try:
            parting, note = _parting(evidence, new, replace(evidence, plan=old_plan, build=old.build), old)
        except GoldrunError as error:  # The verdict stands, whatever goes wrong in explaining it.
            parting, note = None, f"Where the two models part is unknown. {explain(error)}"
        return replace(found, parting=parting, notes=(*found.notes, note) if note else found.notes)


def validate_steps(evidence: Evidence, new: Measured, phases: Phases) -> Validation:
    """The old model runs all the steps once, for its outputs. The two are timed in turns on one call of each phase."""
    plan, inputs, by_phase = evidence.plan, evidence.inputs, {}
    for phase, (call, measured) in phases.items():
        if call.plan.config.validation.baseline:
            with case_opened(call.plan):
                by_phase[phase] = validate_case(call, measured)
    old_plan = replace(plan, case=baseline_case(plan.case))
    once = plan.config.profile.model_copy(update={"runs": 1})
    with trial_folder(plan) as folder:
        old = run_trial("baseline", Trial(old_plan, inputs, folder, timing=once), build_app(old_plan, inputs))
        return compare_steps_with_baseline(evidence, new, old, Saved.of(by_phase, scratch_of(plan)))
