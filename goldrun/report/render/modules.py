"""Folds a case's errors, culprits and operator times into the tree of its PyTorch modules."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from goldrun.models.modules import lineage
from goldrun.store.runs import Row


@dataclass
class _Module:
    """Each figure covers the modules below it too."""

    path: str
    parent: str | None
    type: str | None = None
    #: This is the largest accumulated error among the tensors that it returns, and `returned` is that tensor.
    error: Any = None
    returned: str | None = None
    #: This is the largest local error of any tensor that is made in it, and `worst` is that tensor.
    local_error: Any = None
    worst: str | None = None
    culprits: int = 0
    #: This words the fault of the first culprit that lies directly in it.
    fault: str | None = None
    time_ps: float | None = None


def _size(error: Any) -> float:
    """Orders errors, among which an unknown one is the least and NaN the largest."""
    return -1 if error is None else math.inf if math.isnan(float(error)) else float(error)


def module_tree(tensors: Iterable[Row], operators: Iterable[Row], culprits: Iterable[Row]) -> list[Row]:
    """Lists the modules in the order in which they begin to run. Unless the model has some below its own, none."""
    modules: dict[str, _Module] = {}

    def down_to(module: str) -> list[_Module]:
        paths = lineage(module)
        return [modules.setdefault(x, _Module(x, parent)) for parent, x in zip((None, *paths), paths, strict=False)]

    for row in (row for row in tensors if row["module"] is not None):
        chain, error = down_to(row["module"]), row["relative_euclidean_distance"]
        for each, name in zip(chain, row["module_types"] or (), strict=False):
            each.type = each.type or name
        for each in chain:
            if each.path in (row["returned_by"] or ()) and _size(error) > _size(each.error):
                each.error, each.returned = error, row["tensor"]
            if _size(row["local_error"]) > _size(each.local_error):
                each.local_error, each.worst = row["local_error"], row["tensor"]
    for culprit in (culprit for culprit in culprits if culprit.get("module") is not None):
        for each in (chain := down_to(culprit["module"])):
            each.culprits += 1
        chain[-1].fault = chain[-1].fault or culprit["words"]
    # The model's own time includes that of the operators which belong to no module.
    for row in (row for row in operators if row["level"] == "op"):
        for each in down_to(row["module"] or ""):
            each.time_ps = (each.time_ps or 0) + float(row["raw_time"] or 0)
    return [vars(each) for each in modules.values()] if len(modules) > 1 else []
