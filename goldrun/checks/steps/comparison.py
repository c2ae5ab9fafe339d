"""Reaches the verdict on a trial of a model that runs step by step, and writes its rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from goldrun.checks.answers.judging import answers_of
from goldrun.checks.comparison import tensor_row
from goldrun.checks.gates import is_ignored, speed_outcomes
from goldrun.checks.goldens.directory import open_goldens
from goldrun.checks.outputs.judge import OutputJudge
from goldrun.checks.outputs.precisions import Precisions
from goldrun.checks.steps.predictions import Predictions, compare_logits, course_of_texts, gate_scores, scores_of
from goldrun.checks.steps.streams import StepJudge
from goldrun.checks.steps.texts import answer_of, card_of, token_in_words
from goldrun.checks.task import TaskCheck, check_task
from goldrun.checks.tensors import Pairing, TensorResult
from goldrun.checks.verdict import reach_verdict
from goldrun.runtimes.loop_context import loop_context_of
from goldrun.schemas.answers import TaskSummary
from goldrun.schemas.errors import InputError
from goldrun.schemas.looping import LOGITS, TOKENS, StepTiming
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.plans import CasePlan, Evidence
from goldrun.schemas.records import Speed, Verdict
from goldrun.schemas.tables import SAMPLES, STEPS, TENSORS
from goldrun.store.parquet import Row, table_writer
from goldrun.store.results import CaseFolder
from goldrun.tensors.kernel import default_kernel
from goldrun.tensors.manifest import TensorFolder, operand

_QUOTED = 3
_NO_LIMITS = "every limit is switched off, so any tokens would pass. Set mean_kl or token_agreement under gates"


def step_judge(evidence: Evidence, goldens: TensorFolder) -> StepJudge:
    return StepJudge(goldens, evidence.plan.config.gates, Precisions(evidence.build.gate_precision))


def _pairing(evidence: Evidence, outputs: TensorFolder, names: Iterable[str], judge: OutputJudge) -> Pairing:
    inputs, is_private = evidence.inputs, evidence.plan.config.task.private
    shown = () if is_private else inputs.sample_names
    return Pairing(
        outputs, TensorFolder(outputs.folder), judge.goldens, tuple(names), {}, inputs.samples, 0, judge, None, shown
    )


def _write_steps(folder: CaseFolder, rows: Iterable[Row], timing: StepTiming) -> None:
    with table_writer(folder.step_rows, STEPS) as add:
        for row in rows:
            latency_ms = timing.latency_ms[row["sample"]][row["step"] : row["step"] + 1]
            add({**row, "latency_ms": latency_ms[0] if latency_ms else None})


def _changing_outputs(judge: StepJudge, steps: Sequence[int], states: Iterable[str]) -> Iterator[Outcome]:
    only_last = {name for (sample, name), each in judge.errors.items() if len(each.failed) < steps[sample]}
    for name in sorted(only_last.difference(states)):
        reason = f"the output {name!r} changes its shape from step to step, so only the last was compared"
        yield Outcome(f"tensors.{name}", "unchecked", f"{reason}. Pad it, or name it in gates.ignore")


def _compare_streams(evidence: Evidence, folder: CaseFolder, speed: Speed, timing: StepTiming) -> Verdict:
    plan, inputs, context = evidence.plan, evidence.inputs, loop_context_of(evidence.plan)
    config, outputs, fed = plan.config, TensorFolder.read(folder.outputs), TensorFolder.read(inputs.folder)
    goldens = open_goldens(evidence.goldens.folder, inputs.sample_names, config, None, context.store.cache, outputs)
    names = dict.fromkeys((*outputs.names, *(goldens.names if context.reference else ())))
    judge, steps = step_judge(evidence, goldens), [len(each) for each in timing.latency_ms[: inputs.samples]]
    pairing = _pairing(evidence, outputs, (name for name in names if not is_ignored(config.gates, name)), judge)
    answers, labels = (
        answers_of(plan, inputs, pairing, folder.sample_rows),
        np.load(plan.labels) if plan.labels else None,
    )
    with table_writer(folder.tensor_rows, TENSORS) as add:

        def record(result: TensorResult) -> None:
            add(
                {**tensor_row(result, {}), "step": judge.worst_step(result.sample, result.tensor, steps[result.sample])}
            )

        verdict = reach_verdict(config, pairing, fed, labels, speed, record, plan.metric_code, None, answers)
    _write_steps(folder, (row for sample, count in enumerate(steps) for row in judge.rows(sample, count)), timing)
    outcomes = (*verdict.outcomes, *_changing_outputs(judge, steps, context.script.feeds.values()))
    return replace(verdict, outcomes=outcomes, course=judge.course(steps))


def compare_predictions(plan: CasePlan, actual: TensorFolder, golden: TensorFolder) -> list[Predictions]:
    """Both have followed the tokens of the case's goldens. Raises InputError if their vocabularies differ in size."""
    context, found = loop_context_of(plan), []
    assert context.script.decoding
    for sample, tokens in context.forced_tokens.items():
        ours, right = (operand(side, LOGITS, sample) for side in (actual, golden))
        if ours.shape != right.shape:
            raise InputError(
                f"The logits have the shape {list(ours.shape)}, but the golden's have {list(right.shape)}."
            )
        found.append(compare_logits(ours, right, tokens, context.script.decoding))
    return found


