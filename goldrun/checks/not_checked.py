"""Words what a verdict does not vouch for."""

from collections.abc import Iterator

from goldrun.checks.gates import is_ignored
from goldrun.runtimes.context import context_of
from goldrun.schemas.errors import first_few
from goldrun.schemas.plans import Evidence
from goldrun.schemas.records import ModelFacts

#: Any runtime fuses a few tensors away, so a coverage above this is no news.
_USUAL_COVERAGE = 0.9


def _untaken(whole: ModelFacts, unfolded: ModelFacts) -> int:
    return len({each.name for each in whole.nested.values()} - {each.name for each in unfolded.operators.values()})


def what_is_not_checked(evidence: Evidence, coverage: float) -> Iterator[str]:
    context, build, goldens = context_of(evidence.plan), evidence.build, evidence.goldens
    reference, review = context.reference, goldens.review
    if reference and build.model_digest == goldens.model_digest:
        yield "the model against its source, since the goldens come from this same file"
    if build.effective_precision != build.precision and build.effective_precision != "int8":
        yield f"{build.precision}, since it ran as {build.effective_precision}"
    elif build.emulated:
        yield f"real {build.precision} arithmetic, since it was emulated"
    declared = context.facts.outputs if context.facts else ()
    ignored = [repr(spec.name) for spec in declared if is_ignored(context.config.gates, spec.name)]
    if context.config.gates.ignore:
        yield f"the outputs that gates.ignore names ({first_few(ignored or context.config.gates.ignore, 3)})"
    if reference and (lacking := reference.describe().unmatched_outputs):
        yield f"the source's outputs that the export lacks ({first_few(lacking, 3)})"
    if coverage < _USUAL_COVERAGE:
        yield f"{100 - int(coverage * 100)}% of the tensors, for lack of a dump or a golden"
    if context.config.profile.dump_samples and context.app.requantises_when_tapped:
        yield "the intermediate tensors at the scales that ship, since the tapped build was quantised anew"
    if reference and (count := _untaken(reference.describe(), reference.unfolded())):
        yield f"the tensors of {count} operators in branches that no dumped sample took"
    if review.unconfirmed:
        yield f"the goldens of {first_few(sorted(review.unconfirmed), 5)}, for which there is no second opinion"
    for dispute in review.disputes:
        sides = " and ".join(dispute.implementations)
        yield f"{first_few(dispute.operators, 3)} ({dispute.op_type}), on which {sides} disagree"
