"""Finds the settings that are published with a model: its preprocessor, tokenizer, classes and vocabulary."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from goldrun.schemas.config.document import Key
from goldrun.schemas.config.fields import HUB_ADDRESS, HUB_PREFIX, HUB_REPOSITORY
from goldrun.schemas.config.inputs import InputConfig
from goldrun.schemas.config.root import Config
from goldrun.schemas.config.task import TaskConfig
from goldrun.schemas.errors import InputError
from goldrun.store.sources import file_in

#: timm keeps its preprocessing in the model's own config.
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "config.json")
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt")
VOCABULARY_FILES = ("tokenizer.json", "vocab.json")
CLASS_FILES = ("config.json",)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON in UTF-8: {error}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no JSON object, so it is not the file that is needed here.")
    return content


def homes_of(source: object) -> Iterator[str]:
    """Yields the repository or the folders where the files that go with a model, or with another file, may lie."""
    if not isinstance(source, str):
        return
    if not source.startswith(HUB_PREFIX):
        folder = Path(source) if Path(source).is_dir() else Path(source).parent
        yield from (str(each) for each in (folder, *folder.parents[: folder.name == "onnx"]) if each.is_dir())
    elif HUB_REPOSITORY.fullmatch(source):
        yield source
    elif parts := HUB_ADDRESS.fullmatch(source):
        yield source.removesuffix(f"/{parts['path']}")


def first_home(homes: Iterable[str], names: Sequence[str], key: Key) -> str | None:
    return next((home for home in homes if file_in(home, names, key)), None)


def _input_with_defaults(name: str, given: InputConfig, homes: list[str]) -> InputConfig:
    key, files = ("tokenizer", TOKENIZER_FILES) if given.medium == "text" else ("preprocessor", PROCESSOR_FILES)
    if given.medium is None or getattr(given, key) or (given.preprocess and given.medium != "audio"):
        return given
    return given.model_copy(update={key: first_home(homes, files, ("inputs", name, key))})


def _task_with_defaults(task: TaskConfig, homes: list[str]) -> TaskConfig:
    if task.kind == "transcription" and task.vocabulary is None:
        return task.model_copy(update={"vocabulary": first_home(homes, VOCABULARY_FILES, ("task", "vocabulary"))})
    if task.kind in ("classification", "detection", "segmentation") and task.classes is None:
        for home in homes:
            if (path := file_in(home, CLASS_FILES, ("task", "classes"))) and "id2label" in read_json(path):
                return task.model_copy(update={"classes": home})
    return task


def with_model_defaults(config: Config) -> Config:
    """Returns the config with the place of each such setting written in, since a run's copy of a model has none."""
    choice = config.app.chosen_model()
    homes = [*homes_of(choice and choice.source), *homes_of(getattr(config.golden, "model", None))]
    inputs = {name: _input_with_defaults(name, given, homes) for name, given in config.inputs.items()}
    if (generate := config.generate) and generate.tokenizer is None:
        tokenizer = first_home(homes, TOKENIZER_FILES, ("generate", "tokenizer"))
        generate = generate.model_copy(update={"tokenizer": tokenizer})
    places = [generate and generate.tokenizer, *(each.preprocessor or each.tokenizer for each in inputs.values())]
    named = (home for place in places for home in homes_of(place))
    task = _task_with_defaults(config.task, list(dict.fromkeys((*named, *homes))))
    others = config.app.calibration_inputs(inputs).items()
    calibration = {name: _input_with_defaults(name, given, homes) for name, given in others}
    app = config.app.model_copy(update={"calibration": calibration}) if calibration else config.app
    return config.model_copy(update={"app": app, "inputs": inputs, "task": task, "generate": generate})
