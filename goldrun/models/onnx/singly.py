"""The runner's engine for goldens that ONNX Runtime cannot be left to compute alone. It runs only on the host."""

from pathlib import Path
from typing import Any

import numpy as np

from goldrun.models.evaluation import evaluate
from goldrun.models.onnx.graph import OnnxGraph


class Engine:
    def __init__(self, request: dict[str, Any]) -> None:
        self._graph = OnnxGraph(Path(request["model"]), trust=request["trust"])

    def load(self, extra: list[str]) -> None:
        """Every tensor is at hand, so nothing depends on which are asked for."""

    def feed(self, arrays: dict[str, Any]) -> dict[str, Any]:
        return self._graph.feed(arrays)

    def unreadable(self, name: str) -> str | None:
        """A tensor's type shows only once it has been computed."""
        return None

    def fetch(self, feed: dict[str, Any], names: list[str]) -> list[tuple[Any, str | None]]:
        found = evaluate(self._graph, feed, names).values()
        return [(value, value.dtype.name if isinstance(value, np.ndarray) else None) for value in found]
