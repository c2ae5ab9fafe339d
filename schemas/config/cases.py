"""Expands a config into its cases: devices x sweep."""

import copy
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from goldrun.schemas.config.document import Document, Key, parse_yaml, read_document
from goldrun.schemas.config.extending import with_bases
from goldrun.schemas.config.keys import set_key, split_key
from goldrun.schemas.config.messages import describe_mistakes
from goldrun.schemas.config.root import WHOLE_RUN_KEYS, Config
from goldrun.schemas.config.selectors import check_selector, selects
from goldrun.schemas.errors import ConfigError, suggest

MAX_CASES = 10_000


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(_brief(item) for key, item in value.items() if key != "kind" or len(value) == 1)
    if isinstance(value, list):
        return ("x" if all(type(item) is int for item in value) else " ").join(map(_brief, value))
    return PurePosixPath(value).name or value if isinstance(value, str) else json.dumps(value)


@dataclass(frozen=True)
class Case:
    """One device with one value for each swept key."""

    device: str
    params: dict[str, Any]
    config: Config

    @property
    def label(self) -> str:
        """Returns a name for people to read, such as: `host precision=fp16`."""
        return f"{self.device} {self.describe(self.params)}" if self.params else self.device

    @staticmethod
    def describe(params: Mapping[str, Any]) -> str:
        return " ".join(f"{key.rpartition('.')[2]}={_brief(value)}" for key, value in params.items())

    @property
    def id(self) -> str:
        """Returns an id that is the same in every run, unique in one, and safe as a file name."""
        words = "-".join((self.device, *map(_brief, self.params.values())))
        digest = hashlib.sha256(json.dumps([self.device, self.params], sort_keys=True).encode()).hexdigest()
        return f"{re.sub('[^a-z0-9]+', '-', words.lower())[:48].strip('-') or 'case'}-{digest[:8]}"

    def to_json(self) -> dict[str, Any]:
        config = self.config.model_dump(mode="json")
        # An unset limit keeps its default, while a null one is switched off.
        config["gates"] = self.config.gates.model_dump(mode="json", exclude_unset=True)
        return {"device": self.device, "params": self.params, "config": config}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Case":
        return cls(data["device"], data["params"], Config.model_validate(data["config"]))


@contextmanager
def pointing_into(document: Document, case: Case | None = None) -> Iterator[None]:
    """Gives a ConfigError that carries a key its file and line."""
    try:
        yield
    except ConfigError as error:
        if not error.key:
            raise
        suffix = f" (case {case.label})" if case and case.params else ""
        raise ConfigError(document.point_at(error.key, f"{error}{suffix}")) from error


