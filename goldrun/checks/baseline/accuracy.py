"""The gate on accuracy between an old and a new model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from goldrun.checks.accuracy import accuracy_scores
from goldrun.checks.gates import breach, is_ignored
from goldrun.checks.outputs.judge import OutputJudge
from goldrun.checks.tensors import Pairing
from goldrun.checks.user_metrics import metric_scores
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import InputError
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import InputSet
from goldrun.tensors.manifest import TensorFolder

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


def _task_metrics(plan: CasePlan, inputs: InputSet, pairing: Pairing) -> dict[str, tuple[float, float]]:
    """Returns each task metric's old and new value. The old model's outputs stand in the goldens' place."""
    labels = np.load(plan.labels) if plan.labels else None
    accuracy = {} if labels is None else accuracy_scores(plan.config, pairing, labels)
    accuracy.pop("top1_agreement", None)  # A retrained model may be right as often, on other samples.
    own = metric_scores(plan.config, plan.metric_code, pairing, TensorFolder.read(inputs.folder), labels)
    return {name: (score.golden, score.actual) for name, score in (accuracy | own).items()}


def _metric_outcomes(config: Config, metrics: Mapping[str, tuple[float, float]]) -> list[Outcome]:
    gates, found = config.gates, []
    for name, (old, new) in metrics.items():
        word = "rise" if name in gates.falling_metrics else "drop"
        gate = gates.metrics.get(name)
        own = getattr(gate, word) if gate else getattr(gates, f"{name}_drop", None)
        worsening = round(new - old if word == "rise" else old - new, 12)
        limit = config.validation.metric_drop if own is None else own
        what = f"the {word} in {name} from the baseline's {old:.4g} to {new:.4g}"
        found.append(Outcome.of(f"baseline.{name}", breach(what, worsening, limit)))
    return found


def _output_outcomes(pairing: Pairing, *, gates_distance: bool) -> tuple[float | None, list[Outcome], bool]:
    """Returns the largest distance, an outcome for each of the old outputs, and whether all have kept their shapes."""
    distances, failures, are_alike = [], dict[str, str](), True
    for result in pairing.results():
        distance = result.metrics.relative_euclidean_distance if result.metrics else math.inf
        if result.stored:
            distances.append(math.inf if math.isnan(distance) else distance)
        are_alike &= result.metrics is not None
        if result.reason and (gates_distance or not result.metrics):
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
    has_task = bool(config.task.labels or config.task.metrics)
    distance, outcomes, are_alike = _output_outcomes(pairing, gates_distance=limit is not None or not has_task)
    if not has_task:
        return AccuracyChange(distance, outcomes)
    if not are_alike:
        reason = "the task's metrics cannot be compared with the baseline's, whose outputs differ in name or shape"
        return AccuracyChange(distance, [*outcomes, Outcome("baseline", "failed", reason)])
    try:
        metrics = _task_metrics(plan, inputs, pairing)
    except InputError as error:
        return AccuracyChange(distance, [*outcomes, Outcome("baseline", "unchecked", f"Against the baseline: {error}")])
    notes = (_ONLY_THE_TASK,) if limit is None else ()
    return AccuracyChange(distance, outcomes + _metric_outcomes(config, metrics), metrics, notes)
