"""Measures how far a build is from its gates, whatever those are, by judging its errors at other sizes."""

import math
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from goldrun.checks.comparison import compare_trial
from goldrun.diagnosis.replay import Values
from goldrun.models.network import Network
from goldrun.runtimes.context import context_of
from goldrun.schemas.plans import Evidence
from goldrun.schemas.records import Speed, Verdict
from goldrun.schemas.tensors import StoredTensor
from goldrun.store.results import CaseFolder, scratch_of
from goldrun.tensors.manifest import TensorFolder, operand
from goldrun.tensors.npy import save_npy

#: The headroom is looked for between these factors, and found to within the third.
_LEAST, MOST_HEADROOM, _PRECISION = 1 / 256, 4.0, 1.1
#: This is added to both sides of a probability's odds, since a device's own 0 or 1 only means that it is coarse.
_COARSE = 0.01


def is_accurate(verdict: Verdict) -> bool:
    """Tells whether every gate on tensors and on the task was checked, and passed."""
    return not (verdict.inaccurate or verdict.unchecked)


def with_errors_scaled(actual: Values, golden: Values, factor: float, *, is_probability: bool) -> Values:
    """A probability's error arises in its logit, so it grows there: a slight doubt soon becomes another answer."""
    if is_probability:
        ours, right = (np.log((x.clip(0, 1) + _COARSE) / (1 + _COARSE - x.clip(0, 1))) for x in (actual, golden))
        shares = (1 + np.tanh((right + np.float32(factor) * (ours - right)) / 2)) / 2
        return np.asarray((shares * (1 + 2 * _COARSE) - _COARSE).clip(0, 1), np.float32)
    values = np.where(np.isfinite(golden), golden + np.float32(factor) * (actual - golden), actual)
    if golden.min(initial=0) >= 0 and golden.max(initial=0) <= 1:  # They may be probabilities, which must stay such.
        return np.asarray(values.clip(actual.min(initial=0), actual.max(initial=1)))
    return values


def _write_scaled(source: TensorFolder, goldens: TensorFolder, network: Network, factor: float, folder: Path) -> None:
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
        maker = network.source(stored.name)
        is_probability = maker is not None and maker.op_type in ("Softmax", "Sigmoid")
        with np.errstate(all="ignore"):
            save_npy(folder / file, with_errors_scaled(actual, right, factor, is_probability=is_probability))
        scaled.add(StoredTensor(stored.name, stored.sample, file, "float32", stored.shape))
    scaled.write()


def headroom_of(evidence: Evidence, trial: CaseFolder, speed: Speed, *, passed: bool) -> float | None:
    """Returns the factor by which all errors could grow, or must shrink, for the gates on accuracy just to pass.

    It is None if no factor helps, as with wrong indices. It costs about six comparisons of the outputs.
    """
    goldens, network = TensorFolder.read(evidence.goldens.folder), context_of(evidence.plan).network

    def passes(factor: float) -> bool:
        with tempfile.TemporaryDirectory(dir=scratch_of(evidence.plan)) as name:
            scaled = CaseFolder(Path(name))
            _write_scaled(TensorFolder.read(trial.outputs), goldens, network, factor, scaled.outputs)
            if evidence.plan.config.gates.tensors:
                _write_scaled(TensorFolder.read_or_empty(trial.dumps), goldens, network, factor, scaled.dumps)
            return is_accurate(compare_trial(evidence, scaled, speed, None))

    if passed and passes(MOST_HEADROOM):
        return MOST_HEADROOM
    low, high = (1.0, MOST_HEADROOM) if passed else (_LEAST, 1.0)
    while high / low > _PRECISION:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if passes(middle) else (low, middle)
    return None if low == _LEAST else low
