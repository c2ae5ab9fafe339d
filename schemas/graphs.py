"""The records that describe a model's graph, whatever wrote the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class ReplayError(Exception):
    """The graph cannot run a node on the values that it was given."""


class UnknownWork(Exception):
    """Its message says why a model's shapes or operations cannot be told."""


@dataclass(frozen=True)
class Node:
    """One operator. Types and attributes go by ONNX's names, in any kind of model."""

    #: This is its place in the order of execution.
    index: int
    #: The turns of an unrolled loop share their operators' names.
    name: str
    op_type: str
    #: These two go by slot, with an empty name for a slot that is left out.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: This lists each tensor that it needs once, including those that a loop's body takes from outside.
    reads: tuple[str, ...]
    #: Only whole numbers, lists of them and text are kept.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    #: This is the path of the innermost PyTorch module that it came from. The model's own is empty.
    module: str | None = None
    #: It is False if goldrun made the name up.
    is_named: bool = True
    #: It is False for an operator that one runtime has added to the standard.
    is_standard: bool = True
    is_random: bool = False
    #: This is the module's class.
    module_type: str | None = None
    #: This is the file and line that called it, as in `net.py:12`.
    line: str | None = None


@dataclass(frozen=True)
class Piece:
    """The nodes that make one tensor from the nearest tensors that the device showed."""

    tensor: str
    #: Their indices are in the order of execution.
    nodes: tuple[int, ...]
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Size:
    shape: tuple[int, ...]
    #: It is None for real numbers, which take as much as the build's precision says.
    element_bytes: int | None


@dataclass(frozen=True)
class Dispute:
    """Two implementations disagree on an operator, and nothing says which is right."""

    #: These operators are all alike, and the first of them was checked.
    operators: tuple[str, ...]
    op_type: str
    #: The goldens come from the first of these.
    implementations: tuple[str, str]
    #: This is the relative Euclidean distance between their results.
    distance: float


@dataclass(frozen=True)
class Review:
    """What a second implementation says of the one that computes the goldens."""

    #: There is a sentence for each kind of operator whose goldens come from the second.
    replacements: tuple[str, ...] = ()
    disputes: tuple[Dispute, ...] = ()
    #: The second gave no opinion on these types of operator.
    unconfirmed: tuple[str, ...] = ()
    #: The first cannot be left to run the whole model.
    needs_single_nodes: bool = False


@dataclass(frozen=True)
class Variant:
    """A piece with one node's attributes or optional inputs changed, and what it then gives."""

    node: int
    #: This says what was changed, as in "it ignores `antialias`".
    change: str
    result: Any
    #: This other change gives the same result on these inputs.
    alternative: str | None = None
