"""A recording as a graph. PyTorch is imported only once a node is replayed, and none of the user's code is."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.models.torch.operators import node_of
from goldrun.models.torch.recording import Call, Recording
from goldrun.schemas.dtypes import is_float, numpy_dtype
from goldrun.schemas.executions import Dump
from goldrun.schemas.graphs import Node, Piece, ReplayError, Review, Size, Variant
from goldrun.schemas.records import RawDumps

_MOST_TRIES = 120


def _made(call: Call, values: Mapping[str, Any]) -> dict[str, Any]:
    import torch

    from goldrun.models.torch.calls import as_array, as_tensor, make_call

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Its idle threads spin, and would hold up NumPy's between two operators.
    try:
        with torch.inference_mode():
            results = make_call(call, {name: as_tensor(np.asarray(values[name])) for name in call.reads})
            return dict(zip(call.results, map(as_array, results), strict=True))
    except (RuntimeError, IndexError, ValueError, TypeError, AttributeError) as error:
        raise ReplayError(f"{call.name}: {next(iter(str(error).splitlines()), '')}") from error
    finally:
        torch.set_num_threads(threads)


class TorchGraph:
    """It holds for the samples that have the recorded one's sizes, and take its branches."""

    shape_tensors: Collection[str] = ()

    def __init__(
        self,
        recording: Recording,
        files: Callable[[], Mapping[str, Path]],
        run_eagerly: Callable[[Dump, Sequence[int], Path, float], RawDumps],
    ) -> None:
        """`files` gives the file of each weight and constant."""
        self._recording, self._find_files, self._run_eagerly = recording, files, run_eagerly
        self.nodes = [node_of(*each) for each in enumerate(recording.calls)]
        self.outputs, self.weights = recording.outputs, recording.weights | recording.constants

    @cached_property
    def _files(self) -> Mapping[str, Path]:
        return self._find_files()

    def weight(self, name: str) -> NDArray[Any]:
        return np.asarray(
            np.load(self._files[name], mmap_mode="c" if math.prod(self._recording.types[name][1]) else None)
        )

    def run(self, node: Node, values: Mapping[str, Any], rounded_to: str | None = None) -> dict[str, Any]:
        return _made(self._recording.calls[node.index], values)

    def feed(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return {
            name: inputs[name].astype(self._recording.types[name][0], copy=False) for name in self._recording.inputs
        }

    def compute(
        self, request: Dump, further_samples: Sequence[int], folder: Path, timeout_s: float, *, singly: bool = False
    ) -> RawDumps:
        return self._run_eagerly(request, further_samples, folder, timeout_s)

    def review(self, feed: Mapping[str, NDArray[Any]]) -> tuple[Review, list[dict[str, Any]]]:
        """PyTorch defines what its models mean, so no second opinion is asked."""
        return Review(), []

    def sizes(self, feed: Mapping[str, NDArray[Any]], names: Collection[str]) -> dict[str, Size]:
        types = ((name, *each) for name, each in self._recording.types.items() if name in names)
        return {
            name: Size(tuple(shape), None if is_float(kind) else numpy_dtype(kind).itemsize)
            for name, kind, shape in types
        }

    def closest_variant(self, piece: Piece, values: Mapping[str, Any], actual: NDArray[Any]) -> Variant | None:
        from goldrun.models.torch.variants import variants_of

        calls, known = {index: self._recording.calls[index] for index in piece.nodes}, dict(values)
        known |= {name: self.weight(name) for call in calls.values() for name in call.reads if name in self.weights}

        def results_from(first: int, changed: Call) -> dict[str, Any]:
            live = dict(known)
            for index in (index for index in piece.nodes if index >= first):
                made = _made(changed if index == first else calls[index], live)
                live |= {name: each for name, each in made.items() if name not in values}
            return live

        known, best, least = results_from(piece.nodes[0], calls[piece.nodes[0]]), None, math.inf
        tries = [
            (index, *each)
            for index, call in reversed(calls.items())
            for each in variants_of(call, self._recording.types[call.results[0]][1])
        ]
        for index, change, changed in tries[:_MOST_TRIES]:
            with suppress(ReplayError), np.errstate(all="ignore"):
                result = results_from(index, changed)[piece.tensor]
                if result.shape == actual.shape:
                    error = float(np.linalg.norm(np.where(result == actual, 0, result.astype(np.float64) - actual)))
                    if error < least / 2:  # A later change must be clearly better.
                        best, least = Variant(index, change, result), error
        return best

    def parts_of(
        self, piece: Piece, values: Mapping[str, NDArray[Any]]
    ) -> tuple[list[Call], dict[str, NDArray[Any]], dict[str, NDArray[Any]]]:
        """Returns a piece's calls, its weights and its inputs."""
        calls = [self._recording.calls[index] for index in piece.nodes]
        weights = {name: self.weight(name) for call in calls for name in call.reads if name in self.weights}
        return calls, weights, {name: values[name] for name in piece.inputs}

    def extract(self, piece: Piece, folder: Path, values: Mapping[str, NDArray[Any]]) -> Path:
        from goldrun.models.torch.pieces import write_piece

        write_piece(*self.parts_of(piece, values), piece.tensor, folder / "model.onnx")
        return folder / "model.onnx"
