"""Tells in which module, and at which line of the user's code, PyTorch is working or has failed."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import torch

#: Frames in these folders are machinery, and no part of a model.
_MACHINERY = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parent}/", "<")
_STANDARD_LIBRARY = Path(traceback.__file__).parent


def line_among(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """Returns the first of the frames that is the model's own code, as in `net.py:12`."""
    for frame, number in frames:
        file = frame.f_code.co_filename
        if not file.startswith(_MACHINERY) and _STANDARD_LIBRARY not in Path(file).parents[:2]:
            return f"{Path(file).name}:{number}"
    return None


def place_in_words(module: str, module_type: str, line: str | None) -> str:
    return f"{module or 'the model'} ({module_type})" + (f", {line}" if line else "")


def place_of_error(error: BaseException, root: torch.nn.Module | None) -> str | None:
    """Names the innermost module and line that an error came from, following its causes."""
    paths = {id(module): (path, type(module).__name__) for path, module in root.named_modules()} if root else {}
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for each in reversed(causes):
        frames = list(traceback.walk_tb(each.__traceback__))[::-1]
        owners = (paths.get(id(frame.f_locals.get("self"))) for frame, _ in frames)
        if owner := next(filter(None, owners), None):
            return place_in_words(*owner, line_among(frames))
    return line_among(list(traceback.walk_tb(error.__traceback__))[::-1])


@dataclass(frozen=True, eq=False)
class Scope:
    """One call of a module. Two calls of the same module are two scopes."""

    module: str
    module_type: str


class Whereabouts:
    """Follows the modules that are running. The model itself is always the first."""

    def __init__(self, root_type: str) -> None:
        self.scopes = [Scope("", root_type)]
        #: A saved program says by itself which line each of its operators came from.
        self.given_line: str | None = None
        #: It is shown what each module returns, while that module is still the innermost.
        self.on_return: Callable[[Any], None] = lambda _: None

    def line(self) -> str | None:
        return self.given_line or line_among(traceback.walk_stack(None))

    @contextmanager
    def following(self, root: torch.nn.Module) -> Iterator[None]:
        paths = {id(module): path for path, module in root.named_modules() if path}

        def enter(module: torch.nn.Module, _: Any) -> None:
            if id(module) in paths:
                self.scopes.append(Scope(paths[id(module)], type(module).__name__))

        def leave(module: torch.nn.Module, _: Any, returned: Any) -> None:
            if id(module) in paths:
                self.on_return(returned)
                self.scopes.pop()

        hooks = torch.nn.modules.module
        with hooks.register_module_forward_pre_hook(enter), hooks.register_module_forward_hook(leave, always_call=True):
            yield
