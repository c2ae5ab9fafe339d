"""Holds a trial of a changed model against a trial of the model that it replaces."""

import statistics
from dataclasses import replace

from goldrun.checks.baseline.accuracy import accuracy_change
from goldrun.checks.baseline.operators import only_in, slowed
from goldrun.checks.baseline.parting import DumpedModel, find_parting, most_changed_sample, write_distances
from goldrun.checks.baseline.speed import compare_speed
from goldrun.checks.batches import plan_batches
from goldrun.checks.outputs.opening import judge_of
from goldrun.devices.site import DeviceSite
from goldrun.history.movers import operator_times
from goldrun.profiles.tree import operator_rows
from goldrun.runtimes.context import CaseContext, context_of
from goldrun.schemas.baselines import Parting, SpeedRatio, Validation
from goldrun.schemas.errors import EXIT_INFRASTRUCTURE
from goldrun.schemas.executions import Turns
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.plans import Evidence, Measured
from goldrun.schemas.records import Build, InputSet
from goldrun.store.results import CaseFolder, folder_of
from goldrun.tensors.manifest import TensorFolder

SPEED_CHECK = "baseline.speed"
_NOISY = "The timing was too noisy to tell the two models apart. Raise validation.budget_s, or use a quieter device."
_NO_ANSWER = "The timing was inconclusive, and validation.require_answer is set."


def time_both(
    context: CaseContext,
    site: DeviceSite,
    old: Build,
    new: Build,
    inputs: InputSet,
    old_context: CaseContext | None = None,
) -> tuple[SpeedRatio, float]:
    """Returns the speed ratio and the old model's latency. The old build must already be on the site.

    It is that of the context's baseline, unless it has an `old_context`.
    """
    old_context = old_context or context.baseline
    profile, old_ms = context.config.profile, list[float]()
    beside = site.deploy_beside("rival", new.folder, new.inputs_folder or inputs.folder)

    def sample(rounds: int, left_s: float) -> list[float]:
        assert old_context
        # This stays well inside the time limit of one execution.
        request = Turns(inputs, rounds, min(left_s, profile.timeout_s / 2), min(profile.warmup, 2))
        found = old_context.app.time_in_turns((site, old), context.app, (beside, new), request)
        old_ms.extend(each.old_ms for each in found)
        return [each.ratio for each in found]

    return compare_speed(sample, context.config.validation), statistics.median(old_ms)


def _times(trial: Measured) -> dict[str, float]:
    return operator_times(operator_rows(trial.operators.read())) if trial.operators else {}


def outputs_of(trial: Measured) -> TensorFolder:
    assert trial.folder
    return TensorFolder.read(CaseFolder(trial.folder).outputs)


def _speed_outcome(speed: SpeedRatio, *, needs_answer: bool) -> Outcome:
    if speed.change == "inconclusive" and needs_answer:
        return Outcome(SPEED_CHECK, "unchecked", _NO_ANSWER, EXIT_INFRASTRUCTURE)
    return Outcome.of(SPEED_CHECK, [f"it is slower than the baseline: {speed}"] if speed.change == "slower" else [])


def hold_against_baseline(evidence: Evidence, new: Measured, old: Measured) -> Validation:
    plan, context = evidence.plan, context_of(evidence.plan)
    facts, old_facts = context.facts, context.baseline and context.baseline.facts
    assert old.turns and facts and old_facts  # noqa: PT018
    speed, old_ms = old.turns
    # The two models differ, so whatever the new one stores narrowly counts.
    judge = judge_of(evidence, outputs_of(old))
    judge = replace(judge, precisions=replace(judge.precisions, is_own_reference=False))
    change = accuracy_change(plan, evidence.inputs, outputs_of(new), judge)
    return Validation(
        old_ms,
        speed,
        change.metrics,
        change.distance,
        added=only_in(facts, old_facts),
        removed=only_in(old_facts, facts),
        slowed=slowed(_times(old), _times(new), speed.ratio) if speed.change == "slower" else (),
        notes=(*change.notes, _NOISY) if speed.change == "inconclusive" else change.notes,
        worst=change.worst,
        outcomes=(*change.outcomes, _speed_outcome(speed, needs_answer=plan.config.validation.require_answer)),
    )


def _dumps(trial: Measured) -> TensorFolder:
    assert trial.folder
    return TensorFolder.read_or_empty(CaseFolder(trial.folder).dumps)


def sample_to_follow(evidence: Evidence, new: Measured, old: Measured) -> int | None:
    """Returns the dumped sample whose outputs changed most, or None if the case has kept no dumps."""
    context = context_of(evidence.plan)
    if not _dumps(new).names or plan_batches(context, evidence.inputs, evidence.goldens):
        return None
    return most_changed_sample(outputs_of(new), outputs_of(old), _dumps(new).samples)


def follow_to_parting(evidence: Evidence, new: Measured, old: Measured, sample: int) -> Parting | None:
    """Compares the two trials' dumps, and adds each tensor's distance to its row."""
    context = context_of(evidence.plan)
    ours, theirs = context.reference or context.model, context.baseline and context.baseline.model
    assert ours and theirs  # noqa: PT018
    parting, distances = find_parting(
        DumpedModel(_dumps(new), sample, ours.unfolded().operators),
        DumpedModel(_dumps(old), sample, theirs.unfolded().operators),
    )
    write_distances(folder_of(evidence.plan).tensor_rows, sample, distances)
    return parting
