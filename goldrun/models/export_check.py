"""Runs an export on the host, at full precision, and holds it against its source on one sample."""

import functools
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goldrun.models import pairing
from goldrun.models.evaluation import evaluate, feed_of
from goldrun.models.network import Network
from goldrun.models.pairing import Counterpart, Values, find_counterparts
from goldrun.schemas.errors import BuildError, UnrunnableError
from goldrun.schemas.executions import Dump
from goldrun.schemas.graphs import Node, ReplayError
from goldrun.schemas.interfaces import Graph, Model
from goldrun.schemas.records import Batch, InputSet
from goldrun.store.cache import Cache
from goldrun.system.hashing import file_digest
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.manifest import TensorFolder, operand, save_sample

_FILE, _OUTPUTS = "counterparts.json", "outputs"


@dataclass(frozen=True)
class ExportCheck:
    #: They go by the source's tensors. One that the export has fused away is absent.
    counterparts: dict[str, Counterpart]
    #: This folder has the export's outputs, as its sample 0.
    outputs: Path


def _computed(
    graph: Graph, inputs: InputSet, sample: int, folder: Path, timeout_s: float
) -> dict[str, Callable[[], Values]]:
    request = Dump(inputs, Batch((sample,)))
    folder.mkdir()
    try:
        raw = graph.compute(request, (), folder / "whole", timeout_s)
    except UnrunnableError:
        raw = graph.compute(request, (), folder / "singly", timeout_s, singly=True)
    found = convert_dumps(raw, folder / "tensors")
    return {name: lambda name=name: operand(found, name, sample).whole() for name in found.names}  # type: ignore[misc]


def check_export(
    source: Model, export: Model, inputs: InputSet, sample: int, cache: Cache, timeout_s: float
) -> ExportCheck:
    """Both models are viewed on this sample. It costs an inference of each, and is cached."""

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            own, other = source.graph(), export.graph()
            try:
                shown = _computed(other, inputs, sample, Path(scratch, "export"), timeout_s)
            except BuildError as error:
                problem = "The app's model does not run on the host, so its tensors cannot be paired with its source's."
                raise BuildError(
                    f"{problem} Set profile.dump_samples to 0 to compare only outputs.\n{error}"
                ) from error
            goldens = functools.cache(lambda: _computed(own, inputs, sample, Path(scratch, "source"), timeout_s))
            feed, precision = feed_of(own, TensorFolder.read(inputs.folder), sample), export.describe().precision
            found = find_counterparts(
                Network(own), feed, lambda name: goldens()[name](), Network(other), shown, precision
            )
            save_sample(folder / _OUTPUTS, {name: shown[name]() for name in other.outputs if name in shown})
        (folder / _FILE).write_text(json.dumps({name: vars(each) for name, each in found.items()}))

    key = source.identity, export.identity, inputs.digest, sample, file_digest(Path(pairing.__file__))
    folder = cache.get("counterparts", key, make).folder
    stored = json.loads((folder / _FILE).read_bytes())
    return ExportCheck({name: Counterpart(**each) for name, each in stored.items()}, folder / _OUTPUTS)


def first_that_fails(export: Graph, inputs: InputSet, most_samples: int) -> tuple[Node, int] | None:
    """Finds the operator at which an export stops on the host, and the sample. Samples of one size are tried once."""
    folder, running = TensorFolder.read(inputs.folder), list[Node]()
    sizes = {
        tuple(operand(folder, name, sample).shape for name in folder.names): sample
        for sample in reversed(range(inputs.samples))
    }

    def step(node: Node, values: dict[str, Any]) -> dict[str, Any]:
        running[:] = [node]
        return export.run(node, values)

    for sample in sorted(sizes.values())[:most_samples]:
        try:
            evaluate(export, feed_of(export, folder, sample), export.outputs, step)
        except ReplayError:
            return running[0], sample
    return None
