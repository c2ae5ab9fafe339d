"""Narrows down a fault that goes away when every tensor is dumped, because dumping prevents a fusion."""

from collections.abc import Callable, Sequence

MOST_RUNS = 40


def most_that_can_be_watched(tensors: Sequence[str], still_fails: Callable[[list[str]], bool]) -> list[str] | None:
    """As many tensors as can be dumped with the fault still there. None if it is gone even with none."""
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
