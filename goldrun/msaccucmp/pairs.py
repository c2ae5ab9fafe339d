"""Defines a pair of tensors to be compared, and pairs two folders by name alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from goldrun.msaccucmp.conventions import Code
from goldrun.msaccucmp.sides import Arrays, Dumps
from goldrun.runtimes.ascend.dumps.folders import file_form
from goldrun.runtimes.ascend.dumps.graph import Graph
from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import RawTensor

_INPUTS = ("Data", "graph_anchor")


@dataclass(frozen=True)
class Pair:
    #: This is the number of the operator's group.
    index: int
    operator: str
    op_type: str | None
    #: These two are the group's names on the device and in the framework.
    device_names: str
    golden_names: str
    #: This is the operator's id in the graph.
    sequence: int | None = None
    #: This is the tensor's side and index. It is None for an operator that has no dump, and for an ordinary file.
    slot: tuple[str, int] | None = None
    mine: RawTensor | None = None
    golden: RawTensor | None = None
    addresses: tuple[int | None, int | None] = (None, None)
    #: This is the order of the golden's axes, if the graph gives it.
    golden_order: str | None = None
    #: This says why a side is absent.
    reason: str | None = None
    #: This is set if a side is absent because its file is damaged.
    error: Code | None = None
    #: If this is true, `--check` fails unless the pair passes.
    decides: bool = False
    #: This is true if both sides should exist, which they need not for a constant.
    is_due: bool = True

    @property
    def tensor(self) -> str:
        return f"{self.operator}:{self.slot[0]}:{self.slot[1]}" if self.slot else self.operator

    def damaged(self, error: InputError) -> "Pair":
        return replace(self, reason=str(error), error=Code.DAMAGED)


def pair_dumps(mine: Dumps, golden: Dumps) -> Iterator[Pair]:
    """Pairs two device runs. No graph names the model's outputs, so every operator's outputs decide the check."""
    ours, theirs = mine.distinct(), golden.distinct()
    for index, name in enumerate(dict.fromkeys((*ours, *theirs))):
        base = Pair(index, name, (ours.get(name) or theirs[name]).op_type, name, name, decides=True)
        if name not in ours:
            yield replace(base, reason="The operator has a dump on the golden side only.")
            continue
        try:
            dump, other = mine.read(ours[name]), golden.read(theirs[name]) if name in theirs else None
        except InputError as error:
            yield base.damaged(error)
            continue
        for tensor in dump.tensors:
            partner = other and other.find(tensor.side, tensor.index)
            yield replace(
                base,
                slot=(tensor.side, tensor.index),
                mine=tensor.raw,
                golden=partner.raw if partner else None,
                addresses=(tensor.address, partner.address if partner else None),
                reason=None if partner else "The golden side has no dump of this tensor.",
                decides=tensor.side == "output",
            )
        for tensor in other.tensors if other else ():
            if tensor.side == "output" and not dump.find(tensor.side, tensor.index):
                yield replace(base, slot=(tensor.side, tensor.index), reason="Only the golden side has this output.")


def pair_arrays(mine: Arrays, golden: Arrays, quantisation: Graph | None) -> Iterator[Pair]:
    """Pairs two folders' files by name. A quantisation file maps the quantised model's names to the float model's."""
    operators = {
        name: operator
        for operator in (quantisation.operators.values() if quantisation else ())
        for name in (operator.name, file_form(operator.name))
    }
    indices: dict[str, int] = {}
    wanted = list(golden.files)
    if quantisation:
        ports = [(name, 0) for name in quantisation.operators if not mine.find((name, 0))]
        due = (port for port in ports if (origin := quantisation.origin(port)) and golden.find(origin))
        wanted = [(name, "output", 0) for name, _ in due if quantisation.operators[name].type not in _INPUTS]
    for key in dict.fromkeys((*mine.files, *wanted)):
        name, side, position = key
        partner, golden_name, operator = golden.files.get(key), name, operators.get(name)
        origin = None
        if quantisation and operator:
            origin = quantisation.origin((operator.name, position or 0))
            partner, golden_name = origin and golden.find(origin), ",".join(operator.originals) or "*"
        reason = None if partner else "No golden has this name."
        yield Pair(
            indices.setdefault(name, len(indices)),
            name,
            operator.type if operator else None,
            name,
            golden_name,
            slot=None if position is None else (side, position),
            mine=mine.files.get(key),
            golden=partner,
            reason=reason if key in mine.files else "Only the golden side has this file.",
            decides=bool(origin or not operator),
        )
