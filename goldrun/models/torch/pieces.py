"""Exports a few recorded calls as an ONNX model of their own."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from goldrun.models.torch.calls import as_tensor, make_call
from goldrun.models.torch.recording import Call
from goldrun.models.torch.to_onnx import write_onnx
from goldrun.schemas.graphs import ReplayError


def write_piece(
    calls: Sequence[Call],
    weights: Mapping[str, NDArray[Any]],
    inputs: Mapping[str, NDArray[Any]],
    result: str,
    path: Path,
) -> None:
    """Raises ReplayError if they do not export."""
    stored = {name: as_tensor(each) for name, each in weights.items()}

    class Piece(torch.nn.Module):
        def forward(self, *given: torch.Tensor) -> torch.Tensor:
            values = stored | dict(zip(inputs, given, strict=True))
            for call in calls:
                made = zip(call.results, make_call(call, values), strict=True)
                values |= {name: each for name, each in made if name not in inputs}
            return values[result]

    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(Piece().eval(), tuple(as_tensor(each).clone() for each in inputs.values()))
            write_onnx(program, list(inputs), [result], path)
    except Exception as error:  # The exporter has no common class for its errors.
        raise ReplayError(f"the piece that makes {result!r} does not export") from error
