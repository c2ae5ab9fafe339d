"""Finds where a changed model's tensors first differ from those of the model that it replaces."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path

from goldrun.schemas.baselines import Parting
from goldrun.schemas.records import Operator
from goldrun.schemas.tables import TENSORS
from goldrun.schemas.tensors import TensorKey
from goldrun.store.parquet import read_rows, table_writer
from goldrun.system.outputs import replacing
from goldrun.tensors.manifest import TensorFolder, tensor_distance

#: Both models ran on one device with one precision, so what they compute alike differs in its last bits at most.
_SAME = 1e-5
#: Before a tensor counts as the first to differ, it is also held against so many others of its shape.
_MOST_LOOKALIKES = 8


@dataclass(frozen=True)
class DumpedModel:
    """One sample of a model's tensors, with their operators in the order of execution."""

    dumps: TensorFolder
    sample: int
    operators: Mapping[str, Operator]

    @cached_property
    def kinds(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """Returns each dumped tensor's type of operator and shape."""
        shapes = {each.name: tuple(each.shape) for each in self.dumps.tensors.values() if each.sample == self.sample}
        return {name: (operator.op_type, shapes[name]) for name, operator in self.operators.items() if name in shapes}

    def distance(self, name: str, old: "DumpedModel", old_name: str) -> float:
        return tensor_distance(self.dumps, TensorKey(name, self.sample), old.dumps, TensorKey(old_name, old.sample))


def most_changed_sample(new: TensorFolder, old: TensorFolder, samples: Container[int]) -> int:
    """Returns the sample on which the two models' outputs differ most."""
    shared = [key for key in old.tensors if key.sample in samples and key in new.tensors]
    return max(shared, key=lambda key: tensor_distance(new, key, old, key)).sample if shared else 0


def _counterparts(new: DumpedModel, old: DumpedModel) -> dict[str, str]:
    """Pairs tensors by name or, if an exporter has renamed or renumbered them, by their order, types and shapes."""
    ours, theirs = new.kinds, old.kinds
    named = [name for name in ours if name in theirs]
    if sum(ours[name][0] == theirs[name][0] for name in named) >= 0.75 * min(len(ours), len(theirs)):
        return {name: name for name in named}
    names, old_names = list(ours), list(theirs)
    blocks = SequenceMatcher(None, list(ours.values()), list(theirs.values()), autojunk=False).get_opcodes()
    # Where as many operators stand on both sides between two matches, each has replaced its opposite.
    even = ((names[a:end], old_names[b:old_end]) for _, a, end, b, old_end in blocks if end - a == old_end - b)
    return {name: paired for sides in even for name, paired in zip(*sides, strict=True)}


def _nearest_distance(name: str, paired: str, new: DumpedModel, old: DumpedModel) -> float:
    """Parallel branches may have changed places, and then a tensor's equal lies near the one that it is paired with."""
    if (distance := new.distance(name, old, paired)) <= _SAME:
        return distance
    places = {each: place for place, each in enumerate(old.kinds)}
    alike = [each for each, kind in old.kinds.items() if kind == new.kinds[name] and each != paired]
    alike.sort(key=lambda each: abs(places[each] - places[paired]))
    others = (new.distance(name, old, each) for each in alike[:_MOST_LOOKALIKES])
    return next((each for each in others if each <= _SAME), distance)


def find_parting(new: DumpedModel, old: DumpedModel) -> tuple[Parting | None, dict[str, float]]:
    """Returns the first tensor that differs, and the distance of each tensor that has a counterpart."""
    parting, distances = None, dict[str, float]()
    for agreeing, (name, paired) in enumerate(_counterparts(new, old).items()):
        distance = new.distance(name, old, paired) if parting else _nearest_distance(name, paired, new, old)
        distances[name], operator = distance, new.operators[name]
        if distance > _SAME and not parting:
            size = distance if math.isfinite(distance) else None
            parting = Parting(name, operator.name, operator.op_type, operator.module, new.sample, size, agreeing)
    return parting, distances


def write_distances(rows: Path, sample: int, distances: Mapping[str, float]) -> None:
    """Fills the column `baseline_distance` of a case's tensors."""
    with replacing(rows) as updated, table_writer(updated, TENSORS) as add:
        for row in read_rows(rows):
            add({**row, "baseline_distance": distances.get(row["tensor"]) if row["sample"] == sample else None})
