"""Measures how far each of many disturbances moves a model's outputs, on the host.

The exact inference and several disturbed ones go through the graph side by side. So each weight is read once for all,
and a disturbed inference computes only what its disturbance reaches. Past that disturbance it runs in fused stretches.
"""

import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from goldrun.checks.outputs.parts import parts_by_size
from goldrun.diagnosis.disturbances import Disturbance
from goldrun.diagnosis.replay import Values, distance
from goldrun.diagnosis.stretches import Stretch, Stretches, Tensors
from goldrun.runner.values import as_array
from goldrun.schemas.graphs import Node, ReplayError
from goldrun.tensors.masks import agreed_masks

#: So many disturbed inferences run together whatever they hold, or else most time would go on the exact one.
_FEWEST_TOGETHER = 4
#: A deadline is looked at after at most so many.
_MOST_TOGETHER = 32
#: A mask is one on both sides if they agree to within this share.
_MASK_TOLERANCE = 0.1


class OutputDistance:
    """The largest relative Euclidean distance of any output, or of a part that is small beside the rest of one."""

    def __init__(self, goldens: Mapping[str, Values]) -> None:
        self._goldens = {name: values for name, values in goldens.items() if values.dtype.kind in "biuf"}
        floats = ((name, values) for name, values in self._goldens.items() if values.dtype.kind == "f")
        self._parts = {name: [part.where for part in parts_by_size(values)] for name, values in floats}

    def _of_one(self, name: str, actual: Values) -> float:
        golden = self._goldens[name]
        if actual.shape != golden.shape:
            return 1  # An output of another shape has nothing in common with its golden.
        if (masks := agreed_masks(actual, golden, _MASK_TOLERANCE)) is not None:
            actual, golden = np.where(masks, 0, actual), np.where(masks, 0, golden)
        parts = (distance(actual[where], golden[where]) for where in self._parts.get(name, ()) if golden[where].any())
        found = max(distance(actual, golden), *parts, 0)
        return found if np.isfinite(found) else 1

    def of(self, outputs: Mapping[str, Values]) -> float:
        return max((self._of_one(name, values) for name, values in outputs.items() if name in self._goldens), default=0)


@dataclass(eq=False)
class _Branch:
    """One disturbed inference."""

    number: int
    disturbance: Disturbance
    #: It has only those live tensors that differ from the exact inference's.
    changed: dict[str, Any] = field(default_factory=dict)
    is_broken: bool = False

    def is_disturbed_at(self, made: set[str]) -> bool:
        """Tells whether it changes any of the nodes that make these tensors."""
        return not made.isdisjoint((*self.disturbance.shared, *self.disturbance.node.outputs))

    def disturb(self, exact: Tensors) -> None:
        """Changes those of some new tensors that it rounds for all their readers."""
        for name in self.disturbance.shared.keys() & exact.keys():
            self.changed[name] = self.disturbance.shared[name]({**exact, **self.changed}[name])

    def take(self, results: Tensors, exact: Tensors) -> None:
        self.changed |= {name: values for name, values in results.items() if not _is_same(values, exact[name])}

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except ReplayError:
            self.is_broken = True


def _is_same(values: Any, exact: Any) -> bool:
    """Sizes and indices seldom change, and then nothing that follows from them needs to run again."""
    return isinstance(values, np.ndarray) and values.dtype.kind in "biu" and np.array_equal(values, exact)


class EffectMeter:
    """Works on one sample. Making it costs an inference, which raises ReplayError if the graph does not run."""

    def __init__(self, stretches: Stretches, feed: Mapping[str, Values]) -> None:
        self._stretches, self._graph, self._feed = stretches, stretches.network.graph, feed
        self._outputs = stretches.outputs
        stretches.survey(feed)
        self.distance = OutputDistance(self._run([]))
        self._together = min(max(stretches.budget_bytes // stretches.peak_bytes, _FEWEST_TOGETHER), _MOST_TOGETHER)

    def _advance(self, branch: _Branch, node: Node, operands: Tensors, results: Tensors) -> None:
        private = branch.disturbance.private if node.index == branch.disturbance.node.index else {}
        if private or not branch.changed.keys().isdisjoint(node.reads):
            own: dict[str, Any] = {name: branch.changed.get(name, values) for name, values in operands.items()}
            own |= {name: change(own[name]) for name, change in private.items()}
            branch.take(self._graph.run(node, own), results)
        branch.disturb(results)

    def _forget(self, tensors: dict[str, Any], node: Node) -> None:
        for name in [name for name in tensors if self._stretches.is_spent(name, node)]:
            del tensors[name]

    def _through(self, stretch: Stretch, live: Tensors, branches: list[_Branch]) -> dict[str, Any]:
        """Returns a stretch's exact results. Only the branches that are disturbed inside it go node by node."""
        fused, made = stretch.fused, {name for node in stretch.nodes for name in node.outputs}
        inside = [each for each in branches if not fused or each.is_disturbed_at(made)]

        def step(node: Node, operands: dict[str, Any]) -> Tensors:
            results = self._graph.run(node, operands)
            for branch in (each for each in inside if not each.is_broken):
                with branch.attempt():
                    self._advance(branch, node, operands, results)
                self._forget(branch.changed, node)
            return results

        exact = fused(live) if fused and not inside else self._stretches.node_by_node(stretch, live, step)
        for branch in branches:
            if fused and branch not in inside and not branch.changed.keys().isdisjoint(stretch.inputs):
                with branch.attempt():
                    branch.take(fused({**live, **branch.changed}), exact)
                self._forget(branch.changed, stretch.nodes[-1])
        return exact

    def _run(self, branches: list[_Branch]) -> dict[str, Values]:
        """Returns the exact outputs, and leaves each branch with its own. One that cannot run is removed."""
        live = dict[str, Any](self._feed)
        for branch in branches:
            branch.disturb(live)
        for stretch in self._stretches.in_order:
            live |= self._through(stretch, live, branches)
            self._forget(live, stretch.nodes[-1])
            branches[:] = [each for each in branches if not each.is_broken]
        return _as_arrays(live, self._outputs)

    def measure(self, disturbances: Sequence[Disturbance], deadline: float = np.inf) -> dict[int, float]:
        """Returns the distances by position. The deadline, by `time.monotonic`, may leave the last ones out."""
        waiting, found = deque(enumerate(disturbances)), dict[int, float]()
        while waiting and not (found and time.monotonic() > deadline):
            branches = [_Branch(*waiting.popleft()) for _ in range(min(self._together, len(waiting)))]
            with np.errstate(all="ignore"), suppress(ReplayError):
                self._run(branches)
                found |= {each.number: self.distance.of(_as_arrays(each.changed, self._outputs)) for each in branches}
        return found


def _as_arrays(tensors: Mapping[str, Any], names: Collection[str]) -> dict[str, Values]:
    return {name: as_array(np, values)[0] for name, values in tensors.items() if name in names}
