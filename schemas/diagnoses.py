"""The records of a diagnosis."""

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
    "unexplained": "an unexplained error",
}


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
    def headline(self) -> str:
        others = [name for name in self.piece if name != self.operator]
        fused = f", fused with {', '.join(others) if len(others) <= 3 else f'{len(others)} more'}" if others else ""
        return f"{self.operator} ({self.op_type}{fused}): {FAULT_KINDS[self.kind]}"

    @property
    def details(self) -> str:
        heirs = {0: "No tensor inherits it.", 1: "1 tensor merely inherits it."}.get(self.heirs)
        sizes = f"Its own error is {self.local_error:.2g}, where its precision allows {self.allowance:.2g}."
        heirs = heirs or f"{self.heirs} tensors merely inherit it."
        return f"{self.evidence[:1].upper()}{self.evidence[1:]}. {sizes} {heirs}"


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
    #: This says why the diagnosis did not finish.
    problem: str | None = None
