"""Makes a run's tensors the approved goldens, after working out what that would change."""

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from goldrun.checks.goldens.approved import APPROVAL, RECORD, TENSORS, Approval, approvals_of
from goldrun.schemas.errors import InputError, explain, first_few
from goldrun.store.layout import Store, new_run_id
from goldrun.store.results import CaseFolder
from goldrun.store.runs import Row, cases_of
from goldrun.system.hashing import path_digest
from goldrun.tensors.manifest import MANIFEST, TensorFolder, operand
from goldrun.tensors.metrics import measure


@dataclass(frozen=True)
class Proposal:
    """Holds one case's tensors, and sentences that say what approving them would change."""

    row: Row
    #: It is None if the case made no tensors.
    tensors: TensorFolder | None
    outputs: tuple[str, ...]
    sentences: tuple[str, ...]

    @property
    def model_hash(self) -> str:
        return str(self.row["model_hash"] or self.row["build_hash"])


def _tensors_to_approve(folder: CaseFolder) -> tuple[TensorFolder, tuple[str, ...]]:
    """Returns the dumps merged with the timed execution's outputs, which win, and the names of those outputs."""
    merged, outputs = TensorFolder(folder.path), TensorFolder.read(folder.outputs)
    for part in [TensorFolder.read(folder.dumps), outputs] if folder.dumps.exists() else [outputs]:
        for tensor in part.tensors.values():
            merged.add(replace(tensor, file=f"{part.folder.name}/{tensor.file}"))
            merged.open(*tensor.key)
    return merged, tuple(outputs.names)


def _differences(new: TensorFolder, old: TensorFolder) -> Iterator[str]:
    distances: dict[str, float] = {}
    for key in (key for key in new.tensors if key in old.tensors):
        sides = operand(new, *key), operand(old, *key)
        metrics = measure(*sides) if sides[0].shape == sides[1].shape else None
        distance = (
            metrics.relative_euclidean_distance if metrics and not metrics.non_finite_mismatch_count else math.inf
        )
        distances[key.name] = max(distances.get(key.name, 0), distance)
    changed = sorted((name for name in distances if distances[name]), key=lambda name: -distances[name])
    most = first_few([f"{name} by {distances[name]:.2g}" for name in changed], 4)
    yield f"{len(changed)} of {len(distances)} tensors change" + (f": {most}" if changed else "")
    for word, these in (("new", set(new.names) - set(old.names)), ("gone", set(old.names) - set(new.names))):
        if these:
            yield f"{word}: {first_few(sorted(these), 4)}"


def _propose(store: Store, row: Row) -> Proposal:
    folder = CaseFolder.of(store, row["run_id"], row["case_id"])
    if not (folder.outputs / MANIFEST).exists():
        if row["status"] == "error" and folder.path.exists():
            return Proposal(row, None, (), ("it made no outputs, and is left out",))
        raise InputError(f"The tensors of {row['run_id']} have been freed. Run the config again, and approve that run.")
    proposal = Proposal(row, *_tensors_to_approve(folder), ())
    tensors, earlier = proposal.tensors, approvals_of(store, row["name"], row["case_id"])
    assert tensors
    if last := next((each for each in earlier if each.inputs_hash == row["inputs_hash"]), None):
        sentences = [f"replaces what {last.approved_by} approved on {last.approved_at:%Y-%m-%d}, which stays stored"]
        try:
            sentences += _differences(tensors, TensorFolder.read(last.folder(store) / TENSORS))
        except (InputError, OSError) as error:
            sentences.append(f"those cannot be compared with: {explain(error)}")
        if last.model_hash != proposal.model_hash:
            sentences.append(f"the model has changed, from {last.model_hash[:8]} to {proposal.model_hash[:8]}")
    else:
        count = "1 tensor" if len(tensors.names) == 1 else f"{len(tensors.names)} tensors"
        sentences = [f"first goldens for these inputs: {count}" if earlier else f"first goldens: {count}"]
    if row["status"] == "failed":
        sentences.append(f"it failed: {row['reason'].splitlines()[0]}")
    sides = {key: operand(tensors, *key) for key in tensors.tensors if key.name in proposal.outputs}
    if spoilt := list(dict.fromkeys(key.name for key, side in sides.items() if measure(side, side).actual_nan_count)):
        sentences.append(f"NaN in {first_few(spoilt, 4)}, which no later run will match")
    return replace(proposal, sentences=tuple(sentences))


def propose(store: Store, run_id: str, wanted: Sequence[str]) -> list[Proposal]:
    proposals = [_propose(store, row) for row in cases_of(store, run_id, wanted)]
    if not any(each.tensors for each in proposals):
        raise InputError(f"{run_id} made no outputs, so there is nothing to approve.")
    return proposals


def _stage(proposal: Proposal, folder: Path, by: str, reason: str | None) -> Approval:
    assert proposal.tensors
    row, copy = proposal.row, TensorFolder(folder / TENSORS)
    for tensor in proposal.tensors.tensors.values():
        copy.add(replace(tensor, file=(file := copy.place(*tensor.key))))
        shutil.copyfile(proposal.tensors.folder / tensor.file, copy.folder / file)
    copy.write()
    hashes = proposal.model_hash, row["inputs_hash"], path_digest(copy.folder)
    keys = new_run_id(), row["name"], row["case_id"], row["run_id"]
    approval = Approval(*keys, *hashes, proposal.outputs, by, datetime.now(UTC), reason)
    (folder / RECORD).write_bytes(APPROVAL.dump_json(approval, indent=1))
    return approval


def approve(store: Store, proposals: Sequence[Proposal], by: str, reason: str | None) -> list[Approval]:
    """Stores the proposals as approvals. All are copied before any takes effect."""
    with store.working_on(own := new_run_id()):
        folders = {each.row["case_id"]: store.work(own) / each.row["case_id"] for each in proposals}
        approvals = [_stage(each, folders[each.row["case_id"]], by, reason) for each in proposals if each.tensors]
        os.sync()
        for approval in approvals:
            approval.folder(store).parent.mkdir(parents=True, exist_ok=True)
            folders[approval.case_id].rename(approval.folder(store))
    return approvals
