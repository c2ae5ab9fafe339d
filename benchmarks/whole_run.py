"""The whole run: against Polygraphy, its overhead against importing Prefect, and its latency against a bare loop."""

import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import yaml

from benchmarks.bench import MODELS, ROOT, Bench
from benchmarks.figures import figure
from benchmarks.processes import GOLDRUN, Cost, cost_of, interleaved, keeping_server, serving

POLYGRAPHY = GOLDRUN.with_name("polygraphy")
PHOTOS = "import numpy\ndef load_data():\n    yield from ({'x': x} for x in numpy.load('x.npy'))\n"
SENTENCES = """
import numpy, pathlib
def load_data():
    for sample in sorted(pathlib.Path("samples").iterdir()):
        yield {file.stem: numpy.load(file) for file in sample.iterdir()}
"""
BARE_LOOP = """
import statistics, time, numpy, onnxruntime
session, feed = onnxruntime.InferenceSession("model.onnx"), {"x": numpy.load("x.npy")[0]}
times = []
for _ in range(35):
    started = time.perf_counter()
    session.run(None, feed)
    times.append(time.perf_counter() - started)
print(1000 * statistics.median(times[5:]))
"""
#: Stands in for the device's Python, and notes how long each execution took.
STOPWATCH = """#!/bin/bash
started=$EPOCHREALTIME; {python} "$@"; status=$?
echo "$started $EPOCHREALTIME" >>{log}; exit $status
"""
FURTHER_CASES = 10
ROUNDS = int(os.environ.get("ROUNDS", 3))
EVERY_TENSOR = {"dump_samples": 8}


def write_config(folder: Path, **keys: object) -> None:
    config = {"name": "net", "dims": {"N": 1}, "app": {"kind": "onnx", "model": "model.onnx"}, **keys}
    (folder / "net.yaml").write_text(yaml.safe_dump(config))


def prepare_resnet(folder: Path) -> None:
    bench = Bench(MODELS["resnet50"][0], **{"app.precision": "fp32"})
    shutil.copy(bench.reference.path, folder / "model.onnx")
    np.save(folder / "x.npy", [bench.feed(sample)["x"] for sample in range(8)])
    write_config(folder, inputs={"x": {"file": "x.npy"}}, profile=EVERY_TENSOR)
    (folder / "loader.py").write_text(PHOTOS)


def prepare_distilbert(folder: Path) -> None:
    from benchmarks.int8_models import distilbert

    path, samples = distilbert()
    for file in path.parent.glob(f"{path.name}*"):
        shutil.copy(file, folder)
    (folder / path.name).rename(folder / "model.onnx")
    for number, sample in enumerate(samples[:8]):
        (folder / "samples" / str(number)).mkdir(parents=True)
        for name, values in sample.items():
            np.save(folder / "samples" / str(number) / f"{name}.npy", values)
    write_config(folder, dims={}, inputs={name: {"file": "samples"} for name in samples[0]}, profile=EVERY_TENSOR)
    (folder / "loader.py").write_text(SENTENCES)


def prepare_tiny(folder: Path) -> Path:
    (own := folder / "tiny").mkdir()
    shutil.copy(ROOT / "configs" / "demo" / "digits.onnx", own / "model.onnx")
    write_config(own)
    return own


def with_empty_store(folder: Path) -> Cost:
    shutil.rmtree(folder / ".goldrun", ignore_errors=True)
    return cost_of([GOLDRUN, "run", "net.yaml"], folder)


def on_a_new_machine(folder: Path) -> Cost:
    """Prefect has no database, and the device has not been calibrated."""
    for name in ("PREFECT_HOME", "GOLDRUN_PEAKS"):
        shutil.rmtree(os.environ[name], ignore_errors=True)
    return with_empty_store(folder)


def median_s(costs: Iterable[Cost]) -> float:
    return statistics.median(cost.wall_s for cost in costs)


def against_polygraphy(what: str, folder: Path, tiny: Path) -> None:
    run = [POLYGRAPHY, *"run model.onnx --onnxrt --onnx-outputs mark all --data-loader-script loader.py".split()]  # noqa: SIM905
    theirs, first, cold, warm = [], [], [], []
    for _ in range(ROUNDS):
        theirs.append([cost_of([*run, f"--{step}-outputs", "all.json"], folder) for step in ("save", "load")])
        (folder / "all.json").unlink()
        first.append(on_a_new_machine(folder))
        cold.append(with_empty_store(folder))
        with keeping_server(tiny):
            warm.append(with_empty_store(folder))
    theirs_s = statistics.median(sum(cost.wall_s for cost in both) for both in theirs)
    for title, ours_s, target in (
        (f"{what}, every tensor of 8 inputs, against Polygraphy", median_s(cold), "4 times"),
        ("The same with a warm server", median_s(warm), "6 times"),
    ):
        figure(title, f"{theirs_s / ours_s:.1f} times faster: {ours_s:.1f} s against {theirs_s:.1f} s", target)
    found = f"{median_s(first) / median_s(cold):.2f} times: {median_s(first):.1f} s"
    figure("A machine's first run of it, against a later cold one", found, "1.5 times")
    ours_mb, theirs_mb = max(cost.tree_mb for cost in cold), max(cost.tree_mb for both in theirs for cost in both)
    found = f"{ours_mb / theirs_mb:.0%}: {ours_mb:.0f} MB against {theirs_mb:.0f} MB"
    figure("Its memory, all processes together", found, "33%")


