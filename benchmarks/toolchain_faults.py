"""Faults that real toolchains have, none of them planted, each in the middle of a model of more than 20 operators.

`python -m benchmarks.toolchain_faults [TOOLCHAIN...]` runs every fault on every toolchain that is installed, and prints
the verdict, whether the right operator was named, and the cause. GOLDRUN_RKNN_PYTHON names a Python that has RKNN.
"""

import importlib.util
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import goldrun
from benchmarks.figures import figure
from goldrun.schemas.records import CaseResult

ROOT = Path(__file__).parents[1]
SHAPE = (1, 4, 7, 10)
CHANNELS, LAYERS = 8, 5


@dataclass(frozen=True)
class Fault:
    number: int
    title: str
    #: These nodes make `after` from `before`. Each one's name starts with `fault`.
    nodes: str
    #: The evidence names the cause if it matches this.
    cause: str
    #: These toolchains have the fault. On the others, the model must pass.
    found_on: tuple[str, ...]
    constants: Mapping[str, Any] = field(default_factory=dict)
    #: This is added to what the faulty nodes read.
    offset: float = 0
    #: This is the same fault as a PyTorch module.
    module: str | None = None
    #: A toolchain that starts from PyTorch has the fault at this precision.
    precision: str = "fp32"


def _resize(attributes: str, *, by_scale: bool = False) -> str:
    return f"[fault] after = Resize<{attributes}>(before, , {'scales' if by_scale else ', sizes'})"


def _to(height: int, width: int) -> dict[str, Any]:
    return {"sizes": np.int64([1, CHANNELS, height, width])}


FAULTS = (
    Fault(
        1,
        "Zero Pad, then MaxPool",
        """[fault_pad] padded = Pad<mode = "constant">(before, pads, zero)
        [fault_pool] after = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(padded)""",
        "folded into the MaxPool",
        ("rknn",),
        {"pads": np.int64([0, 0, 1, 1, 0, 0, 1, 1]), "zero": np.array(0, np.float32)},
        offset=-2,
    ),
    Fault(
        2,
        "AveragePool with `ceil_mode`",
        "[fault] after = AveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1>"
        "(before)",
        "overhang",
        ("qnn", "ncnn"),
    ),
    Fault(
        3,
        "Nearest resize, 7x10 to 12x17",
        _resize('mode = "nearest", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'),
        "coordinate_transformation_mode|nearest_mode|nearest-exact",
        ("litert",),
        _to(12, 17),
        module="nn.Upsample(size=(12, 17))",
    ),
    Fault(
        4,
        "Bilinear resize by 1.5, odd side",
        _resize('mode = "linear"', by_scale=True),
        "`scales`|`scale_factor`",
        ("qnn", "litert", "executorch"),
        {"scales": np.float32([1, 1, 1.5, 1.5])},
        module='nn.Upsample(scale_factor=1.5, mode="bilinear")',
    ),
    Fault(
        5,
        "Nearest resize, `round_prefer_floor`",
        _resize('mode = "nearest"'),
        "nearest_mode",
        ("qnn", "ncnn"),
        _to(12, 17),
    ),
    Fault(6, "Resize with `antialias`", _resize('mode = "linear", antialias = 1'), "antialias", ("ncnn",), _to(3, 4)),
    Fault(
        7,
        "GELU by tanh",
        '[fault] after = Gelu<approximate = "tanh">(before)',
        "approximate",
        ("executorch",),
        module='nn.GELU("tanh")',
    ),
    Fault(
        8,
        "LayerNorm of values near 300",
        "[fault] after = LayerNormalization(before, gain, shift)",
        "float16 ends",
        ("litert",),
        {"gain": np.ones(SHAPE[-1], np.float32), "shift": np.zeros(SHAPE[-1], np.float32)},
        offset=300,
        module=f"nn.LayerNorm({SHAPE[-1]})",
        precision="fp16",
    ),
)


def write_onnx(fault: Fault, folder: Path) -> dict[str, Any]:
    """Writes the fault between two stacks of convolutions, and returns the keys of `app` that name the model."""
    random, weights, lines = np.random.default_rng(fault.number), dict(fault.constants), list[str]()

    def stack(x: str, prefix: str, channels: int) -> str:
        for layer in range(LAYERS):
            name = f"{prefix}{layer}"
            kernel = random.standard_normal((CHANNELS, CHANNELS if layer else channels, 3, 3), np.float32)
            weights[f"{name}_w"] = kernel * np.float32(np.sqrt(2 / kernel[0].size))
            lines.append(f"[{name}_conv] {name}_c = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>({x}, {name}_w)")
            lines.append(f"[{name}_relu] {(x := f'{name}_r')} = Relu({name}_c)")
        return x

    head = stack("x", "head", SHAPE[1])
    spread = max(abs(fault.offset), 1) if fault.offset > 0 else 1
    weights["mix_w"] = random.standard_normal((CHANNELS, CHANNELS, 1, 1), np.float32) * np.float32(spread / 2)
    weights["mix_b"] = np.full(CHANNELS, fault.offset, np.float32)
    lines += [f"[mix] before = Conv<kernel_shape = [1, 1]>({head}, mix_w, mix_b)", fault.nodes]
    weights["out_w"] = random.standard_normal((4, CHANNELS, 1, 1), np.float32)
    lines.append(f"[out] y = Conv<kernel_shape = [1, 1]>({stack('after', 'tail', CHANNELS)}, out_w)")
    opset = 20 if "Gelu" in fault.nodes else 19
    signature = f"net (float{list(SHAPE)} x) => (float[1, 4, H, W] y)"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> {signature} {{{" ".join(lines)}}}')
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in weights.items())
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "net.onnx")
    return {"kind": "onnx", "model": str(folder / "net.onnx")}


