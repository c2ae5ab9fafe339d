"""Sets single calls of a model that runs step by step up as cases, and brings what they show into the whole case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from goldrun.checks.gates import coverage_outcomes
from goldrun.checks.not_checked import what_is_not_checked
from goldrun.models.sequences import save_calls
from goldrun.runtimes.loop_app import build_of
from goldrun.runtimes.loop_context import loop_context_of
from goldrun.schemas.diagnoses import Culprit, Diagnosis
from goldrun.schemas.looping import ENCODER, MAIN, PREFILL
from goldrun.schemas.plans import Call, CasePlan, Evidence
from goldrun.schemas.records import Verdict
from goldrun.schemas.tables import TENSORS
from goldrun.store.parquet import read_rows, table_writer
from goldrun.store.results import STEPS_FOLDER, folder_of, scratch_of
from goldrun.system.outputs import replacing
from goldrun.tensors.manifest import TensorFolder

#: This is the phase of every step of a stream, and of a decoder's later steps.
LATER = "decode"
_OWN_REFERENCE = (
    "The reference takes other inputs than the app's model, so single steps were replayed on the app's own model. "
    "That finds the runtime's faults, and not the export's."
)
_NEXT_STEP = "Try another app.recipe or a wider precision, or name the leading operators in app.keep_float."


@dataclass(frozen=True)
class Replayed:
    """What came of one call, as a case by itself."""

    call: Call
    plan: CasePlan
    verdict: Verdict
    diagnosis: Diagnosis | None

    @property
    def culprits(self) -> list[Culprit]:
        place = {"sample": self.call.moment.sample, "loop_step": self.call.moment.step, "part": self.call.part}
        return [replace(each, **place) for each in self.diagnosis.culprits] if self.diagnosis else []  # type: ignore[arg-type]


def evidence_of_call(whole: Evidence, call: Call, name: str) -> Evidence:
    """Its goldens are still the whole case's. It is exported and calibrated as the build that ships was."""
    part = loop_context_of(whole.plan).parts[call.part]
    calibration = (part.calibration or part.inputs) if part.app.calibrates else None
    plan = replace(whole.plan, case=part.case, inputs=call.inputs, calibration=calibration, examples=part.inputs)
    plan = replace(plan, subfolder=f"{STEPS_FOLDER}/{name}", labels=None, metric_code=(), task_folder=None)
    staged = part.app.inputs_as_read(build := build_of(whole.build, call.part), call.inputs, part.store.cache)
    return Evidence(plan, call.inputs, replace(build, inputs_folder=staged), whole.goldens)


def calls_to_profile(plan: CasePlan) -> dict[str, Call]:
    """Gives a call for each phase. They are the host's, on the first sample, so they are the same in every run."""
    context, found = loop_context_of(plan), {}
    run, is_text = context.typical_run, context.script.decoding is not None
    first_part = PREFILL if PREFILL in context.parts else MAIN
    for phase, part in ((LATER, MAIN), (PREFILL, first_part), (ENCODER, ENCODER)):
        moments = [(index, moment) for index, moment in enumerate(run.moments.get(part, ()))]
        if phase == LATER:
            moments = [each for each in moments if each[1].step or not is_text]
            moments = [each for each in moments if each[1].sample == moments[0][1].sample][::-1]
        if moments and (is_text or phase == LATER):
            (index, moment), calls = moments[0], TensorFolder.read(run.calls(part).folder)
            files = {each.name: calls.folder / each.file for each in calls.tensors.values() if each.sample == index}
            found[phase] = Call(part, moment, save_calls([files], scratch_of(plan) / f"call-{phase}"))
    return found


def shown_calls(replayed: Sequence[Replayed]) -> list[Replayed]:
    """The report lists the tensors of one call of each part: the first with a culprit, or else the last."""
    chosen: dict[str, Replayed] = {}
    for each in replayed:
        if each.call.part not in chosen or not chosen[each.call.part].culprits:
            chosen[each.call.part] = each
    return list(chosen.values())


def add_tensor_rows(plan: CasePlan, shown: Sequence[Replayed]) -> None:
    """A stream's outputs have their rows already, which decide. A call's only say whether they are culprits."""
    rows = {(row["tensor"], row["sample"]): row for row in read_rows(folder_of(plan).tensor_rows)}
    with replacing(folder_of(plan).tensor_rows) as updated, table_writer(updated, TENSORS) as add:
        first = 0
        for each in sorted(shown, key=lambda each: each.call.part == MAIN):
            (sample, step), own = each.call.moment, list(read_rows(folder_of(each.plan).tensor_rows))
            for row in own:
                name = f"{each.call.part}/{row['tensor']}" if each.call.part else row["tensor"]
                row = {**row, "tensor": name, "sample": sample, "step": step, "part": each.call.part, "gated": False}
                deciding = {key: x for key, x in rows.pop((name, sample), {}).items() if x is not None}
                add({**row, **deciding, "position": first + row["position"]})
            first += len(own)
        for row in rows.values():
            add({**row, "position": first + row["position"]})


def completed_verdict(whole: Evidence, verdict: Verdict, shown: Sequence[Replayed]) -> Verdict:
    context = loop_context_of(whole.plan)
    coverage = min((each.verdict.coverage for each in shown), default=0)
    if shown:
        not_checked = [words for each in shown for words in each.verdict.not_checked]
    else:
        not_checked = list(what_is_not_checked(evidence_of_call(whole, _first_call(whole.plan), "whole"), coverage))
    if context.reference and not context.takes_the_same_calls:
        not_checked = [words for words in not_checked if not words.startswith("the model against its source")]
    notes = [_OWN_REFERENCE] if shown and context.reference and not context.takes_the_same_calls else []
    return replace(
        verdict,
        outcomes=(*verdict.outcomes, *coverage_outcomes(whole.plan.config.gates, coverage)),
        coverage=coverage,
        notes=(*verdict.notes, *notes),
        not_checked=tuple(dict.fromkeys((*verdict.not_checked, *not_checked))),
    )


def _first_call(plan: CasePlan) -> Call:
    run = loop_context_of(plan).typical_run
    return Call(MAIN, run.moments[MAIN][0], run.calls(MAIN))


def joined_diagnosis(replayed: Sequence[Replayed], verdict: Verdict, problem: str | None) -> Diagnosis:
    """An operator is at fault once, at the first replayed step that shows it."""
    culprits: dict[tuple[str, str], Culprit] = {}
    for culprit in (culprit for each in replayed for culprit in each.culprits):
        culprits.setdefault((culprit.part, culprit.operator), culprit)
    found = [each.diagnosis for each in replayed if each.diagnosis]
    ranking = next((replace(each.ranking, next_step=_NEXT_STEP) for each in found if each.ranking), None)
    notes = [note for each in found for note in each.notes if "diagnose.search" not in note]
    if verdict.inaccurate and replayed and not (culprits or (ranking and ranking.explains)):
        steps = ", ".join(map(str, sorted({each.call.moment.step for each in replayed})))
        notes.append(
            f"The replayed steps ({steps}) are right for the state that the device gave them, to within the precision. "
            "So the error builds up in the state, or comes from another step."
        )
    outcomes = {outcome.id: outcome for each in found for outcome in each.outcomes}
    return Diagnosis(
        tuple(culprits.values()),
        hidden_by_dumping=any(each.hidden_by_dumping for each in found),
        notes=tuple(dict.fromkeys(notes)),
        broken_by=next((each.step for each in culprits.values() if verdict.inaccurate), None),
        ranking=ranking,
        problem=problem or next((each.problem for each in found if each.problem), None),
        outcomes=tuple(outcomes.values()),
    )
