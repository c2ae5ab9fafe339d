"""Runs a model step by step on the host, at full precision, and keeps its outputs and some of its calls."""

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from goldrun.models.evaluation import evaluate, feed_of
from goldrun.runner import Refusal, steps
from goldrun.runner.host import read_stepped
from goldrun.schemas.errors import BuildError, UnrunnableError
from goldrun.schemas.executions import Stepped, View
from goldrun.schemas.graphs import Review
from goldrun.schemas.interfaces import Model, SourceModel, SteppingModel
from goldrun.schemas.looping import MAIN, Moment, Steps
from goldrun.schemas.records import Entry, InputSet, RawDumps
from goldrun.schemas.tensors import RawTensor
from goldrun.store.cache import Cache
from goldrun.system.hashing import digest_of, path_digest
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.manifest import TensorFolder

_CALLS, _MOMENTS_FILE, _REVIEW_FILE = "calls", "moments.json", "review.json"
_STORED_REVIEW = TypeAdapter(Review)


def save_calls(calls: Sequence[Mapping[str, Path]], folder: Path) -> InputSet:
    """Lays the files of single calls out as the samples of a folder."""
    raw = (RawTensor(name, sample, path) for sample, files in enumerate(calls) for name, path in files.items())
    convert_dumps(RawDumps(tuple(raw)), folder)
    return InputSet(folder, path_digest(folder), tuple(map(str, range(len(calls)))), ())


def step_here(callers: Mapping[str, steps.Caller], inputs: InputSet, request: Steps, folder: Path) -> Stepped:
    """Runs the runner's own loop in this process."""
    asked = json.loads(json.dumps(asdict(request)))
    return read_stepped(folder, steps.Stepper(asked, inputs.folder, callers, folder).run(), request)


def _node_by_node(model: Model) -> steps.Caller:
    graph = model.graph()

    def call(arrays: dict[str, Any], wanted: list[str] | None) -> tuple[dict[str, Any], float]:
        started = time.perf_counter()
        return evaluate(graph, graph.feed(arrays), wanted or graph.outputs), (time.perf_counter() - started) * 1e3

    return call


def _run(parts: Mapping[str, Model], inputs: InputSet, request: Steps, folder: Path, *, singly: bool) -> Stepped:
    if not isinstance(main := parts[MAIN], SteppingModel):
        try:
            return step_here({name: _node_by_node(each) for name, each in parts.items()}, inputs, request, folder)
        except Refusal as refusal:
            raise BuildError(f"The execution on the host, for the goldens, failed. {refusal}") from refusal
    try:
        return main.run_steps(parts, inputs, request, folder, singly=singly)
    except UnrunnableError as refusal:
        try:
            return main.run_steps(parts, inputs, request, Path(tempfile.mkdtemp(dir=folder)), singly=True)
        except BuildError:
            raise refusal from None


@dataclass(frozen=True)
class HostRun:
    #: Its folder has the outputs of every step.
    entry: Entry
    #: Each part has the moments at which its calls were captured, in the order of their samples.
    moments: Mapping[str, Sequence[Moment]]

    def calls(self, part: str) -> InputSet:
        folder, names = self.entry.folder / _CALLS / (part or "main"), map(str, range(len(self.moments[part])))
        return InputSet(folder, digest_of(self.entry.digest, part), tuple(names), ())


def digest_of_model(model: Model) -> str:
    """A source is not described for this, since that takes a single call, which only a run can give."""
    return model.fixed()[0].digest if isinstance(model, SourceModel) else model.describe().digest


def joined_digest(parts: Mapping[str, str | None]) -> str | None:
    return parts[MAIN] if len(parts) == 1 else digest_of(parts)


def run_on_host(
    parts: Mapping[str, Model], inputs: InputSet, request: Steps, cache: Cache, trust: object, *, singly: bool = False
) -> HostRun:
    """It is cached. `trust` is the config's choice of implementations, which `singly` follows."""

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            stepped = _run(parts, inputs, request, Path(scratch), singly=singly)
            convert_dumps(stepped.outputs, folder)
            moments = {part: [moment for name, moment in stepped.calls if name == part] for part in parts}
            for part, own in moments.items():
                save_calls([stepped.calls[part, moment] for moment in own], folder / _CALLS / (part or "main"))
        (folder / _CALLS / _MOMENTS_FILE).write_text(json.dumps(moments))

    code = [path_digest(Path(file).parent) for file in (steps.__file__, __file__)]
    models = {name: (digest_of_model(each), dict(each.tools)) for name, each in parts.items()}
    key = models, inputs.digest, asdict(request), trust, singly, code
    entry = cache.get("golden", key, make)
    stored = json.loads((entry.folder / _CALLS / _MOMENTS_FILE).read_bytes())
    return HostRun(entry, {part: [Moment(*each) for each in own] for part, own in stored.items()})


def review_calls(parts: Mapping[str, Model], run: HostRun, view: View, cache: Cache) -> Review:
    """Asks a second implementation about each part, on its last call in the run. It is cached."""

    def review(part: str) -> Review:
        calls = run.calls(part)
        graph = parts[part].viewed(replace(view, inputs=lambda: calls, samples=(calls.samples - 1,))).graph()
        return graph.review(feed_of(graph, TensorFolder.read(calls.folder), calls.samples - 1))[0]

    def make(folder: Path) -> None:
        found = [review(part) for part in parts if run.moments[part]]
        joined = Review(
            tuple(dict.fromkeys(words for each in found for words in each.replacements)),
            tuple(dispute for each in found for dispute in each.disputes),
            tuple(dict.fromkeys(kind for each in found for kind in each.unconfirmed)),
            any(each.needs_single_nodes for each in found),
        )
        (folder / _REVIEW_FILE).write_bytes(_STORED_REVIEW.dump_json(joined))

    entry = cache.get("review", run.entry.folder.name, make)
    return _STORED_REVIEW.validate_json((entry.folder / _REVIEW_FILE).read_bytes())
