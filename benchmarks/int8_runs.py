"""Runs one of the int8 benchmark's models through goldrun, in a process of its own, and times its stages."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.int8_models import Subject
from benchmarks.pretrained import DOWNLOADS

FOLDER = DOWNLOADS / "int8-runs"


@dataclass(frozen=True)
class Spent:
    wall_s: float
    cpu_s: float

    def against(self, other: "Spent") -> str:
        wall = f"{self.wall_s / other.wall_s:.2f} ({self.wall_s:.0f} s against {other.wall_s:.0f} s"
        return f"{wall}; of CPU time {self.cpu_s / other.cpu_s:.2f}, {self.cpu_s:.0f} s against {other.cpu_s:.0f} s)"


@dataclass(frozen=True)
class ClockedRun:
    events: list[tuple[str, float, float]]
    case: dict[str, Any]

    def parsed(self, column: str) -> Any:
        return json.loads(self.case[column] or "null")

    def spent(self, first: str, last: str | None = None) -> Spent:
        """Gives the time from the first message with one beginning to the one with another, or else to the next."""
        start = next(place for place, event in enumerate(self.events) if event[0].startswith(first))
        end = next(event for event in self.events[start + 1 :] if event[0].startswith(last or ""))
        return Spent(end[1] - self.events[start][1], end[2] - self.events[start][2])


def config_for(own: Subject, judged: str = "judged", *, calibrated_apart: bool = True) -> dict[str, Any]:
    app = {"kind": "onnx", "model": str(own.model), "precision": "int8"}
    app |= {"calibration": own.inputs("calibration")} if calibrated_apart else {}
    profile = {"warmup": 2, "runs": 10, "operator_runs": 0, "calibrate": False}
    return {"name": own.name, "app": app, "inputs": own.inputs(judged), "profile": profile}


def clocked(title: str, config: dict[str, Any], checkout: Path | None = None) -> ClockedRun:
    """`checkout` holds another version of goldrun, which gets a store of its own."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    (path := FOLDER / f"{title}.yaml").write_text(yaml.safe_dump(config))
    env = os.environ | {"PYTHONPATH": str(checkout or Path(__file__).parents[1])}
    store, result = FOLDER / ("other-store" if checkout else "store"), path.with_suffix(".json")
    subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("clocked_run.py"), path, store, result], env=env, check=True
    )
    return ClockedRun(**json.loads(result.read_bytes()))
