"""Scores the module that is named for faulty exports, beside PyTorch's own verification.

`SEED` draws other modules, and arguments such as `resnet` or `resnet:epsilon` choose among the faults.
The verification is timed on one fault of each model, unless `TIMED=0`.
"""

import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import planted_exports
from benchmarks.figures import figure
from benchmarks.in_process import run_here
from benchmarks.planted_exports import REPOSITORIES, Fault
from goldrun.models.torch.model import TorchModel
from goldrun.store.layout import Store

#: The verification gives differences and no verdict, so it is scored at the best of these limits on them.
_LIMITS = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
_SOURCE = "from benchmarks.planted_exports import Fault, source\n\ndef build():\n    return source({!r})\n"


@dataclass
class Trial:
    fault: Fault
    modules: list[str | None]
    is_explained: bool
    seconds: float
    #: This is the module of the verification's first mismatch at each limit.
    theirs: list[str | None] | None = None
    their_seconds: float | None = None

    @property
    def is_right(self) -> bool:
        return set(self.modules) == {self.fault.module}


def _share_one_inference(program: Any, inputs: Any) -> None:
    """The verification loads the model anew for each value, which takes minutes. This gives it the same values."""
    wanted = {node.name for node in program.exported_program.graph.nodes if node.op == "call_function"}
    names = [value.name for node in program.model.graph for value in node.outputs if value.name in wanted]
    values = dict(zip(names, program.compute_values(names, (), inputs), strict=True))
    program.compute_values = lambda asked, *_: [values[name] for name in asked]


def verify(trial: Trial, *, timed: bool) -> None:
    from torch.onnx.verification import verify_onnx_program

    program, inputs = planted_exports.edited_program(trial.fault), planted_exports.sample(trial.fault.model)
    if not timed:
        _share_one_inference(program, inputs)
    started = time.perf_counter()
    found = verify_onnx_program(program, (), inputs, compare_intermediates=True)
    if timed:
        trial.their_seconds = time.perf_counter() - started
    stacks = {node.name: node.meta.get("nn_module_stack") for node in program.exported_program.graph.nodes}
    modules = {name: list(stack.values())[-1][0] for name, stack in stacks.items() if stack}
    trial.theirs = [next((modules.get(x.name, "") for x in found if x.max_abs_diff > limit), None) for limit in _LIMITS]
    print(f"      verify_onnx_program: {[each == trial.fault.module for each in trial.theirs]}", flush=True)


def diagnose(fault: Fault, folder: Path, store: Store, loaded: dict[str, Path]) -> Trial:
    """Like the verification, it starts with the source loaded."""
    source = f"hf://{REPOSITORIES[fault.model]}"
    if fault.is_in_the_source:
        (folder / f"{(name := f'source{len(loaded)}')}.py").write_text(_SOURCE.format(fault))
        source = f"{folder / name}:build"
    planted_exports.export(fault, model := folder / "model.onnx")
    inputs = {name: {"file": str(folder / f"{name}.npy")} for name in planted_exports.sample(fault.model)}
    for name, values in planted_exports.sample(fault.model).items():
        np.save(inputs[name]["file"], values.numpy())
    if source not in loaded:
        loaded[source] = TorchModel(source, (), store.cache).fixed()[1]
    config = {"name": fault.model, "app": {"kind": "onnx", "model": str(model)}, "inputs": inputs}
    config |= {"golden": {"kind": "torch", "model": str(loaded[source])}, "profile": {"warmup": 0, "runs": 1}}
    started = time.perf_counter()
    result, _ = run_here(config, store, "run")
    culprits, seconds = result.culprits, time.perf_counter() - started
    is_explained = bool(culprits) and all(each.kind != "unexplained" and each.step == "export" for each in culprits)
    trial = Trial(fault, [each.module for each in culprits], is_explained, seconds)
    word = "right" if trial.is_right or not (fault.kind or culprits) else "WRONG"
    print(f"{word} {fault.model} {fault.exporter} {fault.kind} {fault.module}: {result.status}, {seconds:.1f} s")
    for line in (*(f"{x.headline}; {x.evidence}" for x in culprits[:3]), result.diagnosis and result.diagnosis.problem):
        print(f"      {line}\n" if line else "", end="", flush=True)
    if result.status == "error":
        print(f"      {result.reason}", flush=True)
    for used in (store.work("run"), store.artifacts("run"), store.cache.root / "build"):
        shutil.rmtree(used, ignore_errors=True)
    return trial


def main() -> None:
    trials, loaded, chosen = list[Trial](), dict[str, Path](), sys.argv[1:] or list(REPOSITORIES)
    with tempfile.TemporaryDirectory() as name:
        store = Store.at(Path(name, "store"))
        for model in dict.fromkeys(each.partition(":")[0] for each in chosen):
            for fault in planted_exports.faults(model, int(os.environ.get("SEED", 2027))):
                if not {model, f"{model}:{fault.kind}", f"{model}:{fault.exporter}"}.isdisjoint(chosen):
                    trials.append(diagnose(fault, Path(name), store, loaded))
                    if fault.kind and fault.exporter == "edited":
                        is_first = not any(each.theirs and each.fault.model == model for each in trials)
                        verify(trials[-1], timed=is_first and os.environ.get("TIMED") != "0")
    faulty, clean = ([each for each in trials if bool(each.fault.kind) is wanted] for wanted in (True, False))
    right, explained = sum(x.is_right for x in faulty), sum(x.is_right and x.is_explained for x in faulty)
    figure(f"Exact module named, of {len(faulty)} export faults; with a cause", f"{right}; {explained}", "95%")
    figure("Culprits in clean exports", f"{sum(len(each.modules) for each in clean)}, in {len(clean)} exports", "0")
    if both := [(each, each.theirs) for each in faulty if each.theirs]:
        best = max(sum(theirs[n] == each.fault.module for each, theirs in both) for n in range(len(_LIMITS)))
        found = f"{sum(each.is_right for each, _ in both)} against {best}"
        figure(f"Of the {len(both)} that `verify_onnx_program` applies to, against its first mismatch", found)
    for each in (each for each in faulty if each.their_seconds):
        figure(f"Their times on {each.fault.model}", f"{each.seconds:.0f} s against {each.their_seconds:.0f} s")


if __name__ == "__main__":
    main()
