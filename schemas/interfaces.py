"""The interfaces that keep goldrun open.

A model supplies the truth, and a runtime builds and executes an export of it. A runtime sees only a Site, and a device
sees only folders and commands, so neither knows the other.
"""

import re
import signal
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Protocol, runtime_checkable

from numpy.typing import NDArray

from goldrun.schemas.config.apps import Toolchain
from goldrun.schemas.config.root import ProfileConfig
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.executions import (
    Calibration,
    Capabilities,
    Dump,
    Execution,
    Exported,
    Form,
    Request,
    Round,
    Stepped,
    Turns,
    View,
)
from goldrun.schemas.graphs import Node, Piece, Review, Size, Variant
from goldrun.schemas.looping import Steps
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Batch, Build, Entry, InputSet, ModelFacts, RawDumps, Timing
from goldrun.schemas.tensors import Shape, TensorSpec

#: An execution's folder has these: the end of what it printed, and what the device's own profiler recorded.
OUTPUT_FILE, PROFILE_FOLDER = "goldrun-output.log", "goldrun-profile"

#: Files go by their relative paths. A file that must name its folder on the device is a function of that folder.
Files = Mapping[str, bytes | Callable[[PurePosixPath], bytes]]


@dataclass(frozen=True)
class CommandResult:
    """A finished command. A negative status is the signal that ended it."""

    exit_code: int
    #: This is the end of its standard output and error, interleaved.
    output: str
    duration_s: float
    timed_out: bool = False

    def complaint(self, lines: int = 15) -> str:
        """Says how it ended, and the last of what it printed."""
        if self.timed_out:
            ending = f"was stopped at its time limit, after {self.duration_s:.3g} s"
        elif self.exit_code < 0:
            ending = f"was ended by signal {-self.exit_code} ({signal.strsignal(-self.exit_code)})"
        else:
            ending = f"exited with status {self.exit_code}"
        tail = last_lines(self.output, lines)
        return f"{ending}:\n{tail}" if tail else f"{ending}, and printed nothing."


def last_lines(output: str, lines: int = 15) -> str:
    uncoloured = re.sub(r"\x1b\[[0-9;]*m", "", output)
    return "\n".join(f"  {line[:500]}" for line in uncoloured.strip().splitlines()[-lines:])


class Device(Protocol):
    """A machine that runs an app.

    A lost link raises TransientError, after which any call may be repeated. Whatever else goes wrong with the
    machine itself raises DeviceError.
    """

    @property
    def identity(self) -> str:
        """It is equal for two devices that are the same hardware, which then never measure at once."""

    @property
    def is_host(self) -> bool:
        """Tells whether it shares its processor with goldrun. It is asked only after `make_folder`."""

    @property
    def python(self) -> str:
        """Names the program that runs Python there."""

    def make_folder(self) -> PurePosixPath:
        """Makes a new, empty folder, and returns its absolute path."""

    def remove_folder(self, remote: PurePosixPath) -> None: ...

    def push(self, local: Path, remote: PurePosixPath) -> None:
        """Makes `remote` a copy of the folder `local`, with execute bits."""

    def pull(self, remote: PurePosixPath, local: Path) -> None:
        """Brings the regular files of the folder `remote` to the new folder `local`."""

    def run(
        self, argv: Sequence[str], *, cwd: PurePosixPath, env: Mapping[str, str], timeout_s: float
    ) -> CommandResult:
        """Runs to completion. At the time limit, ends the whole process group and says so in the result."""

    def close(self) -> None:
        """Ends its connections. It is used again only for a new try after a lost link."""


@runtime_checkable
class ProfilingDevice(Protocol):
    """A device that has its own way to start a program under a profiler."""

    def run_profiled(
        self, argv: Sequence[str], *, cwd: PurePosixPath, env: Mapping[str, str], timeout_s: float, results: Path
    ) -> CommandResult:
        """Runs as `Device.run` does. What the profiler records goes to the host's new folder `results`."""


@runtime_checkable
class CompilingDevice(Protocol):
    """A device that knows which compilers on the host build for it. They serve where the config names none."""

    def compilers(self) -> Toolchain:
        """It is asked before the device is locked, and so must not disturb a timing."""