_SOURCE = """from collections import OrderedDict

from torch import nn


def stack(channels):
    layers = [nn.Conv2d({wide} if layer else channels, {wide}, 3, padding=1, bias=False) for layer in range({layers})]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*(each for layer in layers for each in (layer, nn.ReLU())))


def build():
    mix = nn.Conv2d({wide}, {wide}, 1)
    nn.init.normal_(mix.weight, std={spread} / 2)
    nn.init.constant_(mix.bias, {offset})
    parts = dict(head=stack({channels}), mix=mix, fault={module}, tail=stack({wide}), out=nn.Conv2d({wide}, 4, 1))
    return nn.Sequential(OrderedDict(parts)).eval()
"""


def write_pytorch(fault: Fault, folder: Path) -> dict[str, Any] | None:
    """Writes a model of the same build as `write_onnx` does."""
    if not fault.module:
        return None
    sizes = {"wide": CHANNELS, "layers": LAYERS, "channels": SHAPE[1], "spread": max(fault.offset, 1)}
    (folder / "net.py").write_text(_SOURCE.format(module=fault.module, offset=fault.offset, **sizes))
    return {"kind": "torch", "model": f"{folder / 'net.py'}:build", "precision": fault.precision}


@dataclass(frozen=True)
class Toolchain:
    app: Mapping[str, Any]
    is_installed: bool
    #: It writes a fault's model in the form that the toolchain starts from, or returns None if there is no such form.
    write: Callable[[Fault, Path], dict[str, Any] | None] = write_onnx


def _rknn() -> Toolchain:
    python, folder = os.environ.get("GOLDRUN_RKNN_PYTHON", ""), str(ROOT / "configs" / "rknn")
    convert = [python, "convert.py", "{model}", "{output}", "{precision}", "{inputs}"]
    runtime = {"convert": convert, "run": [python, "run.py"], "cwd": folder}
    return Toolchain({"runtime": runtime, "precision": "fp16"}, bool(python))


TOOLCHAINS = {
    "ncnn": Toolchain({"runtime": "ncnn"}, bool(importlib.util.find_spec("ncnn"))),
    "qnn": Toolchain({"runtime": "qnn", "precision": "fp16"}, bool(importlib.util.find_spec("onnxruntime_qnn"))),
    "litert": Toolchain(
        {"runtime": "litert", "packages": ["litert-torch==0.10.0"]},
        bool(importlib.util.find_spec("ai_edge_litert")),
        write_pytorch,
    ),
    "executorch": Toolchain({"runtime": "executorch"}, bool(importlib.util.find_spec("executorch")), write_pytorch),
    "rknn": _rknn(),
}


def run_fault(fault: Fault, toolchain: Toolchain, folder: Path) -> CaseResult | None:
    if not (model := toolchain.write(fault, folder)):
        return None
    profile = {"warmup": 0, "runs": 1, "operator_runs": 0, "calibrate": False}
    config = {"name": f"fault-{fault.number}", "app": {**toolchain.app, **model}, "profile": profile}
    if model["kind"] == "torch":  # A function's model declares no sizes.
        config["inputs"] = {"input": f"float32 {list(SHAPE)}"}
    return goldrun.run(config, folder / "store").cases[0]


def names_the_operator(case: CaseResult) -> bool:
    """Tells whether there are culprits, and all are the faulty nodes."""
    return bool(case.culprits) and all("fault" in each.operator for each in case.culprits)


def names_the_cause(case: CaseResult, fault: Fault) -> bool:
    return names_the_operator(case) and bool(re.search(fault.cause, case.culprits[0].evidence))


def _cells(case: CaseResult, fault: Fault) -> list[str]:
    if case.status == "error":
        return ["error", "", (case.reason or "").splitlines()[-1].strip()[:120], ""]
    assert case.verdict
    hidden = ", hidden by dumping" if case.diagnosis and case.diagnosis.hidden_by_dumping else ""
    verdict = f"{case.status}, {case.verdict.output_distance:.2g}{hidden}"
    if not case.culprits:
        return [verdict, "", "", ""]
    named = "right" if names_the_operator(case) else "wrong"
    operators = ", ".join(each.operator for each in case.culprits)
    return [verdict, f"{named}: {operators}", case.culprits[0].evidence, "yes" * names_the_cause(case, fault) or "no"]


def main() -> None:
    chosen = {name: TOOLCHAINS[name] for name in sys.argv[1:] or TOOLCHAINS if TOOLCHAINS[name].is_installed}
    known: list[tuple[Fault, CaseResult]] = []
    print("| Fault | Toolchain | Verdict, output distance | Operator | Evidence | Cause named |\n|" + "---|" * 6)
    for fault in FAULTS:
        for name, toolchain in chosen.items():
            with tempfile.TemporaryDirectory() as folder:
                if case := run_fault(fault, toolchain, Path(folder)):
                    known += [(fault, case)] if name in fault.found_on else []
                    print(f"| {fault.number}. {fault.title} | {name} | {' | '.join(_cells(case, fault))} |", flush=True)
    right = sum(names_the_operator(case) for _, case in known)
    causes = sum(names_the_cause(case, fault) for fault, case in known)
    figure(f"Real faults of {', '.join(chosen)}: right operator", f"{right} of {len(known)}", "all")
    figure("The same: cause named", f"{causes} of {len(known)}")


if __name__ == "__main__":
    main()
