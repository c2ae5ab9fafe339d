"""Measures why outputs fail, beyond what the allowances tell. Each measurement costs an inference on the host."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from goldrun.checks.outputs.parts import Part, joined_tensors, parts_by_graph, parts_by_size
from goldrun.diagnosis.allowance import Allowances
from goldrun.diagnosis.patterns import Explanation
from goldrun.diagnosis.replay import Replay, Values, distance
from goldrun.diagnosis.sample import Finding, SampleDiagnosis
from goldrun.models.evaluation import Step, evaluate
from goldrun.models.network import PRODUCTS
from goldrun.runner.values import as_array
from goldrun.schemas.graphs import Node, ReplayError
from goldrun.tensors.operand import Operand

#: It lists those outputs, among some tensors, that break their limits.
OutputTest = Callable[[Mapping[str, Operand]], list[str]]

#: No allowance excuses a local error above this, in a piece or one of its parts, if that alone fails the outputs.
RUINOUS = 0.25
#: An operator amplifies if its result's error is so many times that of its inputs.
_GAIN = 10
#: Rounding explains a failure if its emulation comes within this factor of the device's error.
_EXPLAINS = 4
_MOST_TRIED = 4
_AMPLIFIES = "No operator is at fault, but the model amplifies rounding"
_NONE_WRONG = "No operator errs by more than its precision allows"
UNMEASURED = f"{_NONE_WRONG}, and the cause of the failure could not be measured."
_ADVICE = "Use a wider precision for what comes before it, or gate the model on a task metric."


def _outputs(replay: Replay, given: Mapping[str, Values], step: Step | None = None) -> dict[str, Operand]:
    graph = replay.network.graph
    feed = graph.feed({name: each.whole() for name, each in replay.seen.inputs.items()})
    found = evaluate(graph, {**feed, **given}, graph.outputs, step)
    return {name: Operand(as_array(np, values)[0]) for name, values in found.items()}


def _amplifying(node: Node, before: float, after: float) -> str:
    return f"{node.name} ({node.op_type}) turns an error of {before:.2g} in its inputs into {after:.2g}"


class FailureStudy:
    """Looks into one sample whose dumped outputs fail, and revises its findings."""

    def __init__(self, diagnosis: SampleDiagnosis, allowances: Allowances, test: OutputTest) -> None:
        self._diagnosis, self._findings, self._allowances, self._test = diagnosis, diagnosis.findings, allowances, test
        self._replay, self._network = allowances.replay, allowances.replay.network
        #: Once it has run, this tells whether the precision's own rounding was measured to be the cause.
        self.rounding_explains = False

    def _fails_with(self, tensor: str, values: Values) -> bool:
        """Tells whether the reference's outputs fail once one of its tensors has these values."""
        try:
            return bool(self._test(_outputs(self._replay, {tensor: values})))
        except ReplayError:
            return False

    def _is_narrow(self, finding: Finding) -> bool:
        """Tells whether a piece is small enough for one of its operators to be named."""
        nodes = [self._network.nodes[index] for index in self._network.working(finding.piece)]
        return (
            not finding.culprit
            and finding.local_error is not None
            and sum(node.op_type in PRODUCTS for node in nodes) <= 1
        )

    def _parts(self, tensor: str, exact: Values) -> Iterator[Part]:
        shapes = {
            name: each.shape for name, each in (*self._replay.seen.inputs.items(), *self._replay.seen.goldens.items())
        }
        shapes |= {
            name: self._replay.golden(name).shape
            for name in joined_tensors(self._network, tensor)
            if name not in shapes
        }
        yield from (part for part in parts_by_graph(self._network, tensor, shapes) if part.where.shape == exact.shape)
        yield from parts_by_size(exact)

    def _ruin(self, finding: Finding) -> tuple[float, str, Values] | None:
        """Returns a piece's error with words on it, if that or a part's is ruinous, and its exact result."""
        tensor, error = finding.piece.tensor, finding.local_error or 0
        if error <= RUINOUS and not (tensor in self._network.outputs or joined_tensors(self._network, tensor)):
            return None
        actual, exact = self._replay.value(tensor), self._replay.evaluate(finding.piece)
        grid = self._replay.seen.dumps[tensor].quantisation
        step = f", since its int8 step is {max(grid.scale):.2g}" if grid else ""
        if error > RUINOUS:
            return (
                error,
                f"rounding at {self._allowances.at(finding.piece).precision} changes it by {error:.2g}{step}",
                exact,
            )
        for part in self._parts(tensor, exact) if exact.dtype.kind == "f" and actual.shape == exact.shape else ():
            if RUINOUS < (own := distance(actual[part.where], exact[part.where])) < math.inf:
                words = f"are off by {own:.2g}" if actual[part.where].any() else "are all zero"
                return own, f"{part.place} {words}{step}", exact
        return None

    def _blame_ruinous_rounding(self) -> bool:
        ruins = ((name, self._ruin(x)) for name, x in self._findings.items() if x.local_error and self._is_narrow(x))
        found = ((name, ruin) for name, ruin in ruins if ruin)
        for _, (name, (error, words, exact)) in zip(range(_MOST_TRIED), found, strict=False):
            actual, golden = self._replay.value(name), self._replay.golden(name)
            alone = golden + (actual - exact) if exact.dtype.kind == "f" and golden.shape == exact.shape else actual
            if np.isfinite(alone).all() and self._fails_with(name, alone.astype(golden.dtype)):
                finding = replace(self._findings[name], local_error=error, allowance=RUINOUS)
                explanation = Explanation("rounding", f"{words}, and that alone fails the outputs")
                self._findings[name] = self._diagnosis.as_culprit(finding, explanation)
                self._diagnosis.mark_heirs()
                return True
        return False

    def _amplifier(self) -> str | None:
        replay, gains = self._replay, dict[str, tuple[float, float]]()
        errors = {
            name: distance(replay.value(name), replay.golden(name))
            for name in self._findings
            if name in replay.seen.goldens
        }
        for name, finding in self._findings.items():
            floor = self._allowances.at(finding.piece).floor / 100
            before = max(floor, *(errors.get(each, 0) for each in finding.piece.inputs), 0)
            if self._is_narrow(finding) and errors.get(name, 0) > _GAIN * before:
                with suppress(ReplayError):
                    if (after := distance(replay.evaluate(finding.piece), replay.golden(name))) > _GAIN * before:
                        gains[name] = before, after
        for name in sorted(gains, key=lambda name: gains[name][0] / gains[name][1])[:_MOST_TRIED]:
            finding = self._findings[name]
            if self._fails_with(name, replay.evaluate(finding.piece)):
                words = _amplifying(self._network.nodes[self._network.working(finding.piece)[-1]], *gains[name])
                self._findings[name] = replace(finding, diagnosis="amplifies", evidence=words)
                self.rounding_explains = True
                return f"{_AMPLIFIES}: {words}, which fails the outputs. {_ADVICE}"
        return None

    def _sum_of_errors(self, output: str) -> str:
        whole, golden = self._network.piece(output, ()), self._replay.golden(output)
        allowances, found = self._allowances.at(whole), distance(self._replay.value(output), golden)
        try:
            emulated = distance(allowances.emulate(whole, ()), golden)
        except (ReplayError, ValueError):
            emulated = math.inf
        if math.isinf(emulated):
            return UNMEASURED
        figures = f"emulated on the host, {allowances.precision} moves {output!r} by {emulated:.2g}"
        figures += f", and the device by {found:.2g}"
        if found <= _EXPLAINS * emulated:
            self.rounding_explains = True
            return f"No operator is at fault, and their errors add up: {figures}."
        return f"{_NONE_WRONG}, yet rounding does not explain the failure: {figures}."

    def run(self) -> str | None:
        """Returns a note, unless the dumped outputs pass or there is a culprit."""
        failing = [name for name in self._test(self._replay.seen.dumps) if name in self._network.producers]
        with np.errstate(all="ignore"), suppress(ReplayError):
            if failing and not self._blame_ruinous_rounding() and not any(x.culprit for x in self._findings.values()):
                return self._amplifier() or self._sum_of_errors(failing[0])
        return None


