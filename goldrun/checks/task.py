"""Works out a task's figures, built in and the user's own, and holds them against their gates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from goldrun.checks.accuracy import accuracy_scores
from goldrun.checks.answers.defaults import default_gates, gates_a_figure
from goldrun.checks.answers.excuses import decides
from goldrun.checks.answers.judging import Answers
from goldrun.checks.task_gates import TaskLimit, limit_outcomes, task_limits, undecided
from goldrun.checks.tensors import Pairing
from goldrun.checks.user_metrics import metric_scores
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import InputError
from goldrun.schemas.outcomes import Checked, Outcome
from goldrun.schemas.plans import SourceFile
from goldrun.schemas.records import Score
from goldrun.tensors.manifest import TensorFolder

#: These figures have columns and gates of their own.
ACCURACIES = ("top1_agreement", "top1", "top5")
_EMPTY = "Neither the device nor the golden found anything in any sample, so the tensors' limits decide."


@dataclass(frozen=True)
class TaskCheck(Checked):
    accuracy: dict[str, Score] = field(default_factory=dict)
    metrics: dict[str, Score] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()


def has_task(config: Config) -> bool:
    task, gates = config.task, config.gates
    is_gated = gates.top1_drop is not None or gates.top1_agreement is not None
    return bool(task.kind or task.labels or task.metrics or is_gated)


def default_limits(answers: Answers, pairing: Pairing) -> list[TaskLimit]:
    """Returns the kind's own limits, if they take the place of any output's limit on its distance."""
    if not any(decides(answers, pairing, name) for name in answers.outputs):
        return []
    limits = task_limits(Gates(metrics=default_gates(answers.summary.kind, answers.precision)), {}, answers.scores)
    return [replace(each, origin=f"the default for {answers.precision}") for each in limits]


def _scores(
    config: Config, pairing: Pairing, labels: NDArray[Any] | None, answers: Answers | InputError | None
) -> dict[str, Score]:
    if isinstance(answers, InputError):
        raise answers
    if config.task.kind and answers is None:
        raise InputError("The task's answers cannot be read, since its outputs differ from the goldens in shape.")
    return answers.scores if answers else accuracy_scores(config, pairing, labels)


def check_task(
    config: Config,
    pairing: Pairing,
    inputs: TensorFolder,
    labels: NDArray[Any] | None,
    metric_code: Sequence[SourceFile],
    answers: Answers | InputError | None,
) -> TaskCheck:
    """Every output must exist, and be in its golden's shape unless the task's kind allows another."""
    try:
        scores = _scores(config, pairing, labels, answers)
        own = metric_scores(config, metric_code, pairing, inputs, labels)
    except InputError as error:
        return TaskCheck(outcomes=(Outcome("task", "unchecked", str(error).removesuffix(".")),))
    accuracy = {name: score for name, score in scores.items() if name in ACCURACIES}
    metrics = {name: score for name, score in scores.items() if name not in ACCURACIES} | own
    limits, read = task_limits(config.gates, accuracy, metrics), answers if isinstance(answers, Answers) else None
    if read and not gates_a_figure(config):
        limits += default_limits(read, pairing)
    outcomes, doubts = limit_outcomes(limits, pairing.samples), undecided(limits, pairing.samples)
    for name in (name for name in config.gates.metrics if name not in metrics):
        outcomes.append(Outcome(f"task.{name}", "unchecked", f"gates.metrics names {name}, but nothing counted for it"))
    if config.task.require_answer:
        lead = "task.require_answer is set, and the samples leave open"
        outcomes += (Outcome(f"task.{name}", "unchecked", f"{lead} {doubt}") for name, doubt in doubts.items())
    notes = (_EMPTY,) if read and read.is_empty else ()
    return TaskCheck(accuracy, metrics, notes, tuple(doubts.values()), outcomes=tuple(outcomes))
