"""Goldens from a model's graph, which runs on the host at full precision."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from goldrun.checks.goldens.random_operators import random_tensors
from goldrun.checks.goldens.tools import changes_by_tools
from goldrun.models.evaluation import feed_of
from goldrun.models.network import Network
from goldrun.runner.values import as_array
from goldrun.runtimes.context import CaseContext
from goldrun.runtimes.loop_context import LoopContext
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import BuildError, UnrunnableError
from goldrun.schemas.executions import Dump
from goldrun.schemas.graphs import Review
from goldrun.schemas.records import Batch, Goldens, InputSet, RawDumps
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.elements import open_stored
from goldrun.tensors.manifest import TensorFolder, save_sample
from goldrun.tensors.npy import load

#: Noise counts as switched off if it is zero on this many of the first samples.
_NOISE_SAMPLES = 16
_QUANTISED = "The reference model is itself quantised. Set golden.model to its float original."
_REVIEW, _REVIEW_FILE = "review", "review.json"
_STORED_REVIEW = TypeAdapter(Review)


class GoldenMaker:
    """Computes one model's goldens, in processes of their own."""

    def __init__(self, network: Network, config: Config, inputs: InputSet, scratch: Path, *, singly: bool) -> None:
        """With `singly`, the nodes run one at a time, each on the implementation that is right about it."""
        self._network, self._inputs, self._scratch, self.singly = network, inputs, scratch, singly
        self._timeout_s = max(config.profile.timeout_s, config.app.build_timeout_s)

    def _compute(self, batch: Batch, further: Sequence[int], own: str) -> RawDumps:
        def attempt() -> RawDumps:
            request, folder = Dump(self._inputs, batch), Path(tempfile.mkdtemp(dir=own))
            return self._network.graph.compute(request, further, folder, self._timeout_s, singly=self.singly)

        try:
            return attempt()
        except UnrunnableError as refusal:
            self.singly = True
            try:
                return attempt()
            except BuildError:
                raise refusal from None

    def write(self, batch: Batch, further_samples: Sequence[int], folder: Path) -> None:
        """Fills the folder with the tensors of the batch, and with the outputs of further samples."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as own:

            def zeros_among(names: list[str]) -> set[str]:
                found = self._compute(Batch(self._inputs.first(_NOISE_SAMPLES), tuple(names)), (), own).tensors
                return set(names) - {each.name for each in found if load(open_stored(each)).any()}

            is_random = any(node.is_random for node in self._network.nodes)
            reasons = random_tensors(self._network, zeros_among) if is_random else {}
            raw = self._compute(batch, further_samples, own)
            steady = tuple(each for each in raw.tensors if each.name not in reasons)
            convert_dumps(RawDumps(steady, raw.skipped | reasons), folder)

    def write_review(self, folder: Path) -> Review:
        """Asks a second implementation, on the first sample. The model must be known to run to its end."""
        graph = self._network.graph
        review, alternatives = graph.review(feed_of(graph, TensorFolder.read(self._inputs.folder), 0))
        review = replace(review, needs_single_nodes=review.needs_single_nodes or self.singly)
        for number, outputs in enumerate(alternatives):
            save_sample(folder / str(number), {name: as_array(np, value)[0] for name, value in outputs.items()})
        (folder / _REVIEW_FILE).write_text(json.dumps(asdict(review)))
        return review


def reference_goldens(context: CaseContext, inputs: InputSet, *, dumped: int, scratch: Path) -> Goldens:
    """Computes every tensor of the first `dumped` samples, and only the outputs of the rest."""
    model, cache = context.reference, context.store.cache
    assert model

    def make(folder: Path) -> None:
        maker = GoldenMaker(context.network, context.config, inputs, scratch, singly=False)
        wanted = Batch(inputs.first(dumped), None if dumped else ()), range(dumped, inputs.samples)
        maker.write(*wanted, folder)
        (folder / _REVIEW).mkdir()
        if maker.write_review(folder / _REVIEW).needs_single_nodes and not maker.singly:
            for sample in range(inputs.samples):
                shutil.rmtree(folder / str(sample), ignore_errors=True)
            maker.singly = True
            maker.write(*wanted, folder)

    entry, facts = cache.get("golden", (model.identity, inputs.digest, dumped), make), model.describe()
    review = _STORED_REVIEW.validate_json((entry.folder / _REVIEW / _REVIEW_FILE).read_bytes())
    notes = [*review.replacements, *changes_by_tools(context, inputs, entry)]
    if facts.precision == "int8":
        notes.append(_QUANTISED)
    found = Goldens(entry.folder, entry.digest, entry.cached, facts.digest, tuple(notes))
    return replace(found, review=review, review_folder=entry.folder / _REVIEW)


def stepped_goldens(context: LoopContext) -> Goldens:
    """Has the reference run step by step, with its own state. Only the outputs are kept."""
    entry, review = context.golden_run.entry, context.review
    notes = (*review.replacements, *([_QUANTISED] if context.has_quantised_reference else ()))
    return Goldens(entry.folder, entry.digest, entry.cached, context.reference_digest, notes, review=review)
