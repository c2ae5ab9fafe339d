"""Ranks a build's operators by their effect on the outputs, and finds the leaders' causes. Nothing is built."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from goldrun.checks.gates import is_ignored
from goldrun.checks.outputs.parts import joined_tensors, parts_by_graph
from goldrun.diagnosis.disturbances import Disturbance, from_dumps, from_recipe, own_grid
from goldrun.diagnosis.effects import EffectMeter
from goldrun.diagnosis.inquiry import Examiner, Inquiry
from goldrun.diagnosis.ranges import cause_in
from goldrun.diagnosis.replay import Values
from goldrun.diagnosis.stretches import Stretches
from goldrun.diagnosis.tournament import Tournament
from goldrun.models.evaluation import evaluate, feed_of
from goldrun.models.network import Network
from goldrun.models.recipe import recipe_of
from goldrun.runtimes.context import CaseContext, context_of
from goldrun.schemas.graphs import ReplayError
from goldrun.schemas.plans import Evidence
from goldrun.schemas.rankings import LEADING, Cause, Effect, Ranking
from goldrun.schemas.records import Build
from goldrun.schemas.tables import TENSORS
from goldrun.store.parquet import read_rows, table_writer
from goldrun.store.results import CaseFolder
from goldrun.system.outputs import replacing
from goldrun.tensors.manifest import TensorFolder, operand

#: All operators are measured on the worst sample, and so many of the leaders on each next one.
_LEADERS_BY_SAMPLE = (16, 16, 10, 10, 8, 8, 8)
#: The effects account for a failure if together they come within this factor of the device's error.
_EXPLAINS = 4


def knows_its_rounding(context: CaseContext, build: Build) -> bool:
    """Tells whether goldrun quantised the build, and so can repeat any operator's rounding on any sample."""
    is_flat = context.model is not None and not context.model.describe().has_inner_graphs
    return bool(is_flat and build.scheme and build.recipe and recipe_of(build).quantised)


def own_network(context: CaseContext) -> Network:
    """Returns the graph of the app's own float model."""
    assert context.model and context.reference  # noqa: PT018
    is_reference = context.model.describe().digest == context.reference.describe().digest
    return context.network if is_reference else Network(context.model.graph())


@dataclass(frozen=True)
class _Study:
    network: Network
    disturbances: Sequence[Disturbance]
    samples: Sequence[int]


def _errors_in(folder: CaseFolder) -> tuple[list[int], dict[str, float]]:
    """Returns the samples with the worst first, and the largest local error of each tensor."""
    badness, local = dict[int, tuple[bool, float]](), dict[str, float]()
    for row in read_rows(folder.tensor_rows):
        if row["is_output"]:
            own = row["status"] == "failed", row["relative_euclidean_distance"] or 0
            badness[row["sample"]] = max(own, badness.get(row["sample"], own))
        if row["local_error"]:
            local[row["tensor"]] = max(row["local_error"], local.get(row["tensor"], 0))
    return sorted(badness, key=badness.__getitem__, reverse=True), local


def _study_of(evidence: Evidence, folder: CaseFolder) -> _Study | None:
    context, (samples, local) = context_of(evidence.plan), _errors_in(folder)
    if knows_its_rounding(context, evidence.build):
        found = list(from_recipe(network := own_network(context), recipe_of(evidence.build).quantised))
    else:
        dumps = TensorFolder.read_or_empty(folder.dumps)
        if not (samples := [each for each in samples if each in dumps.samples][:1]):
            return None
        replay = Examiner(evidence, Inquiry()).replay([dumps], samples[0])
        # A model's outputs alone make one piece, whose error belongs to no operator.
        is_opened = len(replay.network.nodes) == 1 or not replay.cut <= set(replay.network.outputs)
        network, found = replay.network, list(from_dumps(replay, local if is_opened else ()))
    # If time runs out, those with the least error of their own are left out.
    found.sort(key=lambda each: -local.get(each.tensor, 0))
    return _Study(network, found, samples) if found and samples else None


def _cause_of(network: Network, feed: Mapping[str, Values], disturbance: Disturbance, tensor: str) -> Cause | None:
    """Says why the tensor is rounded so badly, given that it makes most of the operator's effect."""
    if tensor in network.fixed:
        return Cause("weights", f"Most of that is from rounding its weights to {disturbance.weight_bits} bits.")
    if tensor not in disturbance.grids and tensor not in disturbance.private:
        return None
    exact = evaluate(network.graph, feed, {tensor, *joined_tensors(network, tensor)})
    values, shapes = exact[tensor], {name: each.shape for name, each in exact.items()}
    parts = parts_by_graph(network, tensor, shapes) if len(shapes) > 1 else []
    channel_axis = -1 if disturbance.node.op_type in ("Gemm", "MatMul") else 1
    grid = disturbance.grids.get(tensor) or own_grid(values)
    subject = "Its result" if tensor == disturbance.tensor else f"Its input {tensor!r}"
    return cause_in(tensor, values, grid, parts, channel_axis, subject) if values.size else None


