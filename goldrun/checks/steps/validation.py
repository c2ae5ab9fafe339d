"""Holds a changed model that runs step by step against the one that it replaces."""

from collections.abc import Mapping
from dataclasses import replace

from goldrun.checks.baseline.accuracy import AccuracyChange, accuracy_change
from goldrun.checks.baseline.validation import outputs_of
from goldrun.checks.steps.comparison import compare_predictions, step_judge
from goldrun.checks.steps.predictions import gate_scores, scores_of
from goldrun.checks.steps.replayed import LATER
from goldrun.schemas.baselines import Validation
from goldrun.schemas.errors import InputError
from goldrun.schemas.looping import PREFILL
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.plans import Evidence, Measured
from goldrun.schemas.records import Speed

_SPEED = "baseline.speed"


def _prediction_change(evidence: Evidence, new: Measured, old: Measured) -> AccuracyChange:
    """The old model's predictions stand in the golden's place. Both models have read the same tokens."""
    try:
        scores = scores_of(compare_predictions(evidence.plan, outputs_of(new), outputs_of(old)))
    except InputError as error:
        return AccuracyChange(None, [Outcome("baseline", "failed", f"Against the baseline: {error}")])
    gated = gate_scores(scores, evidence.plan.config.gates, evidence.build.gate_precision, "baseline")
    outcomes = [replace(each, reason=each.reason and f"against the baseline, {each.reason}") for each in gated]
    note = (
        f"Against the baseline's predictions, the mean KL divergence is {scores.mean_kl:.2g}, "
        f"and {scores.token_agreement:.1%} of the tokens are the same."
    )
    return AccuracyChange(None, outcomes, notes=(note,))


def _speeds(new: Speed, old: Speed, by_phase: Mapping[str, Validation]) -> dict[str, tuple[float, float]]:
    """The old model's figures are the new one's by the ratio that was measured in turns, where there is one."""
    found = {}
    for name, phase, power in (
        ("first_token_ms", PREFILL, -1),
        ("tokens_per_s", LATER, 1),
        ("real_time_factor", LATER, -1),
    ):
        if (own := getattr(new, name)) and (before := getattr(old, name)):
            is_paired = phase in by_phase and (phase == LATER or new.prefill_tokens_per_s is not None)
            found[name] = own * by_phase[phase].speed.ratio ** power if is_paired else before, own
    if new.peak_memory_mb and old.peak_memory_mb:
        found["peak_memory_mb"] = old.peak_memory_mb, new.peak_memory_mb
    return found


def hold_steps_against_baseline(
    evidence: Evidence, new: Measured, old: Measured, by_phase: Mapping[str, Validation]
) -> Validation:
    """`by_phase` has the validation of one call of each phase, of which only the speed counts."""
    assert new.timed and old.timed  # noqa: PT018
    if evidence.plan.config.generate:
        change = _prediction_change(evidence, new, old)
    else:
        change = accuracy_change(evidence.plan, evidence.inputs, outputs_of(new), step_judge(evidence, outputs_of(old)))
    main = by_phase.get(LATER) or by_phase[PREFILL]
    outcomes = [each for each in main.outcomes if each.id == _SPEED]
    for each in by_phase[PREFILL].outcomes if {PREFILL, LATER} <= by_phase.keys() else ():
        if each.id == _SPEED:
            outcomes.append(
                replace(each, id="baseline.first_token", reason=each.reason and f"In the prefill, {each.reason}")
            )
    return replace(
        main,
        metrics=_speeds(new.timed.speed, old.timed.speed, by_phase) | change.metrics,
        distance=change.distance,
        notes=(*change.notes, *(note for note in main.notes if note.startswith("The timing"))),
        worst=change.worst,
        outcomes=(*change.outcomes, *outcomes),
    )
