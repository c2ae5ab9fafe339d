"""The diagnose stage replays dumps piece by piece, to name the operators at fault."""

from dataclasses import replace
from pathlib import Path

from goldrun.diagnosis.headroom import headroom_of
from goldrun.diagnosis.inquiry import Examiner, Inquiry
from goldrun.diagnosis.ranking import rank_by_effect, write_effects
from goldrun.diagnosis.steps import why_it_does_not_run
from goldrun.runtimes.context import context_of
from goldrun.schemas.plans import CasePlan, Evidence, Measured, Saved
from goldrun.schemas.rankings import Ranking
from goldrun.schemas.records import Batch, InputSet, Verdict
from goldrun.store.results import CaseFolder, folder_of, scratch_of
from goldrun.tasks._stage import stage
from goldrun.tensors.manifest import TensorFolder


def _dumps_of(trial: Measured) -> TensorFolder:
    assert trial.folder
    return TensorFolder.read_or_empty(CaseFolder(trial.folder).dumps)


@stage("diagnose")
def diagnose(evidence: Evidence, verdict: Verdict, batched: Saved[Inquiry] | None) -> Saved[Inquiry]:
    """Examines the case's own dumps, unless batches have done so, and adds the findings to its tensors' rows."""
    folder, failing = folder_of(evidence.plan), verdict.failing_samples
    inquiry = batched.read() if batched else Inquiry()
    if not batched:
        outputs, dumps = map(TensorFolder.read_or_empty, (folder.outputs, folder.dumps))
        examiner = Examiner(evidence, inquiry)
        for sample in dumps.samples or failing[:1] or [0]:
            passes = sample not in failing
            examiner.examine([outputs, dumps], sample, fails=not (passes and failing), outputs_pass=passes)
    inquiry.write_columns(folder.tensor_rows)
    return Saved.of(inquiry, scratch_of(evidence.plan))


@stage("diagnose-again")
def diagnose_again(
    evidence: Evidence, earlier: Saved[Inquiry], trial: Measured, sample: int, goldens: Path | None
) -> Saved[Inquiry]:
    """Examines a further trial's dumps of a sample on which the outputs fail."""
    inquiry, right = earlier.read(), TensorFolder.read(goldens) if goldens else None
    Examiner(evidence, inquiry).examine([_dumps_of(trial)], sample, fails=True, goldens=right)
    inquiry.write_columns(folder_of(evidence.plan).tensor_rows)
    return Saved.of(inquiry, scratch_of(evidence.plan))


@stage("rank")
def rank_case(evidence: Evidence) -> Saved[Ranking | None]:
    """Ranks the operators of the case's own build, and adds their effects to its tensors' rows."""
    folder = folder_of(evidence.plan)
    if ranking := rank_by_effect(evidence, folder):
        write_effects(context_of(evidence.plan), evidence.build, ranking, folder.tensor_rows)
    return Saved.of(ranking, scratch_of(evidence.plan))


@stage("rank-trial")
def rank_trial(evidence: Evidence, trial: Measured) -> Saved[Ranking | None]:
    assert trial.folder
    ranking = rank_by_effect(replace(evidence, build=trial.build), CaseFolder(trial.folder), with_causes=False)
    return Saved.of(ranking, scratch_of(evidence.plan))


@stage("headroom")
def measure_headroom(evidence: Evidence, trial: Measured, *, passed: bool) -> float | None:
    assert trial.folder and trial.timed  # noqa: PT018
    return headroom_of(replace(evidence, build=trial.build), CaseFolder(trial.folder), trial.timed.speed, passed=passed)


@stage("sensitivity")
def measure_sensitivity(evidence: Evidence, sample: int, goldens: Path | None) -> str | None:
    """Returns a note if the reference itself fails once its inputs are nudged."""
    return Examiner(evidence, Inquiry()).sensitivity(sample, TensorFolder.read(goldens) if goldens else None)


@stage("diagnose-export")
def find_broken_export(plan: CasePlan, inputs: InputSet) -> str | None:
    """Returns a sentence if the app's model was exported from the reference, and does not run on the host either."""
    return why_it_does_not_run(context_of(plan), inputs)


@stage("widen-batch")
def widen_batch(evidence: Evidence, earlier: Saved[Inquiry], batch: Saved[Batch]) -> Saved[Batch]:
    """Adds the tensors of earlier batches that this one's pieces read."""
    wider = earlier.read().with_inputs(batch.read(), context_of(evidence.plan).network)
    return Saved.of(wider, scratch_of(evidence.plan))


@stage("diagnose-batch")
def diagnose_batch(
    evidence: Evidence, earlier: Saved[Inquiry], saved: Saved[Batch], trial: Measured, goldens: Path
) -> Saved[Inquiry]:
    inquiry, batch, right = earlier.read(), saved.read(), TensorFolder.read(goldens)
    examiner = Examiner(evidence, inquiry)
    dumps = [TensorFolder.read(folder_of(evidence.plan).outputs), _dumps_of(trial)]
    for sample in batch.samples:
        examiner.examine(dumps, sample, fails=not batch.tensors, goldens=right, only=batch.tensors)
    inquiry.set_columns_aside(scratch_of(evidence.plan))
    return Saved.of(inquiry, scratch_of(evidence.plan))
