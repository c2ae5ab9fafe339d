"""The records of a diagnosis."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from goldrun.schemas.outcomes import Checked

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
    def headline(self) -> str:
        fused = f", fused with {self._fused_with}" if self._fused_with else ""
        return f"{self.place or f'{self.operator} ({self.op_type}{fused})'}: {self.fault}"

    @property
    def details(self) -> str:
        heirs = {0: "No tensor inherits it.", 1: "1 tensor merely inherits it."}.get(self.heirs)
        sizes = f"Its own error is {self.local_error:.2g}, where its precision allows {self.allowance:.2g}."
        heirs = heirs or f"{self.heirs} tensors merely inherit it."
        fused = f" {self.operator} is fused with {self._fused_with}." if self.place and self._fused_with else ""
        return f"{self.evidence[:1].upper()}{self.evidence[1:]}. {sizes} {heirs}{fused}"


@dataclass(frozen=True)
class Remedy:
    """Operators to keep in float32, with which a real run passed."""

    keep_float: tuple[str, ...]
    config_lines: str
    output_distance: float | None
    latency_before_ms: float
    latency_after_ms: float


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
    #: This says why the diagnosis did not finish.
    problem: str | None = None
