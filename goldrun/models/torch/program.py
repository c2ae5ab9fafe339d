"""A source's exported program as a model, for the runtimes that convert from PyTorch and not from ONNX."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from goldrun.models.recipe import RECIPE_FILE, DumpPoint, Recipe
from goldrun.models.torch.graph import TorchGraph
from goldrun.models.torch.model import TorchModel
from goldrun.schemas.executions import Exported, Form, View
from goldrun.schemas.graphs import Piece
from goldrun.schemas.records import Build, Entry

#: The second file pairs the source's inputs with the program's arguments, and names its results.
PROGRAM_FILE, PORTS_FILE = "model.pt2", "ports.json"
_COPIES = ("alias", "clone", "contiguous", "detach")


class ProgramGraph(TorchGraph):
    """Its pieces are programs too, so that a reproducer goes through the same converter."""

    piece_kind = "torch"

    def piece_inputs(self, piece: Piece) -> list[str]:
        return [f"inputs_{number}" for number in range(len(piece.inputs))]

    def extract(self, piece: Piece, folder: Path, values: Mapping[str, NDArray[Any]]) -> Path:
        from goldrun.models.torch.pieces import write_program

        write_program(*self.parts_of(piece, values), piece.tensor, folder / PROGRAM_FILE)
        return folder / PROGRAM_FILE


class ProgramModel(TorchModel):
    """Its graph is a recording of the program. The source's worker runs it, which saves starting another."""

    graph_type = ProgramGraph

    def __init__(self, source: TorchModel, entry: Entry, digest: str) -> None:
        super().__init__(source._source, source._key, source._cache)
        self._of, self._entry, self._view = source, entry, source._view
        self._card = replace(source._card, digest=digest)
        self._ports = json.loads((entry.folder / PORTS_FILE).read_bytes())
        self._names = {"arguments": self._ports["arguments"], "outputs": None}

    def viewed(self, view: View) -> "ProgramModel":
        return ProgramModel(self._of.viewed(view), self._entry, self._card.digest)

    def fixed(self) -> tuple[Entry, Path]:
        return self._entry, self._entry.folder / PROGRAM_FILE

    def _ask(self, method: str, timeout_s: float | None = None, **arguments: Any) -> Any:
        program = {"path": str(self.fixed()[1]), "outputs": self._ports["outputs"]}
        return self._of._ask("on_program", timeout_s, **program, request=method, arguments=arguments)

    @functools.cached_property
    def _nodes(self) -> dict[str, str]:
        """Names the program's node that makes each recorded tensor."""

        def make(folder: Path) -> None:
            found = self._ask("nodes", binding=self._binding(self._inputs), number=next(iter(self._view.samples), 0))
            (folder / "nodes.json").write_text(json.dumps(found))

        entry = self._cache.get("nodes", self.identity, make)
        nodes: dict[str, str] = json.loads((entry.folder / "nodes.json").read_bytes())
        return nodes

    def _holders(self, own: Sequence[str], taps: Sequence[str]) -> dict[str, str]:
        """Says which result is to hold each tap. Copies share one, since converters drop them and then trip."""
        originals: dict[str, str] = {}
        for call in (call for call in self._recorded[1].calls if call.function in _COPIES):
            originals[call.results[0]] = originals.get(call.reads[0], call.reads[0])
        holders = {originals.get(name, name): name for name in own}
        wanted = [name for name in taps if name not in own and name in self._nodes]
        for name in wanted:
            original = originals.get(name, name)
            holders.setdefault(original, original if original in self._nodes else name)
        return {name: holders[originals.get(name, name)] for name in wanted}

    def export(self, form: Form, taps: Sequence[str] = ()) -> Exported:
        """The program stays in float32. Its converters lower it by themselves."""
        entry, own = self._entry, self._ports["outputs"]
        holders = self._holders(own, taps)
        outputs = list(dict.fromkeys((*own, *holders.values())))
        if tapped := [self._nodes[name] for name in outputs[len(own) :]]:

            def make(folder: Path) -> None:
                self._of._ask("tap", source=str(self.fixed()[1]), nodes=tapped, path=str(folder / PROGRAM_FILE))

            entry = self._cache.get("build", (self._entry.digest, tapped), make)
        recipe = Recipe({name: DumpPoint(holders.get(name, name)) for name in (*outputs, *holders)}, outputs=outputs)
        build = Build(
            entry.folder,
            entry.digest,
            entry.cached,
            precision=form.precision or "fp32",
            effective_precision=form.precision or "fp32",
            model_digest=self._card.digest,
            recipe=self._cache.get("recipe", (outputs, holders), recipe.write).folder / RECIPE_FILE,
            is_precision_asked=form.is_precision_asked,
        )
        return Exported(entry.folder / PROGRAM_FILE, self.describe(), build)
