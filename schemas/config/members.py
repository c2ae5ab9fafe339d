"""Loads the configs of a zoo, each by itself, so that a broken one spoils no other."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from goldrun.schemas.config.cases import Case, expand_cases, load_document
from goldrun.schemas.config.document import Document
from goldrun.schemas.config.folders import clashing_names
from goldrun.schemas.config.unattended import Notify
from goldrun.schemas.errors import ConfigError, GoldrunError, suggest

Loaded = tuple[Document, list[Case]]


def load_run(document: Document, devices: Sequence[str] = (), *, is_changed: bool) -> Loaded:
    """Expands a config for a run. One with a schedule that `--set` has changed makes an experiment."""
    history = document.data.get("history") or {}
    if is_changed and document.data.get("schedule") and isinstance(history, dict):
        document.data["history"] = {"experiment": True, **history}  # The nightly itself never changes its config.
    return document, expand_cases(document, devices)


def load_members(
    paths: Sequence[Path], devices: Sequence[str], settings: Sequence[str]
) -> dict[Path, Loaded | GoldrunError]:
    """Returns each config's cases, or its mistake. A config that has none of the `devices` is left out."""
    loaded: dict[Path, Loaded | GoldrunError] = {}
    names, known = dict[Path, str](), dict[str, None]()
    for path in paths:
        try:
            document, cases = load_run(load_document(path, settings), is_changed=bool(settings))
        except GoldrunError as error:
            loaded[path] = error
            continue
        names[path] = cases[0].config.name
        known |= dict.fromkeys(case.device for case in cases)
        if chosen := [case for case in cases if not devices or case.device in devices]:
            loaded[path] = document, chosen
    for name in devices:
        if names and name not in known:
            raise ConfigError(f"None of the configs has a device {name!r}. {suggest(name, known)}")
    return loaded | {path: error for path, error in clashing_names(names).items() if path in loaded}


def notify_in(config: str | Path) -> Notify | None:
    """Returns the `notify` section of a config that may be broken elsewhere."""
    with suppress(GoldrunError, ValueError, KeyError):
        return Notify.model_validate(load_document(config).data["notify"])
    return None
