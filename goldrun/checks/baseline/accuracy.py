"""The gate on accuracy between an old and a new model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from goldrun.checks.accuracy import accuracy_scores
from goldrun.checks.answers.defaults import gates_a_figure
from goldrun.checks.answers.excuses import excused
from goldrun.checks.answers.judging import Answers, answers_of
from goldrun.checks.gates import is_ignored
from goldrun.checks.outputs.judge import OutputJudge
from goldrun.checks.task import default_limits
from goldrun.checks.task_gates import TaskLimit, change_limit, limit_outcomes, task_limits, undecided
from goldrun.checks.tensors import Pairing
from goldrun.checks.user_metrics import metric_scores
from goldrun.schemas.answers import FIGURES, Answer
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import InputError
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import InputSet, Score
from goldrun.store.results import folder_of
from goldrun.tensors.manifest import TensorFolder

_LABELLED = ("top1", "top5", *(name for name, figure in FIGURES.items() if figure.needs_labels))
_ONLY_THE_TASK = (
    "Only the task's metrics were held against the baseline. validation.max_distance gates the distance too."
)


@dataclass(frozen=True)
class AccuracyChange:
    #: This is the largest distance between the two models' outputs.
    distance: float | None
    outcomes: list[Outcome]
    #: Each task metric has its old and its new value.
    metrics: dict[str, tuple[float, float]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    worst: tuple[Answer, ...] = ()


def _task_metrics(plan: CasePlan, inputs: InputSet, pairing: Pairing, answers: Answers | None) -> dict[str, Score]:
    """The old model's outputs stand in the goldens' place.

    Agreement with them is left out, since a retrained model may be right as often, on other samples.
    """
    labels = np.load(plan.labels) if plan.labels else None
    scores = answers.scores if answers else {} if labels is None else accuracy_scores(plan.config, pairing, labels)
    labelled = {name: x for name, x in scores.items() if name in _LABELLED}
    return labelled | metric_scores(plan.config, plan.metric_code, pairing, TensorFolder.read(inputs.folder), labels)


def _metric_limits(config: Config, metrics: Mapping[str, Score]) -> list[TaskLimit]:
    gates, found = config.gates, []
    for name, score in metrics.items():
        word = "rise" if name in config.falling_metrics else "drop"
        gate = gates.metrics.get(name)
        own = getattr(gate, word) if gate else getattr(gates, f"{name}_drop", None)
        limit = config.validation.metric_drop if own is None else own
        what = f"the {word} in {name} from the baseline's {score.golden:.4g} to {score.actual:.4g}"
        found.append(change_limit(name, what, score, limit, is_rise=word == "rise"))
    return found


def _agreement_limits(config: Config, answers: Answers, pairing: Pairing) -> list[TaskLimit]:
    """Without labels, the new model must agree with the old one as it must with its goldens."""
    accuracy = {name: score for name, score in answers.scores.items() if name == "top1_agreement"}
    is_gated = gates_a_figure(config)
    limits = task_limits(config.gates, accuracy, answers.scores) if is_gated else default_limits(answers, pairing)
    return [replace(each, words=f"against the baseline, {each.words}") for each in limits]


def _output_outcomes(
    pairing: Pairing, answers: Answers | None, *, gates_distance: bool
) -> tuple[float | None, list[Outcome], bool]:
    """Returns the largest distance, an outcome for each of the old outputs, and whether all have kept their shapes."""
    distances, failures, are_alike = [], dict[str, str](), True
    for result in (excused(each, answers, pairing) for each in pairing.results()):
        if result.status == "passed" and result.metrics is None:
            continue  # The task allows another number of boxes or tokens.
        distance = result.metrics.relative_euclidean_distance if result.metrics else math.inf
        if result.stored:
            distances.append(math.inf if math.isnan(distance) else distance)
        are_alike &= result.metrics is not None
        is_broken = result.metrics is None or result.metrics.non_finite_mismatch_count
        if result.status != "passed" and result.reason and (gates_distance or is_broken):
            why = result.reason.replace("the golden's", "the old one") if result.stored else "the new model lacks it"
            failures.setdefault(result.tensor, f"output {result.tensor!r} against the baseline's: {why}")
    outcomes = [
        Outcome.of(f"baseline.{name}", [failures[name]] if name in failures else []) for name in pairing.output_names
    ]
    return max(distances, default=None), outcomes, are_alike


def accuracy_change(plan: CasePlan, inputs: InputSet, new: TensorFolder, judge: OutputJudge) -> AccuracyChange:
    """The judge's goldens are the old model's outputs.

    Task metrics take the place of the default limits on the distance, but excuse no lost or reshaped output.
    """
    config, limit = plan.config, plan.config.validation.max_distance
    judge = judge if limit is None else replace(judge, gates=Gates(relative_euclidean_distance=limit))
    names = tuple(name for name in judge.goldens.names if not is_ignored(config.gates, name))
    pairing = Pairing(new, TensorFolder(new.folder), judge.goldens, names, {}, inputs.samples, 0, judge)
    found = answers_of(plan, inputs, pairing, folder_of(plan).baseline_rows)
    answers, has_metrics = (
        found if isinstance(found, Answers) else None,
        bool(config.task.labels or config.task.metrics),
    )
    gates_distance = limit is not None or not has_metrics
    distance, outcomes, are_alike = _output_outcomes(pairing, answers, gates_distance=gates_distance)
    if not (has_metrics or config.task.kind):
        return AccuracyChange(distance, outcomes)
    if not are_alike or (config.task.kind and found is None):
        reason = "the task's metrics cannot be compared with the baseline's, whose outputs differ in name or shape"
        return AccuracyChange(distance, [*outcomes, Outcome("baseline", "failed", reason)])
    try:
        if isinstance(found, InputError):
            raise found
        metrics = _task_metrics(plan, inputs, pairing, answers)
    except InputError as error:
        return AccuracyChange(distance, [*outcomes, Outcome("baseline", "unchecked", f"Against the baseline: {error}")])
    limits = _metric_limits(config, metrics)
    if answers and not config.task.labels:
        limits += _agreement_limits(config, answers, pairing)
    doubts = [
        f"Against the baseline, the samples leave open {doubt}." for doubt in undecided(limits, inputs.samples).values()
    ]
    return AccuracyChange(
        distance,
        outcomes + limit_outcomes(limits, inputs.samples, "baseline"),
        {name: (score.golden, score.actual) for name, score in metrics.items()},
        (*([] if gates_distance else [_ONLY_THE_TASK]), *doubts),
        answers.summary.worst if answers else (),
    )
