"""Runs a program that goldrun exported, and tells which of its nodes made each tensor of a recording."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from goldrun.models.torch.eager import Eager, Sample
from goldrun.models.torch.places import Whereabouts
from goldrun.models.torch.saved import SavedProgram


class FlatProgram(SavedProgram):
    """It returns its results under the names that they have in its source."""

    def __init__(self, path: Path, outputs: Sequence[str]) -> None:
        super().__init__(torch.export.load(path))
        self._outputs = outputs

    def run(self, feed: Mapping[str, torch.Tensor]) -> Any:
        return dict(zip(self._outputs, super().run(feed), strict=True))

    def run_followed(self, feed: Mapping[str, torch.Tensor], where: Whereabouts) -> Any:
        return dict(zip(self._outputs, super().run_followed(feed, where), strict=True))


def _place(tensor: torch.Tensor) -> object:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def nodes_of_tensors(eager: Eager, sample: Sample) -> dict[str, str]:
    """A tensor inside one of the program's operators, such as attention's scores, has no node."""
    program, latest, nodes = eager.loaded, dict[object, str](), dict[str, str]()
    assert isinstance(program, SavedProgram)

    def after_node(name: str, result: Any) -> None:
        if isinstance(result, torch.Tensor) and (value := latest.pop(_place(result), None)):
            nodes[value] = name

    with program.watching(after_node):
        recorded = eager.record(sample, lambda value, tensor: latest.update({_place(tensor): value}))
    return {recorded.names[value]: name for value, name in nodes.items() if value in recorded.names}
