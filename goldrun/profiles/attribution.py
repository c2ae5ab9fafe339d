"""Follows the model's operators through a runtime's fusing and renaming, to the kernels that were timed."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from math import prod

from goldrun.models.operations import LOOKUPS, MOVES, VIEWS, is_product
from goldrun.models.workload import CountedNode, Workload
from goldrun.schemas.profiles import OperatorProfile, OperatorTime

#: Runtimes fuse these operators into the kernel before them.
_EPILOGUES = {"BatchNormalization", "Add", "Sum", "Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "Tanh"}
_MULTIPLIES = re.compile("Conv(?!ert)|Deconv|MatMul|Gemm|FullyConnected|Einsum|RNN|GRU|LSTM")
_HOLDS_SEVERAL = re.compile("Attention|MHA|Subgraph|MLP|QKV|^(If|Loop)$")
_CONVERTS = re.compile(r"(uantizeLinear(_\d+)?|^(FakeQuantize|Convert)_\d+|__round|__widen)$")
#: OpenVINO names a node that it made by its type and a number.
_SERIAL = re.compile(r"_\d+")
_INLINED = re.compile(r"_inlfunc(_.+?)(_token_\d+)?")
UNDECLARED = "Its work is unknown. Call goldrun_work in the region, or name it after an operator of the reference."


def _known_prefix(text: str, known: Container[str]) -> str | None:
    """Returns the longest known name that the text is, or begins with as a whole word."""
    ends = [len(text), *reversed([match.start() for match in re.finditer(r"[\W_]", text)])]
    return next((text[:end] for end in ends if text[:end] in known and not _SERIAL.fullmatch(text, end)), None)


class _Owners:
    """Gives each node of the model to at most one kernel. Both go by their index."""

    def __init__(self, kernels: Sequence[OperatorTime], workload: Workload) -> None:
        self.kernels, self.nodes = kernels, workload.nodes
        self.named = {node.name: index for index, node in enumerate(self.nodes) if node.is_named}
        self.producers = {name: index for index, node in enumerate(self.nodes) for name in node.writes}
        self.known = self.named.keys() | self.producers.keys()
        self.readers: dict[str, list[int]] = defaultdict(list)
        for index, node in enumerate(self.nodes):
            for name in node.reads:
                self.readers[name].append(index)
        outputs = (name for kernel in kernels if kernel.origin for name in kernel.origin.outputs)
        #: The runtime still stores these tensors of the model, so no kernel can have fused them away.
        self.stored = {_known_prefix(name, self.known) for name in outputs} | set(workload.outputs)
        self.of: dict[int, int] = {}
        self.held: dict[int, list[int]] = defaultdict(list)

    def _give(self, node: int, kernel: int) -> None:
        only_moves = self.kernels[kernel].op_type in MOVES
        brought_work = self.kernels[kernel].origin and self.kernels[kernel].flops is not None
        if node not in self.of and not brought_work and (self.nodes[node].flops == 0 or not only_moves):
            self.of[node] = kernel
            self.held[kernel].append(node)

    def _claims(self, kernel: OperatorTime) -> Iterator[tuple[int, int]]:
        """Yields a rank and a node for each node that the kernel's names point at. The lowest rank is the surest."""
        if kernel.origin is None:
            name = next((name for name in (kernel.name, kernel.name.partition("/")[2]) if name in self.known), None)
            if name:
                yield 0, self.named[name] if name in self.named else self.producers[name]
            return
        for text in (kernel.name, *kernel.origin.names):
            stem = _known_prefix(text, self.known)
            if stem in self.named and (stem == text or not _CONVERTS.search(text)):
                yield int(stem != text), self.named[stem]
            elif stem and not _CONVERTS.search(text):
                yield 3, self.producers[stem]
        for stem in (_known_prefix(text, self.known) for text in kernel.origin.outputs):
            if stem in self.producers:
                yield 2, self.producers[stem]

    def _by_name(self) -> None:
        claims = [(rank, index, node) for index, each in enumerate(self.kernels) for rank, node in self._claims(each)]
        for _, kernel, node in sorted(claims):
            self._give(node, kernel)

    def _as_epilogues(self) -> None:
        for index, node in enumerate(self.nodes):
            inner = (name for name in node.reads if name not in self.stored and len(self.readers[name]) == 1)
            before = [self.of[each] for name in inner if (each := self.producers.get(name, -1)) in self.of]
            before = [kernel for kernel in before if self.kernels[kernel].origin]
            if node.op_type in _EPILOGUES and before:
                self._give(index, max(before))

    def _can_hold(self, kernel: int, node: CountedNode) -> bool:
        if not is_product(node.op_type):
            return self.kernels[kernel].origin is not None
        has_one = any(is_product(self.nodes[index].op_type) for index in self.held[kernel])
        op_type = self.kernels[kernel].op_type
        return bool(_HOLDS_SEVERAL.search(op_type) or (_MULTIPLIES.search(op_type) and not has_one))

    def _as_prologues(self) -> None:
        for index, node in reversed(list(enumerate(self.nodes))):
            after = {self.of[reader] for name in node.writes for reader in self.readers[name] if reader in self.of}
            for kernel in sorted(after):
                if self._can_hold(kernel, node):
                    self._give(index, kernel)

    def _by_inlined_name(self) -> None:
        """A runtime that inlines a function keeps only its nodes' own names, so its calls are told apart by order."""
        nodes = defaultdict[str, list[int]](list)
        for index, node in enumerate(self.nodes):
            if index not in self.of and "/" in node.name:
                nodes[node.name.rpartition("/")[2]].append(index)
        free = [(index, _INLINED.fullmatch(x.name)) for index, x in enumerate(self.kernels) if not self.held[index]]
        for name, own in nodes.items():
            kernels = [index for index, found in free if found and found[1].endswith(f"_{name}")]
            for pair in zip(own, kernels, strict=True) if len(own) == len(kernels) else ():
                self._give(*pair)

    def assign(self) -> dict[int, list[int]]:
        self._by_name()
        self._by_inlined_name()
        self._as_epilogues()
        self._as_prologues()
        # A provider that compiles the graph shows one kernel, under a name of its own.
        empty = [index for index, each in enumerate(self.kernels) if not (self.held[index] or _only_moves(each))]
        if len(empty) == 1 and self.kernels[empty[0]].origin:
            for index in range(len(self.nodes)):
                self._give(index, empty[0])
        return self.held

    def module_of(self, kernel: int) -> str | None:
        """Returns its main operator's module. A kernel that only converts a tensor goes with that tensor's maker."""
        indices, own = sorted(self.held[kernel]), self.kernels[kernel]
        for text in () if indices else (own.name, *(own.origin.outputs if own.origin else ())):
            if stem := _known_prefix(text, self.known):
                indices.append(self.named[stem] if stem in self.named else self.producers[stem])
        nodes = (self.nodes[index] for index in indices if self.nodes[index].module is not None)
        main = max(nodes, key=lambda node: (is_product(node.op_type), node.flops or 0), default=None)
        return main.module if main else None


