"""Imports a million-row op_summary against pyarrow reading it, and holds FLOP totals against onnx-tool's."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.bench import MODELS, STORE
from benchmarks.figures import figure
from benchmarks.processes import GOLDRUN, interleaved
from goldrun.data.prepare import prepare_inputs
from goldrun.devices.kinds import open_site
from goldrun.profiles.estimates import estimate_work
from goldrun.profiles.tree import build_tree
from goldrun.runtimes.context import CaseContext
from goldrun.runtimes.recording import recording_of
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.store.layout import Store
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load

ROWS = 1_000_000
PIPES = {"aic": ("mac", "scalar", "mte1", "mte2", "fixpipe"), "aiv": ("vec", "scalar", "mte2", "mte3")}
METRICS = [f"{core}_{pipe}_{kind}" for core in PIPES for pipe in PIPES[core] for kind in ("time(us)", "ratio")]
HEADER = (
    "Device_id,Model ID,Task ID,Stream ID,Op Name,OP Type,OP State,Task Type,Task Start Time(us),Task Duration(us),"
    "Task Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,Input Data Types,Input Formats,"
    f"Output Shapes,Output Data Types,Output Formats,Context ID,aicore_time(us),aiv_time(us),{','.join(METRICS)}\n"
)


def write_summary(path: Path, names: int) -> None:
    """Seeded tasks on four streams, in the columns of msprof's default export."""
    random, kinds = np.random.default_rng(0), ("MatMulV2", "Add", "Cast", "SoftmaxV2", "Mul")
    lengths = random.integers(1_000, 90_000, ROWS)
    starts = 1_778_463_028_000_000_000 + np.cumsum(lengths + random.integers(-900, 5_000, ROWS)) - lengths
    metrics = [",".join(f"{value:.3f}" for value in row) for row in random.random((997, len(METRICS) + 2))]
    with path.open("w") as file:
        file.write(HEADER)
        for row, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
            kind, width = kinds[row % names % 5], 64 * (1 + row % names % 97)
            file.write(
                f"0,4294967295,{row},{row % 4},layer{row % names}_{kind}Common_{kind},{kind},dynamic,AI_CORE,"
                f'{start // 1000}.{start % 1000:03}\t,{length / 1000},1.5,24,0,NO,"""32,{width};{width},{width}""",'
                f'FLOAT16;FLOAT16,ND;ND,"""32,{width}""",FLOAT16,ND,N/A,{metrics[row % 997]}\n'
            )


def importing() -> None:
    commands = {
        "pyarrow.csv": [sys.executable, "-c", "import pyarrow.csv; pyarrow.csv.read_csv('op_summary.csv')"],
        "goldrun": [GOLDRUN, "import-profile", "op_summary.csv", "--out", "out"],
    }
    for names in (5_000, ROWS):
        with tempfile.TemporaryDirectory() as folder:
            write_summary(Path(folder, "op_summary.csv"), names)
            theirs, ours = interleaved(commands, Path(folder), 3).values()
        print(f"{ROWS:,} rows of {names:,} operators\n  pyarrow.csv {theirs}\n  goldrun     {ours}")
        ratios = ours.wall_s / theirs.wall_s, ours.peak_mb / theirs.peak_mb
        found = "{:.1f} times its time, {:.1f} times its memory".format(*ratios)
        figure(f"`import-profile` on a million rows of {names:,} operators, against `pyarrow.csv`", found, "3 times")


def onnx_tool_flops(model: Path, inputs: Path) -> float:
    """It counts multiply-adds for products, and single operations for all else.

    It charges batch normalisation a square root for every element, so that is folded first, as any runtime does.
    """
    import onnx_tool
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        if any(node.op_type == "BatchNormalization" for node in onnx.load(model).graph.node):
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.optimized_model_filepath = f"{folder}/folded.onnx"
            onnxruntime.InferenceSession(model, options)
            model = Path(options.optimized_model_filepath)
        stored, graph = TensorFolder.read(inputs), onnx_tool.Model(str(model)).graph
    graph.shape_infer({name: np.array(load(stored.open(name, 0))) for name in stored.names})
    graph.profile()
    return sum(node.macs[0] * (1 + (node.op_type in ("Conv", "Gemm", "MatMul"))) for node in graph.nodemap.values())


def profile_of(config: Path, settings: dict[str, Any], store: Store) -> tuple[dict[str, Any], Path, Path]:
    """The total of a real profile on this machine, with the model and its inputs."""
    context = CaseContext(expand_cases(load_document(config, settings))[0], store)
    inputs = prepare_inputs(context.input_plan, context.config.seed, store.cache)
    build = context.app.build(inputs)
    with tempfile.TemporaryDirectory() as scratch, open_site(context.case, Path(scratch), Path(scratch)) as site:
        site.deploy(build.folder, inputs.folder)
        profile = context.app.profile_operators(site, build, inputs, context.config.profile)
    tree = build_tree(recording_of(estimate_work(context, build, inputs, profile)))
    return tree.slice(0, 1).to_pylist()[0], context.facts.path, inputs.folder


def estimating() -> None:
    for name in ("resnet50", "minilm"):
        (config, settings), theirs = MODELS[name], None
        for runtime, precision in ((r, p) for r in ("onnxruntime", "openvino") for p in ("fp32", "int8")):
            total, *files = profile_of(config, settings | {"app.runtime": runtime, "app.precision": precision}, STORE)
            theirs, ours = theirs or onnx_tool_flops(*files), total["raw_flops"]
            found = (
                f"{ours / 1e9:.3f} GFLOP, {ours / theirs - 1:+.1%}; known for {total['flops_coverage']:.0%} of the time"
            )
            figure(f"FLOPs of {name} on {runtime} at {precision}, against onnx-tool", found, "2%; 95%")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("importing", "estimating"):
        {"importing": importing, "estimating": estimating}[part]()
