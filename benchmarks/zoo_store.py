"""Generates a store as a year of nightly runs would leave it: every table, at the size of a ResNet-50's."""

import hashlib
import json
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from goldrun.schemas.tables import TABLES
from goldrun.store.layout import Store

DEVICES = ("host", "jetson", "phone")
TENSORS, OPERATORS, SAMPLES, TIMINGS = 120, 60, 8, 35
FIRST_NIGHT = datetime(2025, 1, 1, 2, tzinfo=UTC)
_TYPES = ("Conv", "Relu", "Conv", "Add", "MatMul", "Softmax")
_NAMES = [f"/encoder/layer.{n // 6}/block.{n % 6}/{_TYPES[n % 6]}" for n in range(TENSORS)]


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _table(name: str, rows: list[dict]) -> pa.Table:
    return pa.Table.from_pylist([row | {"case_id": device} for device in DEVICES for row in rows], TABLES[name])


@cache
def _templates(has_modules: bool) -> dict[str, pa.Table]:
    """What is the same in every run. Each real column is then filled with new noise."""
    modules = [f"encoder.layer.{n // 6}.block.{n % 6}" if has_modules else None for n in range(TENSORS)]
    tensors = [
        {"tensor": f"{name}_output_0", "sample": sample, "position": n, "op": name, "op_type": _TYPES[n % 6]}
        | {"is_output": n == TENSORS - 1, "gated": n == TENSORS - 1, "status": "passed", "dtype": "float32"}
        | {"shape": [1, 64, 56, 56], "culprit": False, "kernel": "c-avx2", "piece": [name], "module": modules[n]}
        | {"piece_inputs": [f"{_NAMES[n - 1]}_output_0" if n else "x"], "element_count": 200_704}
        | (
            {"module_types": ["Net", "Encoder", None, "Layer", None, "Block"], "returned_by": [modules[n]]}
            if has_modules
            else {}
        )
        for sample in range(SAMPLES)
        for n, name in enumerate(_NAMES)
        if sample == 0 or n == TENSORS - 1
    ]
    ops = [{"level": "total", "name": "total", "peak_source": "calibrated"}]
    for kind in dict.fromkeys(_TYPES):
        ops.append({"level": "category", "name": kind, "op_type": kind})
        ops += [
            {"level": "op", "name": f"{name}_nchwc", "op_type": kind, "operators": [name], "bound": "compute"}
            | {"module": modules[n], "flops_source": "estimated", "shapes": "float[1,64,56,56] -> float[1,64,56,56]"}
            for n, name in enumerate(_NAMES[:OPERATORS])
            if name.endswith(kind)
        ]
    samples = [
        {"sample": n, "name": f"photo-{n}.jpg", "golden_answer": "tabby 81%", "actual_answer": "tabby 81%"}
        | {"changed": False, "difference": "the same class"}
        for n in range(SAMPLES)
    ]
    timings = [{"iteration": n, "warmup": n < 5} for n in range(TIMINGS)]
    rows = {"tensors": tensors, "ops": ops, "samples": samples, "timings": timings}
    return {name: _table(name, rows.get(name, [])) for name in TABLES if name != "cases"}


_NOISY = {
    "tensors": dict.fromkeys(TABLES["tensors"].names[13:24], 1e-6) | {"local_error": 1e-7, "allowance": 1e-4},
    "ops": {"count": 1, "time": 0.016, "flops": 0.01, "raw_time": 2e8, "raw_flops": 1e8, "raw_bytes_accessed": 1e6}
    | {"utilization": 0.6, "waste": 0.006, "intensity": 40, "memory_bandwidth": 0.2},
    "samples": {"score": 0.9},
    "timings": {"latency_ms": 12},
}


def _case(config: int, night: int, device: str, began: datetime, random: np.random.Generator) -> dict:
    """Each config gets a new model every 90 nights, and fails on one night in a hundred."""
    release, has_failed = (night + 7 * config) // 90, random.random() < 0.01
    latency = (3 + config) * (1 + DEVICES.index(device)) * (1 + 0.08 * release) * random.lognormal(0, 0.015)
    hashes = {f"{part}_hash": _hash(part, config, release) for part in ("model", "build", "golden", "golden_model")}
    return {
        "case_id": device,
        "name": f"model-{config:02}",
        "device": device,
        "label": device,
        "params": "{}",
        "status": "failed" if has_failed else "passed",
        "waived": False,
        "experiment": False,
        "history": "steady",
        "reason": "output 'logits': relative_euclidean_distance is 0.02, past 0.001" if has_failed else None,
        "failed_checks": ["tensors.logits"] * has_failed,
        "started_at": began,
        "duration_s": 30.0,
        "samples": SAMPLES,
        "coverage": 1.0,
        "notes": [],
        "not_checked": [],
        "latency_p50_ms": latency,
        "latency_p95_ms": latency * 1.1,
        "latency_p99_ms": latency * 1.2,
        "load_ms": 90.0,
        "peak_memory_mb": (200 + 15 * release) * random.lognormal(0, 0.004),
        "build_bytes": (100 + release) * 10**6,
        "output_distance": 0.02 if has_failed else 5e-7 * random.lognormal(0, 0.05),
        "precision": "fp32",
        "top1": 0.75 + 0.01 * release,
        "top1_agreement": 1.0,
        "metrics": json.dumps({"changed_answers": 0.0}),
        "task": json.dumps({"kind": "classification", "reading": "logits", "worst": []}),
        "culprits": "[]",
        **hashes | {"inputs_hash": _hash(config), "git_commit": _hash(night)[:40], "git_dirty": False},
        "runtime": json.dumps({"name": "onnxruntime", "version": f"1.{20 + night // 120}.0", "threads": "4"}),
        "hardware": json.dumps({"cpu": f"The processor of {device}", "driver": f"{550 + 10 * (night // 200)}"}),
        "versions": json.dumps({"goldrun": "0.1.0", "numpy": "2.4.6", "onnx": "1.20.0", "python": "3.11.9"}),
    }


def write_night(store: Store, night: int, configs: int) -> None:
    random = np.random.default_rng(night)
    for config in range(configs):
        began = FIRST_NIGHT + timedelta(days=night, minutes=5 * config)
        (folder := store.report(f"{began:%Y%m%dT%H%M%S}000-{config:04x}")).mkdir(parents=True)
        cases = pa.Table.from_pylist([_case(config, night, each, began, random) for each in DEVICES], TABLES["cases"])
        for name, table in {"cases": cases, **_templates(has_modules=config % 2 == 1)}.items():
            noise = {
                column: size * random.lognormal(0, 0.1, len(table)) for column, size in _NOISY.get(name, {}).items()
            }
            filled = noise | {"run_id": pa.array([folder.name] * len(table), pa.string())}
            columns = [filled.get(column, table[column]) for column in table.column_names]
            pq.write_table(pa.table(columns, schema=table.schema), folder / f"{name}.parquet", compression="zstd")
