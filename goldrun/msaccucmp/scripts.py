"""Loads the user's own converters and algorithms from the folder that `-c` names."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from goldrun.msaccucmp.conventions import Code, Refusal


@functools.cache
def load_function(script: Path, name: str, code: Code) -> Callable[..., Any]:
    """Imports a script and returns its function. `code` is the exit status if the script cannot be used."""
    spec = importlib.util.spec_from_file_location(f"{script.parent.name}.{script.stem}", script)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(script.parent.parent))
    try:
        spec.loader.exec_module(module)
        function: Callable[..., Any] = getattr(module, name)
    except (Exception, SystemExit) as error:  # It is the user's code.
        raise Refusal(f"{script}: `{name}` cannot be loaded ({type(error).__name__}: {error}).", code) from error
    return function
