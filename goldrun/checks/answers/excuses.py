"""Lets a task's gates decide an output in place of the default limits on its distance."""

from dataclasses import replace

import numpy as np

from goldrun.checks.answers.judging import Answers
from goldrun.checks.gates import DISTANCE, settings_for, tensor_breaches
from goldrun.checks.tensors import Pairing, TensorResult
from goldrun.schemas.config.gates import Tolerances
from goldrun.tensors.manifest import operand

#: If the config sets one of these for an output, it has asked for the tensor's own judgement.
_OF_THE_DISTANCE = (DISTANCE, "part_distance", "quantisation_steps", "near_tie_share")


def decides(answers: Answers, pairing: Pairing, name: str) -> bool:
    """Tells whether the task's gates take the place of the output's default limits."""
    if answers.is_empty or name not in answers.outputs or pairing.judge.precisions.of(name) == "fp32":
        return False
    settings = settings_for(pairing.gates, name)
    return pairing.gates.preset == "default" and all(settings.get(key) is None for key in _OF_THE_DISTANCE)


def excused(result: TensorResult, answers: Answers | None, pairing: Pairing) -> TensorResult:
    """Returns an output's result with only the limits that the config sets, if the task decides it."""
    if not (answers and result.status == "failed" and result.stored and decides(answers, pairing, result.tensor)):
        return result
    settings = settings_for(pairing.gates, result.tensor)
    own = {name: limit for name, limit in settings.items() if name not in Tolerances.model_fields and limit is not None}
    if result.metrics is None:
        is_finite = np.isfinite(operand(pairing.outputs, result.tensor, result.sample).whole()).all()
        breaches = [] if answers.lengths_vary and is_finite and not own else [result.reason or ""]
    else:
        breaches = tensor_breaches(result.metrics, result.divergence, own)
    if breaches:
        return replace(result, reason="; ".join(breaches))
    return replace(result, status="passed", reason=f"the task's gates decide it, although {result.reason}")
