"""Takes Transformers models from `goldrun init` to a report, and counts the modules whose outputs were compared.

`python -m benchmarks.torch_models [REPOSITORY...]`. `PRECISIONS=fp32,fp16,int8` sweeps those too.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import transformers

import goldrun
from benchmarks.figures import figure
from benchmarks.planted_exports import REPOSITORIES
from goldrun.tensors.manifest import TensorFolder, operand


def modules_that_run(repository: str, inputs: Path) -> set[str]:
    """Asks PyTorch itself, through hooks."""
    config, ran = transformers.AutoConfig.from_pretrained(repository), set[str]()
    model = getattr(transformers, config.architectures[0]).from_pretrained(repository)
    for path, module in model.named_modules():
        module.register_forward_hook(lambda *_, path=path: ran.add(path))
    folder = TensorFolder.read(inputs)
    with torch.no_grad():
        model(**{name: torch.from_numpy(np.array(operand(folder, name, 0).whole())) for name in folder.names})
    return ran


def measure(repository: str, folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "goldrun", "init", f"hf://{repository}"], cwd=folder, check=True)
    (config,) = folder.glob("*.yaml")
    sweep = {
        "app.runtime": ["onnxruntime", "openvino"],
        "app.precision": os.environ.get("PRECISIONS", "fp32").split(","),
    }
    started, settings = time.perf_counter(), {"sweep": sweep, "profile": {"runs": 5, "calibrate": False}}
    run = goldrun.run(config, folder / "store", settings=settings)
    seconds, rows = time.perf_counter() - started, pq.read_table(run.report / "tensors.parquet").to_pylist()
    assert run.cases[0].inputs
    ran, found = modules_that_run(repository, run.cases[0].inputs.folder), []
    for case in run.cases:
        own = (row for row in rows if row["case_id"] == case.case_id and row["status"] in ("passed", "failed"))
        compared = ran & {path for row in own for path in row["returned_by"] or ()}
        print(case.label, case.status, case.reason or "", *(each.headline for each in case.culprits[:4]), sep="\n  ")
        found.append(f"{case.status}, {len(case.culprits)} culprits, {len(compared)} of {len(ran)} modules")
    figure(f"{config.stem} on ONNX Runtime; on OpenVINO", "; ".join(found), "Passed, 90% of modules")
    print(f"The run took {seconds:.0f} s.", flush=True)


def main() -> None:
    for repository in sys.argv[1:] or REPOSITORIES.values():
        with tempfile.TemporaryDirectory() as name:
            measure(repository, Path(name))


if __name__ == "__main__":
    main()
