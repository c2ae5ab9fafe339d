"""A model that the worker has loaded from a function or from the hub."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from goldrun.models.torch.outputs import flattened
from goldrun.models.torch.places import Whereabouts
from goldrun.schemas.tensors import TensorSpec


class Loaded:
    def __init__(self, module: torch.nn.Module, known: Sequence[TensorSpec] = ()) -> None:
        """`known` are the inputs that the model is usually given, where its source tells their types and shapes."""
        self.module, self.known = module, list(known)
        self.root_type = type(module).__name__
        #: These are the names of its outputs, where they are known before it is given a sample.
        self.returns: list[str] = []

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.module.forward).parameters.values())

    def arguments(self, feed: Mapping[str, torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Inputs go by name, unless `forward` takes them only by position."""
        kinds = {each.name: each.kind for each in self.parameters}
        if inspect.Parameter.VAR_POSITIONAL in kinds.values() and not kinds.keys() >= feed.keys():
            return tuple(feed.values()), {}
        first = [name for name, kind in kinds.items() if kind is inspect.Parameter.POSITIONAL_ONLY and name in feed]
        return tuple(feed[name] for name in first), {name: x for name, x in feed.items() if name not in first}

    def run(self, feed: Mapping[str, torch.Tensor]) -> Any:
        args, kwargs = self.arguments(feed)
        return self.module(*args, **kwargs)

    def run_followed(self, feed: Mapping[str, torch.Tensor], where: Whereabouts) -> Any:
        with where.following(self.module):
            return self.run(feed)

    def exported(self, feed: Mapping[str, torch.Tensor], varying: Mapping[str, Sequence[int]]) -> Any:
        """Returns a program that gives a flat tuple, and whose `varying` axes are open."""
        shapes = torch.export.ShapesCollection()
        for name, axes in varying.items():
            shapes[feed[name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        with self.module.register_forward_hook(lambda _, __, returned: tuple(flattened(returned).values())):
            return torch.export.export(self.module, *self.arguments(feed), dynamic_shapes=shapes if varying else None)