def tiny_runs(folder: Path) -> None:
    first, cold = zip(*((on_a_new_machine(folder), with_empty_store(folder)) for _ in range(5)), strict=True)
    found = f"{median_s(first) / median_s(cold):.2f} times: {median_s(first):.1f} s against {median_s(cold):.1f} s"
    figure("A machine's first run of a tiny model, against a later cold one", found, "1.5 times")
    with keeping_server(folder):
        commands = {"import": [sys.executable, "-c", "import prefect"], "run": [GOLDRUN, "run", "net.yaml"]}
        import_s, run_s = (cost.wall_s for cost in interleaved(commands, folder, 9).values())
    found = f"{run_s / import_s:.1f} times: {run_s:.1f} s against {import_s:.1f} s"
    figure("A tiny model's second run on a terminal, against `import prefect`", found, "2.5 times")


def language_model(folder: Path) -> None:
    """Polygraphy cannot generate text, so there is nothing to compare with."""
    command = [GOLDRUN, "run", ROOT / "configs" / "smollm2" / "config.yaml", "--set", "app.precision=fp32"]
    new, again = (cost_of([*command, "--store", "smollm2"], folder) for _ in range(2))
    found = f"{new.wall_s:.0f} s in {new.tree_mb:.0f} MB; {again.wall_s:.0f} s in {again.tree_mb:.0f} MB"
    figure("SmolLM2 from PyTorch, with an empty store and again", found)


def against_a_bare_loop(folder: Path) -> None:
    import goldrun

    def bare() -> float:
        return float(subprocess.check_output([sys.executable, "-c", BARE_LOOP], cwd=folder))

    write_config(folder, inputs={"x": {"file": "x.npy"}}, profile={"dump_samples": 0, "operator_runs": 0})
    ratios, own = [], []
    for _ in range(12):
        before, speed = bare(), goldrun.run(folder / "net.yaml", folder / ".goldrun").cases[0].speed
        assert speed
        after = bare()
        ratios.append(speed.latency_p50_ms / statistics.mean((before, after)))
        own.append(abs(after / before - 1))
    found = f"{statistics.median(ratios) - 1:+.1%}; the loop differs from itself by {statistics.median(own):.1%}"
    figure("ResNet-50's latency against a bare ONNX Runtime loop", found, "3%, or that spread")


def overhead(folder: Path) -> None:
    log, python = folder / "executions", folder / "python"
    shutil.copy(ROOT / "configs" / "demo" / "digits.onnx", folder / "model.onnx")
    python.write_text(STOPWATCH.format(python=sys.executable, log=log))
    python.chmod(0o755)
    write_config(folder, devices={"host": {"kind": "local", "python": str(python)}})

    def own_s(cases: int) -> float:
        log.write_text("")
        wall_s = cost_of([GOLDRUN, "run", "net.yaml", "--set", f"sweep.seed={list(range(cases))}"], folder).wall_s
        return wall_s - sum(float(end) - float(start) for start, end in map(str.split, log.read_text().splitlines()))

    own_s(1 + FURTHER_CASES)
    rounds = [
        (cost_of([sys.executable, "-c", "import prefect"], folder).wall_s, own_s(1), own_s(1 + FURTHER_CASES))
        for _ in range(5)
    ]
    import_s, one_s, many_s = map(statistics.median, zip(*rounds, strict=True))
    each_s = (many_s - one_s) / FURTHER_CASES
    figure("Overhead of one case, against `import prefect`", f"{one_s / import_s:.1f} times: {one_s:.1f} s", "3 times")
    figure("Overhead of each further case", f"{each_s / import_s:.2f} times: {each_s:.2f} s", "0.2 times")


def main() -> None:
    parts = sys.argv[1:] or ["resnet", "distilbert", "smollm2", "tiny", "latency", "overhead"]
    logging.getLogger("goldrun").propagate = False
    with tempfile.TemporaryDirectory(dir=ROOT, prefix=".goldrun-") as name:
        os.environ |= {"PREFECT_HOME": f"{name}/prefect", "GOLDRUN_PEAKS": f"{name}/peaks", "CI": ""}
        prepare_resnet(folder := Path(name))
        tiny = prepare_tiny(folder)
        if "resnet" in parts:
            against_polygraphy("ResNet-50", folder, tiny)
        if "distilbert" in parts:
            (own := folder / "distilbert").mkdir()
            prepare_distilbert(own)
            against_polygraphy("DistilBERT", own, tiny)
        if "smollm2" in parts:
            language_model(folder)
        if "tiny" in parts:
            tiny_runs(tiny)
        with serving(folder):
            if "latency" in parts:
                against_a_bare_loop(folder)
            if "overhead" in parts:
                overhead(folder)


if __name__ == "__main__":
    main()
