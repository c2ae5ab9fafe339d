"""Has a nightly bisect a case that has newly failed, and post what it finds."""

from goldrun.bisection.asking import Subject
from goldrun.bisection.findings import lines_of
from goldrun.bisection.regressions import Regression, find_regressions
from goldrun.flows.launch import launch_bisection
from goldrun.flows.server.notices import post
from goldrun.schemas.errors import explain
from goldrun.schemas.records import RunResult
from goldrun.store.layout import Store
from goldrun.system.progress import log


def _bisect(store: Store, subject: Subject, regression: Regression) -> tuple[str, list[str]]:
    """Returns a headline and its lines. If the commits are not to blame, the runtime's releases may be."""
    problems = []
    for question in regression.questions():
        try:
            record = launch_bisection(store, subject, regression.case, question, prefect_logs=True)
        except Exception as error:
            problems.append(
                f"{question.package or 'Commits'} {question.good[:12]} to {str(question.bad)[:12]}: {explain(error)}"
            )
            continue
        assert record.finding
        return record.finding.headline, [*lines_of(record.finding), *record.notes]
    return "the bisection found nothing.", problems


def bisect_new_failure(config: str, store: Store, run: RunResult) -> None:
    """Takes the first such case, since one change tends to break several. The run's verdict stands whatever happens."""
    try:
        subject = Subject.read(config)
        if not (own := subject.cases[0].config).bisect.nightly:
            return
        new = (each for each in find_regressions(store, subject.cases) if each.failed["run_id"] == run.run_id)
        if regression := next((each for each in new if each.questions() and not each.failed["waived"]), None):
            headline, lines = _bisect(store, subject, regression)
            log.info("%s", "\n  ".join((title := f"{own.name}, {regression.case.label}: {headline}", *lines)))
            if own.notify:
                post(own.notify, "failed", title, lines)
    except Exception as error:
        log.warning("The failure was not bisected. %s", explain(error))
