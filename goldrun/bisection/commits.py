"""Gives the case as each commit has it, from a worktree of that commit."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from goldrun.bisection.git import Repository
from goldrun.bisection.versions import TRUTH, Sections
from goldrun.schemas.bisections import Candidate, Question
from goldrun.schemas.config.cases import Case, expand_cases, load_document
from goldrun.schemas.config.extending import files_of
from goldrun.store.sources import command_files, require_path
from goldrun.system.walking import files_below

_UNCOMMITTED = "The config is not committed as it is, so every commit is built with its `app` section."


def _with_paths(value: Any, change: Callable[[Path], Path]) -> Any:
    """Changes each absolute path in a section, those in flags such as `--list=/a/b` too."""
    if isinstance(value, dict):
        return {key: _with_paths(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_paths(item, change) for item in value]
    if not isinstance(value, str):
        return value
    flag, equals, text = value.rpartition("=") if value.startswith("-") else ("", "", value)
    if not text.startswith("/") or (changed := change(Path(text))) == Path(text):
        return value
    return f"{flag}{equals}{changed}"


def _read_by_commands(section: Any) -> Iterator[Path]:
    """Yields the files that a section's commands name, which those look for in the worktree."""
    if not isinstance(section, dict):
        return
    if "cwd" in section:
        words = [word for key in ("export", "convert", "run") for word in section.get(key, ())]
        yield from command_files(words, Path(section["cwd"]), list(map(Path, section["depends_on"])), ()).values()
    for inner in section.values():
        yield from _read_by_commands(inner)


class Commits:
    """Each commit has a folder of its own, so an export is made anew even if it does not list all that it reads."""

    def __init__(self, config: Path, settings: Sequence[str], case: Case, question: Question) -> None:
        self._config, self._settings, self._case = config, settings, case
        self._repository = Repository.around(config.parent)
        self._root = self._repository.root
        self.candidates: Sequence[Candidate] = self._repository.commits_between(question.good, question.bad or "HEAD")
        self._is_committed = all(self._repository.is_committed(path.resolve()) for path in files_of(config))
        self.notes = [] if self._is_committed else [_UNCOMMITTED]
        self._sections = {key: case.to_json()["config"][key] for key in ("app", *TRUTH)}
        named = (require_path(path, ("bisect", "carry")) for path in case.config.bisect.carry)
        inside = filter(None, map(self._relative, (*named, *_read_by_commands(self._sections))))
        self._carried = [file for path in inside for file in self._untracked(self._root / path)]

    def _relative(self, path: Path) -> Path | None:
        plain = Path(os.path.normpath(path))
        return plain.relative_to(self._root) if plain.is_relative_to(self._root) else None

    def _untracked(self, path: Path) -> list[Path]:
        tracked = self._repository.tracked(path)
        return [file for file in (files_below(path) if path.is_dir() else [path]) if file not in tracked]

    def _carry(self, tree: Path) -> None:
        """Copies files with their times, so that no build takes one for newer than the commit's sources."""
        for file in self._carried:
            if not os.path.lexists(copy := tree / file.relative_to(self._root)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy)

    def _in_tree(self, path: Path, tree: Path, *, is_truth: bool) -> Path:
        """What the commit lacks is read where the user has it, unless it is a part of the app that git tracks."""
        if (inside := self._relative(path)) is None:
            return path
        if os.path.lexists(tree / inside) or not os.path.lexists(path):
            return tree / inside
        if is_truth:
            return path
        if self._repository.tracked(self._root / inside):
            return tree / inside
        if (note := f"Git does not track {inside}, so every commit is built with your copy.") not in self.notes:
            self.notes.append(note)
        return path

    def _app_in(self, tree: Path) -> Any:
        """Returns the app of the commit's own config, with paths as if that commit were the user's checkout."""
        inside = self._relative(self._config)
        if not (self._is_committed and inside and (tree / inside).exists()):
            return self._sections["app"]
        swept = {key: value for key, value in self._case.params.items() if key.partition(".")[0] == "app"}
        own = [each for each in self._settings if each.partition("=")[0].partition(".")[0] == "app"]
        document = load_document(tree / inside, [*own, *(f"{key}={json.dumps(x)}" for key, x in swept.items())])
        document.data = {key: value for key, value in document.data.items() if key not in ("exclude", "waivers")}
        cases = expand_cases(document)
        case = next((each for each in cases if each.device == self._case.device), cases[0])

        def at_home(path: Path) -> Path:
            return self._root / path.relative_to(tree) if path.is_relative_to(tree) else path

        return _with_paths(case.to_json()["config"]["app"], at_home)

    @contextmanager
    def opened(self, candidate: Candidate, scratch: Path) -> Iterator[Sections]:
        with self._repository.worktree(candidate.id, tree := scratch / candidate.id[:12]):
            self._carry(tree)
            sections = self._sections | {"app": self._app_in(tree)}
            yield {
                key: _with_paths(section, partial(self._in_tree, tree=tree, is_truth=key in TRUTH))
                for key, section in sections.items()
            }
