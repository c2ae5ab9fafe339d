"""Tells whatever counts events when the measured inferences begin and end."""

from __future__ import annotations

import os
import runpy
from pathlib import Path
from typing import Any


class Gate:
    """It speaks the protocol of `perf stat --control`, or counts on this thread with PAPI."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.warmup = int(os.environ["GOLDRUN_GATE_WARMUP"])
        self.own: Any = None
        if not (folder / "control").exists():
            self.own = runpy.run_path(str(folder / "goldrun_papi.py"))["ThreadCounter"](folder)
        else:
            self.control, self.answer = (os.open(folder / name, os.O_RDWR) for name in ("control", "answer"))

    def send(self, word: str) -> None:
        if self.own:
            getattr(self.own, word)()
        else:
            os.write(self.control, f"{word}\n".encode())
            os.read(self.answer, 16)
        if word == "disable":
            (self.folder / "gated").touch()


def open_gate() -> Gate | None:
    return Gate(Path(os.environ["GOLDRUN_GATE"])) if "GOLDRUN_GATE" in os.environ else None
