"""The execution that dumps."""

from dataclasses import replace

from goldrun.models.onnx.quantised import with_absorbed_activations
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.interfaces import Site
from goldrun.schemas.records import Batch, Build, InputSet, RawDumps


def dump_batch(context: CaseContext, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps:
    """Where the goldens come from a model, "every tensor" is every one of that model's."""
    if context.reference is None:
        return context.app.dump(site, build, inputs, batch)
    reference = context.reference.model
    wanted = tuple(reference.tensors) if batch.tensors is None else batch.tensors
    return with_absorbed_activations(
        context.app.dump(site, build, inputs, replace(batch, tensors=wanted)), reference.activations
    )