def _token_rows(
    plan: CasePlan, samples: Sequence[Predictions], timing: StepTiming, limit: float | None
) -> Iterator[Row]:
    tokenizer = None if plan.config.task.private else loop_context_of(plan).publication.tokenizer
    for sample, own in enumerate(samples):
        for step, (right, ours) in enumerate(zip(own.golden_tokens.tolist(), own.actual_tokens.tolist(), strict=True)):
            yield {
                "sample": sample,
                "step": step,
                "tensor": LOGITS,
                "kl": own.kl[step],
                "same_token": ours == right,
                "distance": own.distances[step],
                "passed": limit is None or bool(own.kl[step] <= limit),
                "context_tokens": timing.prompt_tokens[sample] + step,
                "golden_token": tokenizer and token_in_words(tokenizer, right),
                "actual_token": tokenizer and token_in_words(tokenizer, ours),
            }


def _own_answers(
    evidence: Evidence, pairing: Pairing, forced: Sequence[Predictions], folder: CaseFolder
) -> TaskSummary:
    plan, answers = evidence.plan, []
    tokenizer = None if plan.config.task.private else loop_context_of(plan).publication.tokenizer
    with table_writer(folder.sample_rows, SAMPLES) as add:
        for sample, name in enumerate(evidence.inputs.sample_names):
            ours, right = (operand(x, TOKENS, sample).whole()[0].tolist() for x in (pairing.outputs, pairing.goldens))
            answers.append(
                own := answer_of(sample, name if tokenizer else str(sample), ours, right, forced[sample], tokenizer)
            )
            add(vars(own) | {"golden_answer": own.golden, "actual_answer": own.actual, "card": card_of(own)})
    worst = sorted(answers, key=lambda each: each.score)[:_QUOTED]
    return TaskSummary("language", "the tokens of a free, greedy run", tuple(worst))


def _compare_texts(evidence: Evidence, folder: CaseFolder, speed: Speed, timing: StepTiming) -> Verdict:
    plan, precision, config = evidence.plan, evidence.build.gate_precision, evidence.plan.config
    outputs, goldens = TensorFolder.read(folder.outputs), TensorFolder.read(evidence.goldens.folder)
    forced = compare_predictions(plan, outputs, goldens)
    scores, course = scores_of(forced), course_of_texts(forced, config.gates, precision)
    _write_steps(folder, _token_rows(plan, forced, timing, course.limit), timing)
    with table_writer(folder.tensor_rows, TENSORS):
        pass  # The replayed steps add their tensors.

    pairing = _pairing(evidence, outputs, [TOKENS], OutputJudge(goldens, config.gates, Precisions(precision)))
    is_read, task = config.task.kind == "transcription", TaskCheck()
    read = answers_of(plan, evidence.inputs, pairing, folder.sample_rows) if is_read else None
    if is_read or config.task.metrics:
        own = config if is_read else config.model_copy(update={"task": config.task.model_copy(update={"kind": None})})
        task = check_task(own, pairing, TensorFolder.read(evidence.inputs.folder), None, plan.metric_code, read)
    outcomes = [*gate_scores(scores, config.gates, precision, "task"), *task.outcomes]
    return Verdict(
        outcomes=(*(outcomes or [Outcome("task", "unchecked", _NO_LIMITS)]), *speed_outcomes(config.gates, speed)),
        output_distance=None,
        coverage=0,
        dump_distance=None,
        dump_agrees=None,
        accuracy={},
        metrics=task.metrics,
        kernel=default_kernel(),
        notes=task.notes,
        inaccurate=any(each.status == "failed" for each in outcomes),
        not_checked=task.not_checked,
        task=getattr(read, "summary", None) or _own_answers(evidence, pairing, forced, folder),
        course=course,
        language=scores,
    )


def compare_steps(evidence: Evidence, folder: CaseFolder, speed: Speed, timing: StepTiming) -> Verdict:
    """The coverage, and what was not checked of the intermediate tensors, are left to the replayed steps."""
    verdict = (_compare_texts if evidence.plan.config.generate else _compare_streams)(evidence, folder, speed, timing)
    outcomes = tuple(each for each in verdict.outcomes if each.id != "coverage")
    return replace(verdict, outcomes=outcomes, coverage=0)
