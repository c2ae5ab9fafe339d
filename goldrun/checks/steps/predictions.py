"""Measures how far a decoder's predictions are from the golden's, one token's logits at a time, and gates that."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.gates import breach
from goldrun.checks.steps.course import Reals, course_of, with_nan_as_worst
from goldrun.checks.steps.streams import step_of
from goldrun.runner.decoding import allowed_logits
from goldrun.schemas.config.gates import LANGUAGE_GATES, Gates
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.looping import Course, Decoding, LanguageScores
from goldrun.schemas.outcomes import Outcome
from goldrun.tensors.operand import Operand

#: docs/benchmarks.md says how these were measured.
DEFAULT_LIMITS: dict[Precision, dict[str, float]] = {
    "fp32": {"mean_kl": 1e-8, "worst_kl": 1e-6, "token_agreement": 1.0},
    "fp16": {"mean_kl": 5e-4, "worst_kl": 1e-2, "token_agreement": 0.95},
    "bf16": {"mean_kl": 2e-2, "worst_kl": 0.3, "token_agreement": 0.85},
    "int8": {"mean_kl": 2e-2, "worst_kl": 0.5, "token_agreement": 0.85},
    "int4": {"mean_kl": 0.35, "worst_kl": 5.0, "token_agreement": 0.65},
}
#: So many changed tokens may be near ties, and never break a default limit.
_FEW_TIES = 2


@dataclass(frozen=True)
class Predictions:
    """One sample's comparison. Each array has an entry for each of the golden's tokens."""

    kl: Reals
    #: This is the distance between the logits, once each side's mean is taken off.
    distances: Reals
    golden_tokens: NDArray[np.int64]
    actual_tokens: NDArray[np.int64]
    #: The golden's logit for its own token is so much above that for the device's.
    margins: Reals
    #: The device's log-probability of the token that follows is so much below the golden's.
    losses: Reals


def _log_softmax(logits: Reals) -> Reals:
    shifted = logits - logits.max()
    found: Reals = shifted - np.log(np.exp(shifted).sum())
    return found


def _distance(actual: Reals, golden: Reals) -> float:
    is_open = np.isfinite(golden) & (golden > -1e4)  # Some exports mask tokens.
    actual, golden = (side[is_open] - side[is_open].mean() for side in (actual, golden))
    return float(np.linalg.norm(actual - golden) / max(float(np.linalg.norm(golden)), 1e-30))


def compare_logits(actual: Operand, golden: Operand, tokens: Sequence[int], decoding: Decoding) -> Predictions:
    """Both sides have read these tokens. A NaN on the device gives a NaN, which is past every limit."""
    rows, settings = [], asdict(decoding)
    with np.errstate(all="ignore"):
        for step, token in enumerate(tokens):
            ours, right = (step_of(side, step).whole().astype(np.float64) for side in (actual, golden))
            log_ours, log_right = _log_softmax(ours), _log_softmax(right)
            shares = np.exp(log_right)
            kl = float(np.maximum(np.where(shares > 0, shares * (log_right - log_ours), 0).sum(), 0))
            best, chosen = (int(allowed_logits(side, settings, step).argmax()) for side in (right, ours))
            losses = log_right[token] - log_ours[token]
            rows.append((kl, _distance(ours, right), best, chosen, right[best] - right[chosen], losses))
    return Predictions(*map(np.array, zip(*rows, strict=True)))


def scores_of(samples: Sequence[Predictions]) -> LanguageScores:
    kl, losses = np.concatenate([x.kl for x in samples]), np.concatenate([x.losses for x in samples])
    same = np.concatenate([each.golden_tokens == each.actual_tokens for each in samples])
    change = math.expm1(min(float(losses.mean()), 700))
    return LanguageScores(float(kl.mean()), float(kl.max()), float(same.mean()), change, len(kl))


def limits_of(gates: Gates, precision: Precision) -> dict[str, float]:
    given = {name: getattr(gates, name) for name in LANGUAGE_GATES if name in gates.model_fields_set}
    return {name: limit for name, limit in (DEFAULT_LIMITS[precision] | given).items() if limit is not None}


def gate_scores(scores: LanguageScores, gates: Gates, precision: Precision, group: str) -> list[Outcome]:
    found = []
    for name, limit in limits_of(gates, precision).items():
        is_default, is_lower = name not in gates.model_fields_set, name == "token_agreement"
        breaches = breach(name, getattr(scores, name), limit, lower=is_lower)
        if is_default and is_lower and round((1 - scores.token_agreement) * scores.tokens) <= _FEW_TIES:
            breaches = []
        origin = f", the default for {precision}" if is_default else ""
        found.append(Outcome.of(f"{group}.{name}", [f"{each}{origin}" for each in breaches]))
    return found


def course_of_texts(samples: Sequence[Predictions], gates: Gates, precision: Precision) -> Course:
    sample = int(with_nan_as_worst(np.array([each.kl.max() for each in samples])).argmax())
    own, limit = samples[sample], limits_of(gates, precision).get("worst_kl")
    failed = with_nan_as_worst(own.kl) > (math.inf if limit is None else limit)
    return course_of("the KL divergence", sample, own.kl, own.distances, failed, limit, precision)
