"""Finds where an export runs other operators than its source, as after tracing has frozen a branch."""

from collections.abc import Mapping
from dataclasses import replace

from goldrun.diagnosis.replay import Replay
from goldrun.diagnosis.reproducer import Shipped
from goldrun.diagnosis.sample import Finding
from goldrun.models.modules import lineage
from goldrun.models.network import MOVES
from goldrun.schemas.errors import first_few
from goldrun.schemas.graphs import Node
from goldrun.schemas.records import Operator

#: An error of these kinds was traced to one of the source's own operators.
_SETTLED = ("attribute", "tie")


def _computing(nodes: list[Node]) -> list[Node]:
    """Leaves out what only moves values. A dropout does so too, unless it was exported in training mode."""
    return [node for node in nodes if node.op_type not in MOVES - {"Dropout"} and node.op_type != "Cast"]


def _types(nodes: list[Node]) -> str:
    return first_few(list(dict.fromkeys(node.op_type for node in nodes)), 4) or "nothing"


def with_departure(finding: Finding, replay: Replay, export: Shipped, module_types: Mapping[str, str]) -> Finding:
    """Revises a culprit of the export. What the export adds to a module shows only in the next module's result."""
    if finding.diagnosis in _SETTLED or not (found := export.piece_for(finding.piece.tensor, replay)):
        return finding
    (piece, inputs), source, network = found, replay.network, export.network
    carrying = network.downstream({name for name, own in inputs.items() if replay.value(own).dtype.kind == "f"})
    theirs = _computing([network.nodes[x] for x in network.working(piece) if network.nodes[x].outputs[0] in carrying])
    ours = [source.nodes[index] for index in source.working(finding.piece)]
    strays = [node for node in theirs if node.module is not None and node.module not in {x.module for x in ours}]
    if strays and module_types:
        first = strays[0]
        module = next(path for path in reversed(lineage(first.module or "")) if path in module_types)
        words = f"the export runs {_types([x for x in strays if x.module == first.module])} in {first.module or 'it'}"
        operator = Operator(first.name, first.op_type, module, module_types[module], first.line)
        evidence = f"{words}, which the source does not on this sample"
        return replace(finding, diagnosis="departure", evidence=evidence, operator=operator)
    if finding.diagnosis == "unexplained" and _types(theirs) != _types(_computing(ours)):
        evidence = f"the export runs {_types(theirs)} here, where the source runs {_types(_computing(ours))}"
        return replace(finding, diagnosis="departure", evidence=evidence)
    return finding
