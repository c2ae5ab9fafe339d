"""Fixes every file of a run by its hash, so that all stages of all cases see one version of it."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from goldrun.checks.preflight import check_case
from goldrun.checks.user_metrics import read_metric_code
from goldrun.data.prepare import prepare_inputs
from goldrun.models.copies import fixed_copy
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.root import CommandGolden, DirectoryGolden
from goldrun.schemas.errors import ChangedFileError
from goldrun.schemas.interfaces import Model
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import Entry
from goldrun.store.layout import Store
from goldrun.store.sources import command_files
from goldrun.system.hashing import digest_of, path_digest

#: A file that is replaced while it is copied is taken again, up to so many times.
_TRIES = 3


def _read_in_place(context: CaseContext) -> list[Path]:
    """Lists the files that other programs read, or that are too large to copy."""
    golden, paths = context.config.golden, list[Path]()
    if isinstance(golden, DirectoryGolden):
        paths.append(golden.path)
    if isinstance(golden, CommandGolden):
        paths += command_files(golden.run, golden.cwd, golden.depends_on, ("golden",)).values()
    if context.model is None and (own := context.app.describe()):
        paths.append(own.path)
    return paths


class FileFixer:
    """Plans the cases of one run. A model that several of them name is copied once."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._models: dict[str, tuple[Entry, str]] = {}
        self._digests: dict[Path, str] = {}

    def _copy(self, source: object, model: Model, entries: list[Entry]) -> str:
        if repr(source) not in self._models:
            entry, path = fixed_copy(model.describe(), model.file_name, self._store.cache)
            self._models[repr(source)] = entry, str(path)
        entries.append(self._models[repr(source)][0])
        return self._models[repr(source)][1]

    def _with_copied_models(self, case: Case, entries: list[Entry]) -> Case:
        context, config = CaseContext(case, self._store), case.config
        changes: dict[str, object] = {}
        if context.baseline and context.baseline.model:
            path = self._copy(config.validation.baseline, context.baseline.model, entries)
            changes["validation"] = config.validation.model_copy(update={"baseline": path})
        if context.reference and context.reference is not context.model:
            path = self._copy(context.reference_source, context.reference, entries)
            changes["golden"] = config.golden.model_copy(update={"model": path})
        if context.model and (choice := config.app.chosen_model()):
            path = self._copy(choice.source, context.model, entries)
            changes["app"] = config.app.model_copy(update={"model": path})
        return replace(case, config=config.model_copy(update=changes))

    def _plan(self, case: Case) -> CasePlan:
        entries, cache, code = list[Entry](), self._store.cache, read_metric_code(case.config.task)
        context = CaseContext(self._with_copied_models(case, entries), self._store)
        check_case(context, code)
        inputs = labels = None
        if any(each.files for each in context.input_plan.inputs):
            inputs = prepare_inputs(context.input_plan, case.config.seed, cache)
        if (classes := context.labels) is not None:
            key = hashlib.sha256(classes.tobytes()).hexdigest(), classes.shape
            entries.append(cache.get("labels", key, lambda folder: np.save(folder / "labels.npy", classes)))
            labels = entries[-1].folder / "labels.npy"
        watched = {path: self._digests.get(path) or path_digest(path) for path in _read_in_place(context)}
        self._digests |= watched
        digest = digest_of([each.digest for each in entries], inputs and inputs.digest, code, list(watched.values()))
        copies = {entry.folder: entry.cached for entry in entries}
        return CasePlan(context.case, self._store.root, self._run_id, inputs, labels, code, watched, copies, digest)

    def plan(self, case: Case) -> CasePlan:
        """Fetches, copies and checks what the case names. A mistake raises ConfigError, with its key."""
        for _ in range(_TRIES - 1):
            with suppress(ChangedFileError):
                return self._plan(case)
        return self._plan(case)


def altered_files(plan: CasePlan, entries: list[Path]) -> list[str]:
    """Gives a sentence for each file or cache entry that is no longer what the case started from."""
    cache = Store(plan.store).cache
    used = dict.fromkeys((*entries, *plan.copies))
    found = [
        f"{each} was altered or deleted while the case ran. Run again, which remakes it."
        for each in used
        if cache.is_damaged(each)
    ]
    changed = (path for path, digest in plan.watched.items() if not path.exists() or path_digest(path) != digest)
    return found + [f"{path} has changed since the run started. Run again." for path in changed]
