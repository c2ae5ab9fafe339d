"""Makes a case's judge."""

from goldrun.checks.modules import gates_of
from goldrun.checks.outputs.judge import OutputJudge
from goldrun.checks.outputs.precisions import Precisions
from goldrun.checks.outputs.reference import Reference
from goldrun.checks.outputs.steps import reach_of_steps
from goldrun.models.evaluation import feed_of
from goldrun.runtimes.context import context_of
from goldrun.schemas.errors import GoldrunError
from goldrun.schemas.plans import Evidence
from goldrun.tensors.manifest import TensorFolder


def precisions_of(evidence: Evidence) -> Precisions:
    context, build = context_of(evidence.plan), evidence.build
    model, reference = context.model, context.reference
    if model is None or build.is_precision_asked or build.gated_as or build.precision == "fp32":
        return Precisions(build.gate_precision)
    if build.precision != "int8" and context.app.capabilities.forms[build.precision] == "fp32":
        return Precisions(build.gate_precision)  # The runtime narrows the whole model by itself.

    def measure_reach() -> dict[str, float]:
        if not context.reach_of_steps:
            feed = feed_of(context.network.graph, TensorFolder.read(evidence.inputs.folder), 0)
            context.reach_of_steps.update(reach_of_steps(context.network, feed))
        return context.reach_of_steps

    is_own = reference is not None and reference.describe().digest == model.describe().digest
    return Precisions(build.gate_precision, model.unfolded(), is_own, measure_reach)


def judge_of(evidence: Evidence, goldens: TensorFolder) -> OutputJudge:
    context = context_of(evidence.plan)

    def open_reference() -> Reference | None:
        if not (context.reference or context.model):
            return None
        try:
            inputs = TensorFolder.read(evidence.inputs.folder)
            return Reference(context.network, context.network_for, inputs, context.sizes_of_terms)
        except GoldrunError:  # The goldens come from elsewhere, and the app's model has operators of a vendor's.
            return None

    return OutputJudge(goldens, gates_of(context), precisions_of(evidence), open_reference)
