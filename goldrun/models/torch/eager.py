"""Runs a loaded model in eager PyTorch: plainly, or under a recorder."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from goldrun.models.torch.blame import blaming
from goldrun.models.torch.loaded import Loaded
from goldrun.models.torch.naming import named_by_modules
from goldrun.models.torch.outputs import flattened, matched
from goldrun.models.torch.places import Whereabouts, place_of_error
from goldrun.models.torch.recorder import Recorder
from goldrun.models.torch.recording import Recording

Watch = Callable[[str, torch.Tensor], None]


@dataclass(frozen=True)
class Sample:
    number: int
    #: They go by the config's names.
    inputs: Mapping[str, torch.Tensor]
    #: This says which argument of `forward` each input is.
    arguments: Mapping[str, str]
    #: These are the outputs of the export that the model is held against, with their shapes.
    outputs: Sequence[tuple[str, Sequence[Any] | None]] | None = None

    def feed(self) -> dict[str, torch.Tensor]:
        """Returns copies by argument, since a model may write to its inputs."""
        return {self.arguments[name]: tensor.clone() for name, tensor in self.inputs.items()}


@dataclass(frozen=True)
class Recorded:
    recording: Recording
    constants: Mapping[str, torch.Tensor]
    #: This maps each of the recorder's numbered values to its tensor's name.
    names: Mapping[str, str]


def _plain_cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any = ()) -> Any:
    return (true_fn if pred else false_fn)(*operands)


class Eager:
    def __init__(self, loaded: Loaded) -> None:
        self.loaded = loaded
        #: A weight's file is named by its place here.
        self.weights = dict((*loaded.module.named_parameters(), *loaded.module.named_buffers()))

    def place_of(self, error: BaseException) -> str | None:
        return place_of_error(error, self.loaded.module)

    @contextmanager
    def _running(self, sample: Sample) -> Iterator[None]:
        """PyTorch's own `cond` compiles both branches even in eager mode, and cannot once a recorder has seen it."""
        problem = f"the model fails on sample {sample.number}"
        with blaming(problem, self.place_of), torch.inference_mode(), mock.patch.object(torch, "cond", _plain_cond):
            yield

    def _outputs(self, returned: Any, sample: Sample) -> tuple[dict[str, torch.Tensor], list[str]]:
        """Also lists the outputs that the export lacks."""
        own = flattened(returned, sample.inputs)
        names = matched(own, sample.outputs) if sample.outputs else {name: name for name in own}
        return {name: own[each] for name, each in names.items()}, [x for x in own if x not in names.values()]

    def run(self, sample: Sample) -> dict[str, torch.Tensor]:
        with self._running(sample):
            return self._outputs(self.loaded.run(sample.feed()), sample)[0]

    def record(self, sample: Sample, watch: Watch = lambda *_: None) -> Recorded:
        with self._running(sample):
            feed, where = sample.feed(), Whereabouts(self.loaded.root_type)
            inputs = {name: feed[argument] for name, argument in sample.arguments.items()}
            with (recorder := Recorder(where, self.weights | inputs, watch)):
                returned = self.loaded.run_followed(feed, where)
            outputs, unmatched = self._outputs(returned, sample)
            values = {name: recorder.name_of(tensor) for name, tensor in outputs.items()}
        calls, names = named_by_modules(recorder.calls, values, (*self.weights, *inputs), where.scopes[0])
        read = {name for call in calls for name in call.reads}
        types = {names.get(x, x): each for x, each in recorder.types.items() if x in names or x in read or x in inputs}
        types |= {name: recorder.types[value] for name, value in values.items()}

        def files_of(stored: Collection[str]) -> dict[str, str]:
            return {name: f"{number}.npy" for number, name in enumerate(stored) if name in read and name not in inputs}

        modules = {scope.module: scope.module_type for _, scopes in recorder.calls for scope in scopes}
        files = files_of(self.weights), files_of(recorder.constants)
        recording = Recording(calls, list(inputs), list(outputs), types, *files, unmatched, modules)
        return Recorded(recording, recorder.constants, names)

    def show_tensors(self, sample: Sample, tensors: Collection[str] | None, watch: Watch) -> None:
        """Shows these intermediate tensors, or all. Names are known only once a run has ended, so it takes two."""
        recorded = self.record(sample)
        wanted = set(recorded.recording.computed if tensors is None else tensors) - set(recorded.recording.outputs)
        names = {value: name for value, name in recorded.names.items() if name in wanted}
        self.record(sample, lambda value, tensor: watch(names[value], tensor) if value in names else None)
