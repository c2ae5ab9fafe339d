"""Writes a first config for a model."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from goldrun.cli.starter_data import StarterData, examine_data
from goldrun.schemas.answers import TaskKind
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
_SEEDED_NOTE = "# An input is seeded until you give it real data, as in {file: samples.npy} or {images: photos/}."
_WEIGHTS_RECIPE = "  recipe: weights  # At int8, quantised activations would garble the text."
_RANDOM_MODEL_NOTE = (
    "# The model draws random numbers. Its outputs can be checked only if an input scales that noise to 0."
)


#: Without published settings, these keys are written as a guess for the user to correct.
_GUESSED_KEYS = {
    "images": ("fit: stretch  # or crop, letterbox", "channels: rgb", "mean: 0  # of pixels from 0 to 1", "std: 1"),
    "audio": ("rate: 16000",),
    "text": ("tokenizer:  # hf://owner/repo, or a tokenizer.json",),
}


def _scalar(text: str) -> str:
    """Writes a text as a YAML scalar, in quotes if YAML would read it as something else."""
    is_plain = re.fullmatch(r"(hf://|[A-Za-z_./])[\w./-]*", text, re.ASCII)
    is_word = re.fullmatch(r"(?i)yes|no|on|off|true|false|null|\.\w*", text)
    return text if is_plain and not is_word else json.dumps(text, ensure_ascii=not text.isprintable())


def _near(source: str) -> str:
    """Writes a path below the current folder as a relative one."""
    path = Path(source).expanduser()
    is_near = not path.is_absolute() or path.is_relative_to(Path.cwd())
    return _scalar(source if source.startswith(HUB_PREFIX) or not is_near else os.path.relpath(path))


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
    data: StarterData | None = None
    task: TaskKind | None = None

    @classmethod
    def of(
        cls, source: str, kind: str, model: Model, data: Path | None, task: TaskKind | None, *, trust_remote_code: bool
    ) -> "Starter":
        if isinstance(model, SourceModel):
            facts, starter = None, cls(source, kind, model.inputs_for(()), trust_remote_code=trust_remote_code)
        else:
            facts = model.describe()
            starter = cls(source, kind, facts.inputs, facts.precision, bool(facts.random_operators))
        found = examine_data(data, located(source)[1], starter.inputs, facts, task) if data else None
        return replace(starter, data=found, task=found.kind if found else task)

    @property
    def seeded(self) -> list[TensorSpec]:
        """These are the inputs that the user's data does not fill."""
        return [spec for spec in self.inputs if not (self.data and spec.name in self.data.filled)]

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
        return self._open_sizes_of(self.inputs)

    @staticmethod
    def _open_sizes_of(inputs: Sequence[TensorSpec]) -> dict[str, tuple[TensorSpec, int]]:
        found: dict[str, tuple[TensorSpec, int]] = {}
        for spec in map(_with_named_dims, inputs):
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

        # The data brings its own sizes.
        from_data = self._open_sizes_of([spec for spec in self.inputs if spec not in self.seeded]).keys() - given.keys()
        wanted = {name: where for name, where in self.open_sizes.items() if name not in from_data}
        return {name: given.get(name, default(name, *where)) for name, where in wanted.items()}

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

    def _data_lines(self, data: StarterData, sizes: Mapping[str, int | None]) -> list[str]:
        spec, others = data.input, "" if data.generates else ", ".join(data.filled[1:])
        keys = [f"{data.medium}: {_near(str(data.path))}"]
        if (named := _with_named_dims(spec)).shape != (spec.shape or ()) and sizes.keys() & set(named.shape or ()):
            keys.append(f"shape: {_shape(named)}")
        if not data.has_settings:
            keys += ["# Nothing published with the model says how it was trained. Correct these:"]
            keys += _GUESSED_KEYS[data.medium]
        if not data.has_settings and data.medium == "images":
            sides = (named.shape or ("",))[-3:]
            open_sides = sum(isinstance(side, str) and side not in sizes for side in sides)
            keys = [key for key in keys if key != "channels: rgb" or 1 not in sides]
            if open_sides == 1:
                keys = ["fit: line  # The width follows the image." if x.startswith("fit:") else x for x in keys]
            keys += ["size: [224, 224]"] if open_sides > 1 else []
        about = [f"{spec.dtype} {_shape(spec)}"] if spec.shape else []
        about += ["made with the model's own published settings"] if data.has_settings else []
        about += [f"it also fills {others}"] if others else []
        comment = f"  # {_comment('; '.join(about))}" if about else ""
        return [f"  {_scalar(spec.name)}:{comment}", *(f"    {key}" for key in keys)]

    def _generating_lines(self, data: StarterData) -> list[str]:
        return [
            "generate:",
            *([f"  prompts: {_near(str(data.path))}"] if data.is_prompts else []),
            *([f"  {_GUESSED_KEYS['text'][0]}"] if data.is_prompts and not data.has_settings else []),
            *(["  chat: true  # Each prompt goes into the model's chat template."] if data.chats else []),
            f"  tokens: {32 if data.is_prompts else 128}  # at most, for each sample",
        ]

    def _sample_lines(self, sizes: Mapping[str, int | None]) -> list[str]:
        if (data := self.data) and data.is_prompts:
            return self._generating_lines(data)
        return [
            "inputs:",
            *(self._data_lines(data, sizes) if data else ()),
            *map(self._input_line, self.seeded),
            *(self._generating_lines(data) if data and data.generates else ()),
            *(self._task_lines() if data or self.task else ()),
        ]

    def _task_lines(self) -> list[str]:
        if not self.task:
            kinds = "classification, detection, segmentation, transcription or embedding"
            return [f"# To compare answers, say what the outputs mean: {kinds}.", "# task: {kind: classification}"]
        labels = self.data.labels if self.data else None
        is_image_embedding = self.task == "embedding" and self.data and self.data.medium == "images"
        is_speech = self.task == "transcription" and self.data and self.data.medium == "audio"
        return [
            *("task:", f"  kind: {self.task}"),
            *(["  normalise: true  # of letter case and punctuation, against the labels"] if is_speech else []),
            *(["  pooling: first  # or mean"] if is_image_embedding else []),
            f"  labels: {_near(str(labels))}" if labels else "  # labels: the right answers, if you have them",
        ]

    def text(self, sizes: Mapping[str, int | None]) -> str:
        dims = (
            f"  {_scalar(name)}: {'' if size is None else size}  # {self.place_of(name)}"
            for name, size in sizes.items()
        )
        others = {"fp32": "fp32, fp16, int8", "fp16": "fp16, fp32"}.get(self.precision)
        lines = [
            f"# yaml-language-server: $schema={SCHEMA_FILE}",
            f"name: {_scalar(self.name)}",
            *("app:", f"  kind: {self.kind}", f"  model: {_near(self.source)}"),
            *(["  trust_remote_code: true"] if self.trust_remote_code else []),
            *([_WEIGHTS_RECIPE] if self.data and self.data.generates and self.precision == "fp32" else []),
            *(["# A size for each of the model's open dimensions.", "dims:", *dims] if sizes else []),
            *([_SEEDED_NOTE] if self.seeded else []),
            *([_RANDOM_MODEL_NOTE] if self.is_random else []),
            *self._sample_lines(sizes),
            "",
            "# For more cases and gates, remove a # below.",
            *(["# sweep:", f"#   app.precision: [{others}]"] if others else []),
            *("# devices:", "#   host: {kind: local}", "#   board: {kind: ssh, host: my-board}"),
            "# gates: {latency_p50_ms: 50}",
        ]
        return "".join(f"{line}\n" for line in lines)
