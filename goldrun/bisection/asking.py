"""Settles, before anything runs, which case is bisected, between which ends, and through what."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from goldrun.bisection.commits import Commits
from goldrun.bisection.regressions import find_regressions
from goldrun.bisection.releases import Releases
from goldrun.bisection.versions import Versions
from goldrun.runtimes.environments import package_name
from goldrun.schemas.bisections import Bisection, Question
from goldrun.schemas.config.cases import Case, expand_cases, load_document, pointing_into
from goldrun.schemas.errors import InputError, first_few, suggest
from goldrun.store.journals import bisections_in
from goldrun.store.layout import Store, new_run_id
from goldrun.store.runs import cases_of, run_ids, runs_of_config
from goldrun.system.hashing import digest_of


@dataclass(frozen=True)
class Subject:
    """A config's cases, of which one is to be bisected."""

    config: Path
    settings: Sequence[str]
    cases: list[Case]

    @classmethod
    def read(
        cls, config: str | Path, settings: Sequence[str] = (), devices: Sequence[str] = (), case: str | None = None
    ) -> "Subject":
        # Git names its folders without links.
        path = Path(config).expanduser().absolute()
        path = path.parent.resolve() / path.name
        cases = expand_cases(load_document(path, settings), devices)
        if not (chosen := [each for each in cases if case in (None, each.id, each.label)]):
            raise InputError(f"{config} has no case {case!r}. {suggest(case, (each.id for each in cases))}")
        return cls(path, settings, chosen)

    def only_case(self, store: Store) -> Case:
        """Of several, it takes the first that did not pass the config's latest run."""
        if len(self.cases) == 1:
            return self.cases[0]
        latest = next(runs_of_config(store, run_ids(store), self.cases[0].config.name), None)
        rows = sorted(cases_of(store, latest), key=lambda row: row["status"] != "failed") if latest else []
        for row in (row for row in rows if row["status"] != "passed" and not row["waived"]):
            for case in (case for case in self.cases if case.id == row["case_id"]):
                return case
        ids = first_few([case.id for case in self.cases], 12)
        raise InputError(f"The config has {len(self.cases)} cases. Choose one with --case or --device: {ids}.")

    def from_history(self, store: Store, asked: Question) -> tuple[Case, Question]:
        """Takes the ends from the two runs between which a case broke. What was `asked` wins over that."""
        regressions = [each for each in find_regressions(store, self.cases) if not each.failed["waived"]]
        for regression in regressions:
            for found in regression.questions():
                if asked.package is None or package_name(asked.package) == found.package:
                    own = replace(found, bad=asked.bad or found.bad, checks=asked.checks or found.checks)
                    return regression.case, replace(own, own_goldens=asked.own_goldens or found.own_goldens)
        if not regressions:
            raise InputError(f"{store.root} has no case of this config that passed and now fails. Give --good.")
        first, what = regressions[0], asked.package or "the commit or the runtime's release"
        runs = f"{first.passed['run_id']}, which passed, and {first.failed['run_id']}"
        raise InputError(f"No change of {what} is recorded between {runs}. See `goldrun history`, or give --good.")

    def versions(self, case: Case, question: Question) -> Versions:
        with pointing_into(load_document(self.config, self.settings)):
            return Releases(case, question) if question.package else Commits(self.config, self.settings, case, question)


def begin(store: Store, case: Case, question: Question, versions: Versions, *, resume: bool) -> Bisection:
    """Returns a new record, or that of the latest interrupted bisection which was asked the same."""
    ends = replace(question, good=versions.candidates[0].id, bad=versions.candidates[-1].id)
    request = digest_of(case.to_json(), asdict(ends), [each.id for each in versions.candidates])
    if not resume:
        return Bisection(new_run_id(), request, case.config.name, case.label, ends)
    for record in bisections_in(store).latest_first():
        if record.request == request and not (record.finding or store.is_running(record.id)):
            return record
    raise InputError(
        f"No bisection of this case between these ends was interrupted in {store.root}. Run it without --resume."
    )
