"""Goldens from a model's graph, which runs on the host at full precision."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from goldrun.checks.goldens.random_operators import random_tensors
from goldrun.models.network import Network
from goldrun.schemas.config.root import Config
from goldrun.schemas.executions import Dump
from goldrun.schemas.interfaces import Model
from goldrun.schemas.records import Batch, Goldens, InputSet, RawDumps
from goldrun.store.cache import Cache
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.elements import open_stored
from goldrun.tensors.npy import load

#: Noise counts as switched off if it is zero on this many of the first samples.
_NOISE_SAMPLES = 16
_QUANTISED = "The reference model is itself quantised. Set golden.model to its float original."


def write_goldens(
    model: Model, config: Config, request: Dump, further_samples: Sequence[int], scratch: Path, folder: Path
) -> None:
    """Fills the folder with the tensors of the request's batch, and with the outputs of further samples."""
    graph, timeout_s = model.graph(), max(config.profile.timeout_s, config.app.build_timeout_s)
    with tempfile.TemporaryDirectory(dir=scratch) as own:

        def compute(batch: Batch, further: Sequence[int] = ()) -> RawDumps:
            return graph.compute(Dump(request.inputs, batch), further, Path(tempfile.mkdtemp(dir=own)), timeout_s)

        def zeros_among(names: list[str]) -> set[str]:
            found = compute(Batch(request.inputs.first(_NOISE_SAMPLES), tuple(names))).tensors
            return set(names) - {each.name for each in found if load(open_stored(each)).any()}

        reasons = random_tensors(Network(graph), zeros_among) if model.describe().random_operators else {}
        raw = compute(request.batch, further_samples)
        steady = tuple(each for each in raw.tensors if each.name not in reasons)
        convert_dumps(RawDumps(steady, raw.skipped | reasons), folder)


def reference_goldens(
    model: Model, config: Config, inputs: InputSet, cache: Cache, *, dumped: int, scratch: Path
) -> Goldens:
    """Computes every tensor of the first `dumped` samples, and only the outputs of the rest."""
    facts, request = model.describe(), Dump(inputs, Batch(inputs.first(dumped), None if dumped else ()))
    entry = cache.get(
        "golden",
        (model.identity, inputs.digest, dumped),
        lambda folder: write_goldens(model, config, request, range(dumped, inputs.samples), scratch, folder),
    )
    notes = (_QUANTISED,) if facts.precision == "int8" else ()
    return Goldens(entry.folder, entry.digest, entry.cached, facts.digest, notes)