class Site(Protocol):
    """A build and its inputs, deployed on a device."""

    @property
    def build_folder(self) -> PurePosixPath: ...

    @property
    def inputs_folder(self) -> PurePosixPath: ...

    @property
    def python(self) -> str: ...

    @property
    def threads(self) -> int | None: ...

    @property
    def launcher(self) -> Sequence[str]:
        """These words go before a compiled program, such as an emulator."""

    @property
    def has_profiler(self) -> bool:
        """Tells whether an execution can be `profiled`."""

    def provide(self, folder: Path) -> PurePosixPath:
        """Sends a folder of the runtime's own programs, unless the site has it already. Returns where it lies there."""

    def execute(
        self,
        name: str,
        command: Callable[[PurePosixPath], Sequence[str]],
        *,
        files: Files,
        timed: bool,
        profiled: bool = False,
    ) -> Path:
        """Runs a command in a new folder that holds only `files`, and returns a local copy of that folder.

        `command` receives the folder's path on the device. Nothing else of goldrun's runs on the device
        during a `timed` execution. A command that fails raises DeviceError with the end of its output.
        The copy also has OUTPUT_FILE and, if it was `profiled`, PROFILE_FOLDER.
        """


class Graph(Protocol):
    """A model at full precision. It is all that goldens, diagnosis and FLOP counts see."""

    @property
    def nodes(self) -> Sequence[Node]:
        """The nodes are in the order of execution."""

    @property
    def outputs(self) -> Sequence[str]: ...

    @property
    def weights(self) -> Collection[str]:
        """These are the names of the tensors that the model stores."""

    @property
    def shape_tensors(self) -> Collection[str]:
        """These tensors only work out sizes, which no precision rounds."""

    def weight(self, name: str) -> NDArray[Any]: ...

    def run(self, node: Node, values: Mapping[str, Any], rounded_to: str | None = None) -> dict[str, Any]:
        """Runs one node on what it reads, or raises ReplayError. A loop's body rounds to the type `rounded_to`."""

    def feed(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Returns a sample's inputs in the types that the nodes take."""

    def compute(
        self, request: Dump, further_samples: Sequence[int], folder: Path, timeout_s: float, *, singly: bool = False
    ) -> RawDumps:
        """Runs the whole model, and leaves the batch's tensors and the further samples' outputs in the folder.

        It raises UnrunnableError if only running the nodes `singly`, as `run` does, may succeed.
        """

    def review(self, feed: Mapping[str, NDArray[Any]]) -> tuple[Review, list[dict[str, Any]]]:
        """Asks a second implementation. For each dispute it also returns the model's outputs if that one is right."""

    def closest_variant(self, piece: Piece, values: Mapping[str, Any], actual: NDArray[Any]) -> Variant | None:
        """Tries the piece with other attributes, on the `values` of its inputs. It costs about a second."""

    def sizes(self, feed: Mapping[str, NDArray[Any]], names: Collection[str]) -> dict[str, Size]:
        """Finds the sizes of the named tensors on one sample, or raises UnknownWork. It costs an inference."""

    def extract(self, piece: Piece, folder: Path, values: Mapping[str, NDArray[Any]]) -> Path:
        """Writes the piece as an ONNX model with its weights, or raises ReplayError. `values` has its ends."""


@runtime_checkable
class FusingGraph(Protocol):
    """A Graph that can run many nodes as one optimised program, which makes the ranking faster."""

    def fused(
        self, nodes: Sequence[Node], example: Mapping[str, Any], wanted: Sequence[str]
    ) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        """Returns a function from tensors named and typed as in `example` to the wanted ones. It holds the weights.

        Both raise ReplayError. The caller checks the results against those of `run`.
        """


@runtime_checkable
class OwnFormatGraph(Protocol):
    """A Graph whose `extract` writes no ONNX model, but a file of its own format."""

    #: An app of this kind opens that file.
    piece_kind: str

    def piece_inputs(self, piece: Piece) -> Sequence[str]:
        """Lists the names that the piece's inputs have in that file."""


class Model(Protocol):
    """The user's source. Its class is called with a source, the config key that names it, and the cache."""

    #: A run works on a copy of the model, whose main file has this name.
    file_name: ClassVar[str]

    @property
    def identity(self) -> str:
        """It changes with the model, its view, and the tools that compute its goldens."""

    @property
    def tools(self) -> Mapping[str, str]:
        """Gives the version of each library that computes its goldens."""

    def describe(self) -> ModelFacts:
        """Raises ConfigError for a file that is no such model."""

    def viewed(self, view: View) -> "Model":
        """Returns the same model, for which `unfolded`, `graph` and unfolded exports follow the view."""

    def unfolded(self) -> ModelFacts:
        """Describes it with the branches that the view's samples take, and their loops' turns, as plain operators."""

    def graph(self) -> Graph:
        """Returns the unfolded graph."""

    def export(self, form: Form, taps: Sequence[str] = ()) -> Exported:
        """Exports it, or finds the export in the cache. The tensors named in `taps` become further outputs."""


@runtime_checkable
class SourceModel(Protocol):
    """A Model that is a program. It is known only by running it, and its graph holds for the view's first sample."""

    def inputs_for(self, named: Collection[str]) -> Sequence[TensorSpec]:
        """Lists the inputs that it needs and those `named` in the config. An unknown type is empty."""

    def fixed(self) -> tuple[Entry, Path]:
        """Returns a file to open it by from now on, with which it stays this version or raises ChangedFileError."""

    def converted(self, format: str = "onnx") -> Model:
        """Returns the export that runtimes of this format are given. Its tensors have names of their own."""


@runtime_checkable
class SteppingModel(Protocol):
    """A Model that runs step by step faster than its Graph does. It needs no view of any sample for that."""

    def run_steps(
        self, parts: Mapping[str, Model], inputs: InputSet, request: Steps, folder: Path, *, singly: bool = False
    ) -> Stepped:
        """`parts` has this model and the further ones, of the same kind. `singly` is as in `Graph.compute`."""


@runtime_checkable
class DecodingSource(Protocol):
    """A SourceModel that knows its parts, once it is viewed as one that `generates`."""

    def parts(self) -> Mapping[str, str]:
        """Gives a file to open each further part by, such as its encoder."""

    def ports(self) -> tuple[Sequence[TensorSpec], Sequence[TensorSpec]]:
        """Lists its inputs and its outputs."""


class Runtime(Protocol):
    """A toolchain. Its class is called with the Config, the cache, and the Model that names its tensors or None.

    A class that takes a source's export in another format than ONNX names that in an attribute `source_format`.
    """

    @property
    def capabilities(self) -> Capabilities: ...

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        """Builds, or finds the build in the cache. `model` is None only if its capabilities name no forms."""

    def execute(self, site: Site, build: Build, request: Request) -> Execution:
        """The site holds the build. It is asked for a Profile only if it has operator times."""


@runtime_checkable
class DescribingRuntime(Protocol):
    """A runtime that checks its settings before anything is built."""

    def describe(self) -> ModelFacts | None:
        """Raises ConfigError for settings that cannot work. It returns facts if it has a model of its own."""


@runtime_checkable
class TappingRuntime(Protocol):
    """A runtime that leaves out the taps which it cannot build, and lists them in `Build.untapped`."""

    def build_with_taps(
        self, export: Callable[[Sequence[str]], Exported], taps: Sequence[str], inputs: InputSet
    ) -> Build:
        """`export` gives the model with some of the taps."""


@runtime_checkable
class AlternatingRuntime(Protocol):
    """A runtime that can time two builds in one process, which tells smaller differences apart."""

    def time_in_turns(self, old: tuple[Site, Build], new: tuple[Site, Build], request: Turns) -> list[Round]: ...


@runtime_checkable
class SteppingRuntime(Protocol):
    """A runtime that keeps a model's state on the device. Any other is started anew for each step."""

    def loading(self, site: Site, build: Build) -> Mapping[str, Any]:
        """Says how one part of the model is loaded, in plain values."""

    def run_steps(self, site: Site, build: Build, parts: Mapping[str, Mapping[str, Any]], request: Steps) -> Stepped:
        """Each part has what its own runtime's `loading` gave, its inputs' `fixed_shapes`, and its `layouts`."""


@runtime_checkable
class StagingRuntime(Protocol):
    """A runtime whose builds have an `inputs_folder`, and that can make one for other inputs without building."""

    def staged(self, inputs: InputSet, cache: Path) -> Path:
        """The folder lies in the cache that has this root."""


@runtime_checkable
class ReorderingRuntime(Protocol):
    """A runtime whose outputs may come in other shapes than the source's."""

    def layouts(self, site: Site, build: Build, inputs: InputSet) -> Mapping[str, tuple[Shape, Sequence[int]]]:
        """Runs the first sample. It gives each output's shape in the source, and the order of its axes here."""


@runtime_checkable
class CalibratingRuntime(Protocol):
    """A runtime whose own best rate can be measured, as the device's peak."""

    def calibration(self, site: Site, build: Build, precision: Precision) -> Calibration: ...


class App(Protocol):
    """A runtime that brings its own model, if it has one, and has a method for each kind of execution."""

    def describe(self) -> ModelFacts | None:
        """Returns the model, if the app has one. Raises ConfigError for settings that cannot work with it."""

    def build(self, inputs: InputSet) -> Build:
        """Builds, or finds the build in the cache."""

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        """Runs the app uninstrumented, and returns its latency and every sample's outputs."""

    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None:
        """Returns the time per operator, or None if the app cannot tell or `profile.operator_runs` is 0."""

    def dump(self, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps:
        """Returns the outputs and intermediate tensors of the batch, under the names of the source model."""
