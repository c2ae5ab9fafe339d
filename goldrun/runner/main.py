"""Carries out request.json, in the folder that takes the results.

It writes result.json last, so an execution that was cut short has none.
"""

from __future__ import annotations

import atexit
import gc
import importlib
import json
import os
import resource
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from . import Refusal
from .gate import open_gate
from .paired import time_in_turns
from .values import STRUCTURE, as_array

#: A dump is split at most this often to find the tensors that stop the runtime.
_MOST_SPLITS = 32
_WORTH_THREADS_BYTES = 1 << 24


def peak_memory_mb() -> float:
    # On Linux, getrusage also counts the parent's memory from before exec.
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def timed_ms(function: Any, argument: Any) -> float:
    started = time.perf_counter_ns()
    function(argument)
    return (time.perf_counter_ns() - started) / 1e6


def runtime_facts(engine: Any) -> dict[str, str]:
    return dict(engine.facts(), python=sys.version.split()[0], numpy=importlib.import_module("numpy").__version__)


class Execution:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request
        self.numpy = importlib.import_module("numpy")
        self.inputs: dict[int, dict[str, Path]] = {}
        shapes: dict[str, set[tuple[int, ...]]] = {}
        folder = Path(request["inputs"])
        for tensor in json.loads((folder / "manifest.json").read_bytes())["tensors"]:
            self.inputs.setdefault(tensor["sample"], {})[tensor["name"]] = folder / tensor["file"]
            shapes.setdefault(tensor["name"], set()).add(tuple(tensor["shape"]))
        request["fixed_shapes"] = {name: list(seen.pop()) for name, seen in shapes.items() if len(seen) == 1}
        self.engine = importlib.import_module(request["engine"]).Engine(request)
        self.result: dict[str, Any] = {"tensors": [], "skipped": {}}
        self.splits = 0

    def feed(self, sample: int) -> Any:
        return self.engine.feed({name: self.numpy.load(path) for name, path in self.inputs.get(sample, {}).items()})

    def arrays_of(self, name: str, value: Any, dtype: str | None) -> list[tuple[str, Any, str]]:
        """Lists the arrays that stand for a value, with names and types. Only an output may be more than numbers."""
        array, structure = as_array(self.numpy, value)
        is_text = array.dtype.kind == "U"
        if not is_text and structure is None:
            return [(name, array, dtype or array.dtype.name)]
        if name not in self.request["outputs"]:
            self.result["skipped"][name] = "it is no tensor of numbers, and so cannot be dumped"
            return []
        found = [(name, array, "string" if is_text else array.dtype.name)]
        return found if structure is None else [*found, (name + STRUCTURE, structure, "string")]

    def save(self, samples: list[int], names: list[str]) -> None:
        reasons = {name: self.engine.unreadable(name) for name in names}
        self.result["skipped"].update({name: reason for name, reason in reasons.items() if reason})
        names = [name for name in names if not reasons[name]]
        saved: list[list[Any]] = []
        for sample in samples if names else ():
            try:
                fetched = self.engine.fetch(self.feed(sample), names)
            except Exception as error:
                raise Refusal(f"Sample {sample} failed: {error}") from error
            Path(str(sample)).mkdir(exist_ok=True)
            saved += self.write(sample, zip(names, fetched), len(self.result["tensors"]) + len(saved))
            fetched.clear()
        self.result["tensors"] += saved

    def write(self, sample: int, values: Iterable[tuple[str, Any]], first_number: int) -> list[list[Any]]:
        """Returns an entry for each file. Large dumps go through several threads, since getting pages bounds one."""
        found = [each for name, (value, dtype) in values for each in self.arrays_of(name, value, dtype)]
        files = [f"{sample}/{first_number + number}.npy" for number in range(len(found))]
        arrays = [array for _, array, _ in found]
        if sum(array.nbytes for array in arrays) > _WORTH_THREADS_BYTES:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
                list(pool.map(self.numpy.save, files, arrays))
        else:
            list(map(self.numpy.save, files, arrays))
        return [[name, sample, file, kind] for (name, _, kind), file in zip(found, files)]

    def dump(self, extra: list[str], outputs: list[str]) -> None:
        """If the runtime fails with these tensors as outputs, each half is tried alone."""
        try:
            self.engine.load(extra)
            self.save(self.request["dump_samples"], outputs + extra)
            return
        except (OSError, MemoryError):
            raise
        except Exception as error:  # The runtimes raise all kinds.
            if not extra:
                raise
            reason = " ".join(str(error).split())[-300:]
        if outputs:
            self.dump([], outputs)
        self.splits += 1
        if len(extra) == 1 or self.splits > _MOST_SPLITS:
            self.result["skipped"].update(dict.fromkeys(extra, f"the runtime fails when it is dumped: {reason}"))
        else:
            self.dump(extra[: len(extra) // 2], [])
            self.dump(extra[len(extra) // 2 :], [])

    def loaded(self, changes: dict[str, Any]) -> tuple[Any, Any]:
        """Returns a new engine that has loaded its model with these changes, and the first sample's feed."""
        engine = type(self.engine)(dict(self.request, **changes))
        engine.load([])
        return engine, engine.feed({name: self.numpy.load(path) for name, path in self.inputs.get(0, {}).items()})

    def loop(self, feed: Any, iterations: int) -> list[float]:
        gate = open_gate()
        latency_ms = [timed_ms(self.engine.infer, feed) for _ in range(gate.warmup if gate else iterations)]
        if gate:
            gate.send("enable")
            latency_ms += [timed_ms(self.engine.infer, feed) for _ in range(iterations - gate.warmup)]
            gate.send("disable")
        return latency_ms

    def run(self) -> dict[str, Any]:
        request, result, outputs = self.request, self.result, self.request["outputs"]
        if request["mode"] == "turns":
            return {"rounds": time_in_turns([partial(self.loaded, side) for side in request["sides"]], request)}
        if request["mode"] == "dump":
            self.dump([name for name in request["tensors"] if name not in outputs], outputs)
            if self.splits and request["output_samples"]:
                self.engine.load([])
        else:
            result["load_ms"] = timed_ms(self.engine.load, [])
            result["latency_ms"] = self.loop(self.feed(0), request["iterations"])
            result["peak_memory_mb"] = peak_memory_mb()
            result["runtime"] = runtime_facts(self.engine)
        if request["mode"] == "operators":
            self.engine.save_profile()
        self.save(request["output_samples"], outputs)
        return result


def run_steps(request: dict[str, Any]) -> dict[str, Any]:
    """Each part of the model has an engine, which is made with its own settings."""
    from .steps import Stepper, caller_of

    parts = {name: {**settings, "mode": "timing"} for name, settings in request["parts"].items()}
    engines = {name: importlib.import_module(each["engine"]).Engine(each) for name, each in parts.items()}
    load_ms = sum(timed_ms(engine.load, []) for engine in engines.values())
    callers = {name: caller_of(engines[name], each["outputs"], each.get("layouts", {})) for name, each in parts.items()}
    result = Stepper(request["steps"], Path(request["inputs"]), callers, Path()).run()
    facts = runtime_facts(engines[""]) if hasattr(engines[""], "facts") else {}
    return dict(result, load_ms=load_ms, peak_memory_mb=peak_memory_mb(), runtime=facts)


def main() -> None:
    # The runtime's imports build objects that live to the end. Collecting among them, then and at exit, is slow.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        request = json.loads(Path("request.json").read_bytes())
        result = run_steps(request) if request["mode"] == "steps" else Execution(request).run()
    except ImportError as error:
        sys.exit(f"{sys.executable}: {error}. Install it there, or set the device's `python`.")
    except Exception as error:  # The runtimes raise all kinds, and their stacks say nothing to a user.
        sys.exit(str(error) or type(error).__name__)
    Path("result.json").write_text(json.dumps(result))
