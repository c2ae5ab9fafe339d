"""Scores `detect_changes` on seeded nights, and times `history`: `python -m benchmarks.changes [SEED]`."""

import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import goldrun
from benchmarks.figures import figure
from benchmarks.processes import GOLDRUN, interleaved
from goldrun.schemas.tables import TABLES
from goldrun.store.parquet import table_writer

PLAIN_READ = "import glob, pyarrow.parquet as pq; pq.read_table(glob.glob('store/reports/*/cases.parquet'))"


def nights(random: np.random.Generator, step_at: int | None, count: int = 60) -> NDArray[np.float64]:
    """2% noise, one night in twenty slowed by 10% to 40%, and perhaps a lasting step of 5%."""
    values = 40 * (1 + 0.02 * random.standard_normal(count))
    values *= 1 + (random.random(count) < 0.05) * random.uniform(0.1, 0.4, count)
    return values * (1 + 0.05 * (np.arange(count) >= (step_at or count)))


def scores(seed: int, count: int) -> tuple[float, float]:
    """The share of steps found once and within 3 nights, and the share of flat series with any alarm."""
    random, found = np.random.default_rng(seed), 0
    for step_at in random.integers(10, 51, count):
        changes = goldrun.detect_changes(nights(random, step_at))
        found += len(changes) == 1 and abs(changes[0].index - step_at) <= 3
    return found / count, sum(bool(goldrun.detect_changes(nights(random, None))) for _ in range(count)) / count


def write_run(store: Path, night: int, **tables: list[dict[str, Any]]) -> str:
    started = datetime(2024, 1, 1, 2, tzinfo=UTC) + timedelta(days=night)
    run_id = f"{started:%Y%m%dT%H%M%S}000-0000"
    (folder := store / "reports" / run_id).mkdir(parents=True)
    common = {"run_id": run_id, "name": "net", "device": "host", "status": "passed", "started_at": started}
    for name, schema in TABLES.items():
        with table_writer(folder / f"{name}.parquet", schema) as add:
            for row in tables.get(name, ()):
                add(common | {"label": row["case_id"], "hardware": "{}"} | row)
    return run_id


def history_speed(random: np.random.Generator) -> None:
    series = {f"host-{case}": nights(random, 200 * case + 150, 1000) for case in range(4)}
    with tempfile.TemporaryDirectory() as folder:
        for night in range(1000):
            figures = {"output_distance": 1e-3, "top1": 0.76}
            rows = [{"case_id": case, "latency_p50_ms": each[night], **figures} for case, each in series.items()]
            write_run(Path(folder, "store"), night, cases=rows)
        commands = {"pyarrow": [sys.executable, "-c", PLAIN_READ], "goldrun": [GOLDRUN, "history", "--store", "store"]}
        theirs, ours = interleaved(commands, Path(folder), 5).values()
    print(f"1,000 runs of 4 cases\n  pyarrow {theirs}\n  history {ours}")
    figure(
        "`history` on 1,000 runs, against reading them with pyarrow",
        f"{ours.wall_s / theirs.wall_s:.1f} times",
        "3 times",
    )


if __name__ == "__main__":
    seed = int(sys.argv[1]) if sys.argv[1:] else 2027
    figure("Steps found and dated; series with a false alarm", "{:.1%}; {:.1%}".format(*scores(seed, 5000)), "95%; 1%")
    history_speed(np.random.default_rng(seed))
