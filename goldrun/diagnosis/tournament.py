"""Finds the operators with the largest effects over several samples, without measuring each on every sample."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, median

#: The aim is to get so many of the top right. An operator that is behind those by the second factor is out of the race.
_TOP, _BEHIND = 5, 2.5
#: The ranking is settled once a further sample moves none of the top's effects by more than this share.
_SETTLED = 0.1
#: So many of the others are measured beside the leaders, as spot checks.
_CHECKS = 3
#: If those gain on the leaders by this factor, all are measured on that sample, but only so many times.
_UPSET, _MOST_UPSETS = 3, 2


class Tournament:
    """Operators go by numbers. One that was not measured on a sample is taken to have changed as its like did."""

    def __init__(self, first: Mapping[int, float]) -> None:
        """Takes every operator's distance on the first sample."""
        self._distances, self._upsets = {number: [found] for number, found in first.items()}, 0
        #: Each is the root mean square of the operator's distances.
        self.effects = dict(first)
        self.is_settled = False

    def _order(self) -> list[int]:
        return sorted((number for number, effect in self.effects.items() if effect), key=lambda x: -self.effects[x])

    def _factor(self, found: Mapping[int, float]) -> float:
        return median([each / self.effects[number] for number, each in found.items()] or [1])

    def play(self, measure: Callable[[Sequence[int]], dict[int, float]], most: int) -> None:
        """Adds a sample, on which `measure` gives the distances of at `most` so many leaders.

        A saturated output, such as a confident softmax, hides small errors on one sample and shows them on another.
        """
        order, earlier = self._order(), self.effects
        least = min(earlier[number] for number in order[:_TOP]) / _BEHIND
        leaders = [number for number in order[:most] if earlier[number] >= least]
        others = order[len(leaders) :]
        checks = others[:: max(len(others) // (2 * _CHECKS), 1)][:_CHECKS]
        found = measure([*leaders, *checks])
        usual, factor = (self._factor({x: found[x] for x in each if x in found}) for each in (leaders, checks))
        if checks and factor > _UPSET * usual and self._upsets < _MOST_UPSETS:
            self._upsets += 1
            found |= measure([number for number in others if number not in found])
        for number, distances in self._distances.items():
            distances.append(found.get(number, earlier[number] * factor))
        self.effects = {x: math.sqrt(fmean(each**2 for each in own)) for x, own in self._distances.items()}
        is_steady = all(abs(self.effects[x] - earlier[x]) <= _SETTLED * earlier[x] for x in order[:_TOP])
        self.is_settled = is_steady and set(order[:_TOP]) == set(self._order()[:_TOP])
