"""Holds real builds of the examples against their tasks' default gates, and measures a run of 5,000 photos.

`python -m benchmarks.tasks [gates|memory|processor]` runs one part.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import yaml

import goldrun
from benchmarks.bench import ROOT, STORE
from benchmarks.figures import figure
from benchmarks.pretrained import DOWNLOADS, RAPIDOCR, photo
from benchmarks.processes import GOLDRUN, cost_of
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.tensors.manifest import TensorFolder, operand

EXAMPLES = ("resnet50/resnet50", "detr/detr", "ppocr/detector", "ppocr/recogniser", "minilm/minilm")
GATED = ("changed_answers", "mean_kl", "box_iou", "worst_cosine")
BRIEF = {"warmup": 0, "runs": 1, "operator_runs": 0, "dump_samples": 0, "calibrate": False}
_POOLING = """<ir_version: 8, opset_import: ["" : 17]>
g (float[1, 3, 224, 224] x) => (float[1, 3] logits) { logits = ReduceMean<axes = [2, 3], keepdims = 0>(x) }"""
#: RapidOCR's own code prepares an image for its detector or its recogniser.
_THEIRS = """import sys, cv2, numpy, types
from rapidocr.ch_ppocr_det.utils import DetPreProcess
from rapidocr.ch_ppocr_rec.main import TextRecognizer
part, folder, *paths = sys.argv[1:]
for number, image in enumerate(map(cv2.imread, paths)):
    if part == "detector":
        tensor = DetPreProcess(736, "min", [0.5] * 3, [0.5] * 3)(image)
    else:
        ratio = max(320 / 48, image.shape[1] / image.shape[0])
        tensor = TextRecognizer.resize_norm_img(types.SimpleNamespace(rec_image_shape=[3, 48, 320]), image, ratio)[None]
    numpy.save(f"{folder}/{number}.npy", tensor)
"""


def gates() -> None:
    print("| Example | Precision | Distance | Gated figures | Status |\n|---|---|---|---|---|")
    halves = []
    for example in EXAMPLES:
        config = ROOT / "configs" / f"{example}.yaml"
        settings = {"profile": BRIEF, "diagnose.enabled": False, "sweep": {"app.precision": ["fp16", "bf16", "int8"]}}
        if golden := yaml.safe_load(config.read_text()).get("golden"):
            settings["app.model"] = golden["model"]
        for case in goldrun.run(config, STORE.root, settings=settings).cases:
            found = ", ".join(f"{name} {x.actual:.6g}" for name, x in case.verdict.metrics.items() if name in GATED)
            precision, distance = case.params["app.precision"], case.verdict.output_distance
            print(f"| {example} | {precision} | {distance:.2g} | {found} | {case.status} |", flush=True)
            halves += [case.status == "passed"] if precision != "int8" else []
    figure("Sound fp16 and bf16 builds that pass their task's default gates", f"{sum(halves)} of {len(halves)}", "All")


def memory() -> None:
    whole = photo("astronaut")
    with tempfile.TemporaryDirectory() as name:
        (photos := (folder := Path(name)) / "photos").mkdir()
        for number, corner in enumerate(np.random.default_rng(0).integers(0, 200, (5000, 2)).tolist()):
            whole.crop((*corner, corner[0] + 300, corner[1] + 240)).save(photos / f"{number}.jpg")
        onnx.save(onnx.parser.parse_model(_POOLING), folder / "net.onnx")
        config = {"name": "net", "app": {"kind": "onnx", "model": "net.onnx"}, "inputs": {"x": {"images": "photos"}}}
        config |= {"task": {"kind": "classification"}, "profile": BRIEF | {"dump_samples": 1}}
        (folder / "net.yaml").write_text(yaml.safe_dump(config))
        costs = [cost_of([GOLDRUN, "run", "net.yaml", "--set", f"samples={count}"], folder) for count in (500, 5000)]
    found = " and ".join(f"{each.peak_mb:.0f}" for each in costs)
    figure("500 and 5,000 photos with a task, which are 0.3 and 3 GB of tensors", f"{found} MB", "Flat memory")


def processor() -> None:
    """RapidOCR needs OpenCV, so it gets an environment of its own."""
    if not (python := DOWNLOADS / "rapidocr-environment" / "bin" / "python").exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", RAPIDOCR], check=True)
    for part in ("detector", "recogniser"):
        context = CaseContext(expand_cases(load_document(ROOT / "configs" / "ppocr" / f"{part}.yaml"))[0], STORE)
        paths, ours = [each.path for each in context.input_plan.origins], TensorFolder.read(context.inputs.folder)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([python, "-c", _THEIRS, part, folder, *paths], check=True)
            errors = [np.abs(operand(ours, "x", n).whole() - np.load(f"{folder}/{n}.npy")) for n in range(len(paths))]
        levels = np.concatenate([each.ravel() for each in errors]) * 127.5
        found = f"At most {levels.max():.2g} of 255 levels apart, and {np.mean(levels < 0.01):.0%} of values equal"
        figure(f"The inputs of PP-OCR's {part}, against RapidOCR's own code", found, "")


if __name__ == "__main__":
    for each in (gates, memory, processor):
        if each.__name__ in (sys.argv[1:] or [each.__name__]):
            each()