def _only_moves(kernel: OperatorTime) -> bool:
    return kernel.origin is not None and (kernel.op_type in MOVES or bool(_CONVERTS.search(kernel.name)))


def _bytes_crossing(indices: list[int], owners: _Owners, workload: Workload, real_bytes: int) -> float | None:
    """Counts the bytes that a kernel reads from outside and leaves for others, each tensor once."""
    nodes, crossing = [workload.nodes[index] for index in indices], dict[str, str]()
    if all(node.op_type in VIEWS for node in nodes):
        return 0
    inside = {name for node in nodes for name in node.writes}
    for node in nodes:
        crossing |= {name: name for name in node.reads if name not in inside}
        if node.op_type in LOOKUPS and node.reads[0] not in inside:
            crossing[node.reads[0]] = node.writes[0]
        kept = (name for name in node.writes if name in workload.outputs or set(owners.readers[name]) - set(indices))
        crossing |= {name: name for name in kept}
    if not workload.sizes.keys() >= set(crossing.values()):
        return None
    sizes = ((workload.sizes[name], workload.packed.get(name)) for name in crossing.values())
    return sum(prod(size.shape) * (packed or size.element_bytes or real_bytes) for size, packed in sizes)


def with_work(profile: OperatorProfile, workload: Workload) -> OperatorProfile:
    """Gives each kernel the operations and bytes of the nodes that it stands for, unless it brought its own."""
    owners = _Owners(profile.operators, workload)
    held = owners.assign()

    def estimated(index: int, kernel: OperatorTime) -> OperatorTime:
        indices, origin = sorted(held[index]), kernel.origin
        nodes = [workload.nodes[each] for each in indices]
        names = tuple(node.name for node in nodes)
        kernel = replace(kernel, operators=names, module=owners.module_of(index), origin=None)
        if kernel.flops is not None:
            return kernel
        if not nodes and origin and _only_moves(profile.operators[index]):
            return replace(kernel, flops=0, bytes_accessed=0 if kernel.op_type in VIEWS else origin.listed_bytes)
        if not nodes:
            return replace(
                kernel, note="None of the model's operators could be traced to it." if origin else UNDECLARED
            )
        note = next((node.note for node in nodes if node.note), None)
        return replace(
            kernel,
            flops=None if note else sum(node.flops or 0 for node in nodes),
            bytes_accessed=_bytes_crossing(indices, owners, workload, (origin and origin.element_bytes) or 4),
            note=note,
        )

    operators = tuple(estimated(index, kernel) for index, kernel in enumerate(profile.operators))
    lost = sum(node.flops or 0 for index, node in enumerate(workload.nodes) if index not in owners.of)
    lost -= round(sum(kernel.flops or 0 for kernel in profile.operators if kernel.origin))
    notes = []
    if lost > 0.01 * workload.flops and any(kernel.origin for kernel in profile.operators):
        notes.append(f"{lost / workload.flops:.0%} of the model's operations were traced to none of the runtime's.")
    return replace(profile, operators=operators, notes=(*profile.notes, *notes))


def without_work(profile: OperatorProfile, reason: str) -> OperatorProfile:
    operators = (replace(each, origin=None, note=reason if each.flops is None else None) for each in profile.operators)
    return replace(profile, operators=tuple(operators))
