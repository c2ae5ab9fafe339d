"""Runs the converter that request.json names. It is a process of its own, since converters crash and pin packages."""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path

from . import Refusal


def main() -> None:
    # uv compiles nothing that it installs, and without bytecode some converters take half a minute to import.
    sys.dont_write_bytecode = "PYTHONDONTWRITEBYTECODE" in os.environ
    request = json.loads(Path("request.json").read_bytes())
    try:
        importlib.import_module(request["converter"]).convert(request)
    except Exception as error:  # The converters raise all kinds, and their stacks say nothing to a user.
        sys.stdout.flush()
        kind = "" if isinstance(error, Refusal) else f"{type(error).__name__}: "
        sys.exit(kind + " ".join(str(error).split()))
