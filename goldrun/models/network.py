"""What follows from a graph's wiring alone: who makes and reads each tensor, and how it is cut into pieces."""

from collections.abc import Container

from goldrun.schemas.graphs import Node, Piece
from goldrun.schemas.interfaces import Graph
from goldrun.schemas.records import Operator

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"}
#: Where one of these is fused, it is no step of its own on the device, but part of its producer's kernel.
FOLDED = {"BatchNormalization", "Relu", "Clip"}
#: These hand on their first input's values in the same order.
RESHAPES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Dropout"}
#: These hand on some or all of their first input's values.
MOVES = RESHAPES | {"Transpose", "Slice", "Split", "Gather", "Expand", "Tile", "DepthToSpace", "SpaceToDepth"}
#: Their results jump where an input passes another value, so that the least change can matter.
PICKS = {"ArgMax", "ArgMin", "Hardmax"}
THRESHOLDS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sign"}
ROUNDINGS = {"Round", "Floor", "Ceil", "Cast"}
SELECTIONS = {"TopK", "NonMaxSuppression"}
CHOICES = PICKS | THRESHOLDS | ROUNDINGS | SELECTIONS
#: These give many elements exactly one value.
CLIPS = {"Clip", "Relu", "Min", "Max", "HardSigmoid"}


class Network:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes, self.outputs = graph, graph.nodes, graph.outputs
        self.weights, self.shape_tensors = graph.weights, graph.shape_tensors
        self.producers = {name: node.index for node in self.nodes for name in node.outputs if name}
        #: No input affects these, such as a weight that is transposed.
        self.fixed = set(self.weights)
        self.readers: dict[str, list[int]] = {}
        for node in self.nodes:
            if self.fixed.issuperset(node.reads) and not node.is_random:
                self.fixed.update(node.outputs)
            for name in node.reads:
                self.readers.setdefault(name, []).append(node.index)

    def operator(self, index: int) -> Operator:
        node = self.nodes[index]
        return Operator(node.name, node.op_type, node.module, node.module_type, node.line)

    def source(self, tensor: str, through: Container[str] = MOVES) -> Node | None:
        """Returns the node that made a tensor's values, passing over some types. An input or a weight has none."""
        while tensor in self.producers:
            node = self.nodes[self.producers[tensor]]
            if node.op_type not in through:
                return node
            tensor = node.inputs[0]
        return None

    def piece(self, tensor: str, cut: Container[str]) -> Piece:
        nodes, inputs, pending = set[int](), dict[str, None](), [self.producers[tensor]]
        while pending:
            if (index := pending.pop()) in nodes:
                continue
            nodes.add(index)
            for name in self.nodes[index].reads:
                if name in self.producers and name not in cut:
                    pending.append(self.producers[name])
                elif name not in self.weights:
                    inputs[name] = None
        return Piece(tensor, tuple(sorted(nodes)), tuple(inputs))

    def working(self, piece: Piece) -> list[int]:
        """Returns the piece's nodes, without those that only prepare constants or work out shapes."""
        idle = self.fixed, self.shape_tensors
        found = [index for index in piece.nodes if not any(self.nodes[index].outputs[0] in names for names in idle)]
        return found or [piece.nodes[-1]]

    def downstream(self, tensors: set[str]) -> set[str]:
        reached = set(tensors)
        for node in self.nodes:
            if not reached.isdisjoint(node.reads):
                reached.update(node.outputs)
        return reached
