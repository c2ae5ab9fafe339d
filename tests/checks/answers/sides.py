"""Runs a case in which the device and the golden give the outputs that a test chooses."""

import contextlib
import itertools

import numpy as np
import yaml
from PIL import Image

from benchmarks.in_process import run_here

_RUNS = itertools.count()


def config_of(project, actual, golden, image=None, precision="fp32", **keys):
    """Each side maps an output's name to its samples. Both are inputs, of which each model returns its own."""
    inputs, declared, outputs = {"x": image} if image else {}, ["float[1, 3, H, W] x"] if image else [], []
    for name, samples in golden.items():
        kind = "float" if np.asarray(samples[0]).dtype.kind == "f" else "int64"
        outputs.append(f"{kind}[{', '.join('?' * np.ndim(samples[0]))}] {name}")
        for side, arrays in (("ours", actual[name]), ("right", samples)):
            declared.append(outputs[-1].replace(f" {name}", f" {side}_{name}"))
            inputs[f"{side}_{name}"] = {"file": f"{side}_{name}"}
            for sample, array in enumerate(arrays):
                project.save(
                    f"{side}_{name}/{sample}.npy", np.asarray(array, "float32" if kind == "float" else "int64")
                )
    for side, file in (("ours", "model.onnx"), ("right", "golden.onnx")):
        body = " ".join(f"{name} = Identity({side}_{name})" for name in golden)
        project.model(f"g ({', '.join(declared)}) => ({', '.join(outputs)}) {{ {body} }}", name=file)
    return project.config({"precision": precision}, dims={}, inputs=inputs, golden={"model": "golden.onnx"}, **keys)


def judged(project, actual, golden, **keys):
    path = config_of(project, actual, golden, **keys)
    with contextlib.chdir(project.folder):
        return run_here(yaml.safe_load(path.read_text()), project.store, f"run-{next(_RUNS)}")[0]


def figures(case, side="actual"):
    assert case.verdict, case.reason
    return {name: getattr(score, side) for name, score in (case.verdict.accuracy | case.verdict.metrics).items()}


def photos(project, sizes):
    """Saves a photo of each height and width, named by its number."""
    (project.folder / "photos").mkdir(exist_ok=True)
    for sample, size in enumerate(sizes):
        Image.new("RGB", size[::-1], "teal").save(project.folder / "photos" / f"{sample}.png")
    return "photos"
