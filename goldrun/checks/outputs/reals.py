"""Judges an output of real numbers: beside its masks, against a fair size, and part by part."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.gates import DISTANCE, breach, settings_for
from goldrun.checks.outputs.near_zero import NearZero
from goldrun.checks.outputs.parts import Part, joined_tensors, parts_by_graph, parts_by_size, root_mean_square
from goldrun.checks.outputs.plain import Judgement, judge_plainly
from goldrun.checks.outputs.reference import Reference
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.graphs import UnknownWork
from goldrun.schemas.tensors import TensorKey
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.masks import agreed_masks
from goldrun.tensors.operand import Operand

Values = NDArray[Any]

#: By default a larger output is only compared as a whole, which needs no memory.
MOST_VALUES = 1 << 25
#: By default a part may be so many times as far off as the whole, but never further than the second figure.
_PART_FACTOR, _MOST_PART_DISTANCE = 10, 0.5
#: The graph is asked for the parts of so many shapes of an output, since each may cost an inference.
_MOST_SHAPES = 8


def _errors(actual: Values, golden: Values) -> Values:
    return np.where(actual == golden, 0, actual.astype(np.float64) - golden)


class RealJudge:
    def __init__(self, goldens: TensorFolder, gates: Gates, open_reference: Callable[[], Reference | None]) -> None:
        self._goldens, self._gates, self._open_reference = goldens, gates, open_reference
        self._parts: dict[tuple[str, tuple[int, ...]], list[Part]] = {}

    def _parts_by_graph(self, name: str, sample: int, shape: tuple[int, ...]) -> list[Part]:
        reference, is_new = self._open_reference(), (name, shape) not in self._parts
        if reference and is_new and sum(key[0] == name for key in self._parts) < _MOST_SHAPES:
            names = joined_tensors(reference.network, name)
            stored = (self._goldens.tensors.get(TensorKey(each, sample)) for each in names)
            shapes = {each.name: each.shape for each in stored if each}
            with suppress(UnknownWork):
                if missing := set(names) - shapes.keys():
                    sizes = reference.network.graph.sizes(reference.feed(sample), missing)
                    shapes |= {each: size.shape for each, size in sizes.items()}
            parts = parts_by_graph(reference.network, name, shapes) if names else []
            self._parts[name, shape] = [part for part in parts if part.where.shape == shape]
        return self._parts.get((name, shape), [])

    def _part_breaches(self, near: NearZero, actual: Values, golden: Values, whole: float) -> list[str]:
        default = max(whole, min(_PART_FACTOR * whole, _MOST_PART_DISTANCE))
        if (limit := settings_for(self._gates, near.name).get("part_distance", default)) is None:
            return []
        least = 1e-6 * root_mean_square(golden)  # Below this, a part is float32's noise beside the rest.
        for part in (*self._parts_by_graph(near.name, near.sample, golden.shape), *parts_by_size(golden)):
            ours, right = actual[part.where], golden[part.where]
            size, error = root_mean_square(right), root_mean_square(errors := _errors(ours, right))
            if error > limit * max(size, least) and not near.fair_size(errors, right, limit, part):
                (sentence,) = breach("part_distance", error / size if size else math.inf, limit)
                return [f"in {part.place}, {sentence}" if ours.any() else f"{part.place} are all zero: {sentence}"]
        return []

    def judge(self, name: str, sample: int, actual: Operand, golden: Operand, limits: Mapping[str, float]) -> Judgement:
        found, whole = judge_plainly(actual, golden, limits), limits.get(DISTANCE)
        if not (found.metrics and found.metrics.max_absolute_error) or golden.dtype.kind == "c":
            return found
        is_asked = settings_for(self._gates, name).get("part_distance") is not None
        if not is_asked and (whole is None or found.metrics.element_count > MOST_VALUES):
            return found
        whole = math.inf if whole is None else whole
        ours, right = actual.whole(), golden.whole()
        if (masks := agreed_masks(ours, right, whole)) is not None:
            ours, right = np.where(masks, 0, ours), np.where(masks, 0, right)
            found = judge_plainly(Operand(ours, device_dtype=actual.device_dtype), Operand(right), limits)
            found = replace(found, breaches=[f"beside its mask, {sentence}" for sentence in found.breaches])
        assert found.metrics
        near = NearZero(name, sample, self._goldens, golden.quantisation, self._gates, self._open_reference)
        is_only_too_far = len(found.breaches) == 1 and math.inf > found.metrics.max_absolute_error > 0
        if is_only_too_far and found.metrics.relative_euclidean_distance > whole:
            against = near.fair_size(_errors(ours, right), right, whole)
            remark = f"the golden of {name!r} is near zero, so its error was held against {against}"
            found = replace(found, breaches=[], remark=remark) if against else found
        return found if found.breaches else replace(found, breaches=self._part_breaches(near, ours, right, whole))
