"""Words what a bisection has found."""

import math
from collections.abc import Iterator, Sequence

from goldrun.bisection.symptoms import in_words
from goldrun.checks.baseline.operators import slowed
from goldrun.history.movers import operator_times
from goldrun.profiles.tree import operator_rows
from goldrun.schemas.bisections import Bisection, Candidate, Finding
from goldrun.schemas.errors import first_few
from goldrun.schemas.records import CaseResult

_MOST_LINES = 8
#: A slowdown has other causes too, if the first bad one has less than this share of it.
_WHOLE_SLOWDOWN = 0.7

UNSTEADY = "What the bad end showed did not show again in its reruns, so nothing is to blame."
OTHER_MODEL = (
    "The model itself changed there, and was held against the good end's. If that change was meant, "
    "--own-goldens judges each commit by its own model."
)


def _ratio_of(record: Bisection, candidate: Candidate) -> float:
    logs = [math.log(each.ratio) for each in record.tries if each.candidate == candidate.id and each.ratio]
    return math.exp(sum(logs) / len(logs)) if logs else 1


def _slowdown_lines(total: float, ratio: float, new: CaseResult | None, old: CaseResult | None) -> Iterator[str]:
    if ratio - 1 < _WHOLE_SLOWDOWN * (total - 1):
        yield f"The bad end is {total - 1:.0%} slower than the good end, so others have added to it."
    if not (new and old and new.operators and old.operators):
        return
    before, after = (operator_times(operator_rows(each)) for each in (old.operators, new.operators))
    if names := slowed(before, after, ratio):
        yield f"Slowed: {', '.join(names)}"
    for word, own, other in (("New", after, before), ("Gone", before, after)):
        if names := tuple(sorted((name for name in own if name not in other), key=lambda name: -own[name])):
            yield f"{word}: {first_few([f'{name} {own[name]:.3g} ms' for name in names], 5)}"


def finding_of(
    record: Bisection,
    suspects: Sequence[Candidate],
    last_good: Candidate | None,
    new: CaseResult | None,
    old: CaseResult | None,
) -> Finding:
    """`new` is a whole run of the last suspect, if that can be made. After a slowdown, `old` is the last good one's."""
    symptom, bad = record.symptom, suspects[-1]
    assert symptom
    culprits, details = new.culprits if new and not symptom.ratio else (), list[str]()
    if symptom.ratio:
        ratio = _ratio_of(record, bad) / (_ratio_of(record, last_good) if last_good else 1)
        deed, details = f"made it {ratio - 1:.0%} slower", list(_slowdown_lines(symptom.ratio, ratio, new, old))
    elif culprits:
        deed = f"broke {culprits[0].op_type}"
    else:
        deed = f"is the first that {in_words(symptom)}"
    if not symptom.ratio:
        ranking = new.diagnosis.ranking if new and new.diagnosis else None
        evidence = next(x.evidence for x in record.tries if x.candidate == bad.id and x.judgement == "bad")
        details = (new.reason if new and new.reason else evidence).splitlines()[:_MOST_LINES]
        details += (f"{ranking.headline}.", *ranking.lines) if ranking and ranking.explains else ()
    if len(suspects) == 1:
        return Finding(f"{bad} {deed}.", bad, last_good, (bad,), tuple(details), culprits)
    names = first_few([each.short for each in suspects], 6)
    headline = f"One of {bad.kind} {names} {deed}. All but {bad.short} had to be skipped."
    return Finding(headline, None, last_good, tuple(suspects), tuple(details), culprits)


def lines_of(finding: Finding) -> list[str]:
    """Returns what a notification says below the headline."""
    lines = [f"{each.short}: {each.description}" for each in finding.suspects[-3:] if each.description]
    for culprit in finding.culprits[:1]:
        lines.append(f"At fault: {culprit.headline}. {culprit.details}")
        lines += [f"Reproducer: {culprit.reproducer / 'config.yaml'}"] if culprit.reproducer else []
    return [*lines, *finding.details, *([f"Report: {finding.report}"] if finding.report else [])]
