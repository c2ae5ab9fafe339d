"""The ways out that a search can follow. Each is a recipe, with ever more of its ranked operators in float32."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from goldrun.models.network import PRODUCTS, Network
from goldrun.schemas.executions import Capabilities
from goldrun.schemas.graphs import Node
from goldrun.schemas.quantisation import RecipeName, Scheme
from goldrun.schemas.rankings import Ranking

#: A product in float32 costs 1, and one in 8-bit integers nothing. One that is partly quantised costs this.
_HALF = 0.5
#: A prediction aims so much above the wanted headroom, and higher again by that factor after each miss.
_AIM = 1.15
#: Once a build is good, another is tried only if it may keep at most this share of that one's operators.
_WORTH_A_BUILD = 0.85
_SMALLEST_BLOCK = 16


@dataclass(frozen=True)
class Tried:
    passed: bool
    #: It is None where it could not be measured.
    headroom: float | None
    #: This is the headroom that it should have, for the sake of other samples.
    wanted: float = 1

    @property
    def reserve(self) -> float | None:
        """It is 1 or more if the headroom is enough."""
        return self.headroom and self.headroom / self.wanted

    @property
    def is_good(self) -> bool:
        return self.passed and (self.reserve is None or self.reserve >= 1)


@dataclass
class Lead:
    #: These are the keys of `app` that it changes.
    settings: Mapping[str, object]
    #: This is what each product costs, by name, while it is not kept in float32.
    costs: Mapping[str, float]
    #: This has each operator's effect, the largest first. It is None until a build of the recipe was ranked.
    effects: dict[str, float] | None = None
    #: These go by the number of operators that were kept.
    tried: dict[int, Tried] = field(default_factory=dict)

    def take(self, ranking: Ranking | None) -> None:
        self.effects = {}
        for each in ranking.effects if ranking else ():
            self.effects.setdefault(each.operator, each.effect)

    def kept(self, count: int) -> list[str]:
        return list(self.effects or ())[:count]

    def cost(self, count: int) -> float:
        """Before the ranking, it is the least that so many operators can cost."""
        more = [max(1 - self.costs.get(name, 1), _HALF) for name in self.kept(count)]
        return sum(self.costs.values()) + sum(more) + _HALF * (count - len(more))

    def _left(self, count: int) -> float:
        """Returns the logarithm of the error that is left with so many operators kept."""
        return math.log(math.hypot(*list((self.effects or {}).values())[count:]) or 1e-30)

    def _predicted(self, count: int, bad: int, good: int | None) -> float | None:
        """Predicts the reserve from the trials on either side. Past the last one, it grows as the error shrinks."""
        below, above = self.tried[bad].reserve, None if good is None else self.tried[good].reserve
        if below is None or (good is not None and above is None):
            return None
        slope = 1.0
        if good is not None and above is not None and self._left(bad) > self._left(good):
            slope = math.log(above / below) / (self._left(bad) - self._left(good))
        return below * math.exp(slope * (self._left(bad) - self._left(count)))

    def next_count(self) -> int | None:
        """Returns how many operators to keep in its next trial, or None if it has nothing better to offer."""
        if not self.tried:
            return 0
        good = min((count for count, each in self.tried.items() if each.is_good), default=None)
        if good == 0 or self.effects is None:
            return None if good == 0 else 1
        bad = max(count for count in self.tried if good is None or count < good)
        counts = range(bad + 1, len(self.effects) + 1 if good is None else int(_WORTH_A_BUILD * good) + 1)
        if not counts:
            return None
        if self._predicted(bad, bad, good) is None:
            return counts[len(counts) // 2]
        aim = _AIM ** (len(self.tried) if good is None else 0.5)
        enough = (count for count in counts if (self._predicted(count, bad, good) or 0) >= aim)
        return next(enough, counts[-1] if good is None else None)


def _cost_of(node: Node, network: Network, scheme: Scheme) -> float:
    if scheme.recipe == "static":
        return 0 if scheme.activation_bits == 8 else _HALF
    if node.inputs[-1 if node.op_type == "Einsum" else 1] not in network.fixed:
        return 1
    return 0 if scheme.recipe == "dynamic" and node.op_type in ("Gemm", "MatMul") else _HALF


def _other_settings(
    own: Scheme, capabilities: Capabilities, recipes: Collection[RecipeName], ranking: Ranking
) -> Iterator[Mapping[str, object]]:
    """Yields the changes that may round less. Another calibration is tried only if a measured cause speaks for it."""
    causes = {each.cause.kind for each in ranking.effects if each.cause}
    if own.recipe == "static" and "static" in recipes:
        if own.calibration_method == "minmax" and "rare_values" in causes:
            yield {"calibration_method": "percentile"}
        if own.calibration_method != "minmax" and "clipped" in causes:
            yield {"calibration_method": "minmax"}
        if own.activation_bits < max(capabilities.activation_bits) and not capabilities.emulates_wide_activations:
            yield {"activation_bits": max(capabilities.activation_bits)}
    finer: dict[RecipeName, tuple[RecipeName, ...]] = {"static": ("dynamic", "weights"), "dynamic": ("weights",)}
    yield from (
        {"recipe": each} for each in finer.get(own.recipe, ()) if each in recipes and each in capabilities.recipes
    )
    if (own.block_size or 0) > _SMALLEST_BLOCK:
        yield {"block_size": _SMALLEST_BLOCK}


def leads_for(
    network: Network, own: Scheme, capabilities: Capabilities, recipes: Collection[RecipeName], ranking: Ranking
) -> list[Lead]:
    """The first is the build's own recipe, which the ranking is of."""
    products = [node for node in network.nodes if node.op_type in PRODUCTS and node.outputs[0] not in network.fixed]
    leads = []
    for settings in ({}, *_other_settings(own, capabilities, recipes, ranking)):
        scheme = replace(own, **settings)  # type: ignore[arg-type]
        lead = Lead(settings, {node.name: _cost_of(node, network, scheme) for node in products})
        # Without a matrix of weights, `dynamic` is the same as `weights`.
        if settings.get("recipe") != "dynamic" or 0 in lead.costs.values():
            leads.append(lead)
    leads[0].take(ranking)
    return leads
