"""Pairs a device's dumps with their goldens through the compiled graph."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from goldrun.msaccucmp.pairs import Pair
from goldrun.msaccucmp.sides import Arrays, Dumps
from goldrun.runtimes.ascend.dumps.dump import DumpedTensor
from goldrun.runtimes.ascend.dumps.folders import file_form
from goldrun.runtimes.ascend.dumps.graph import Graph, GraphOperator, Port
from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import RawTensor

_NEVER_DUMPED = ("Data", "AippData", "Const", "Constant", "NetOutput")
_QUANTISES = re.compile(r"_quant_layer|/AscendQuant|/AscendWeightQuant|\.quant|\.weight_quant")
_DEQUANTISES = re.compile(r"_dequant_layer|_anti_quant_layer|/AscendDequant|/AntiQuant|\.dequant|\.anti_quant")


def _inside_quantised_regions(graph: Graph) -> set[str]:
    """Finds the operators that work on quantised integers, which have no counterpart in the float model."""
    inside: set[str] = set()
    integers: set[Port] = set()
    for operator in graph.operators.values():
        names = " ".join((operator.name, *operator.originals))
        fed = any(port in integers for port in operator.inputs)
        ends = [output.dtype == "DT_FLOAT16" and bool(_DEQUANTISES.search(names)) for output in operator.outputs]
        if fed and not all(ends):
            inside.add(operator.name)
        for index, output in enumerate(operator.outputs):
            if (fed and not ends[index]) or (output.dtype == "DT_INT8" and _QUANTISES.search(names)):
                integers.add((operator.name, index))
    return inside


def _is_left_out(operator: GraphOperator, side: str) -> bool:
    """Says whether this side holds the integers that come from a quantisation or go into a dequantisation."""
    if side == "output":
        return operator.type == "AscendQuant"
    return operator.type == "AscendDequant" or operator.name.endswith(("_dequant", "_dequant_layer", "AscendDequant"))


@dataclass
class GraphPairing:
    graph: Graph
    mine: Dumps
    golden: Dumps | Arrays
    #: This leads from the quantised model's names to the float model's.
    quantisation: Graph | None = None
    #: This is the graph of the run whose dumps `golden` holds.
    unfused: Graph | None = None

    def _originals(self, operator: GraphOperator) -> tuple[str, ...]:
        if self.quantisation is None:
            return operator.originals
        known = self.quantisation.operators
        names = (known[name].originals if name in known else (name,) for name in operator.originals)
        return tuple(dict.fromkeys(name for group in names for name in group))

    def _origin(self, port: Port) -> Port | None:
        origin = self.graph.origin(port)
        if origin and self.quantisation and origin[0] in self.quantisation.operators:
            return self.quantisation.origin(origin)
        return origin

    @cached_property
    def _unfused_ports(self) -> dict[Port | None, list[Port]]:
        ports = defaultdict(list)
        for operator in self.unfused.operators.values() if self.unfused else ():
            for index in range(len(operator.outputs)):
                assert self.unfused
                ports[self.unfused.origin((operator.name, index))].append((operator.name, index))
        return ports

    def _golden_of(self, origin: Port) -> tuple[RawTensor | None, int | None]:
        if isinstance(self.golden, Arrays):
            return self.golden.find(origin), None
        assert self.unfused
        for name, index in self._unfused_ports.get(origin, ()):
            file = self.golden.find(name)
            if tensor := file and self.golden.read(file).find("output", index):
                return self.unfused.with_layout(tensor.raw, (name, index)), tensor.address
        return None, None

    def _groups(self) -> list[list[GraphOperator]]:
        groups: dict[object, list[GraphOperator]] = {}
        for operator in self.graph.operators.values():
            key = ("L1", operator.l1_group) if operator.l1_group else frozenset(self._originals(operator))
            groups.setdefault(key or operator.name, []).append(operator)
        return list(groups.values())

    def _compared_members(self, group: list[GraphOperator]) -> list[GraphOperator]:
        members = [each for each in group if not each.is_part or any(output.origin for output in each.outputs)]
        if group[0].l1_group:
            # What lies between the first and the last of them never leaves the chip's buffer.
            files = {each.name: file for each in members if (file := self.mine.files.get(file_form(each.name)))}
            by_time = sorted(files, key=lambda name: files[name][0].time_us)
            members = [each for each in members if each.name not in by_time[1:-1]]
        return members

    def _tensor_pair(self, base: Pair, operator: GraphOperator, tensor: DumpedTensor) -> Pair:
        port: Port | None = operator.name, tensor.index
        if tensor.side == "input":
            port = operator.inputs[tensor.index] if tensor.index < len(operator.inputs) else None
        origin, output = port and self._origin(port), port and self.graph.describe(port)
        golden, address = self._golden_of(origin) if origin else (None, None)
        lacking = f"There is no golden of {origin[0]}:{origin[1]}." if origin else "The graph names no golden for it."
        return replace(
            base,
            slot=(tensor.side, tensor.index),
            mine=self.graph.with_layout(tensor.raw, port) if port else tensor.raw,
            golden=golden,
            addresses=(tensor.address, address),
            golden_order=output.origin_order if output else None,
            reason=None if golden else lacking,
            is_due=bool(golden or (origin and tensor.side == "output")),
        )

    def _operator_pairs(self, base: Pair, operator: GraphOperator) -> list[Pair]:
        try:
            file = self.mine.find(operator.name)
            if file is None:
                if operator.type in _NEVER_DUMPED:
                    return [replace(base, reason=f"A {operator.type} operator is never dumped.", is_due=False)]
                return [replace(base, reason="The operator has no dump.")]
            if file.thread is not None and len(self.mine.files[file.name]) > 1:
                return [replace(base, reason="The operator was dumped in FFTS+ slices, which goldrun does not join.")]
            tensors = (tensor for tensor in self.mine.read(file).tensors if not _is_left_out(operator, tensor.side))
            return [self._tensor_pair(base, operator, tensor) for tensor in tensors]
        except InputError as error:
            return [base.damaged(error)]

    def _all_pairs(self) -> Iterator[Pair]:
        skipped = _inside_quantised_regions(self.graph) if self.quantisation else set()
        for index, group in enumerate(self._groups()):
            originals: list[str] = []
            for operator in group:
                originals += [name for name in self._originals(operator) if name not in originals]
            names = ",".join(operator.name for operator in group), ",".join(originals) or "*"
            for operator in self._compared_members(group):
                if operator.name not in skipped:
                    yield from self._operator_pairs(
                        Pair(index, operator.name, operator.type, *names, operator.id), operator
                    )

    def pairs(self) -> tuple[list[Pair], list[str]]:
        """Returns the pairs, of which the model's outputs decide the check, and the outputs that have no pair."""
        pairs = list(self._all_pairs())
        rows = {(p.operator, p.slot[1]): n for n, p in enumerate(pairs) if p.slot and p.slot[0] == "output"}
        # An operator that only relabels a tensor runs no kernel, so another's dump may hold the same values.
        by_origin = {self._origin(port): row for port, row in rows.items()}
        absent = []
        for port in self.graph.results:
            operator = self.graph.operators.get(port[0])
            origin = None if operator is None or operator.is_adapter else self._origin(port)
            row = rows.get(port, by_origin.get(origin) if origin else None)
            if row is None:
                absent.append(f"{port[0]}:output:{port[1]}")
            else:
                pairs[row] = replace(pairs[row], decides=True)
        return pairs, absent
