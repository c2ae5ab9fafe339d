"""Exports a few recorded calls as a model of their own: an ONNX file, or a program."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from goldrun.models.torch.calls import as_tensor, make_call
from goldrun.models.torch.recording import Call
from goldrun.schemas.graphs import ReplayError

Arrays = Mapping[str, NDArray[Any]]


@contextmanager
def _exported(calls: Sequence[Call], weights: Arrays, given: Arrays, result: str) -> Iterator[Any]:
    """Yields the program. Whatever fails, here or while it is written, raises ReplayError."""

    class Piece(torch.nn.Module):
        def forward(self, *inputs: torch.Tensor) -> dict[str, torch.Tensor]:
            values = dict(zip((*weights, *given), (*self.buffers(), *inputs), strict=True))
            for call in calls:
                made = zip(call.results, make_call(call, values), strict=True)
                values |= {name: each for name, each in made if name not in given}
            return {result: values[result]}

    piece = Piece().eval()
    for number, each in enumerate(weights.values()):
        piece.register_buffer(f"weight_{number}", as_tensor(each).clone())
    try:
        with warnings.catch_warnings(action="ignore"):
            yield torch.export.export(piece, tuple(as_tensor(each).clone() for each in given.values()))
    except Exception as error:  # The exporter has no common class for its errors.
        raise ReplayError(f"the piece that makes {result!r} does not export") from error


def write_piece(calls: Sequence[Call], weights: Arrays, inputs: Arrays, result: str, path: Path) -> None:
    """Writes an ONNX file, or raises ReplayError."""
    from goldrun.models.torch.to_onnx import write_onnx

    with _exported(calls, weights, inputs, result) as program:
        write_onnx(program, list(inputs), [result], path)


def write_program(calls: Sequence[Call], weights: Arrays, inputs: Arrays, result: str, path: Path) -> None:
    """Writes a program whose arguments are `inputs_0` and so on, or raises ReplayError."""
    with _exported(calls, weights, inputs, result) as program:
        torch.export.save(program, path)
