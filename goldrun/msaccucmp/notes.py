"""Says what the vendor's figures and their six decimals hide."""

import math

from goldrun.msaccucmp.algorithms import ONE_PASS, metric_value
from goldrun.schemas.tensors import TensorMetrics


def _golden_rms(metrics: TensorMetrics) -> float:
    distance = metrics.relative_euclidean_distance
    return metrics.root_mean_square_error / distance if distance else math.nan


def _at_zero_goldens(metrics: TensorMetrics) -> str:
    usable = metrics.element_count - metrics.zero_golden_count
    return (
        f"The relative errors skip {metrics.zero_golden_count} of {metrics.element_count} elements whose golden is "
        f"zero; the largest error there is {metrics.max_error_at_zero_golden:.6g}. Over the others the mean relative "
        f"error is {metrics.accumulated_relative_error / max(usable, 1):.6g}."
    )


def warnings_about(metrics: TensorMetrics) -> list[str]:
    """Returns warnings about whatever could make a wrong tensor look right."""
    if not metrics.element_count:
        return ["The tensors are empty."]
    if metrics.non_finite_mismatch_count:
        return [
            f"Non-finite values do not match: {metrics.actual_nan_count} NaN and {metrics.actual_inf_count} infinite "
            f"against the golden's {metrics.golden_nan_count} and {metrics.golden_inf_count}."
        ]
    if math.isnan(metrics.cosine_similarity):
        golden = math.isinf(metrics.relative_euclidean_distance)
        return [f"The {'golden' if golden else 'tensor'} is all zero and the other side is not."]
    return [_at_zero_goldens(metrics)] if metrics.max_error_at_zero_golden > 0.01 * _golden_rms(metrics) else []


def notes_about(metrics: TensorMetrics, *, boolean: bool) -> list[str]:
    """Returns the warnings, and whatever else helps to read a single comparison."""
    if boolean and metrics.element_count:
        differing = round(metrics.mean_absolute_error * metrics.element_count)
        return [f"{differing} of {metrics.element_count} elements differ."]
    notes = warnings_about(metrics)
    if not notes and metrics.max_error_at_zero_golden:
        notes.append(_at_zero_goldens(metrics))
    if metrics.golden_inf_count and not metrics.non_finite_mismatch_count:
        notes.append(f"Both hold the same {metrics.golden_inf_count} infinities, which count as equal.")
    if hidden := [f"{name} {value:.3g}" for name in ONE_PASS if 0 < (value := metric_value(metrics, name)) < 5e-7]:
        notes.append(f"Too small for six decimals: {', '.join(hidden)}.")
    # The worst relative error belongs to a golden of at most max_absolute_error / max_relative_error.
    size = _golden_rms(metrics)
    if (
        1 < metrics.max_relative_error < math.inf
        and metrics.max_absolute_error < 1e-3 * size * metrics.max_relative_error
    ):
        notes.append(
            f"MaxRelativeError comes from a golden near zero. Against the golden's typical size, {size:.3g}, "
            f"no error exceeds {metrics.max_absolute_error / size:.3g}."
        )
    return notes
