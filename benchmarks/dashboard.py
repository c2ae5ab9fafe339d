"""The site of 20 configs on 3 devices over 365 nights, against pyarrow reading that store's cases.parquet files.

It takes the number of nights and a folder to keep the store in, if they are given.
"""

import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import figure
from benchmarks.processes import GOLDRUN, cost_of
from benchmarks.zoo_store import write_night
from goldrun.store.layout import Store
from goldrun.store.runs import run_ids

CONFIGS, ROUNDS = 20, int(os.environ.get("ROUNDS", 3))
#: Each reads every column. The faster of them counts.
READS = {
    "as a dataset": "import pyarrow.dataset as ds; ds.dataset(files).to_table()",
    "file by file": "import pyarrow.parquet as pq; [pq.ParquetFile(x).read(use_threads=False).num_rows for x in files]",
}
_FILES = "import glob; files = glob.glob('store/reports/*/cases.parquet')"


def megabytes(*paths: Path) -> float:
    return sum(path.stat().st_size for path in paths) / 1e6


def measure(folder: Path, nights: int) -> None:
    store, site = Store(folder / "store"), folder / "site"
    for night in range(len(run_ids(store)) // CONFIGS, nights):
        write_night(store, night, CONFIGS)
    command, costs = [GOLDRUN, "dashboard", "--store", "store", "--out", "site"], []
    for _ in range(ROUNDS):
        for run_id in run_ids(store)[nights * CONFIGS :]:
            shutil.rmtree(store.report(run_id))
        shutil.rmtree(site, ignore_errors=True)
        own = {name: cost_of([sys.executable, "-c", f"{_FILES}; {code}"], folder) for name, code in READS.items()}
        own["build"] = cost_of(command, folder)
        write_night(store, nights, CONFIGS)
        costs.append(own | {"update": cost_of(command, folder)})
        print("\n".join(f"{name:>14} {cost}" for name, cost in costs[-1].items()), flush=True)
    wall_s = {name: statistics.median(each[name].wall_s for each in costs) for name in costs[0]}
    read_s, build_s, update_s = min(map(wall_s.get, READS)), wall_s["build"], wall_s["update"]
    what = f"The dashboard of {nights * CONFIGS:,} runs, against pyarrow reading their cases"
    figure(what, f"{build_s / read_s:.1f} times: {build_s:.0f} s against {read_s:.1f} s", "10 times")
    figure("Adding a night to it, against building it", f"{update_s / build_s:.1%}: {update_s:.1f} s", "10%")
    first = megabytes(site / "index.html", site / "assets/front.js", site / "assets/style.css")
    figure(
        "Its first page, with all that it loads",
        f"{first:.2f} MB; the site has {megabytes(*site.glob('*/*')):.0f} MB",
        "3 MB",
    )


def main() -> None:
    nights = int(sys.argv[1]) if sys.argv[1:] else 365
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[2] if sys.argv[2:] else scratch), nights)


if __name__ == "__main__":
    main()
