"""Judges a sample's outputs against their goldens, with all that the model's graph tells about them."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.gates import DEFAULT_DISTANCE, DISTANCE, breach, limits_for, settings_for
from goldrun.checks.outputs.choices import Restated, Restater
from goldrun.checks.outputs.near_ties import NearTies, choices_behind
from goldrun.checks.outputs.near_zero import NEAR_ZERO, PROBABILITY_SIZE, size_of_terms
from goldrun.checks.outputs.parts import Part, joined_tensors, parts_by_graph, parts_by_size, root_mean_square
from goldrun.checks.outputs.plain import Judgement, is_integral, judge_plainly
from goldrun.checks.outputs.precisions import Precisions
from goldrun.checks.outputs.steps import grid_of
from goldrun.models.evaluation import feed_of
from goldrun.models.network import MOVES, Network
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.graphs import ReplayError, UnknownWork
from goldrun.schemas.tensors import TensorKey
from goldrun.tensors.manifest import TensorFolder, operand
from goldrun.tensors.masks import agreed_masks
from goldrun.tensors.operand import Operand

Values = NDArray[Any]

#: A larger output is only compared as a whole, which needs no memory.
MOST_VALUES = 1 << 25
#: By default a part may be so many times as far off as the whole, but never further than the second figure.
_PART_FACTOR, _MOST_PART_DISTANCE = 10, 0.5
#: On the word of its terms alone, a golden near zero gets so many times its limit, and at most the second figure.
_NEAR_ZERO_FACTOR, _MOST_NEAR_ZERO_DISTANCE = 25, 0.25
#: By default near ties may change this share, or the limit on the distance if that is more, or so many choices.
_TIE_SHARE, _FEW_TIES = 0.05, 2
#: These bound the work: the samples that tell a typical size, the shapes whose parts are found, and lost appeals.
_TYPICAL_SAMPLES, _MOST_SHAPES, _MOST_LOST_APPEALS = 32, 8, 8


@dataclass(frozen=True)
class Reference:
    """The graph that tells what the outputs are, with the inputs that it runs on."""

    network: Network
    #: It gives the graph as one sample runs it, which differs only for a model that has branches or loops.
    network_for: Callable[[int], Network]
    inputs: TensorFolder

    def feed(self, sample: int) -> dict[str, Values]:
        return feed_of(self.network.graph, self.inputs, sample)


@dataclass
class OutputJudge:
    goldens: TensorFolder
    gates: Gates
    precisions: Precisions
    #: It is called when the graph is first needed. Without one, only the values tell what an output is.
    open_reference: Callable[[], Reference | None] = lambda: None
    _parts: dict[tuple[str, tuple[int, ...]], list[Part]] = field(default_factory=dict)
    _lost_appeals: int = field(default=0, init=False)

    @cached_property
    def _reference(self) -> Reference | None:
        return self.open_reference()

    def limits(self, name: str, *, integral: bool) -> dict[str, float]:
        precision, distance = self.precisions.of(name), self.precisions.measured_distance(name)
        return limits_for(self.gates, precision, name, integral=integral, distance=distance)

    def _typical_size(self, name: str, where: NDArray[np.bool_] | None = None) -> float:
        """Returns the median size of an output's goldens, or of one part of them."""
        keys = (TensorKey(name, sample) for sample in range(_TYPICAL_SAMPLES))
        stored = (self.goldens.tensors[key] for key in keys if key in self.goldens.tensors)
        goldens = (operand(self.goldens, *x.key).whole() for x in stored if where is None or x.shape == where.shape)
        return statistics.median([root_mean_square(x if where is None else x[where]) for x in goldens] or [0])

    def _why_near_zero(
        self, name: str, sample: int, errors: Values, golden: Values, limit: float, part: Part | None = None
    ) -> str | None:
        """Says against what size the errors are within the limit, if their golden is near zero."""
        size, error, settings = root_mean_square(golden), root_mean_square(errors), settings_for(self.gates, name)
        if "typical_size" in settings:
            given = settings["typical_size"] or 0
            return f"a typical size of {given:.2g}" if size < given and error <= limit * given else None
        if part is None and (DISTANCE in settings or self.gates.preset != "default"):
            return None  # A limit that the config sets means what it says.
        reference, tensor = self._reference, part.tensor if part else name
        maker = reference.network.source(tensor, MOVES | {"Cast"}) if reference and tensor else None
        is_probability = golden.min() >= 0 and golden.max() <= 1 if part else maker and maker.op_type == "Sigmoid"
        if is_probability and np.abs(errors).max() <= PROBABILITY_SIZE * min(limit, DEFAULT_DISTANCE["int8"]):
            return "the range of a probability"
        if (
            NEAR_ZERO * size < (usual := self._typical_size(name, part.where if part else None))
            and error <= limit * usual
        ):
            return f"the samples' median size of {usual:.2g}"
        is_few = part is not None and golden.size < 8
        if (
            reference
            and tensor
            and (is_few or error <= size * min(_NEAR_ZERO_FACTOR * limit, _MOST_NEAR_ZERO_DISTANCE))
        ):
            terms = size_of_terms(reference.network_for(sample), tensor, reference.feed(sample))
            if NEAR_ZERO * size < terms and error <= limit * terms:
                return f"the terms that it is the sum of, which have a size of {terms:.2g}"
        return None

    def _parts_by_graph(self, name: str, sample: int, shape: tuple[int, ...]) -> list[Part]:
        reference, is_new = self._reference, (name, shape) not in self._parts
        if reference and is_new and sum(key[0] == name for key in self._parts) < _MOST_SHAPES:
            names = joined_tensors(reference.network, name)
            stored = (self.goldens.tensors.get(TensorKey(each, sample)) for each in names)
            shapes = {each.name: each.shape for each in stored if each}
            with suppress(UnknownWork):
                if missing := set(names) - shapes.keys():
                    sizes = reference.network.graph.sizes(reference.feed(sample), missing)
                    shapes |= {each: size.shape for each, size in sizes.items()}
            parts = parts_by_graph(reference.network, name, shapes) if names else []
            self._parts[name, shape] = [part for part in parts if part.where.shape == shape]
        return self._parts.get((name, shape), [])

    def _part_breaches(self, name: str, sample: int, actual: Values, golden: Values, whole: float) -> Iterator[str]:
        default = max(whole, min(_PART_FACTOR * whole, _MOST_PART_DISTANCE))
        if (limit := settings_for(self.gates, name).get("part_distance", default)) is None:
            return
        least = 1e-6 * root_mean_square(golden)  # Below this, a part is float32's noise beside the rest.
        for part in (*self._parts_by_graph(name, sample, golden.shape), *parts_by_size(golden)):
            ours, right = actual[part.where], golden[part.where]
            errors = np.where(ours == right, 0, ours.astype(np.float64) - right)
            size, error = root_mean_square(right), root_mean_square(errors)
            if error > limit * max(size, least) and not self._why_near_zero(name, sample, errors, right, limit, part):
                (sentence,) = breach("part_distance", error / size if size else math.inf, limit)
                yield f"{part.place} are all zero: {sentence}" if not ours.any() else f"in {part.place}, {sentence}"
                return

    def _judge_reals(self, name: str, sample: int, actual: Operand, golden: Operand) -> Judgement:
        limits = self.limits(name, integral=False)
        found, whole = judge_plainly(actual, golden, limits), limits.get(DISTANCE)
        if not (found.metrics and found.metrics.max_absolute_error) or found.metrics.element_count > MOST_VALUES:
            return found
        if whole is None or golden.dtype.kind == "c":
            return found
        ours, right = actual.whole(), golden.whole()
        if (masks := agreed_masks(ours, right, whole)) is not None:
            ours, right = np.where(masks, 0, ours), np.where(masks, 0, right)
            found = judge_plainly(Operand(ours, device_dtype=actual.device_dtype), Operand(right), limits)
            found = replace(found, breaches=[f"beside its mask, {sentence}" for sentence in found.breaches])
        assert found.metrics
        is_only_too_far = len(found.breaches) == 1 and found.metrics.relative_euclidean_distance > whole
        if is_only_too_far and not found.metrics.non_finite_mismatch_count:
            errors = np.where(ours == right, 0, ours.astype(np.float64) - right)
            if against := self._why_near_zero(name, sample, errors, right, whole):
                remark = f"the golden of {name!r} is near zero, so its error was held against {against}"
                found = replace(found, breaches=[], remark=remark)
        if found.breaches:
            return found
        return replace(found, breaches=list(self._part_breaches(name, sample, ours, right, whole)))

    def _judge_on_a_grid(self, name: str, sample: int, actual: Operand, golden: Operand, found: Judgement) -> Judgement:
        """A quantised output is judged dequantised, and passes within a step. Other outputs keep their judgement."""
        reference, settings = self._reference, settings_for(self.gates, name)
        if not (reference and found.metrics and (grid := grid_of(reference.network, name, reference.feed(sample)))):
            return found
        is_codes, allowed = is_integral(golden), settings.get("quantisation_steps", 1) or 0
        if self.limits(name, integral=is_codes) != self.limits_by_default(name, integral=is_codes):
            return found
        steps = found.metrics.max_absolute_error / (1 if is_codes else min(grid.scale) or 1)
        if is_codes:
            sides = (replace(side, quantisation=grid) for side in (actual, golden))
            found = replace(self._judge_reals(name, sample, *sides), remark=f"{name!r} was judged dequantised")
        if steps < allowed + 0.01:
            return replace(
                found, breaches=[], remark=f"{name!r} is quantised, and no value is more than {allowed} step off"
            )
        if "quantisation_steps" in settings:
            return replace(found, breaches=breach("quantisation_steps", round(steps, 2), allowed))
        return found

    def limits_by_default(self, name: str, *, integral: bool) -> dict[str, float]:
        return replace(self, gates=Gates()).limits(name, integral=integral)

    def judge_one(self, name: str, sample: int, actual: Operand, golden: Operand) -> Judgement:
        """Judges a tensor whose values stand where the golden's do."""
        if is_integral(golden):
            found = judge_plainly(actual, golden, self.limits(name, integral=True))
        else:
            found = self._judge_reals(name, sample, actual, golden)
        may_be_quantised = found.breaches and self.precisions.of(name) == "int8"
        return self._judge_on_a_grid(name, sample, actual, golden, found) if may_be_quantised else found

    def _judge_restated(self, name: str, sample: int, actual: Operand, restated: Restated) -> Judgement:
        found = self.judge_one(name, sample, actual, Operand(restated.golden))
        default = max(_TIE_SHARE, DEFAULT_DISTANCE[self.precisions.of(name)], _FEW_TIES / restated.choices)
        limit = settings_for(self.gates, name).get("near_tie_share", default)
        if not found.breaches and (too_many := breach("near_tie_share", restated.share, limit)):
            return replace(found, breaches=[f"{restated.remark}: {too_many[0]}"], remark=restated.remark)
        return replace(found, remark=None if found.breaches else restated.remark or found.remark)

    def _appeal(
        self, reference: Reference, sample: int, actual: Mapping[str, Operand], failing: list[str]
    ) -> dict[str, Judgement]:
        """Judges the outputs behind choices again, with near ties decided as the device did. All must then pass."""
        network = reference.network_for(sample)
        numeric = (name for name, x in actual.items() if x.dtype.kind in "biuf" and math.prod(x.shape) <= MOST_VALUES)
        behind = [name for name in numeric if name in network.producers and choices_behind(network, [name])]
        if not (failing := [name for name in failing if name in behind]):
            return {}
        precision, settings = self.precisions.of(failing[0]), settings_for(self.gates, failing[0])
        margin = settings.get("tie_margin", settings.get(DISTANCE) or DEFAULT_DISTANCE[precision]) or 0
        ties = NearTies(network, reference.feed(sample), behind, margin, exact_inputs=precision == "fp32")
        sides = ({name: side[name].whole() for name in behind} for side in (actual, self._goldens_of(sample, behind)))
        restater, nearest = Restater(network, ties, *sides), dict[str, Judgement]()
        for alternatives in ties.rounds():
            for restated in (each for each in restater.restated(alternatives) if each.keys() >= set(failing)):
                found = {name: self._judge_restated(name, sample, actual[name], x) for name, x in restated.items()}
                if not any(each.breaches for each in found.values()):
                    return found
                nearest |= {name: each for name, each in found.items() if each.breaches and each.remark}
        self._lost_appeals += 1
        return nearest

    def _goldens_of(self, sample: int, names: list[str]) -> dict[str, Operand]:
        return {name: operand(self.goldens, name, sample) for name in names}

    def judge(self, sample: int, outputs: Mapping[str, Operand]) -> dict[str, Judgement]:
        """Judges those of a sample's outputs that have goldens."""
        goldens = self._goldens_of(sample, [x for x in outputs if TensorKey(x, sample) in self.goldens.tensors])
        with np.errstate(all="ignore"):
            found = {name: self.judge_one(name, sample, outputs[name], golden) for name, golden in goldens.items()}
            failing = [name for name, each in found.items() if each.breaches]
            if failing and self._lost_appeals < _MOST_LOST_APPEALS and (reference := self._reference):
                with suppress(ReplayError):
                    if (
                        choices_behind(reference.network, failing)
                        or reference.network_for(sample) is not reference.network
                    ):
                        found |= self._appeal(reference, sample, {name: outputs[name] for name in found}, failing)
        return found
