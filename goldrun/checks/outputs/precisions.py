"""Says at which precision each tensor is judged."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from goldrun.checks.gates import DEFAULT_DISTANCE
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.graphs import ReplayError
from goldrun.schemas.records import ModelFacts, Narrowing

#: A sound runtime moves an output by no more than so many times what a step at every quantiser does.
_MARGIN = 2


@dataclass
class Precisions:
    """A precision that the config asks for holds for every tensor. One that is inferred follows the model."""

    default: Precision
    #: These describe the app's model, if the precision was inferred from it.
    inferred_from: ModelFacts | None = None
    #: The goldens come from that very model, so whatever it stores narrowly is the same in them.
    is_own_reference: bool = False
    #: It measures how far the model's quantisers can move each output.
    measure_reach: Callable[[], Mapping[str, float]] = dict

    def _narrowing(self, tensor: str) -> Narrowing | None:
        facts = self.inferred_from
        return facts.narrowing.get(tensor, Narrowing()) if facts and tensor in facts.tensors else None

    def of(self, tensor: str) -> Precision:
        if (narrowing := self._narrowing(tensor)) is None:
            return self.default
        if not self.is_own_reference:
            return narrowing.stored
        return "int8" if narrowing.is_quantised else narrowing.floats

    @cached_property
    def _reach(self) -> Mapping[str, float]:
        with suppress(ReplayError):
            return self.measure_reach()
        return {}

    def measured_distance(self, tensor: str) -> float | None:
        """Returns the default limit of an output that a quantised model is held against itself on."""
        narrowing = self._narrowing(tensor)
        if not (narrowing and narrowing.is_quantised and self.is_own_reference and tensor in self._reach):
            return None
        limit = min(max(_MARGIN * self._reach[tensor], DEFAULT_DISTANCE[narrowing.floats]), DEFAULT_DISTANCE["int8"])
        return float(f"{limit:.2g}")
