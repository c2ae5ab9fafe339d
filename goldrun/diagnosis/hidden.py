"""Narrows down a fault that goes away when every tensor is dumped, because dumping prevents a fusion."""

from collections.abc import Callable, Sequence

from goldrun.schemas.errors import first_few

MOST_RUNS = 40
HIDDEN = "Dumping hides the fault: the outputs fail as they ship, and pass with every tensor dumped."
_NO_CULPRIT = "In the dumps that still show the failure, no operator errs by more than its precision allows."


def most_that_can_be_watched(tensors: Sequence[str], still_fails: Callable[[list[str]], bool]) -> list[str] | None:
    """Finds as many tensors as can be dumped with the fault still there, or None if it is gone even with none."""
    if not still_fails([]):
        return None
    watched: list[str] = []
    half = len(tensors) // 2
    pending = [list(tensors[:half]), list(tensors[half:])]
    for _ in range(MOST_RUNS):
        pending = sorted(filter(None, pending), key=len)
        if not pending:
            break
        group = pending.pop()
        if still_fails(watched + group):
            watched += group
        elif len(group) > 1:
            pending += [group[: len(group) // 2], group[len(group) // 2 :]]
    return watched


def describe_hiding(tensors: Sequence[str], watched: Sequence[str] | None, *, has_culprit: bool) -> str:
    if watched is None:
        return f"{HIDDEN} They also pass with none dumped, so it could not be narrowed down."
    harmless = set(watched)
    hiders = [repr(name) for name in tensors if name not in harmless]
    note = f"{HIDDEN} The fault goes away only when {'one of ' if hiders[1:] else ''}"
    note += f"{first_few(hiders, 5, ', ...')} is dumped."
    return note if has_culprit else f"{note} {_NO_CULPRIT}"
