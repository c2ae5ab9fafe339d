"""Refuses a model that was left in training mode, where that changes what it computes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

import torch

from goldrun.models.torch.eager import Eager, Sample
from goldrun.models.torch.places import place_in_words
from goldrun.models.torch.recording import Call
from goldrun.schemas.errors import InputError

_ADVICE = "Call .eval() on the model before you return or export it."


def to_evaluation_mode(model: torch.nn.Module) -> list[torch.nn.Module]:
    """Returns the modules that were in training mode."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    return training


@contextmanager
def _as_it_came(model: torch.nn.Module, training: Sequence[torch.nn.Module]) -> Iterator[None]:
    statistics = {name: buffer.clone() for name, buffer in model.named_buffers()}
    for module in training:
        module.training = True
    try:
        yield
    finally:
        to_evaluation_mode(model)
        with torch.inference_mode():
            for name, buffer in model.named_buffers():
                buffer.copy_(statistics.get(name, buffer))


def _trains(call: Call) -> bool:
    """A saved program has no mode, but its operators tell."""
    is_dropout = "dropout" in call.function and call.arguments.get("train")
    is_normalising = call.function == "batch_norm" and call.arguments["training"] and call.arguments["running_mean"]
    return bool(is_dropout or is_normalising)


def _essence(call: Call | None) -> object:
    """A recurrent layer is told the mode even if it has no dropout."""
    if call is None:
        return None
    settings = {name: x for name, x in call.arguments.items() if name != "train" and not isinstance(x, dict | list)}
    return call.operator, call.is_random, settings


def refuse_training(eager: Eager, training: Sequence[torch.nn.Module], sample: Sample, calls: Sequence[Call]) -> None:
    """`calls` are those of evaluation mode, and `training` the modules that did not come in it."""
    changed = next(filter(_trains, calls), None)
    if changed and not training:
        place = place_in_words(changed.module, changed.module_type, changed.line)
        raise InputError(f"{place} computes as in training mode. {_ADVICE}")
    if training:
        try:
            with _as_it_came(eager.loaded.module, training):
                trained = eager.record(sample).recording.calls
        except InputError as error:
            raise InputError(f"the model was left in training mode. {_ADVICE} As it is, {error}") from error
        differing = (ours or right for ours, right in zip_longest(trained, calls) if _essence(ours) != _essence(right))
        changed = changed or next(differing, None)
    if changed:
        place = place_in_words(changed.module, changed.module_type, changed.line)
        raise InputError(f"the model was left in training mode, which changes what {place} computes. {_ADVICE}")
