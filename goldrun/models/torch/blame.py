"""Turns whatever the user's code raises into a message that says where."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from goldrun.schemas.errors import GoldrunError, InputError


def _in_words(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r}). Put a script's last lines under `if __name__ == '__main__':`"
    if isinstance(error, ModuleNotFoundError):
        return f"it needs {error.name}, which is not installed beside goldrun."
    if "GuardOnDataDependent" in type(error).__name__:
        return "a branch or a size there depends on a tensor's values. Write it with torch.where or torch.cond."
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__:
        error = error.__cause__
    lines = [line.strip() for line in str(error).strip().splitlines()]
    # PyTorch lists the constraints that were broken under a heading.
    line = next((line[2:] for line in lines[1:2] if line.startswith("- ")), lines[0] if lines else "")
    if line.endswith(":") and any(lines[1:]):  # What it announces, such as a command, is on the next line.
        line += f" {next(filter(None, lines[1:]))}"
    return f"{type(error).__name__}: {line[:400]}"


@contextmanager
def blaming(problem: str, place: Callable[[BaseException], str | None], advice: str = "") -> Iterator[None]:
    try:
        yield
    except GoldrunError:
        raise
    except BaseException as error:
        traceback.print_exc()
        where = f", in {found}" if (found := place(error)) else ""
        raise InputError(f"{problem}{where}: {_in_words(error)}{advice}") from error
