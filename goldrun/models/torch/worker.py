"""The program in which a PyTorch model is loaded and run, so that nothing it does can end, block or garble a run.

It answers one line of JSON for each that it reads.
"""

import copy
import functools
import inspect
import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from goldrun.models.torch.blame import blaming
from goldrun.models.torch.calls import as_array, as_tensor
from goldrun.models.torch.eager import Eager, Sample
from goldrun.models.torch.fingerprint import fingerprint
from goldrun.models.torch.flat import FlatProgram, nodes_of_tensors
from goldrun.models.torch.loaded import Loaded
from goldrun.models.torch.loading import load
from goldrun.models.torch.places import place_of_error
from goldrun.models.torch.saved import SavedProgram
from goldrun.models.torch.to_program import write_flat, write_tapped
from goldrun.models.torch.training import refuse_training, to_evaluation_mode
from goldrun.runner import Refusal
from goldrun.runner.steps import Stepper
from goldrun.schemas.config.fields import function_in
from goldrun.schemas.errors import GoldrunError, InputError
from goldrun.schemas.looping import MAIN
from goldrun.system.hashing import file_digest
from goldrun.tensors.manifest import TensorFolder, operand

#: A binding has the inputs' `folder`, and the `arguments` and `outputs` of a Sample.
Binding = Mapping[str, Any]
_OR_YOURSELF = "\nA file that you export yourself can still be held against the model, with `golden: {kind: torch}`."


@functools.cache
def _opened(folder: str) -> TensorFolder:
    return TensorFolder.read(Path(folder))


def _sample(binding: Binding, number: int) -> Sample:
    folder, arguments = _opened(binding["folder"]), dict(binding["arguments"])
    inputs = {name: as_tensor(operand(folder, name, number).whole()) for name in arguments}
    return Sample(number, inputs, arguments, binding["outputs"])


