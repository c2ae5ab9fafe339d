"""Writes a first config for a model."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from goldrun.schemas.config.fields import HUB_ADDRESS, HUB_PREFIX, HUB_REPOSITORY, function_in
from goldrun.schemas.dtypes import Precision, is_float
from goldrun.schemas.errors import InputError, suggest
from goldrun.schemas.interfaces import Model, SourceModel
from goldrun.schemas.sizes import terms_of
from goldrun.schemas.tensors import TensorSpec

SCHEMA_FILE = "goldrun.schema.json"
SCHEMA_SIGNATURE = rb'(?s)\{\s*"\$defs".*"OnnxAppConfig"'

_BATCH = re.compile(r"(?i)n|b|bs|.*batch.*")
#: A float input with no more values than this is taken for a setting, such as a speed or a scale.
_MOST_SETTING_VALUES = 4
_RANDOM_MODEL_NOTE = (
    "# The model draws random numbers. Its outputs can be checked only if an input scales that noise to 0."
)


def _scalar(text: str) -> str:
    """Writes a text as a YAML scalar, in quotes if YAML would read it as something else."""
    is_plain = re.fullmatch(r"(hf://|[A-Za-z_./])[\w./-]*", text, re.ASCII)
    is_word = re.fullmatch(r"(?i)yes|no|on|off|true|false|null|\.\w*", text)
    return text if is_plain and not is_word else json.dumps(text, ensure_ascii=not text.isprintable())


def _comment(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _shape(spec: TensorSpec) -> str:
    return f"[{', '.join(_scalar(dim) if isinstance(dim, str) else str(dim) for dim in spec.shape or ())}]"


def _with_named_dims(spec: TensorSpec) -> TensorSpec:
    """Gives a name to each open dimension that has none."""
    stem = re.sub(r"\W+", "_", spec.name).strip("_")
    shape = tuple(f"{stem}_axis{axis}" if dim is None else dim for axis, dim in enumerate(spec.shape or ()))
    return replace(spec, shape=shape)


def located(model: str) -> tuple[str, str]:
    """Returns the kind of a model that the user has named, and its source."""
    if model.startswith(HUB_PREFIX):
        if HUB_REPOSITORY.fullmatch(model.rstrip("/")):
            return "torch", model.rstrip("/")
        if not HUB_ADDRESS.fullmatch(model):
            raise InputError(f"{model} names no model. Write hf://owner/repo, or hf://owner/repo/path for a file.")
        return "torch" if model.endswith(".pt2") else "onnx", model
    path = Path(model).expanduser().absolute()
    if path.is_file():
        return "torch" if path.suffix.lower() in (".pt2", ".py") else "onnx", str(path)
    if function_in(str(path)) or (path / "config.json").is_file():
        return "torch", str(path)
    raise InputError(f"{model} is not a file. Name an .onnx or .pt2 file, a module:function, or an hf:// address.")


@dataclass(frozen=True)
class Starter:
    #: This is the model's path or address, as the user wrote it.
    source: str
    kind: str
    inputs: Sequence[TensorSpec]
    precision: Precision = "fp32"
    is_random: bool = False
    trust_remote_code: bool = False

    @classmethod
    def of(cls, source: str, kind: str, model: Model, *, trust_remote_code: bool) -> "Starter":
        if isinstance(model, SourceModel):
            return cls(source, kind, model.inputs_for(()), trust_remote_code=trust_remote_code)
        facts = model.describe()
        return cls(source, kind, facts.inputs, facts.precision, bool(facts.random_operators))

    @property
    def name(self) -> str:
        """A file that is only called `model` is named after its repository or folder."""
        if self.source.startswith(HUB_PREFIX):
            home, path = self.source.split("/")[3].partition("@")[0], Path(self.source)
            stem = "model" if HUB_REPOSITORY.fullmatch(self.source.rstrip("/")) else path.stem
        else:
            path = Path(os.path.abspath(Path(self.source).expanduser()))  # noqa: PTH100  A link keeps its own name.
            home = next((each.name for each in path.parents if each.name.lower() != "onnx"), "")
            function = function_in(str(path))
            stem = function[1].rpartition(".")[2] if function else path.name if path.is_dir() else path.stem
        return home if stem.lower() == "model" and home else stem

    @property
    def file_name(self) -> str:
        """A config that lies beside its model's file shares that file's name, since the folder tells the rest."""
        path = Path(self.source).expanduser().absolute()
        return f"{path.stem if path.is_file() and path.parent == Path.cwd() else self.name}.yaml"

    @property
    def open_sizes(self) -> dict[str, tuple[TensorSpec, int]]:
        """Maps the name of each open size to the first input and axis that has it."""
        found: dict[str, tuple[TensorSpec, int]] = {}
        for spec in map(_with_named_dims, self.inputs):
            for axis, dim in enumerate(spec.shape or ()):
                for term in terms_of(dim) if isinstance(dim, str) else ():
                    found.setdefault(term, (spec, axis))
        return found

    def settled(self, given: Mapping[str, int]) -> dict[str, int | None]:
        """Returns a value for each open size: the given or the usual one, or else 1 for a batch, or None."""
        for name in given.keys() - self.open_sizes.keys():
            raise InputError(f"The model has no open dimension {name!r}. {suggest(name, self.open_sizes)}")

        def is_batch(name: str, spec: TensorSpec, axis: int) -> bool:
            is_unnamed = re.fullmatch(r".*_axis0|unk__\d+|None|s\d+", name) and len(spec.shape or ()) > 1
            return bool(_BATCH.fullmatch(name) or (is_unnamed and axis == 0))

        def default(name: str, spec: TensorSpec, axis: int) -> int | None:
            return spec.usual_shape[axis] if spec.usual_shape else 1 if is_batch(name, spec, axis) else None

        return {name: given.get(name, default(name, *where)) for name, where in self.open_sizes.items()}

    def place_of(self, size: str) -> str:
        spec, _ = self.open_sizes[size]
        return _comment(f"in {spec.name} {_shape(spec)}")

    def _constant(self, spec: TensorSpec) -> tuple[str, str] | None:
        """Returns a constant value and the reason for it, if random numbers would make nonsense of the input."""
        shape = spec.shape or ()
        fixed = [dim for dim in shape if isinstance(dim, int)]
        if is_float(spec.dtype) and len(fixed) == len(shape) <= 1 and prod(fixed) <= _MOST_SETTING_VALUES:
            return "1", "a setting: give the model's usual values"
        lengths = [name for name, (_, axis) in self.open_sizes.items() if axis]
        if re.search(r"(?i)len(gth)?s?$", spec.name) and "int" in spec.dtype and len(shape) <= 1 and lengths:
            return _scalar(lengths[0]), "a length, so it follows that size"
        return None

    def _input_line(self, declared: TensorSpec) -> str:
        spec, constant = _with_named_dims(declared), self._constant(declared)
        if not declared.dtype:
            return (
                f"  {_scalar(spec.name)}: {{}}  # Write its type and shape, as in `float32 [1, 3, 224, 224]`, or a file"
            )
        if declared.shape is None:
            return (
                f"  {_scalar(spec.name)}: {{}}  # {spec.dtype}; the model declares no shape, so give it one, or a file"
            )
        keys = [f"shape: {_shape(spec)}"] if spec.shape != declared.shape else []
        about = _comment(f"{spec.dtype} {_shape(spec)}")
        if constant:
            keys.append(f"value: {constant[0]}")
            about += f", {constant[1]}"
        return f"  {_scalar(spec.name)}: {{{', '.join(keys)}}}  # {about}"

    def text(self, sizes: Mapping[str, int | None]) -> str:
        path = Path(self.source).expanduser()
        is_near = not path.is_absolute() or path.is_relative_to(Path.cwd())
        source = self.source if self.source.startswith(HUB_PREFIX) or not is_near else os.path.relpath(path)
        dims = (
            f"  {_scalar(name)}: {'' if size is None else size}  # {self.place_of(name)}"
            for name, size in sizes.items()
        )
        others = {"fp32": "fp32, fp16, int8", "fp16": "fp16, fp32"}.get(self.precision)
        lines = [
            f"# yaml-language-server: $schema={SCHEMA_FILE}",
            f"name: {_scalar(self.name)}",
            *("app:", f"  kind: {self.kind}", f"  model: {_scalar(source)}"),
            *(["  trust_remote_code: true"] if self.trust_remote_code else []),
            *(["# A size for each of the model's open dimensions.", "dims:", *dims] if sizes else []),
            "# An input is seeded until you give it real data, as in {file: samples.npy}.",
            *([_RANDOM_MODEL_NOTE] if self.is_random else []),
            *("inputs:", *map(self._input_line, self.inputs)),
            "",
            "# For more cases and gates, remove a # below.",
            *(["# sweep:", f"#   app.precision: [{others}]"] if others else []),
            *("# devices:", "#   host: {kind: local}", "#   board: {kind: ssh, host: my-board}"),
            "# gates: {latency_p50_ms: 50}",
        ]
        return "".join(f"{line}\n" for line in lines)
