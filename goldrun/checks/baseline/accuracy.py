"""The gate on accuracy between an old and a new model."""

import math
from collections.abc import Mapping

from goldrun.checks.gates import breach
from goldrun.checks.tensors import judge_pair
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.config.root import Config
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.records import Verdict
from goldrun.tensors.manifest import TensorFolder, operand


def task_metrics(config: Config, old: Verdict, new: Verdict) -> dict[str, tuple[float, float]]:
    """Returns each task metric's old and new value. Agreement with a model's own goldens is not one of them."""
    before, after = ({**each.accuracy, **each.metrics} for each in (old, new))
    names = [name for name in ("top1", "top5", *config.task.metrics) if name in before and name in after]
    return {name: (before[name].actual, after[name].actual) for name in names}


def metric_outcomes(config: Config, metrics: Mapping[str, tuple[float, float]]) -> list[Outcome]:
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


def output_distance(
    config: Config, old: TensorFolder, new: TensorFolder, precision: Precision
) -> tuple[float | None, list[Outcome]]:
    """Returns the largest distance between the two models' outputs, and an outcome for each of the old one's."""
    limit = config.validation.max_distance
    gates = config.gates if limit is None else Gates(relative_euclidean_distance=limit)
    distances, failures = [], {name: "the new model lacks it" for name in old.names if name not in new.names}
    for key in (key for key in old.tensors if key in new.tensors):
        metrics, _, found = judge_pair(operand(new, *key), operand(old, *key), key.name, gates, precision)
        distance = metrics.relative_euclidean_distance if metrics else math.inf
        distances.append(math.inf if math.isnan(distance) else distance)
        if found:
            failures.setdefault(key.name, "; ".join(found))
    sentences = {name: [f"output {name!r} against the baseline's: {why}"] for name, why in failures.items()}
    return max(distances, default=None), [Outcome.of(f"baseline.{name}", sentences.get(name, ())) for name in old.names]
