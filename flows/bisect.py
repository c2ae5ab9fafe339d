"""Finds the first bad commit or release with a loop of trials, and diagnoses it."""

import shutil
from contextlib import ExitStack
from dataclasses import replace

from goldrun.bisection.findings import OTHER_MODEL, UNSTEADY, finding_of
from goldrun.bisection.narrowing import Narrowing
from goldrun.bisection.symptoms import Observation, find_symptom, in_words, judge, judge_speed, least_slowdown
from goldrun.bisection.versions import Versions, is_own_reference
from goldrun.flows.candidates import Bench
from goldrun.flows.enclosing import as_flow
from goldrun.flows.launch import ServerOpener
from goldrun.flows.trial import TrialError
from goldrun.schemas.baselines import SpeedRatio
from goldrun.schemas.bisections import Bisection, Candidate, Finding, Symptom, Try
from goldrun.schemas.config.cases import Case
from goldrun.schemas.errors import BuildError, GoldrunError, InputError, explain
from goldrun.store.journals import bisections_in
from goldrun.store.layout import Store
from goldrun.store.pages import PAGE
from goldrun.system.progress import log
from goldrun.system.stopping import passing_on_interruptions
from goldrun.tasks.publish import publish_apart

_UNUSABLE = (BuildError, InputError)
_CARRY = "If it needs files that git does not track, list them in bisect.carry."


def _unusable_good_end(good: Candidate, problem: str, *, is_commit: bool) -> InputError:
    advice = f"Choose another as --good. {_CARRY}" if is_commit else "Choose another as --good."
    return InputError(f"The good end, {good}, gives no verdict. {advice}\n{problem}")


