"""What PyTorch computed for one sample, operator by operator. Reading it needs no PyTorch."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

_FILE = "recording.json"
#: An argument that is a tensor is written as {TENSOR: name}.
TENSOR = "tensor"


def tensors_in(argument: Any) -> Iterator[str]:
    if isinstance(argument, list):
        for each in argument:
            yield from tensors_in(each)
    elif isinstance(argument, dict) and TENSOR in argument:
        yield argument[TENSOR]


def renamed(argument: Any, names: Mapping[str, str]) -> Any:
    if isinstance(argument, list):
        return [renamed(each, names) for each in argument]
    if isinstance(argument, dict) and TENSOR in argument:
        return {TENSOR: names.get(argument[TENSOR], argument[TENSOR])}
    return argument


@dataclass(frozen=True)
class Call:
    """One call of an operator."""

    name: str
    #: This is PyTorch's name for it, such as `aten.linear.default`, or one of goldrun's own from `calls`.
    operator: str
    #: They go by the operator's own names for them.
    arguments: dict[str, Any]
    results: list[str]
    module: str
    module_type: str
    line: str | None
    is_random: bool = False

    @property
    def function(self) -> str:
        """Names the operator without its namespace, its overload and the mark of working in place."""
        return self.operator.split(".")[1].strip("_")

    @property
    def reads(self) -> list[str]:
        return list(tensors_in(list(self.arguments.values())))


@dataclass(frozen=True)
class Recording:
    calls: list[Call]
    inputs: list[str]
    outputs: list[str]
    #: Each tensor has its element type and shape here.
    types: dict[str, tuple[str, list[int]]]
    #: The model's parameters and buffers have their file's name here. It lies among the weights.
    weights: dict[str, str]
    #: Any other tensor that no operator made has its file's name here. It lies beside the recording.
    constants: dict[str, str]
    #: The source returns these too, but the model that it is held against does not.
    unmatched_outputs: list[str]
    #: This has the class of each module that ran, by its path.
    module_types: dict[str, str]

    @property
    def computed(self) -> list[str]:
        """Lists the outputs, and the tensors that depend on an input or on chance, in the order of execution."""
        varying = set(self.inputs)
        for call in self.calls:
            if call.is_random or not varying.isdisjoint(call.reads):
                varying.update(call.results)
        used = {*self.outputs, *(name for call in self.calls for name in call.reads)}
        return [x for call in self.calls for x in call.results if x in used and (x in varying or x in self.outputs)]

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> "Recording":
        fields = json.loads((folder / _FILE).read_bytes())
        return cls(**fields | {"calls": [Call(**each) for each in fields["calls"]]})
