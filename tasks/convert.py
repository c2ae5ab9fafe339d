"""The convert stage turns what the device wrote into .npy files with a manifest."""

from pathlib import Path

from goldrun.schemas.plans import Saved, Timed, Trial
from goldrun.schemas.records import RawDumps
from goldrun.store.results import CaseFolder, scratch_of
from goldrun.tasks._stage import stage
from goldrun.tensors.convert import convert_dumps


@stage("convert")
def convert(saved: Saved[Trial], timed: Timed | None, dumps: Saved[RawDumps] | None) -> Path:
    """Returns the trial's folder. The raw files go, so that a loop of trials needs room for one at a time."""
    trial, raw_files = saved.read(), set[Path]()
    folder = CaseFolder(trial.folder)
    for raw, target in ((timed and timed.outputs, folder.outputs), (dumps, folder.dumps)):
        if raw:
            convert_dumps(tensors := raw.read(), target)
            raw_files.update(each.path for each in tensors.tensors)
    scratch = scratch_of(trial.plan)
    for path in raw_files:
        if path.is_relative_to(scratch):
            path.unlink()
    return trial.folder
