"""Decides which limits hold for a tensor, and words what breaks them."""

from collections.abc import Mapping

from goldrun.runner.values import STRUCTURE
from goldrun.schemas.config.gates import Gates, Limits, Tolerances
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.records import Speed
from goldrun.schemas.tensors import TensorMetrics
from goldrun.tensors.names import matches

DISTANCE = "relative_euclidean_distance"
DEFAULT_DISTANCE: dict[Precision, float] = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2, "int8": 1e-1, "int4": 2e-1}

#: These limits come from Huawei's "Computation Accuracy Evaluation Indicators".
HUAWEI_LIMITS = {
    "cosine_similarity": 0.99,
    "relative_euclidean_distance": 0.05,
    "kullback_leibler_divergence": 0.005,
    "root_mean_square_error": 1.0,
    "mean_relative_error": 1.0,
}

_LOWER_LIMITS = {"cosine_similarity", "sqnr_db"}


class ModuleGates(Gates):
    """A config's gates, together with what its model says about the modules that they name."""

    #: This maps each pattern that names modules to the tensors that those return.
    returned: dict[str, frozenset[str]] = {}


def covers(gates: Gates, pattern: str, tensor: str) -> bool:
    """Tells whether a key of `gates.tensors` names a tensor, or a module that returns it."""
    return matches(pattern, tensor) or (isinstance(gates, ModuleGates) and tensor in gates.returned.get(pattern, ()))


def is_named(gates: Gates, tensor: str) -> bool:
    return any(covers(gates, pattern, tensor) for pattern in gates.tensors)


def is_ignored(gates: Gates, output: str) -> bool:
    return any(matches(pattern, output.removesuffix(STRUCTURE)) for pattern in gates.ignore)


def _layers(gates: Gates, tensor: str) -> list[Limits]:
    return [gates, *(limits for pattern, limits in gates.tensors.items() if covers(gates, pattern, tensor))]


def settings_for(gates: Gates, tensor: str) -> dict[str, float | None]:
    """Returns what the config itself sets for a tensor: the gates' own keys, and then each matching pattern's."""
    layers = _layers(gates, tensor)
    return {key: getattr(each, key) for each in layers for key in Limits.model_fields if key in each.model_fields_set}


def limits_for(
    gates: Gates, precision: Precision, tensor: str, *, integral: bool, distance: float | None = None
) -> dict[str, float]:
    """Returns the limits on a tensor's metrics. A `distance` replaces the precision's default."""
    given = {name: x for name, x in settings_for(gates, tensor).items() if name not in Tolerances.model_fields}
    named = ((name, getattr(layer, name)) for layer in _layers(gates, tensor)[1:] for name in layer.model_fields_set)
    own = [(name, limit) for name, limit in named if name in given]
    if integral and not any(limit is not None or name == "max_absolute_error" for name, limit in own):
        # Ids and flags are right or wrong; a limit meant for all outputs says nothing about them.
        return {"max_absolute_error": 0.0}
    defaults = HUAWEI_LIMITS if gates.preset == "huawei" else {DISTANCE: distance or DEFAULT_DISTANCE[precision]}
    return {name: limit for name, limit in (({} if integral else defaults) | given).items() if limit is not None}


def _value_and_limit(value: float, limit: float) -> str:
    """Words a value and its limit, with enough digits to tell them apart."""
    digits = next((n for n in range(3, 17) if f"{value:.{n}g}" != f"{limit:.{n}g}"), 17)
    side = "below" if value < limit else "above" if value > limit else "outside"
    return f"{value:.{digits}g}, {side} the limit of {limit:g}"


def breach(name: str, value: float, limit: float | None, *, lower: bool = False) -> list[str]:
    """Returns a sentence if the value is past the limit. NaN is past every limit."""
    if limit is None or (value >= limit if lower else value <= limit):
        return []
    return [f"{name} is {_value_and_limit(value, limit)}"]


def tensor_breaches(metrics: TensorMetrics, divergence: float | None, limits: Mapping[str, float]) -> list[str]:
    if metrics.non_finite_mismatch_count:
        counts = {
            "NaN": metrics.actual_nan_count,
            "infinite": metrics.actual_inf_count,
            "NaN in the golden": metrics.golden_nan_count,
            "infinite in the golden": metrics.golden_inf_count,
        }
        listed = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        return [f"non-finite values do not match ({listed}), first at {list(metrics.worst_index or ())}"]
    found = []
    for name, limit in limits.items():
        value = divergence if name == "kullback_leibler_divergence" else getattr(metrics, name)
        if value is None:
            found.append(f"{name} is not defined for this tensor")
        else:
            found += breach(name, value, limit, lower=name in _LOWER_LIMITS)
    return found


def _gated(check: str, name: str, value: float, limit: float | None, *, lower: bool = False) -> list[Outcome]:
    """Without a limit there is no check."""
    return [] if limit is None else [Outcome.of(check, breach(name, value, limit, lower=lower))]


def speed_outcomes(gates: Gates, speed: Speed) -> list[Outcome]:
    found = []
    for name, value in vars(speed).items():
        if value is not None:
            found += _gated(f"speed.{name}", name, value, getattr(gates, name), lower=name.endswith("_per_s"))
        elif getattr(gates, name) is not None:
            found.append(
                Outcome(f"speed.{name}", "unchecked", f"gates.{name} is set, but this app does not measure it")
            )
    return found


def coverage_outcomes(gates: Gates, coverage: float) -> list[Outcome]:
    return _gated("coverage", "coverage", coverage, gates.coverage, lower=True)
