"""Works out what a first config should say of the user's photos, recordings or texts, and of the model's task."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from goldrun.data.labels.names import ClassFinder, read_class_names
from goldrun.data.labels.texts import CLASS_HEADING
from goldrun.data.media.folders import SUFFIXES, files_of, visible_files
from goldrun.data.media.sentences import TABLE_SUFFIXES
from goldrun.data.model_defaults import CLASS_FILES, PROCESSOR_FILES, TOKENIZER_FILES, first_home, homes_of, read_json
from goldrun.data.tables import read_table
from goldrun.schemas.answers import TaskKind
from goldrun.schemas.config.inputs import Medium
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.errors import InputError
from goldrun.schemas.records import ModelFacts
from goldrun.schemas.tensors import TensorSpec
from goldrun.store.sources import file_in

#: A Transformers class tells its task by its name. A kind loosens the limits on tensors, so none is guessed.
_KIND_OF_CLASS: dict[str, TaskKind] = {
    r".*For(Image|Sequence|Audio)Classification\w*": "classification",
    r".*ForObjectDetection": "detection",
    r".*ForSemanticSegmentation": "segmentation",
    r".*ForCTC": "transcription",
    r"(?!.*(Head|CLIP|Decoder|T5|Whisper)).*Model": "embedding",
}
_GENERATING_CLASS = r".*(ForCausalLM|LMHeadModel|ForConditionalGeneration|EncoderDecoderModel)"
#: These inputs are filled together with the one that takes the medium.
_COMPANIONS: dict[Medium, str] = {
    "images": r"pixel_mask",
    "audio": r"(?!.*decoder).*mask.*|sr|(sample_|sampling_)?rate",
    "text": r"(?!.*(decoder|pixel|head)).*(mask|type|segment|position).*",
}
_LABEL_FILES = ("labels.csv", "labels.tsv", "labels.txt", "transcripts.csv", "transcripts.txt", "metadata.csv")
_LABEL_PLACES: dict[TaskKind, tuple[str, ...]] = {
    "detection": ("annotations.json", "_annotations.coco.json", "labels.json", "labels"),
    "segmentation": ("masks",),
}


@dataclass(frozen=True)
class StarterData:
    path: Path
    medium: Medium
    #: This input takes the samples. The others in `filled` go with it, such as its mask.
    input: TensorSpec
    filled: tuple[str, ...]
    #: The model's preprocessor or tokenizer is published with it.
    has_settings: bool
    kind: TaskKind | None
    labels: Path | None
    #: The model writes text token by token, and `chats` if it has a template for its prompts.
    generates: bool = False
    chats: bool = False

    @property
    def is_prompts(self) -> bool:
        return self.generates and self.medium == "text"


def _medium(path: Path) -> Medium:
    """Text files in a folder of photos or recordings are their labels."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a folder of images or recordings, or a file of texts.")
    suffixes = [file.suffix.lower() for file in (visible_files(path) if path.is_dir() else [path])]
    counts = {medium: sum(suffix in known for suffix in suffixes) for medium, known in SUFFIXES.items()}
    if counts["images"] or counts["audio"]:
        return "images" if counts["images"] >= counts["audio"] else "audio"
    if counts["text"] or (path.is_file() and suffixes[0] in TABLE_SUFFIXES):
        return "text"
    raise InputError(f"{path} holds no images, recordings or texts. Arrays go under `inputs`, as {{file: {path}}}.")


def _can_take(spec: TensorSpec, medium: Medium) -> bool:
    if re.fullmatch(_COMPANIONS[medium], spec.name, re.IGNORECASE):
        return False
    if not spec.dtype or spec.shape is None:
        return True
    if medium == "text":
        return spec.dtype in ("int32", "int64") and len(spec.shape) in (1, 2)
    if medium == "audio":
        return (is_float(spec.dtype) or spec.dtype == "int16") and 1 <= len(spec.shape) <= 3
    return (is_float(spec.dtype) or spec.dtype == "uint8") and len(spec.shape) in (3, 4)


def _is_of_class(homes: Sequence[str], pattern: str) -> bool:
    files = filter(None, (file_in(home, CLASS_FILES, ()) for home in homes))
    return any(re.fullmatch(pattern, str(x)) for file in files for x in read_json(file).get("architectures") or ())


