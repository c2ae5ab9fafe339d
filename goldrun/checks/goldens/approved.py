"""Goldens that somebody approved. An approval is a folder that appears whole and never changes."""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter

from goldrun.schemas.config.root import ApprovedGolden
from goldrun.schemas.errors import InputError
from goldrun.schemas.records import Goldens
from goldrun.store.layout import Store, is_run_id, start_of
from goldrun.system.hashing import path_digest

RECORD, TENSORS = "approval.json", "tensors"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Approval:
    #: It has the same form as a run's id.
    id: str
    name: str
    case_id: str
    run_id: str
    #: This is the model's hash or, for an app without a model, the build's.
    model_hash: str
    inputs_hash: str
    #: This hash covers the folder of tensors.
    tensors_hash: str
    outputs: tuple[str, ...]
    approved_by: str
    approved_at: datetime
    reason: str | None
    format_version: int = FORMAT_VERSION

    def folder(self, store: Store) -> Path:
        return store.goldens(self.name, self.case_id) / self.id


APPROVAL = TypeAdapter(Approval)


def _read(path: Path) -> Approval:
    try:
        record = json.loads(path.read_bytes())
        is_newer = record["format_version"] > FORMAT_VERSION
        approval = None if is_newer else APPROVAL.validate_python(record)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged. Restore it, or remove its folder.") from error
    if approval is None:
        raise InputError(f"{path} was written by a newer goldrun. Upgrade this one.")
    return approval


def _read_all(store: Store, name: str, case_id: str) -> tuple[list[Approval], dict[str, InputError]]:
    """Returns the approvals, newest first, and the error for each id that cannot be read."""
    approvals, unreadable = [], {}
    for folder in sorted(store.goldens(name, case_id).glob("*"), reverse=True):
        if not is_run_id(folder.name):
            continue
        if not ((folder / RECORD).exists() or (folder / TENSORS).exists()):
            store.skip(InputError(f"{folder} holds no approval."))
            continue
        try:
            approvals.append(_read(folder / RECORD))
        except InputError as error:
            unreadable[folder.name] = error
    return approvals, unreadable


def approvals_of(store: Store, name: str, case_id: str) -> list[Approval]:
    """Returns a case's approvals, newest first. One that cannot be read is reported and skipped."""
    approvals, unreadable = _read_all(store, name, case_id)
    for error in unreadable.values():
        store.skip(error)
    return approvals


def approved_goldens(
    golden: ApprovedGolden, store: Store, key: tuple[str, str], run_id: str, model_hash: str, inputs_hash: str
) -> Goldens:
    """`key` is the config's name and the case's id. What was approved after the run began does not judge it."""
    name, case_id = key[0], golden.case or key[1]
    approvals, unreadable = _read_all(store, name, case_id)
    earlier = [each for each in approvals if each.approved_at <= start_of(run_id)]
    earlier = [each for each in earlier if each.run_id.startswith(golden.run or "")]
    found = next((each for each in earlier if each.inputs_hash == inputs_hash), None)
    for approval_id, error in unreadable.items():
        # It may be the one in force, and the goldens that it replaced must not judge in its place.
        if approval_id < run_id and (found is None or (approval_id > found.id and not golden.run)):
            raise error
        store.skip(error)
    if found is None:
        problem = f"No goldens are approved for {case_id}" + (f" from the run {golden.run}" if golden.run else "")
        if earlier:
            hashes = f"{earlier[0].inputs_hash[:8]}, not {inputs_hash[:8]}"
            problem = f"The goldens approved for {case_id} are for other inputs ({hashes})"
        advice = f"If this run's tensors are right, `goldrun approve {run_id}`."
        return Goldens(store.goldens(name, case_id), "", problem=f"{problem}. {advice}")
    if path_digest(tensors := found.folder(store) / TENSORS) != found.tensors_hash:
        raise InputError(f"{tensors} was altered after it was approved. Restore it, or remove that approval's folder.")
    note = (
        f"The model has changed ({found.model_hash[:8]} to {model_hash[:8]}) since {found.approved_by} approved the "
        f"goldens on {found.approved_at:%Y-%m-%d}."
    )
    notes = (note,) if found.model_hash != model_hash else ()
    return Goldens(tensors, found.tensors_hash, True, found.model_hash, notes, found.outputs)
