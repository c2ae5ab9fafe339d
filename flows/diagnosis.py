"""Diagnoses a case: its own dumps first, and then further trials for whatever its failure leaves open."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from goldrun.diagnosis.causes import UNMEASURED
from goldrun.diagnosis.hidden import HIDDEN, describe_hiding, most_that_can_be_watched
from goldrun.diagnosis.inquiry import Inquiry
from goldrun.diagnosis.ranking import knows_its_rounding
from goldrun.flows.plainer import setting_that_passes
from goldrun.flows.search import search_precision
from goldrun.flows.trial import dumping_trial, lease_for
from goldrun.runtimes.context import context_of
from goldrun.schemas.diagnoses import Diagnosis
from goldrun.schemas.errors import GoldrunError, explain
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.plans import CasePlan, Evidence, Measured, Saved
from goldrun.schemas.records import Batch, Verdict
from goldrun.store.results import CaseFolder, folder_of, scratch_of
from goldrun.system.progress import log
from goldrun.tasks.compare import outputs_fail
from goldrun.tasks.diagnose import diagnose, diagnose_again, measure_sensitivity, rank_case
from goldrun.tasks.golden import make_batch_goldens
from goldrun.tensors.manifest import TensorFolder

_NOTHING_FOUND = "On the samples that were dumped, no operator errs by more than its precision allows."
_TRY_THE_SEARCH = "To look for a build that passes, add --set diagnose.search=true."
_TRY_A_TASK = "Try a wider precision, or let a task's figures tell whether it matters."
_NO_ROOM = "To follow the failure further, raise profile.dump_budget_mb to one sample's dumps."


def can_diagnose(plan: CasePlan) -> bool:
    return plan.config.diagnose.enabled and context_of(plan).reference is not None


def problem_of(plan: CasePlan, error: Exception) -> str:
    """The verdict stands, whatever goes wrong in explaining it."""
    if not isinstance(error, GoldrunError):
        folder_of(plan).write_traceback(error)
    return f"The diagnosis broke off. {explain(error)}"


def _dumped_names(trial: Measured) -> list[str]:
    assert trial.folder
    return TensorFolder.read(CaseFolder(trial.folder).dumps).names


def _follow_up(
    evidence: Evidence, inquiry: Saved[Inquiry], sample: int, own: Measured | None
) -> tuple[Saved[Inquiry], str | None]:
    """Finds dumps in which a failing sample fails too. It also returns a note, if dumping hides the fault.

    `own` is the case's trial, if that dumped the sample.
    """
    if own and outputs_fail(evidence, own, sample):
        return inquiry, None
    evidence = _following(evidence, sample)
    plan, outputs = evidence.plan, context_of(evidence.plan).network.outputs
    goldens = None if own else make_batch_goldens(evidence, Saved.of(Batch((sample,)), scratch_of(plan)))
    with lease_for(plan, "diagnose") as lease:

        def dumping(tensors: Collection[str] | None) -> AbstractContextManager[Measured]:
            batch = Batch((sample,), None if tensors is None else tuple(tensors))
            return dumping_trial("diagnose", evidence, batch, lease)

        def still_fails(tensors: Collection[str]) -> bool:
            with dumping(tensors) as trial:
                return outputs_fail(evidence, trial, sample)

        if own:
            dumped = _dumped_names(own)
        else:
            log.info("dumping sample %d, on which the outputs fail", sample)
            with dumping(None) as trial:
                if outputs_fail(evidence, trial, sample):
                    return diagnose_again(evidence, inquiry, trial, sample, goldens), None
                dumped = _dumped_names(trial)
        if is_sensitive := measure_sensitivity(evidence, sample, goldens):
            return inquiry, f"{HIDDEN} {is_sensitive}"
        log.info("dumping hides the fault; narrowing it down")
        inner = [name for name in dumped if name not in outputs]
        if (watched := most_that_can_be_watched(inner, still_fails)) is not None:
            with dumping(watched) as trial:
                inquiry = diagnose_again(evidence, inquiry, trial, sample, goldens)
    note = describe_hiding(inner, watched, has_culprit=bool(inquiry.read().culprits))
    return inquiry, f"{note} It passes with {setting}." if (setting := setting_that_passes(evidence)) else note


def _following(evidence: Evidence, sample: int) -> Evidence:
    """Returns the evidence with the model's branches and loops opened as this sample runs them."""
    if context_of(evidence.plan).follows(sample):
        return evidence
    return replace(evidence, plan=replace(evidence.plan, followed=sample))