def own_sensitivity(replay: Replay, unit: float, test: OutputTest) -> str | None:
    """Says that the reference itself fails once its first values move by the share `unit`, if it does."""
    network, random, errors = replay.network, np.random.default_rng(0), dict[str, float]()
    worst: tuple[float, str] = (1, "")

    def nudged(values: Any) -> Any:
        is_real = isinstance(values, np.ndarray) and values.dtype.kind == "f"
        return (
            np.asarray(values * (1 + unit * random.choice((-1, 1), values.shape)), values.dtype) if is_real else values
        )

    def step(node: Node, values: dict[str, Any]) -> dict[str, Any]:
        nonlocal worst
        results = network.graph.run(node, values)
        if not has_real_inputs and node.op_type == "Gather" and node.inputs[0] in network.fixed:
            results = {
                name: nudged(x) for name, x in results.items()
            }  # Token ids can move only once they are looked up.
        before = max(unit, *(errors.get(name, 0) for name in node.reads), 0)
        for name in (name for name, x in results.items() if name in replay.seen.goldens and isinstance(x, np.ndarray)):
            errors[name] = distance(results[name], replay.golden(name))
            if worst[0] < (gain := errors[name] / before) < math.inf:
                worst = gain, _amplifying(node, before, errors[name])
        return results

    feed = network.graph.feed({name: each.whole() for name, each in replay.seen.inputs.items()})
    has_real_inputs = any(values.dtype.kind == "f" and values.any() for values in feed.values())
    with np.errstate(all="ignore"), suppress(ReplayError):
        if failing := test(_outputs(replay, {name: nudged(values) for name, values in feed.items()}, step)):
            where = f" Most of all, {worst[1]}." if worst[0] > _GAIN else ""
            return (
                f"The model amplifies rounding: with its inputs moved in their last bit, the reference itself fails "
                f"on {failing[0]!r}.{where} No limit on tensors suits it, so gate it on a task metric."
            )
    return None
