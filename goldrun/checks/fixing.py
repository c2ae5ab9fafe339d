"""Fixes every file of a run by its hash, so that all stages of all cases see one version of it."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from goldrun.checks.preflight import check_case
from goldrun.checks.user_metrics import read_metric_code
from goldrun.data.prepare import prepare_inputs
from goldrun.models.copies import fixed_copy
from goldrun.runtimes.context import CaseContext, open_context, with_models_replaced
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.root import CommandGolden, DirectoryGolden
from goldrun.schemas.errors import ChangedFileError
from goldrun.schemas.interfaces import Model, SourceModel
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import Entry
from goldrun.store.layout import Store
from goldrun.store.sources import command_files
from goldrun.system.hashing import digest_of, path_digest

#: A file that is replaced while it is copied is taken again, up to so many times.
_TRIES = 3

Taken = TypeVar("Taken")


def _read_in_place(context: CaseContext) -> list[Path]:
    """Lists the files that other programs read, or that are too large to copy."""
    golden, paths = context.config.golden, list[Path]()
    if isinstance(golden, DirectoryGolden):
        paths.append(golden.path)
    if isinstance(golden, CommandGolden):
        # The files on its command line are left out, since it may write some of them.
        paths += command_files((), golden.cwd, golden.depends_on, ("golden",)).values()
    # A reference program, and an app that opens its model by itself, read the original and not the run's copy.
    if isinstance(context.named_model, SourceModel):
        return paths
    if (context.model is None or isinstance(golden, CommandGolden)) and (own := context.app.describe()):
        paths.append(own.path)
    elif context.model is None and context.reference and not getattr(golden, "model", None):
        paths.append(context.reference.describe().path)
    return paths


class FileFixer:
    """Plans the cases of one run. A file that several of them name is read once."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._taken: dict[str, Any] = {}

    def _once(self, source: object, take: Callable[[], Taken]) -> Taken:
        if repr(source) not in self._taken:
            self._taken[repr(source)] = take()
        taken: Taken = self._taken[repr(source)]
        return taken

    def _copy(self, source: object, model: Model, entries: list[Entry], generates: bool) -> str:
        def take() -> tuple[Entry, Path]:
            if isinstance(model, SourceModel):
                return model.fixed()
            return fixed_copy(model.describe(), model.file_name, self._store.cache)

        entry, path = self._once(("model", source, generates), take)
        entries.append(entry)
        return str(path)

    def _plan(self, case: Case) -> CasePlan:
        config, cache, entries = case.config, self._store.cache, list[Entry]()
        code = self._once((config.task.folder, config.task.metrics), lambda: read_metric_code(config.task))
        original = open_context(case, self._store)
        copy = partial(self._copy, entries=entries, generates=config.generate is not None)
        context = open_context(with_models_replaced(original, copy), self._store)
        check_case(context, code)
        wanted, inputs, labels = context.input_plan, None, None
        if any(each.files for each in wanted.inputs):
            source = [(x.spec, x.config, x.files and x.files.recipe) for x in wanted.inputs], wanted.shapes, config.seed
            inputs = self._once(source, lambda: prepare_inputs(wanted, config.seed, cache))
        task_source = context.config.task, [each.config for each in wanted.inputs], wanted.shapes, wanted.sample_names
        task = self._once((task_source, context.facts and context.facts.metadata), lambda: context.task_files)
        if (classes := task.classes) is not None:
            key = hashlib.sha256(classes.tobytes()).hexdigest(), classes.shape
            entries.append(cache.get("labels", key, lambda folder: np.save(folder / "labels.npy", classes)))
            labels = entries[-1].folder / "labels.npy"
        if config.task.kind:
            entries.append(task.fixed(cache))
        task_folder = entries[-1].folder if config.task.kind else None
        apart = context.calibration_plan and [(each.spec, each.config) for each in context.calibration_plan.inputs]
        is_calibrated = apart and context.app.calibrates
        calibration = (
            self._once((apart, wanted.shapes, config.seed), lambda: context.calibration) if is_calibrated else None
        )
        if calibration:
            entries.append(Entry(calibration.folder, calibration.digest, cached=True))
        watched = {path: self._once(("digest", path), partial(path_digest, path)) for path in _read_in_place(original)}
        digest = digest_of([each.digest for each in entries], inputs and inputs.digest, code, list(watched.values()))
        copies = {entry.folder: entry.cached for entry in entries}
        plan = CasePlan(context.case, self._store.root, self._run_id, inputs, labels, code, watched, copies, digest)
        return replace(plan, task_folder=task_folder, calibration=calibration)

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
