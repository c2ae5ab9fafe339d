import csv
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from goldrun.cli import main
from goldrun.system import workers


@dataclass
class Outcome:
    code: int
    log: str
    out: Path

    def file(self, pattern):
        (path,) = self.out.glob(pattern)
        return path

    def table(self, pattern="*result_*.csv"):
        with self.file(pattern).open(newline="") as file:
            return list(csv.reader(file))

    def rows(self, pattern="*result_*.csv"):
        """By TensorIndex, or by name where there is none."""
        heading, *lines = self.table(pattern)
        rows = [dict(zip(heading, line, strict=True)) for line in lines]
        return {row["NPUDump" if row["TensorIndex"] == "NaN" else "TensorIndex"]: row for row in rows}

    @property
    def metrics(self):
        return dict(line.split(": ") for line in self.file("file_result_*.txt").read_text().splitlines())

    @property
    def tensors(self):
        return {row["tensor"]: row for row in pq.read_table(self.out / "tensors.parquet").to_pylist()}

    @property
    def advice(self):
        return [line.partition(": ")[2] for line in self.file("advisor_summary.txt").read_text().splitlines()]


@pytest.fixture
def command(project, monkeypatch):
    """Runs a command in the project's folder, in this process, which must not fork."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)
    folders = (project.folder / f"out {number}" for number in itertools.count())

    def run(*words):
        out = next(folders)
        result = CliRunner().invoke(main, [*map(str, words), "-out", str(out)], catch_exceptions=False)
        assert "Traceback" not in result.output
        return Outcome(result.exit_code, result.stderr, out)

    return run


@pytest.fixture
def two(project, command):
    def run(mine, golden, *flags, name="file_compare"):
        paths = [project.save(f"{side}.npy", np.asarray(x)) for side, x in (("my", mine), ("golden", golden))]
        return command(name, "-m", paths[0], "-g", paths[1], *flags)

    return run
