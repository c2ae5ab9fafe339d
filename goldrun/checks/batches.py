"""Splits a case's dumps into batches that each fit its budget."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from math import prod

from goldrun.checks.goldens.directory import open_goldens
from goldrun.models.workload import cached_workload
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.graphs import UnknownWork
from goldrun.schemas.records import Batch, Goldens, InputSet


def _bytes_by_tensor(context: CaseContext, inputs: InputSet, goldens: Goldens | None) -> dict[str, int]:
    """Returns the first sample's sizes, in the order of execution. Real numbers count as float32."""
    if context.reference:
        with suppress(UnknownWork):
            sizes = cached_workload(context.reference, inputs, context.store.cache).sizes
            known = {name: prod(size.shape) * (size.element_bytes or 4) for name, size in sizes.items()}
            return {name: known.get(name, 0) for name in context.reference.unfolded().tensors}
    if context.reference or goldens is None or goldens.problem:
        return {}
    stored = open_goldens(goldens.folder, inputs.sample_names, context.config, context.facts, context.store.cache)
    known = {tensor.name: 4 * prod(tensor.shape) for tensor in stored.tensors.values() if not tensor.sample}
    return dict.fromkeys(context.facts.tensors if context.facts else (), 0) | known


def _groups(sizes: Mapping[str, int], budget: float, activations: Collection[str]) -> Iterator[tuple[str, ...]]:
    """Splits tensors into groups within the budget. An activation stays with its producer, whose dump may hold it."""
    group, total = list[str](), 0
    for name, size in sizes.items():
        if group and total + size > budget and name not in activations:
            yield tuple(group)
            group, total = [], 0
        group.append(name)
        total += size
    yield tuple(group)


def plan_batches(context: CaseContext, inputs: InputSet, goldens: Goldens | None = None) -> list[Batch]:
    """Returns no batches if all dumps fit at once. Without a reference model, the `goldens` give their sizes."""
    profile = context.config.profile
    samples, budget = inputs.first(profile.dump_samples), profile.dump_budget_mb * 2**20
    sizes = _bytes_by_tensor(context, inputs, goldens) if samples and not context.config.runs_in_steps else {}
    if (each := sum(sizes.values())) * len(samples) <= budget:
        return []
    if each > budget and context.app.capabilities.selective_dumps:
        groups = list(_groups(sizes, budget, set(context.facts.activations.values() if context.facts else ())))
        return [Batch((sample,), group) for sample in samples for group in groups]
    step = max(int(budget // each), 1)
    return [Batch(samples[first : first + step]) for first in samples[::step]]
