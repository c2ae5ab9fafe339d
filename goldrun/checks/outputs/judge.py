"""Judges a sample's outputs against their goldens, with all that the model's graph tells about them."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from goldrun.checks.gates import DEFAULT_DISTANCE, DISTANCE, breach, limits_for, settings_for
from goldrun.checks.outputs.choices import Restated, Restater
from goldrun.checks.outputs.near_ties import NearTies, choices_behind, may_tie
from goldrun.checks.outputs.plain import Judgement, is_integral, judge_plainly
from goldrun.checks.outputs.precisions import Precisions
from goldrun.checks.outputs.reals import MOST_VALUES, RealJudge
from goldrun.checks.outputs.reference import Reference
from goldrun.checks.outputs.steps import grid_of
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.graphs import ReplayError
from goldrun.schemas.tensors import TensorKey
from goldrun.tensors.manifest import TensorFolder, operand
from goldrun.tensors.operand import Operand

#: By default near ties may change this share, or the limit on the distance if that is more, or so many choices.
TIE_SHARE, FEW_TIES = 0.05, 2
#: After so many samples have failed in spite of near ties, the case fails anyway, and none are looked for.
_MOST_LOST_APPEALS = 8


@dataclass
class OutputJudge:
    goldens: TensorFolder
    gates: Gates
    precisions: Precisions
    #: It is called when the graph is first needed. Without one, only the values tell what an output is.
    open_reference: Callable[[], Reference | None] = lambda: None
    _lost_appeals: int = field(default=0, init=False)

    @cached_property
    def _reference(self) -> Reference | None:
        return self.open_reference()

    def limits(self, name: str, *, integral: bool) -> dict[str, float]:
        precision, distance = self.precisions.of(name), self.precisions.measured_distance(name)
        return limits_for(self.gates, precision, name, integral=integral, distance=distance)

    @cached_property
    def _reals(self) -> RealJudge:
        return RealJudge(self.goldens, self.gates, lambda: self._reference)

    def _judge_reals(self, name: str, sample: int, actual: Operand, golden: Operand) -> Judgement:
        return self._reals.judge(name, sample, actual, golden, self.limits(name, integral=False))

    def _judge_on_a_grid(self, name: str, sample: int, actual: Operand, golden: Operand, found: Judgement) -> Judgement:
        """A quantised output is judged dequantised, and passes within a step. Other outputs keep their judgement."""
        reference, settings = self._reference, settings_for(self.gates, name)
        if not (reference and found.metrics and (grid := grid_of(reference.network, name, reference.feed(sample)))):
            return found
        is_codes, allowed = is_integral(golden), settings.get("quantisation_steps", 1) or 0
        if self.limits(name, integral=is_codes) != replace(self, gates=Gates()).limits(name, integral=is_codes):
            return found  # Limits that the config sets mean what they say.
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
        default = max(TIE_SHARE, DEFAULT_DISTANCE[self.precisions.of(name)], FEW_TIES / restated.choices)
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
        failing = [name for name in failing if name in behind]
        if not (failing and may_tie(network, reference.feed(sample), failing)):
            return {}
        precision, settings = self.precisions.of(failing[0]), settings_for(self.gates, failing[0])
        margin = settings.get("tie_margin", settings.get(DISTANCE) or DEFAULT_DISTANCE[precision]) or 0
        ties = NearTies(network, reference.feed(sample), behind, margin, exact_inputs=precision == "fp32")
        sides = ({name: side[name].whole() for name in behind} for side in (actual, self._goldens_of(sample, behind)))
        restater, nearest = Restater(network, ties, *sides), dict[str, Judgement]()
        for alternatives in ties.rounds():
            if (restated := restater.restated(alternatives)).keys() >= set(failing):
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
