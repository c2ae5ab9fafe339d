"""Runs a compiled model, rounding each operator's result, and dumps and profiles as the runtime does."""

import json
import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np

from tests.ascend import tensor, write_dump
from tests.stand_ins.ascend import fail, mode


def windows(x, size, strides=(1, 1), pads=(0, 0, 0, 0), fill=0, **_):
    padded = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, size, (2, 3))[:, :, :: strides[0], :: strides[1]]


def conv(x, w, b=None, **geometry):
    y = np.tensordot(windows(x, w.shape[2:], **geometry), w, ([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)
    return y if b is None else y + b[:, None, None]


def in_hf32(x):
    """HF32 has 11 of float32's 23 bits of fraction."""
    return ((x.view(np.uint32) + 0x800) & 0xFFFFF000).view(np.float32)


def normalise(x, *statistics, epsilon=1e-5):
    scale, shift, mean, variance = (each[:, None, None] for each in statistics)
    return (x - mean) / np.sqrt(variance + epsilon) * scale + shift


KERNELS = {
    "Conv": conv,
    "BatchNormalization": normalise,
    "MaxPool": lambda x, kernel_shape, **rest: windows(x, kernel_shape, fill=-np.inf, **rest).max((4, 5)),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdims=True),
    "Flatten": lambda x, axis=1: x.reshape(len(x), -1),
    "Gemm": lambda a, b, c=0, transB=0: a @ (b.T if transB else b) + c,
    "MatMul": np.matmul,
    "Add": np.add,
    "ReduceSum": lambda x, keepdims=1: x.sum(keepdims=bool(keepdims)),
    "Reshape": lambda x, shape: x.reshape(shape.astype(int)),
    "Relu": lambda x: np.maximum(x, 0),
}


def load(path):
    if not Path(path).is_file():
        fail(f"[ERROR] load model from file failed, model file is {path}")
    model = pickle.loads(Path(path).read_bytes())
    for name, file in model.get("weight_files", {}).items():
        if not (stored := Path(path).parent / "weight" / file).is_file():
            fail(f"[ERROR] load model from file failed, {stored} does not exist")
        model["weights"][name] = pickle.loads(stored.read_bytes())
    return model


def infer(model, inputs):
    """Every tensor, and each task's name, kind, start, length and tensor."""
    faulty, _, factor = os.environ.get("STAND_IN_FAULT", "").rpartition(":")
    values, tasks = {}, []

    def task(name, kind, output, compute):
        start = time.time_ns()
        values[output] = compute().astype(model["dtype"])
        tasks.extend([(name, kind, start, time.time_ns() - start, output)] * (kind not in ("Flatten", "Reshape")))

    def run(op):
        operands = (values[name] if name in values else model["weights"][name] for name in op["inputs"])
        operands = [each.astype(np.float32) for each in operands]
        if op["kind"] in model["hf32"]:
            operands[:2] = map(in_hf32, operands[:2])
        y = KERNELS[op["kind"]](*operands, **op["attributes"])
        y = y * float(factor) if faulty in op["originals"] else y
        return np.maximum(y, 0) if op["relu"] else y

    for index, (name, x) in enumerate(zip(model["inputs"], inputs, strict=True)):
        task(f"trans_TransData_{index}", "TransData", name, lambda x=x, name=name: x.reshape(model["inputs"][name]))
    for op in model["operators"]:
        task(op["name"], op["kind"], op["output"], lambda op=op: run(op))
    return values, tasks


def dump_settings(acl_file):
    settings = json.loads(Path(acl_file).read_text()).get("dump") if acl_file else None
    if settings and not (Path(settings["dump_path"]).is_dir() and isinstance(settings["dump_list"], list)):
        fail("[ERROR] aclInit failed: dump_path must exist, and dump_list be a list")
    if settings and "PROFILING_DIR" in os.environ:
        fail("[ERROR] dump and profiler cannot be enabled at the same time")
    return settings


def execute(model, inputs, acl_file, device, index):
    """The outputs, and the time in milliseconds."""
    if device not in (0, 1):
        fail(f"[ERROR] open device {device} failed")
    settings, (values, tasks) = dump_settings(acl_file), infer(model, inputs)
    for entry in (each for each in (settings or {}).get("dump_list", ()) if each["model_name"] == model["name"]):
        leaf = Path(settings["dump_path"], "20240610120000", str(device), model["name"], "1", str(index))
        for number, (name, kind, _, _, output) in enumerate(tasks):
            layout = {4: "NC1HWC0", 2: "FRACTAL_NZ"}.get(values[output].ndim, "ND")
            if name in entry.get("layer", [name]) and not mode("no-dumps"):
                write_dump(leaf, name, [tensor(values[output], layout, padding=7)], op_type=kind, task=number)
    if "PROFILING_DIR" in os.environ and not mode("empty-profile"):
        with Path(os.environ["PROFILING_DIR"], "ts_track.data.0.slice_0").open("a") as raw:
            raw.writelines(json.dumps([*task[:4], values[task[4]].shape, model["dtype"]]) + "\n" for task in tasks)
    return [values[name].astype(np.float32) for name in model["outputs"]], (sum(tasks[-1][2:4]) - tasks[0][2]) / 1e6


def main():
    """For libascendcl: prints the tensors' sizes, then answers each set of inputs with the outputs."""
    path, acl_file, device, requests, answers = sys.argv[1:]
    with os.fdopen(int(requests), "rb") as asked, os.fdopen(int(answers), "wb", 0) as told:
        model = load(path)
        sizes = [[4 * int(np.prod(model["shapes"][name])) for name in model[side]] for side in ("inputs", "outputs")]
        told.write(np.array([*map(len, sizes), *sizes[0], *sizes[1]], np.uint64).tobytes())
        for index in range(10**6):
            if not all(inputs := [asked.read(size) for size in sizes[0]]):
                return
            outputs, _ = execute(
                model, [np.frombuffer(each, np.float32) for each in inputs], acl_file, int(device), index
            )
            told.write(b"".join(each.tobytes() for each in outputs))
