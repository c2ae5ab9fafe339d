"""Tells which step broke a model whose goldens come from its source: the export, the quantisation or the runtime."""

from collections.abc import Mapping
from dataclasses import dataclass

from goldrun.diagnosis.sample import Finding
from goldrun.models.export_check import ExportCheck, first_that_fails
from goldrun.models.network import Network
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.diagnoses import Step
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.graphs import Piece
from goldrun.schemas.records import InputSet
from goldrun.tensors.manifest import TensorFolder, operand
from goldrun.tensors.operand import Operand

#: A narrow precision causes these kinds of fault by itself, however right the runtime is.
_OF_PRECISION = {"fp16": ("rounding", "overflow", "nan"), "int8": ("rounding", "saturation")}
_OF_PRECISION |= dict.fromkeys(("bf16", "int4"), ("rounding",))
#: No rounding causes these.
_OF_MEANING = ("attribute", "shape", "layout", "border", "departure")
#: An export that does not run is tried on so many sizes of sample.
_MOST_SIZES = 8

SENTENCES: dict[Step, str] = {
    "export": "The export broke it: its outputs already fail on the host, at full precision.",
    "quantisation": "The quantisation broke it: its rounding accounts for the failure.",
    "runtime": "The runtime broke it: on the host, the export passes against its source.",
}


@dataclass(frozen=True)
class Steps:
    """Attributes the faults of one sample."""

    source: Network
    check: ExportCheck
    #: The export was stored in this precision, before goldrun lowered anything.
    stored: Precision
    built: Precision

    def export_error(self, piece: Piece) -> float:
        """Returns the largest error that the export shows by itself, on the host, anywhere in the piece."""
        made = (name for index in piece.nodes for name in self.source.nodes[index].outputs if name not in piece.inputs)
        return max((self.check.counterparts[x].error for x in made if x in self.check.counterparts), default=0)

    def of_culprit(self, finding: Finding) -> Step:
        if self.export_error(finding.piece) >= (finding.local_error or 0) / 3:
            return "export" if self.stored == "fp32" or finding.diagnosis in _OF_MEANING else "quantisation"
        return "quantisation" if finding.diagnosis in _OF_PRECISION.get(self.built, ()) else "runtime"

    def exported_outputs(self) -> Mapping[str, Operand]:
        folder = TensorFolder.read(self.check.outputs)
        return {name: operand(folder, name, 0) for name in folder.names}

    def of_failure(self, *, export_fails: bool, rounding_explains: bool) -> Step | None:
        """Attributes a failure that has no culprit, if what was measured allows that."""
        if self.stored != "fp32" or self.built != "fp32":
            if export_fails and self.stored == "fp32":
                return "export"
            return "quantisation" if rounding_explains else None
        return None if rounding_explains else "export" if export_fails else "runtime"


def why_it_does_not_run(context: CaseContext, inputs: InputSet) -> str | None:
    """The source has run on every sample by now, so an operator that fails on the host is the export's fault."""
    assert context.model
    if not (found := first_that_fails(context.model.graph(), inputs, _MOST_SIZES)):
        return None
    node, sample = found
    place = f"{node.module} ({node.module_type or node.op_type})" if node.module else f"{node.name} ({node.op_type})"
    return (
        f"The export broke it: on sample {sample}, which its source runs, it stops in {place}"
        f"{f', {node.line}' if node.line else ''}. A size may have been frozen when it was traced."
    )