def _generates(homes: Sequence[str], facts: ModelFacts | None) -> bool:
    """An ONNX file can generate only if it was exported with its cache."""
    if facts:
        return any(spec.name.startswith("past_key_values") for spec in facts.inputs)
    return _is_of_class(homes, _GENERATING_CLASS)


def _has_chat_template(home: str) -> bool:
    settings = file_in(home, ["tokenizer_config.json"], ())
    return bool(file_in(home, ["chat_template.jinja"], ()) or (settings and read_json(settings).get("chat_template")))


def _kind(homes: Sequence[str], facts: ModelFacts | None) -> TaskKind | None:
    outputs = {spec.name: spec for spec in facts.outputs} if facts else {}
    if facts and "character" in facts.metadata:
        return "transcription"
    if "pred_boxes" in outputs or (facts and facts.metadata.get("task") == "detect"):
        return "detection"
    for pattern, kind in _KIND_OF_CLASS.items():
        if _is_of_class(homes, pattern):
            return kind
    if "logits" in outputs and len(outputs["logits"].shape or ()) == 2:
        return "classification"
    return "embedding" if "sentence_embedding" in outputs else None


def _has_class_folders(path: Path, medium: Medium, kind: TaskKind, homes: Sequence[str]) -> bool:
    names = list(files_of(medium, path))
    folders = {name.partition("/")[0] for name in names}
    if not all("/" in name for name in names) or len(folders) < 2:
        return False
    with suppress(InputError):
        finder = ClassFinder(read_class_names(first_home(homes, CLASS_FILES, ())))
        return len(set(map(finder.number_of, folders))) > 1
    return kind == "embedding" and len(folders) < len(names)


def _labels(path: Path, medium: Medium, kind: TaskKind, homes: Sequence[str]) -> Iterator[Path]:
    if path.is_file():
        if path.suffix.lower() in TABLE_SUFFIXES and read_table(path, CLASS_HEADING.fullmatch):
            yield path
        return
    if kind in ("classification", "embedding") and _has_class_folders(path, medium, kind, homes):
        yield path
    # YOLO's sets have `labels` beside `images`.
    for folder in (path, *([path.parent] if path.name == "images" else ())):
        yield from (folder / name for name in _LABEL_PLACES.get(kind, _LABEL_FILES) if (folder / name).exists())
    if medium != "text" and all(file.with_suffix(".txt").is_file() for file in files_of(medium, path).values()):
        yield path


def examine_data(
    path: Path, source: str, inputs: Sequence[TensorSpec], facts: ModelFacts | None, kind: TaskKind | None
) -> StarterData:
    """`kind` is the task that the user has named, if any. A source's `facts` are not known until it has run."""
    medium, homes = _medium(path), list(homes_of(source))
    if not (taker := next((spec for spec in inputs if _can_take(spec, medium)), None)):
        takes = ", ".join(f"{spec.name} ({spec.dtype} {list(spec.shape or ())})" for spec in inputs)
        raise InputError(f"{path} holds {medium}, but none of the model's inputs can take that: {takes}.")
    others = (spec.name for spec in inputs if re.fullmatch(_COMPANIONS[medium], spec.name, re.IGNORECASE))
    home = first_home(homes, TOKENIZER_FILES if medium == "text" else PROCESSOR_FILES[:2], ())
    is_timm = any((file := file_in(each, CLASS_FILES, ())) and "pretrained_cfg" in read_json(file) for each in homes)
    generates = kind in (None, "transcription") and _generates(homes, facts)
    if generates and medium == "text":
        everything, chats = tuple(spec.name for spec in inputs), bool(home and _has_chat_template(home))
        return StarterData(path, medium, taker, everything, bool(home), kind, None, generates, chats)
    kind = "transcription" if generates else kind or _kind(homes, facts)
    labels = next(_labels(path, medium, kind, homes), None) if kind else None
    # A decoder's inputs are filled as it generates.
    filled = (taker.name, *(spec.name for spec in inputs if spec != taker)) if generates else (taker.name, *others)
    return StarterData(path, medium, taker, filled, bool(home or is_timm), kind, labels, generates)
