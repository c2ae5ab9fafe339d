"""The records of a diagnosis."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from goldrun.schemas.outcomes import Checked
from goldrun.schemas.rankings import Ranking

#: These are the steps between a source and a device, any of which can break a model.
Step = Literal["export", "quantisation", "runtime"]

#: These are the kinds of fault that a culprit can have, each with its wording in reports.
FAULT_KINDS = {
    "scale": "wrong scale",
    "offset": "an offset",
    "layout": "wrong layout",
    "channel": "one bad channel",
    "tail": "an unwritten tail",
    "saturation": "saturation",
    "overflow": "float16 overflow",
    "nan": "the first NaN",
    "precision": "lower precision than declared",
    "attribute": "a misread attribute",
    "shape": "wrong shape",
    "border": "a wrong border",
    "tie": "a tie broken the other way",
    "rounding": "rounding that ruins its result",
    "departure": "other operators than its source's",
    "unexplained": "an unexplained error",
}
_STEPS = {"export": "the export", "quantisation": "quantisation", "runtime": "the runtime"}
#: Each of these classes of `torch.nn` does one thing, so its name says which operator is meant.
_LAYERS = re.compile(
    r"Linear|Embedding|Upsample|PixelShuffle|(Log)?Softmax|(Leaky|P)?ReLU6?|[GS]?ELU|SiLU|Mish|Sigmoid|Tanh|Softplus"
    r"|Hard(swish|sigmoid|tanh)|(Layer|Group|RMS)Norm|(Conv(Transpose)?|(Batch|Instance)Norm|\w+(Pool|Pad))[123]d"
)


@dataclass(frozen=True)
class Culprit:
    """A piece of the model whose own error is more than its precision explains."""

    #: This is the `piece`'s operator that is likeliest to be at fault.
    operator: str
    op_type: str
    piece: tuple[str, ...]
    tensor: str
    sample: int
    kind: str
    evidence: str
    local_error: float
    allowance: float
    #: This many later tensors are wrong only because of it.
    heirs: int
    reproducer: Path | None
    #: These three say where in a PyTorch source the operator comes from.
    module: str | None = None
    module_type: str | None = None
    line: str | None = None
    #: It is known only where the goldens come from the source that the app's model was exported from.
    step: Step | None = None
    #: In a model that runs step by step, this is the first replayed step that showed it, and the part that it lies in.
    loop_step: int | None = None
    part: str = ""

    @property
    def place(self) -> str | None:
        """Says where in the PyTorch source it lies, if that is known."""
        if not (self.module or self.module_type):
            return None
        parts = [(self.module or "the model") + (f" ({self.module_type})" if self.module_type else ""), self.line]
        # An exporter folds a normalisation into the product before it, and files the result under the normalisation.
        is_folded = "Norm" in (self.module_type or "") and self.op_type.startswith(("Conv", "Gemm", "MatMul"))
        if is_folded or not _LAYERS.fullmatch(self.module_type or ""):
            name = self.op_type if self.operator.partition("#")[0] == self.module else self.operator.rpartition("/")[2]
            parts.append(f"operator {name}" if name.startswith(self.op_type) else f"operator {name} ({self.op_type})")
        return ", ".join(filter(None, parts))

    @property
    def fault(self) -> str:
        """Words the kind of fault, with the step that broke it if that is known."""
        words = FAULT_KINDS.get(self.kind, self.kind)
        return f"{words}, introduced by {_STEPS.get(self.step, self.step)}" if self.step else words

    @property
    def _fused_with(self) -> str:
        others = [name for name in self.piece if name != self.operator]
        return ", ".join(others) if len(others) <= 3 else f"{len(others)} more"

    @property
    def when(self) -> str:
        """Words the part or the step that showed it, with a leading space. It is empty for a model of one call."""
        return f" in the {self.part}" if self.part else "" if self.loop_step is None else f" at step {self.loop_step}"

    @property
    def headline(self) -> str:
        fused = f", fused with {self._fused_with}" if self._fused_with else ""
        return f"{self.place or f'{self.operator} ({self.op_type}{fused})'}{self.when}: {self.fault}"

    @property
    def details(self) -> str:
        heirs = {0: "No later tensor is affected.", 1: "1 later tensor inherits the error."}.get(self.heirs)
        sizes = f"Its own error is {self.local_error:.2g}, where its precision allows {self.allowance:.2g}."
        heirs = heirs or f"{self.heirs} later tensors inherit the error."
        fused = f" {self.operator} is fused with {self._fused_with}." if self.place and self._fused_with else ""
        return f"{self.evidence[:1].upper()}{self.evidence[1:]}. {sizes} {heirs}{fused}"


def lines_for(settings: Mapping[str, Any], keep_float: Sequence[str]) -> str:
    """Writes changes to the `app` section as YAML."""
    lines = [f"  {key}: {value}" for key, value in settings.items()]
    if keep_float:
        lines.append(f"  keep_float: {json.dumps(list(keep_float), ensure_ascii=False)}")
    return "\n".join(("app:", *lines))


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.3g}" if size < 999e6 else f"{size / 1e6:.0f}"


@dataclass(frozen=True)
class Attempt:
    """One build that the precision search tried."""

    #: These are the keys of `app` that it changed, besides `keep_float`.
    settings: dict[str, Any]
    keep_float: tuple[str, ...]
    #: The gates on accuracy passed.
    passed: bool = False
    output_distance: float | None = None
    latency_ms: float | None = None
    size_bytes: int | None = None
    #: Its errors could grow by this factor, or would have to shrink by it, for those gates just to pass.
    headroom: float | None = None
    #: This says why it could not be built or run.
    problem: str | None = None
    #: The search wanted so much headroom of it, for the sake of other samples.
    wanted_headroom: float | None = None

    @property
    def change(self) -> str:
        words = [f"{key} {value}" for key, value in self.settings.items()]
        if self.keep_float:
            words.append(f"{len(self.keep_float)} in float32")
        return ", ".join(words)

    @property
    def sentence(self) -> str:
        if self.problem:
            return f"{self.change}: no result. {self.problem}"
        is_short = self.passed and self.headroom and self.headroom < (self.wanted_headroom or 0)
        figures = (
            "passed" if self.passed else "failed",
            self.output_distance is not None and f"distance {self.output_distance:.2g}",
            self.headroom and f"headroom {self.headroom:.2g}",
            is_short and f"short of {self.wanted_headroom:.2g}",
            self.latency_ms and f"{self.latency_ms:.3g} ms",
            self.size_bytes and f"{_megabytes(self.size_bytes)} MB",
        )
        return f"{self.change}: {', '.join(each for each in figures if each)}"


@dataclass(frozen=True)
class Remedy:
    """A change to the config with which a real run passed, and that run's build."""

    keep_float: tuple[str, ...]
    config_lines: str
    output_distance: float | None
    latency_before_ms: float
    latency_after_ms: float
    #: These are the keys of `app` that it changes, besides `keep_float`.
    settings: dict[str, Any] = field(default_factory=dict)
    bytes_before: int | None = None
    bytes_after: int | None = None
    headroom: float | None = None
    #: There is a sentence for each gate on speed that the build fails.
    unmet: tuple[str, ...] = ()
    build_hash: str | None = None
    load_options: dict[str, str] = field(default_factory=dict)
    #: This is the build's main file, among the run's artifacts.
    file: Path | None = None

    @property
    def headline(self) -> str:
        return f"With these lines, {'only the gates on speed failed' if self.unmet else 'a run passed'}"

    @property
    def cost(self) -> str:
        words = f"Latency went from {self.latency_before_ms:.3g} to {self.latency_after_ms:.3g} ms"
        if self.bytes_before and self.bytes_after:
            words += f", and the size from {_megabytes(self.bytes_before)} to {_megabytes(self.bytes_after)} MB"
        is_slow = self.latency_after_ms > 2 * self.latency_before_ms and not self.unmet
        return f"{words}. A gate on latency makes the search look for a faster build." if is_slow else f"{words}."


@dataclass(frozen=True)
class Diagnosis(Checked):
    #: They are in the order of execution, sample by sample. One whose rounding alone fails the outputs leads.
    culprits: tuple[Culprit, ...]
    #: The outputs fail as they ship, and pass when every tensor is dumped.
    hidden_by_dumping: bool = False
    remedy: Remedy | None = None
    notes: tuple[str, ...] = ()
    #: This step made the outputs fail. It is known only where the goldens come from the app's model's source.
    broken_by: Step | None = None
    ranking: Ranking | None = None
    #: These are the precision search's builds, in their order.
    attempts: tuple[Attempt, ...] = ()
    #: This says why the diagnosis did not finish.
    problem: str | None = None
