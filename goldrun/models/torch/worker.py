"""The program in which a PyTorch model is loaded and run, so that nothing it does can end, block or garble a run.

It answers one line of JSON for each that it reads.
"""

import functools
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch

from goldrun.models.torch.calls import as_array, as_tensor
from goldrun.models.torch.fingerprint import fingerprint
from goldrun.models.torch.loaded import Loaded
from goldrun.models.torch.loading import load
from goldrun.models.torch.naming import named_by_modules
from goldrun.models.torch.outputs import flattened, matched
from goldrun.models.torch.places import Whereabouts, place_in_words, place_of_error
from goldrun.models.torch.recorder import Recorder
from goldrun.models.torch.recording import Call, Recording
from goldrun.schemas.config.fields import function_in
from goldrun.schemas.errors import GoldrunError, InputError
from goldrun.system.hashing import file_digest
from goldrun.tensors.manifest import TensorFolder, operand

_EVAL = "Call .eval() on the model before you return or export it."


def _in_words(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r}). Put a script's last lines under `if __name__ == '__main__':`"
    if isinstance(error, ModuleNotFoundError):
        return f"it needs {error.name}, which is not installed beside goldrun."
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')[:400]}"


@contextmanager
def _blaming(doing: str, place: Callable[[BaseException], str | None], advice: str = "") -> Iterator[None]:
    """Turns whatever the user's code raises into a message that says where."""
    try:
        yield
    except GoldrunError:
        raise
    except BaseException as error:
        traceback.print_exc()
        where = f", in {found}" if (found := place(error)) else ""
        raise InputError(f"{doing}{where}: {_in_words(error)}{advice}") from error


@functools.cache
def _opened(folder: str) -> TensorFolder:
    return TensorFolder.read(Path(folder))


def _trains(call: Call) -> bool:
    is_dropout = "dropout" in call.function and call.arguments.get("train")
    is_normalising = call.function == "batch_norm" and call.arguments["training"] and call.arguments["running_mean"]
    return bool(is_dropout or is_normalising)


