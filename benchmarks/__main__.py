"""Runs every benchmark, or those that are named, each in its own process, and prints one table."""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks.figures import GATHERED

ALL = (
    *("whole_run", "scale", "kernel", "msaccucmp", "diagnosis", "clean_builds", "against_polygraphy", "profiles"),
    *("changes", "validation", "standard", "field", "real_models", "toolchain_faults", "export_faults", "torch_models"),
    *("tasks", "int8_search", "against_nncf", "loops", "language_limits", "bisection", "dashboard", "c_runner"),
)


def main() -> None:
    with tempfile.NamedTemporaryFile("r") as figures:
        env = os.environ | {GATHERED: figures.name}
        runs = {
            name: subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=env) for name in sys.argv[1:] or ALL
        }
        print("\n| What | Measured | Target |\n|---|---|---|")
        for cells in map(json.loads, figures):
            print(f"| {' | '.join(cells)} |")
    if failed := [name for name, run in runs.items() if run.returncode]:
        sys.exit(f"These did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
