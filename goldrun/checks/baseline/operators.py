"""Which operators a new model added, removed or slowed."""

from collections import Counter
from collections.abc import Mapping

from goldrun.schemas.records import ModelFacts

_MOST_SLOWED = 5


def only_in(model: ModelFacts, other: ModelFacts) -> tuple[str, ...]:
    """Lists the operators that `other` lacks: by name or, if the exporter renamed most, as a count of each type."""
    own, theirs = (dict.fromkeys(each.tensors.values()) for each in (model, other))
    extra = [operator for operator in own if operator not in theirs]
    if len(own) - len(extra) >= min(len(own), len(theirs)) / 2:
        return tuple(f"{operator.name} ({operator.op_type})" for operator in extra)
    counts = Counter(each.op_type for each in own) - Counter(each.op_type for each in theirs)
    return tuple(f"{count} x {op_type}" for op_type, count in counts.most_common())


def slowed(old_ms: Mapping[str, float], new_ms: Mapping[str, float], ratio: float) -> tuple[str, ...]:
    """Lists the most slowed operators, after scaling the new profile to the `ratio` that was timed in turns."""
    total = sum(old_ms.values())
    scale = ratio * total / (sum(new_ms.values()) or 1)
    rises = {name: new_ms[name] * scale - old_ms[name] for name in old_ms if name in new_ms}
    names = [name for name in rises if rises[name] > max(0.25 * old_ms[name], 0.01 * total)]
    names.sort(key=lambda name: -rises[name])
    return tuple(f"{name} {old_ms[name]:.3g} -> {old_ms[name] + rises[name]:.3g} ms" for name in names[:_MOST_SLOWED])