class _Search:
    """Writes the record after each try, so that an interruption loses at most one."""

    def __init__(self, bench: Bench, record: Bisection) -> None:
        self._bench, self.record, self._candidates = bench, record, bench.versions.candidates

    def _keep(self, record: Bisection) -> None:
        self.record = replace(record, notes=tuple(dict.fromkeys((*record.notes, *self._bench.versions.notes))))
        bisections_in(self._bench.store).write(record.id, self.record)

    def _add(self, candidate: Candidate, attempt: Try) -> None:
        log.info("%s, as %s", attempt.judgement, attempt.evidence, extra={"case": candidate, "finished": True})
        self.record = replace(self.record, tries=(*self.record.tries, attempt))

    def _observe(self, candidate: Candidate) -> Observation:
        try:
            with self._bench.planned(candidate) as plan:
                seen = self._bench.observe(plan)
        except _UNUSABLE as error:
            return Observation(problem=explain(error))
        if seen.is_built and not seen.has_run and candidate != self._candidates[0]:
            self._bench.require_device()
        return seen

    def _time(self, candidate: Candidate, min_effect: float) -> SpeedRatio:
        with self._bench.planned(candidate) as plan:
            return self._bench.time(plan, min_effect)

    def _try(self, candidate: Candidate, symptom: Symptom) -> Try:
        if symptom.kind != "slowdown":
            return Try(candidate.id, *judge(symptom, self._observe(candidate)))
        try:
            speed = self._time(candidate, least_slowdown(symptom))
        except (*_UNUSABLE, TrialError) as error:
            if is_built := isinstance(error, TrialError):
                self._bench.require_device()
            return Try(candidate.id, "skipped", Observation(is_built, problem=explain(error)).obstacle)
        return Try(candidate.id, *judge_speed(symptom, speed), speed.ratio)

    def _try_ends(self) -> None:
        first, last, config = self._candidates[0], self._candidates[-1], self._bench.case.config
        log.info("trying the good end, %s", first)
        if not (good := self._observe(first)).is_judged:
            if good.is_built and not good.has_run:
                raise GoldrunError(f"The good end, {first}, does not run.\n{good.problem}")
            raise _unusable_good_end(first, good.problem, is_commit=not self.record.question.package)
        log.info("trying the bad end, %s", last)
        bad, timed = self._observe(last), list[SpeedRatio]()

        def time_both() -> SpeedRatio:
            timed.append(self._time(last, config.history.min_effect))
            return timed[0]

        try:
            symptom = find_symptom(good, bad, time_both, config, self.record.question.checks)
        except InputError as error:
            raise InputError("\n".join((str(error), *self._bench.versions.notes))) from error
        count = len(self._candidates) - 1
        log.info("Looking among %d for the first that %s.", count, in_words(symptom), extra={"lasting": True})
        if symptom.kind == "slowdown":
            self._add(first, Try(first.id, "good", "the others are timed against it", 1))
            self._add(last, Try(last.id, *judge_speed(symptom, timed[0]), timed[0].ratio))
        else:
            self._add(first, Try(first.id, "good", judge(symptom, good)[1]))
            self._add(last, Try(last.id, *judge(symptom, bad)))
        self._keep(replace(self.record, symptom=symptom, fixed=self._bench.good.digest))

    def _diagnose(self, narrowing: Narrowing) -> Finding:
        """Runs the whole case at the first bad one. After a slowdown, the last good one's operators are timed too."""
        bench, suspects, symptom = self._bench, narrowing.suspects, self.record.symptom
        last_good, new, old, page = next(reversed(narrowing.last_good), None), None, None, None
        log.info("diagnosing", extra={"case": suspects[-1]})
        try:
            if symptom and symptom.ratio and last_good:
                with bench.planned(last_good) as plan:
                    old = bench.run(plan)
            with bench.planned(suspects[-1]) as plan:
                new = bench.run(plan)
                shutil.rmtree(report := bench.store.artifacts(bench.run_id) / "report", ignore_errors=True)
                commit = None if self.record.question.package else suspects[-1].id
                page = publish_apart(bench.store.root, bench.run_id, plan.case.id, commit, report) / PAGE
        except _UNUSABLE as error:
            log.warning("There is no diagnosis. %s", explain(error))
        is_other_model = new and new.build and new.goldens and new.build.model_digest != new.goldens.model_digest
        if is_other_model and is_own_reference(bench.case.config) and not is_own_reference(plan.config) and not old:
            self.record = replace(self.record, notes=(*self.record.notes, OTHER_MODEL))
        return replace(finding_of(self.record, suspects, last_good, new, old), report=page)

    def finish(self) -> Bisection:
        if self.record.symptom is None:
            self._try_ends()
        elif self.record.fixed != self._bench.good.digest:
            raise InputError("The good end's model, inputs or goldens have changed since. Run it without --resume.")
        else:
            log.info("Resuming after %d steps.", len(self.record.steps), extra={"lasting": True})
        symptom = self.record.symptom
        assert symptom
        while candidate := (narrowing := Narrowing(self._candidates, self.record.tries)).next_to_try():
            is_rerun = narrowing.judgement_of(candidate)
            doing = "rerunning" if is_rerun else f"trying, with {len(narrowing.suspects)} suspects left"
            log.info(doing, extra={"case": candidate})
            self._add(candidate, self._try(candidate, symptom))
            self._keep(self.record)
        finding = self._diagnose(narrowing) if narrowing.suspects else Finding(UNSTEADY)
        self._keep(replace(self.record, finding=finding))
        return self.record


def _verdict(record: Bisection) -> tuple[bool, str]:
    assert record.finding
    return bool(record.finding.first_bad), record.finding.headline


def run_bisection(store: Store, case: Case, versions: Versions, record: Bisection, server: ServerOpener) -> Bisection:
    """Returns the record with its finding. Ends that do not differ raise InputError."""

    def search(shared: bool) -> Bisection:
        good = versions.candidates[0]
        with ExitStack() as stack:
            stack.enter_context(passing_on_interruptions())
            try:
                sections = stack.enter_context(versions.opened(good, store.work(record.id)))
                bench = Bench(store, record.id, case, versions, sections, record.question.own_goldens, shared)
                _ = bench.good
            except _UNUSABLE as error:
                raise _unusable_good_end(good, explain(error), is_commit=not record.question.package) from error
            return _Search(bench, record).finish()

    with store.working_on(record.id):
        store.artifacts(record.id).mkdir(exist_ok=True)
        bisections_in(store).write(record.id, record)
        with server(store.artifacts(record.id) / "prefect-server.log", None) as shared:
            return as_flow("goldrun-bisect", record.id, lambda: search(shared), _verdict)
