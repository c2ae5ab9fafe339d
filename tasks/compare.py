"""The compare stage holds a trial against its goldens, against earlier runs, and against an older model."""

from pathlib import Path

from goldrun.checks import comparison
from goldrun.checks.baseline import validation
from goldrun.checks.history import Past, model_change, read_past
from goldrun.checks.steps.comparison import compare_steps
from goldrun.checks.steps.validation import hold_steps_against_baseline
from goldrun.checks.tensors import BatchedComparison
from goldrun.runtimes.context import context_of
from goldrun.schemas.baselines import Parting, Validation
from goldrun.schemas.errors import InputError
from goldrun.schemas.plans import Evidence, Measured, Saved
from goldrun.schemas.records import Batch, Verdict
from goldrun.store.results import CaseFolder, folder_of, scratch_of
from goldrun.tasks._stage import stage


@stage("compare")
def compare(evidence: Evidence, trial: Measured, batched: BatchedComparison | None = None) -> Verdict:
    assert trial.folder and trial.timed  # noqa: PT018
    if evidence.goldens.problem:
        raise InputError(evidence.goldens.problem)
    if steps := trial.timed.timing.read().steps:
        return compare_steps(evidence, CaseFolder(trial.folder), trial.timed.speed, steps)
    return comparison.compare_trial(evidence, CaseFolder(trial.folder), trial.timed.speed, batched)


@stage("compare-batch")
def compare_batch(
    evidence: Evidence, batch: Saved[Batch], trial: Measured, goldens: Path | None, results: BatchedComparison
) -> BatchedComparison:
    assert trial.folder
    dumps = CaseFolder(trial.folder).dumps
    comparison.compare_batch(evidence, folder_of(evidence.plan), batch.read(), dumps, goldens, results)
    return BatchedComparison(results.folder)


@stage("compare-outputs")
def outputs_fail(evidence: Evidence, trial: Measured, sample: int) -> bool:
    """Tells whether the outputs of the trial's dumping execution break their limits on one sample."""
    assert trial.folder
    return comparison.outputs_fail(evidence, CaseFolder(trial.folder).dumps, sample)


@stage("history")
def read_history(evidence: Evidence) -> Saved[Past]:
    return Saved.of(read_past(context_of(evidence.plan), evidence.inputs.digest), scratch_of(evidence.plan))


@stage("changes")
def read_changes(evidence: Evidence) -> tuple[str, ...]:
    return tuple(model_change(evidence))


@stage("baseline")
def compare_with_baseline(evidence: Evidence, new: Measured, old: Measured) -> Validation:
    return validation.hold_against_baseline(evidence, new, old)


@stage("baseline-sample")
def choose_sample_to_follow(evidence: Evidence, new: Measured, old: Measured) -> int | None:
    return validation.sample_to_follow(evidence, new, old)


@stage("baseline-dumps")
def compare_dumps_with_baseline(evidence: Evidence, new: Measured, old: Measured, sample: int) -> Parting | None:
    return validation.follow_to_parting(evidence, new, old, sample)


@stage("baseline-steps")
def compare_steps_with_baseline(
    evidence: Evidence, new: Measured, old: Measured, by_phase: Saved[dict[str, Validation]]
) -> Validation:
    return hold_steps_against_baseline(evidence, new, old, by_phase.read())
