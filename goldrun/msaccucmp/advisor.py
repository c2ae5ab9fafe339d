"""Implements `-advisor`, which names the first row that explains a network's error."""

from collections.abc import Sequence

from goldrun.checks.gates import HUAWEI_LIMITS, tensor_breaches
from goldrun.msaccucmp.conventions import Code
from goldrun.msaccucmp.rows import Row

# The cosine alone misses a wrong scale.
_LIMITS = {name: HUAWEI_LIMITS[name] for name in ("cosine_similarity", "relative_euclidean_distance")}


def _mismatch(row: Row) -> str | None:
    if row.figures:
        return "; ".join(tensor_breaches(row.figures.metrics, None, _LIMITS))
    return row.notes[0].removesuffix(".") if row.error == Code.SHAPES_DIFFER else None


def _finding(
    rows: Sequence[Row], absent: Sequence[str], inputs: set[str], *, partial: bool
) -> tuple[str, Row | None, str]:
    for row in rows:
        if row.overflow:
            advice = f"{row.pair.tensor} reaches the end of float16's range. Keep that operator in float32."
            return "FP16 Overflow", row, advice
    troubled = [row for row in rows if _mismatch(row)]
    for row in troubled:
        if row.pair.tensor in inputs:
            advice = f"The model's input differs at {row.pair.tensor}: {_mismatch(row)}. Check the preprocessing."
            return "Input Inconsistent", row, advice
    unchecked = [
        *absent,
        *(row.pair.tensor for row in rows if row.pair.decides and not row.figures and not _mismatch(row)),
    ]
    if unchecked:
        ending = f"{unchecked[0]} was not compared, so the result is unknown."
    elif any(row.pair.decides for row in troubled):
        ending = "The final result is out of tolerance too. Start at that operator."
    elif partial or not any(row.figures and row.figures.metrics.element_count for row in rows):
        ending = "No tensor was compared whole, so the result is unknown."
    else:
        ending = "The final result is within tolerance. If the application is still wrong, check its post-processing."
    if not troubled:
        advice = f"Every compared tensor is within the limits on cosine and distance. {ending}"
        return "Global Consistency", None, advice
    first = troubled[0]
    return "Global Consistency", first, f"The first bad tensor is {first.pair.tensor}: {_mismatch(first)}. {ending}"


def advise(rows: Sequence[Row], absent: Sequence[str], inputs: set[str], *, partial: bool) -> list[str]:
    """Returns the three lines of the summary. `inputs` are the tensors that hold the model's inputs."""
    kind, row, advice = _finding(rows, absent, inputs, partial=partial)
    index = row.pair.index if row else "NA"
    return [f"Detection Type: {kind}", f"Operator Index: {index}", f"Expert Advice: {' '.join(advice.split())}"]