class Worker:
    """Each public method is a request. `binding` says where the inputs are, and how they and the outputs are named."""

    loaded: Loaded

    def load(self, source: str, trust_remote_code: bool) -> dict[str, Any]:
        with _blaming("the model cannot be loaded", lambda error: place_of_error(error, None)):
            self.loaded = load(source, trust_remote_code=trust_remote_code)
            function = function_in(source)
            is_program = not function and Path(source).is_file()
            digest = (
                file_digest(Path(source)) if is_program else fingerprint(self.loaded.module, function and function[0])
            )
        module, parameters = self.loaded.module, self.loaded.parameters
        self._training = [each for each in module.modules() if each.training]
        for each in self._training:
            each.training = False
        self._stored = dict((*module.named_parameters(), *module.named_buffers()))
        named = [each for each in parameters if "VAR" not in each.kind.name]
        return {
            "digest": digest,
            "arguments": [each.name for each in named],
            "required": [each.name for each in named if each.default is inspect.Parameter.empty],
            "takes_any": len(named) < len(parameters),
            "known": [asdict(each) for each in self.loaded.known],
        }

    def _place(self, error: BaseException) -> str | None:
        return place_of_error(error, self.loaded.module)

    def _feed(self, binding: Mapping[str, Any], sample: int) -> dict[str, torch.Tensor]:
        """Each run gets copies, since a model may write to its inputs."""
        folder = _opened(binding["folder"])
        return {own: as_tensor(operand(folder, name, sample).whole()).clone() for name, own in binding["inputs"]}

    def _outputs(self, returned: Any, binding: Mapping[str, Any]) -> tuple[dict[str, torch.Tensor], list[str]]:
        """Also lists the outputs that the model which it is held against lacks."""
        own = flattened(returned, [name for name, _ in binding["inputs"]])
        names = matched(own, binding["outputs"]) if binding["outputs"] else {name: name for name in own}
        return {name: own[each] for name, each in names.items()}, [x for x in own if x not in names.values()]

    def _run(self, binding: Mapping[str, Any], sample: int) -> dict[str, torch.Tensor]:
        with _blaming(f"the model fails on sample {sample}", self._place), torch.inference_mode():
            return self._outputs(self.loaded.run(self._feed(binding, sample)), binding)[0]

    def _record(
        self, binding: Mapping[str, Any], sample: int, watch: Callable[[str, torch.Tensor], None] = lambda *_: None
    ) -> tuple[Recording, dict[str, str], Recorder]:
        """Also returns the name of each of the recorder's values."""
        with _blaming(f"the model fails on sample {sample}", self._place), torch.inference_mode():
            feed, where = self._feed(binding, sample), Whereabouts(self.loaded.root_type)
            inputs = {name: feed[own] for name, own in binding["inputs"]}
            stored = {name: each for name, each in self._stored.items() if name not in inputs}
            with (recorder := Recorder(where, stored | inputs, watch)):
                returned = self.loaded.run_followed(feed, where)
            outputs, unmatched = self._outputs(returned, binding)
            values = {name: recorder.name_of(tensor) for name, tensor in outputs.items()}
        calls, names = named_by_modules(recorder.calls, values, (*stored, *inputs), where.scopes[0])
        read = {name for call in calls for name in call.reads}
        types = {names.get(x, x): each for x, each in recorder.types.items() if x in names or x in read or x in inputs}
        types |= {name: recorder.types[value] for name, value in values.items()}
        weights = {name: f"{number}.npy" for number, name in enumerate(self._stored) if name in read and name in stored}
        constants = {name: f"{number}.npy" for number, name in enumerate(recorder.constants) if name in read}
        modules = {scope.module: scope.module_type for _, scopes in recorder.calls for scope in scopes}
        recording = Recording(calls, list(inputs), list(outputs), types, weights, constants, unmatched, modules)
        return recording, names, recorder

    def _refuse_training(self, binding: Mapping[str, Any], sample: int, calls: Sequence[Call]) -> None:
        """Training mode is a mistake only where it changes what the model computes."""
        culprit = next(filter(_trains, calls), None)
        if not culprit and self._training:
            saved = {name: each.clone() for name, each in self.loaded.module.named_buffers()}
            for each in self._training:
                each.training = True
            try:
                trained = self._record(binding, sample)[0].calls
            except InputError as error:
                raise InputError(f"the model was left in training mode. {_EVAL} As it is, {error}") from error
            finally:
                for each in self._training:
                    each.training = False
                for name, buffer in self.loaded.module.named_buffers():
                    buffer.copy_(saved[name])

            def essence(call: Call | None) -> object:
                return call and (
                    call.operator,
                    call.is_random,
                    {k: x for k, x in call.arguments.items() if k != "train" and not isinstance(x, dict | list)},
                )

            pairs = zip_longest(trained, calls)
            culprit = next((ours or right for ours, right in pairs if essence(ours) != essence(right)), None)
        if culprit:
            place = place_in_words(culprit.module, culprit.module_type, culprit.line)
            raise InputError(f"the model was left in training mode, which changes what {place} computes. {_EVAL}")

    def record(self, binding: Mapping[str, Any], sample: int, folder: str) -> None:
        self._run(binding, sample)  # What a model works out once and then keeps is a constant from now on.
        recording, _, recorder = self._record(binding, sample)
        self._refuse_training(binding, sample, recording.calls)
        for name, file in recording.constants.items():
            np.save(Path(folder, file), as_array(recorder.constants[name]))
        recording.write(Path(folder))

    def save_weights(self, folder: str) -> None:
        for number, tensor in enumerate(self._stored.values()):
            np.save(Path(folder, f"{number}.npy"), as_array(tensor))

    def compute(
        self,
        binding: Mapping[str, Any],
        dumped: Sequence[int],
        tensors: Collection[str] | None,
        further: Sequence[int],
        folder: str,
    ) -> list[tuple[str, int, str]]:
        """Saves the outputs of all these samples, and the tensors of the dumped ones. It lists the files."""
        saved: list[tuple[str, int, str]] = []

        def save(name: str, sample: int, tensor: torch.Tensor) -> None:
            np.save(Path(folder, file := f"{len(saved)}.npy"), as_array(tensor))
            saved.append((name, sample, file))

        for sample in (*dumped, *further):
            for name, tensor in (outputs := self._run(binding, sample)).items():
                save(name, sample, tensor)
            if sample in dumped and tensors != []:
                # Names are known only once a run has ended, so a second one does the saving.
                recording, names, _ = self._record(binding, sample)
                wanted = set(recording.computed if tensors is None else tensors) - outputs.keys()

                def watch(
                    value: str,
                    tensor: torch.Tensor,
                    sample: int = sample,
                    names: Mapping[str, str] = names,
                    wanted: Collection[str] = wanted,
                ) -> None:
                    if names.get(value) in wanted:
                        save(names[value], sample, tensor)

                self._record(binding, sample, watch)
        return saved

    def export(self, binding: Mapping[str, Any], sample: int, varying: Mapping[str, Sequence[int]], path: str) -> None:
        from goldrun.models.torch.to_onnx import place_of_node, write_onnx

        outputs, feed = list(self._run(binding, sample)), self._feed(binding, sample)
        advice = "\nRewrite that line, or export it yourself and hold the file against it with `golden: {kind: torch}`."
        with _blaming("the model does not export", self._place, advice), torch.no_grad():
            program = self.loaded.exported(feed, varying)
        with _blaming("the model does not convert to ONNX", lambda error: place_of_node(error, program), advice):
            write_onnx(program, list(feed), outputs, Path(path))


def main() -> None:
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.dont_write_bytecode = True  # The user's folder stays as it is.
    torch.backends.mha.set_fastpath_enabled(False)  # It would hide the modules inside, and no export takes it.
    worker = Worker()
    for line in requests:
        method, arguments = json.loads(line)
        try:
            answer = {"result": getattr(worker, method)(**arguments)}
        except GoldrunError as error:
            answer = {"problem": str(error), "exit_code": error.exit_code}
        print(json.dumps(answer), file=answers, flush=True)
