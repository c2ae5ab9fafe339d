"""Describes a ready file. It runs as a converter does, since only the runtime's environment may have LiteRT."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from goldrun.runtimes.litert.engine import ports_of


def convert(request: dict[str, Any]) -> None:
    Path(request["output"]).write_text(json.dumps(ports_of(Path(request["model"]))))
