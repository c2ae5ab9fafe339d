"""Measures how far a build is from its gates, whatever those are, by judging its errors at other sizes."""

import math
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from goldrun.checks.comparison import compare_trial
from goldrun.schemas.plans import Evidence
from goldrun.schemas.records import Speed, Verdict
from goldrun.schemas.tensors import StoredTensor
from goldrun.store.results import CaseFolder, scratch_of
from goldrun.tensors.manifest import TensorFolder, operand
from goldrun.tensors.npy import save_npy

#: The headroom is looked for between these factors, and found to within the third.
_LEAST, MOST_HEADROOM, _PRECISION = 1 / 256, 4.0, 1.1


def is_accurate(verdict: Verdict) -> bool:
    """Tells whether every gate on tensors and on the task was checked, and passed."""
    return not (verdict.inaccurate or verdict.unchecked)


def _write_scaled(source: TensorFolder, goldens: TensorFolder, factor: float, folder: Path) -> None:
    """Tensors that are not real numbers in their golden's shape stay as they are."""
    scaled = TensorFolder(folder, skipped=source.skipped)
    for key, stored in source.tensors.items():
        file, own = scaled.place(*key), operand(source, *key)
        golden = operand(goldens, *key) if key in goldens.tensors else None
        if golden is None or golden.dtype.kind != "f" or golden.shape != own.shape:
            shutil.copyfile(source.folder / stored.file, folder / file)
            scaled.add(replace(stored, file=file))
            continue
        right, actual = golden.whole().astype(np.float32), own.whole().astype(np.float32)
        with np.errstate(all="ignore"):
            values = np.where(np.isfinite(right), right + np.float32(factor) * (actual - right), actual)
        if right.min(initial=0) >= 0 and right.max(initial=0) <= 1:  # Probabilities must stay such.
            values = np.asarray(values.clip(actual.min(initial=0), actual.max(initial=1)))
        save_npy(folder / file, values)
        scaled.add(StoredTensor(stored.name, stored.sample, file, "float32", stored.shape))
    scaled.write()


def headroom_of(evidence: Evidence, trial: CaseFolder, speed: Speed, *, passed: bool) -> float | None:
    """Returns the factor by which all errors could grow, or must shrink, for the gates on accuracy just to pass.

    It is None if no factor helps, as with wrong indices. It costs about six comparisons of the outputs.
    """
    goldens = TensorFolder.read(evidence.goldens.folder)

    def passes(factor: float) -> bool:
        with tempfile.TemporaryDirectory(dir=scratch_of(evidence.plan)) as name:
            scaled = CaseFolder(Path(name))
            _write_scaled(TensorFolder.read(trial.outputs), goldens, factor, scaled.outputs)
            if evidence.plan.config.gates.tensors:
                _write_scaled(TensorFolder.read_or_empty(trial.dumps), goldens, factor, scaled.dumps)
            return is_accurate(compare_trial(evidence, scaled, speed, None))

    if passed and passes(MOST_HEADROOM):
        return MOST_HEADROOM
    low, high = (1.0, MOST_HEADROOM) if passed else (_LEAST, 1.0)
    while high / low > _PRECISION:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if passes(middle) else (low, middle)
    return None if low == _LEAST else low