def _with_ranking(evidence: Evidence, found: Diagnosis) -> Diagnosis:
    """Ranks the operators where rounding may be what fails the case, and says what to do next."""
    context, build = context_of(evidence.plan), evidence.build
    settings, has_fault = context.config.diagnose, any(each.kind != "rounding" for each in found.culprits)
    if build.effective_precision == "fp32" or (
        has_fault and not (settings.search and knows_its_rounding(context, build))
    ):
        return found
    next_step = None if settings.search else _TRY_THE_SEARCH if context.app.can_keep_float else _TRY_A_TASK
    if settings.ranking_s and (ranking := rank_case(evidence).read()):
        found = replace(
            found, ranking=replace(ranking, explains=ranking.explains and not has_fault, next_step=next_step)
        )
    if found.ranking and found.ranking.explains:
        return replace(found, notes=tuple(note for note in found.notes if note != UNMEASURED))
    if next_step:
        notes = found.notes if found.notes or found.culprits else (_NOTHING_FOUND,)
        return replace(found, notes=(*notes, next_step))
    return found


def _ever_fuller(
    evidence: Evidence, own: Measured, verdict: Verdict, batches: Sequence[Batch], begun: Saved[Inquiry] | None
) -> Iterator[Diagnosis]:
    """Yields the diagnosis after each step, so that an error in the next loses nothing."""
    settings, failing = evidence.plan.config.diagnose, verdict.failing_samples
    dumped = TensorFolder.read_or_empty(folder_of(evidence.plan).dumps).samples
    inquiry = diagnose(evidence if dumped or not failing else _following(evidence, failing[0]), verdict, begun)
    yield (found := inquiry.read().diagnosis)
    if failing and dumped and not (batches and found.culprits and not settings.search):
        if any(batch.tensors for batch in batches):
            found = replace(found, notes=(*found.notes, _NO_ROOM))
        else:
            if batches:  # They ranked the operators on whichever sample came first.
                inquiry = Saved.of(replace(inquiry.read(), ranked=[]), scratch_of(evidence.plan))
            sample = next((each for each in failing if each in dumped), failing[0])
            inquiry, hiding = _follow_up(evidence, inquiry, sample, own if sample in dumped and not batches else None)
            found = inquiry.read().diagnosis
            found = replace(found, hidden_by_dumping=True, notes=(*found.notes, hiding)) if hiding else found
        yield found
    if verdict.inaccurate and verdict.outputs_usable:
        yield (found := _with_ranking(evidence, found))
    if settings.search and verdict.inaccurate:
        yield search_precision(evidence, found, inquiry.read().ranked, own, is_batched=bool(batches))


def diagnose_case(
    evidence: Evidence,
    own: Measured,
    verdict: Verdict,
    batches: Sequence[Batch],
    begun: Saved[Inquiry] | None,
    problem: str | None,
) -> Diagnosis | None:
    """Returns None where there is nothing to replay. Batches have `begun` it, and may have met a `problem`."""
    plan, found = evidence.plan, Diagnosis(())
    is_gate, dumps = plan.config.diagnose.fail_on_culprit, TensorFolder.read_or_empty(folder_of(plan).dumps)
    if not (can_diagnose(plan) and (dumps.tensors or verdict.inaccurate or is_gate)):
        return None
    try:
        for step in _ever_fuller(evidence, own, verdict, batches, begun):
            found = step
    except Exception as error:
        problem = problem or problem_of(plan, error)
    if (
        verdict.inaccurate
        and verdict.outputs_usable
        and not (found.culprits or found.notes or found.ranking or problem)
    ):
        found = replace(found, notes=(_NOTHING_FOUND,))
    failures = {
        each.operator: f"diagnose.fail_on_culprit is set, and {each.operator} is at fault" for each in found.culprits
    }
    outcomes = [Outcome(f"diagnosis.{operator}", "failed", reason) for operator, reason in failures.items()]
    outcomes.append(Outcome("diagnosis", "unchecked" if problem else "passed", problem))
    return replace(found, problem=problem, outcomes=tuple(outcomes) if is_gate else ())
