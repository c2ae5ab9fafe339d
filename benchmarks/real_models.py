"""Counts false alarms in builds of pretrained models: `python -m benchmarks.real_models [MODEL...]`.

No fault is planted, and every gate is the default. Polygraphy's default comparison judges the same outputs.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from polygraphy.comparator import Comparator, IterationResult, RunResults, SimpleCompareFunc
from polygraphy.logger import G_LOGGER

import goldrun
from benchmarks.figures import figure
from benchmarks.pretrained import MODELS
from goldrun.schemas.records import CaseResult
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load

#: Polygraphy holds each other build against this one.
BASE = "onnxruntime fp32"
SETTINGS = {
    "profile": {"calibrate": False, "operator_runs": 0, "warmup": 0, "runs": 2},
    "sweep": {"app.runtime": ["onnxruntime", "openvino"], "app.precision": ["fp32", "fp16"]},
    "exclude": [{"app.runtime": "openvino", "app.precision": "fp16"}],
}
#: These builds must fail. Each reason was read from the model's float32 tensors on plain ONNX Runtime.
UNSOUND = {
    ("magika", "onnxruntime fp16"): "A layer norm's sum of squares exceeds 160,000, and float16 ends at 65,504.",
    ("basic_pitch", "onnxruntime fp16"): "It takes the logarithm of powers near 1e-10, which are 0 in float16.",
    ("whisper_encoder", "onnxruntime fp16"): "The last two layer norms square values to 67,000 and 73,000.",
}
#: OpenVINO's own `compile_model` refuses these: its CPU plug-in has no If whose result's rank is open.
NOT_ON_OPENVINO = {"whisper_decoder"}


@dataclass(frozen=True)
class Row:
    """What the two tools made of one build."""

    model: str
    build: str
    case: CaseResult
    #: It is None for the base, and where a build left no outputs.
    polygraphy_passes: bool | None

    @property
    def is_sound(self) -> bool:
        return (self.model, self.build) not in UNSOUND

    def __str__(self) -> str:
        case, verdict = self.case, self.case.verdict
        distance = f"{verdict.output_distance:.1e}" if verdict and verdict.output_distance is not None else "-"
        coverage = f"{verdict.coverage:.0%}" if verdict else "-"
        theirs = {None: "-", True: "passed", False: "failed"}[self.polygraphy_passes]
        line = f"{self.model:17}{'held out' if MODELS[self.model].is_held_out else 'tuning':9}{self.build:17}"
        line += f"{case.status:7}distance {distance:8}coverage {coverage:5}culprits {len(case.culprits):<3}"
        details = [*(case.reason or "").splitlines()[:3], *(each.headline for each in case.culprits[:3])]
        if not self.is_sound:
            details.append(f"This build is unsound. {UNSOUND[self.model, self.build]}")
        return "\n    ".join([f"{line}Polygraphy {theirs}", *details])


def write_config(name: str, folder: Path) -> Path:
    model, samples = MODELS[name].fetch()
    for index, sample in enumerate(samples):
        for slot, values in enumerate(sample.values()):
            (home := folder / "inputs" / str(slot)).mkdir(parents=True, exist_ok=True)
            np.save(home / f"{index}.npy", values)
    inputs = {each: {"file": f"inputs/{slot}"} for slot, each in enumerate(samples[0])}
    config = {"name": name, "app": {"kind": "onnx", "model": str(model)}, "inputs": inputs, **SETTINGS}
    if name in NOT_ON_OPENVINO:
        config["exclude"] = [{"app.runtime": "openvino"}]
    (path := folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def polygraphy_passes(actual: Path, base: Path) -> bool | None:
    """Compares two folders of outputs as `polygraphy run` compares two runners."""
    results = RunResults()
    for folder in (actual, base):
        stored = TensorFolder.read_or_empty(folder)
        if not stored.tensors:
            return None
        samples = [{name: np.array(load(stored.open(name, each))) for name in stored.names} for each in stored.samples]
        results[str(folder)] = [IterationResult(each, runner_name=str(folder)) for each in samples]
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
        return bool(Comparator.compare_accuracy(results, compare_func=SimpleCompareFunc()))


def run_model(name: str, folder: Path) -> list[Row]:
    run = goldrun.run(write_config(name, folder), folder / "store")
    cases = {f"{case.params['app.runtime']} {case.params['app.precision']}": case for case in run.cases}
    outputs = {build: run.artifacts / case.case_id / "outputs" for build, case in cases.items()}
    return [
        Row(name, build, case, None if build == BASE else polygraphy_passes(outputs[build], outputs[BASE]))
        for build, case in cases.items()
    ]


def summarise(rows: list[Row], kind: str) -> None:
    models = f"{len({row.model for row in rows})} pretrained models ({kind})"
    sound = [row for row in rows if row.is_sound]
    failed, errors = (sum(row.case.status == status for row in sound) for status in ("failed", "error"))
    culprits = sum(len(row.case.culprits) for row in sound)
    measured = f"{failed} of {len(sound)} fail, {errors} have no verdict, {culprits} culprits"
    figure(f"Sound builds of {models}", measured, "none")
    shares = []
    for build in ("openvino fp32", "onnxruntime fp16"):
        judged = [row.polygraphy_passes for row in sound if row.build == build and row.polygraphy_passes is not None]
        shares.append(f"{judged.count(False)} of {len(judged)} on {build}")
    figure(f"Sound builds of {models} that Polygraphy's default comparison fails", ", ".join(shares))
    if unsound := [row.case for row in rows if not row.is_sound]:
        caught = sum(case.status == "failed" and bool(case.culprits) for case in unsound)
        figure(f"Unsound builds of {models} that fail with a culprit", f"{caught} of {len(unsound)}", "all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"Any of: {', '.join(MODELS)}. The default is all.")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Keep each model's config, inputs and store here.")
    arguments, rows = parser.parse_args(), []
    if unknown := [name for name in arguments.models if name not in MODELS]:
        parser.error(f"There is no model {unknown[0]!r}. Use one of: {', '.join(MODELS)}.")
    for name in arguments.models or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            rows += (found := run_model(name, (arguments.keep or Path(scratch)) / name))
        print(*found, sep="\n", flush=True)
    for kind, is_held_out in (("tuning", False), ("held out", True)):
        if chosen := [row for row in rows if MODELS[row.model].is_held_out == is_held_out]:
            summarise(chosen, kind)


if __name__ == "__main__":
    main()