def _causes(
    network: Network, feed: Mapping[str, Values], meter: EffectMeter, leaders: Sequence[Disturbance]
) -> list[Cause | None]:
    """Measures each tensor that a leader rounds alone. One is its cause if it outweighs the others together."""
    split = [(place, *pair) for place, each in enumerate(leaders) for pair in each.by_tensor().items()]
    distances, found = meter.measure([alone for *_, alone in split]), list[Cause | None]()
    for place, leader in enumerate(leaders):
        squares = {name: distances.get(n, 0) ** 2 for n, (owner, name, _) in enumerate(split) if owner == place}
        tensor = max(squares, key=squares.__getitem__, default=None)
        is_most = tensor is not None and squares[tensor] > sum(squares.values()) / 2
        found.append(_cause_of(network, feed, leader, tensor) if tensor and is_most else None)
    return found


def _rank(evidence: Evidence, study: _Study, actual: TensorFolder, with_causes: bool) -> Ranking | None:
    config, network, inputs = evidence.plan.config, study.network, TensorFolder.read(evidence.inputs.folder)
    outputs = [name for name in network.outputs if not is_ignored(config.gates, name)]
    deadline = time.monotonic() + config.diagnose.ranking_s
    stretches = Stretches(network, outputs, config.diagnose.memory_mb << 20)

    def meter_for(sample: int) -> EffectMeter:
        return EffectMeter(stretches, feed_of(network.graph, inputs, sample))

    def measure(meter: EffectMeter, numbers: Sequence[int]) -> dict[int, float]:
        found = meter.measure([study.disturbances[number] for number in numbers], deadline)
        return {numbers[place]: each for place, each in found.items()}

    first = meter_for(worst := study.samples[0])
    distances = first.measure(study.disturbances, deadline)
    if not any(distances.values()):
        return None
    shown = first.distance.of({name: operand(actual, name, worst).whole() for name in outputs if name in actual.names})
    tournament, samples = Tournament(distances), [worst]
    for sample, count in zip(study.samples[1:], _LEADERS_BY_SAMPLE, strict=False):
        if time.monotonic() < deadline and not tournament.is_settled:
            tournament.play(partial(measure, meter_for(sample)), count)
            samples.append(sample)

    total, effects = sum(each**2 for each in tournament.effects.values()), []
    order = sorted(
        tournament.effects, key=lambda number: (-tournament.effects[number], study.disturbances[number].node.index)
    )
    for number in order:
        each, effect = study.disturbances[number], tournament.effects[number]
        effects.append(
            Effect(each.node.name, each.node.op_type, each.tensor, effect, effect**2 / total, each.node.module)
        )
    leading = [study.disturbances[number] for number in order[:LEADING]]
    causes = _causes(network, feed_of(network.graph, inputs, worst), first, leading) if with_causes else []
    for place, cause in enumerate(causes):
        effects[place] = replace(effects[place], cause=cause)
    explains = shown <= _EXPLAINS * math.hypot(*distances.values())
    return Ranking(tuple(effects), tuple(samples), len(study.disturbances) - len(distances), explains)


def write_effects(context: CaseContext, build: Build, ranking: Ranking, rows: Path) -> None:
    """Fills the column `effect` of a case's tensors, which go by the reference's names."""
    effects = {each.tensor: each.effect for each in ranking.effects}
    if context.is_export and knows_its_rounding(context, build):
        pairs = context.export_check(0).counterparts.items() if context.config.profile.dump_samples else ()
        effects = {name: effects[each.tensor] for name, each in pairs if each.tensor in effects}
    with replacing(rows) as updated, table_writer(updated, TENSORS) as add:
        for row in read_rows(rows):
            add({**row, "effect": effects.get(row["tensor"])})


def rank_by_effect(evidence: Evidence, folder: CaseFolder, *, with_causes: bool = True) -> Ranking | None:
    """Ranks the operators of the evidence's build, whose judged trial is in the folder. It costs many inferences."""
    reference = context_of(evidence.plan).reference
    # Goldens from a quantised model are rounded and clipped alike, so its grids explain no difference.
    with_causes = with_causes and not (reference and reference.describe().precision == "int8")
    try:
        study = _study_of(evidence, folder)
        return _rank(evidence, study, TensorFolder.read(folder.outputs), with_causes) if study else None
    except ReplayError:
        return None