class Worker:
    """Each method is a request, of which `load` comes first."""

    def load(self, source: str, trust_remote_code: bool, generates: bool = False) -> dict[str, Any]:
        function = function_in(source)
        with blaming("the model cannot be loaded", lambda error: place_of_error(error, None)):
            loaded = load(source, trust_remote_code=trust_remote_code)
            is_program = Path(source).is_file()
            digest = file_digest(Path(source)) if is_program else fingerprint(loaded.module, function and function[0])
        self._training, self._eager = to_evaluation_mode(loaded.module), Eager(loaded)
        named = [each for each in loaded.parameters if "VAR" not in each.kind.name]
        self._parts = self._decoder_parts(loaded) if generates else {}
        parts = {name: each._eager.loaded for name, each in self._parts.items()}
        return {
            "digest": digest,
            "parts": {name: (list(map(asdict, each.known)), each.returns) for name, each in parts.items()},
            "arguments": [each.name for each in named],
            "required": [each.name for each in named if each.default is inspect.Parameter.empty],
            "takes_any": len(named) < len(loaded.parameters),
            "known": [asdict(each) for each in loaded.known],
        }

    def _decoder_parts(self, loaded: Loaded) -> dict[str, "Worker"]:
        with blaming("the model cannot be run with a cache", self._eager.place_of):
            from goldrun.models.torch.generating import parts_of

            parts = parts_of(loaded)
        workers = {name: Worker() for name in parts}
        for name, worker in workers.items():
            worker._training, worker._eager = self._training, Eager(parts[name])
        return workers

    def on_part(self, part: str, request: str, arguments: Mapping[str, Any]) -> Any:
        """Answers a request for one part of a decoder."""
        return getattr(self._parts[part], request)(**arguments)

    def run_steps(self, names: Binding, inputs: str, asked: dict[str, Any], folder: str) -> dict[str, Any]:
        """`names` is a binding without a folder. An input that it leaves out is the argument of its own name."""

        def call(eager: Eager, arrays: dict[str, Any], wanted: list[str] | None) -> tuple[dict[str, Any], float]:
            arguments = {name: name for name in arrays} | dict(names["arguments"])
            sample = Sample(
                stepper.sample, {x: as_tensor(each) for x, each in arrays.items()}, arguments, names["outputs"]
            )
            return {x: as_array(each) for x, each in eager.run(sample).items() if wanted is None or x in wanted}, 0

        callers = {name: functools.partial(call, each._eager) for name, each in (self._parts or {MAIN: self}).items()}
        stepper = Stepper(asked, Path(inputs), callers, Path(folder))
        try:
            return stepper.run()
        except Refusal as refusal:
            raise InputError(str(refusal)) from refusal

    def record(self, binding: Binding, number: int, folder: str) -> None:
        self._eager.run(sample := _sample(binding, number))  # What a model works out once and keeps is now a constant.
        recorded = self._eager.record(sample)
        refuse_training(self._eager, self._training, sample, recorded.recording.calls)
        for name, file in recorded.recording.constants.items():
            np.save(Path(folder, file), as_array(recorded.constants[name]))
        recorded.recording.write(Path(folder))

    def save_weights(self, folder: str) -> None:
        for number, tensor in enumerate(self._eager.weights.values()):
            np.save(Path(folder, f"{number}.npy"), as_array(tensor))

    def compute(
        self,
        binding: Binding,
        dumped: Sequence[int],
        tensors: Collection[str] | None,
        further: Sequence[int],
        folder: str,
    ) -> list[tuple[str, int, str]]:
        """Saves the outputs of all these samples, and the tensors of the dumped ones. It lists the files."""
        saved: list[tuple[str, int, str]] = []

        def save(number: int, name: str, tensor: torch.Tensor) -> None:
            np.save(Path(folder, file := f"{len(saved)}.npy"), as_array(tensor))
            saved.append((name, number, file))

        for number in (*dumped, *further):
            for name, tensor in self._eager.run(sample := _sample(binding, number)).items():
                save(number, name, tensor)
            if number in dumped and tensors != []:
                self._eager.show_tensors(sample, tensors, functools.partial(save, number))
        return saved

    def export(self, binding: Binding, number: int, varying: Mapping[str, Sequence[int]], path: str) -> None:
        from goldrun.models.torch.to_onnx import place_of_node, write_onnx

        outputs, feed = list(self._eager.run(sample := _sample(binding, number))), sample.feed()
        with blaming("the model does not export", self._eager.place_of, _OR_YOURSELF), torch.no_grad():
            program = self._eager.loaded.exported(feed, varying)
        with blaming("the model does not convert to ONNX", lambda error: place_of_node(error, program), _OR_YOURSELF):
            write_onnx(program, list(feed), outputs, Path(path))

    def export_program(
        self, binding: Binding, number: int, varying: Mapping[str, Sequence[int]], path: str
    ) -> dict[str, Any]:
        """Writes a flat program. It returns the argument that each input is there, and the names of the results."""
        outputs, feed = list(self._eager.run(sample := _sample(binding, number))), sample.feed()
        given = tree_leaves(self._eager.loaded.arguments(feed))
        with blaming("the model does not export", self._eager.place_of), torch.no_grad():
            program = self._eager.loaded.exported(feed, varying)
            # A saved program is the loaded model itself, which must stay as it is.
            is_loaded = isinstance(self._eager.loaded, SavedProgram)
            arguments = write_flat(copy.deepcopy(program) if is_loaded else program, given, Path(path))
        inputs = [name for each in given for name, argument in sample.arguments.items() if feed[argument] is each]
        return {"arguments": list(zip(inputs, arguments, strict=True)), "outputs": outputs}

    def tap(self, source: str, nodes: Sequence[str], path: str) -> None:
        write_tapped(Path(source), nodes, Path(path))

    def nodes(self, binding: Binding, number: int) -> dict[str, str]:
        return nodes_of_tensors(self._eager, _sample(binding, number))

    def on_program(self, path: str, outputs: Sequence[str], request: str, arguments: Mapping[str, Any]) -> Any:
        """Answers a request for the program that `export_program` wrote, and not for the model."""
        return getattr(_worker_of(path, tuple(outputs)), request)(**arguments)


@functools.lru_cache(maxsize=1)
def _worker_of(path: str, outputs: tuple[str, ...]) -> Worker:
    worker = Worker()
    with blaming("the model's export cannot be loaded", lambda _: None):
        loaded = FlatProgram(Path(path), outputs)
    worker._training, worker._eager = to_evaluation_mode(loaded.module), Eager(loaded)
    return worker


def main() -> None:
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    torch.backends.mha.set_fastpath_enabled(False)  # It would hide the modules inside, and no export takes it.
    worker = Worker()
    for line in requests:
        method, arguments = json.loads(line)
        try:
            answer = {"result": getattr(worker, method)(**arguments)}
        except GoldrunError as error:
            answer = {"problem": str(error), "exit_code": error.exit_code}
        print(json.dumps(answer), file=answers, flush=True)