def _overrides(settings: Sequence[str] | Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(settings, Mapping):
        yield from json.loads(json.dumps(dict(settings), default=str)).items()
        return
    for setting in settings:
        text, equals, value = setting.partition("=")
        if not equals:
            raise ConfigError(f"--set {setting}: write KEY=VALUE, such as app.precision=fp16.")
        yield text, parse_yaml(value, f"--set {text}")[0]


def load_document(config: str | Path | Mapping[str, Any], settings: Sequence[str] | Mapping[str, Any] = ()) -> Document:
    """Reads a config and its bases, and applies `--set`. That takes a key out of the sweep, and of each device's."""
    if isinstance(config, Mapping):
        document = Document("config", Path.cwd(), json.loads(json.dumps(dict(config), default=str)))
    else:
        document = read_document(Path(config).expanduser())
    document = with_bases(document)
    data = document.data
    with pointing_into(document):
        for text, value in _overrides(settings):
            head, _, rest = text.partition(".")
            key: Key = (head, rest) if head == "sweep" and rest else split_key(text, data)
            document.places = {known: at for known, at in document.places.items() if known[: len(key)] != key}
            document.places[key] = f"{document.name} (--set)"
            set_key(data, key, value)
            if isinstance(data.get("sweep"), dict):
                data["sweep"] = {k: v for k, v in data["sweep"].items() if split_key(k, data) != key}
            for device in data["devices"].values() if isinstance(data.get("devices"), dict) else ():
                if isinstance(device, dict) and isinstance(device.get("set"), dict):
                    device["set"] = {k: v for k, v in device["set"].items() if split_key(k, data) != key}
    return document


def _sweep_of(document: Document) -> dict[str, list[Any]]:
    sweep = document.data.get("sweep") or {}
    if not isinstance(sweep, dict):
        raise ConfigError("expected keys with lists, such as app.precision: [fp32, fp16].", key=("sweep",))
    for text, values in sweep.items():
        if not isinstance(values, list) or not values:
            raise ConfigError(
                "expected a list of values under a dotted key, such as app.precision: [fp32, fp16].",
                key=("sweep", text),
            )
        if (section := split_key(text, document.data)[0]) in WHOLE_RUN_KEYS:
            raise ConfigError(f"the {section} cannot be swept.", key=("sweep", text))
        if len({json.dumps(value, sort_keys=True) for value in values}) < len(values):
            raise ConfigError("lists a value twice. Keep one.", key=("sweep", text))
    return sweep


def _configure(document: Document, params: Mapping[str, Any], device: str = "") -> tuple[Config, dict[str, Any]]:
    """Returns the config and the data that it was made from. `params` may hold the `device`'s own settings too."""
    data = copy.deepcopy({key: value for key, value in document.data.items() if key != "sweep"})
    places = dict(document.places)
    for text, value in params.items():
        key = split_key(text, data)
        set_key(data, key, value)
        places = {known: at for known, at in places.items() if known[: len(key)] != key}
        places[key] = document.places.get(("sweep", text)) or document.places.get(
            ("devices", device, "set", text), document.name
        )
    try:
        return Config.model_validate(data, context={"folder": document.folder}), data
    except ValidationError as error:
        raise ConfigError(describe_mistakes(error, replace(document, data=data, places=places))) from error


def _concerns(text: str, device: str) -> bool:
    """Tells whether a swept key matters to this device, which one under another device does not."""
    key = split_key(text, {"devices": {device: {}}})
    return key[0] != "devices" or len(key) == 1 or key[1] == device


def _on_device(document: Document, params: dict[str, Any], name: str, made: tuple[Config, Any]) -> Case | None:
    """Returns the case for one device, or None if it is excluded."""
    config, data = made
    if settings := config.devices[name].set:
        for text in settings:
            if (key := split_key(text, data))[0] in (*WHOLE_RUN_KEYS, "devices", "name"):
                raise ConfigError("cannot be set for one device.", key=("devices", name, "set", text))
            if any(split_key(swept, data)[: len(key)] == key for swept in params):
                raise ConfigError(
                    "is swept. To drop some values here, use exclude.", key=("devices", name, "set", text)
                )
        config, data = _configure(document, params | settings, name)
    if any(selects(selector, name, data) for selector in config.exclude):
        return None
    waivers = [waiver for waiver in config.waivers if selects(waiver.case, name, data)]
    own = config.model_copy(update={"devices": {name: config.devices[name]}, "waivers": waivers, "exclude": []})
    concerning = {text: value for text, value in params.items() if _concerns(text, name)}
    return Case(name, json.loads(json.dumps(concerning)), own)  # Inherited texts become plain ones.


def expand_cases(document: Document, devices: Sequence[str] = ()) -> list[Case]:
    """Returns every case of the config, validated, on the named devices or on all."""
    cases: dict[str, Case] = {}
    names: dict[str, None] = {}
    with pointing_into(document):
        sweep = _sweep_of(document)
        listed = document.data.get("devices")
        count = math.prod(map(len, sweep.values())) * (len(listed) if isinstance(listed, dict) else 1)
        if count > MAX_CASES:
            raise ConfigError(f"makes {count} cases; the limit is {MAX_CASES}. Split it.", key=("sweep",))
        for values in itertools.product(*sweep.values()):
            params = dict(zip(sweep, values, strict=True))
            config, _ = made = _configure(document, params)
            names |= dict.fromkeys(config.devices)
            for case in filter(None, (_on_device(document, params, name, made) for name in config.devices)):
                cases.setdefault(case.id, case)
        for index, selector in enumerate(config.exclude):
            check_selector(selector, ("exclude", index), names, sweep, document.data)
        for index, waiver in enumerate(config.waivers):
            check_selector(waiver.case, ("waivers", index, "case"), names, sweep, document.data)
    for name in devices:
        if name not in names:
            raise ConfigError(f"{document.name}: has no device {name!r}. {suggest(name, names)}")
    chosen = [
        case for name in names if not devices or name in devices for case in cases.values() if case.device == name
    ]
    if not chosen:
        raise ConfigError(document.point_at(("exclude",), "leaves no case to run."))
    return chosen
