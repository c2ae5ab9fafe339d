"""Searches, trial by trial, for the least change with which a case at reduced precision passes its gates."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from goldrun.diagnosis.headroom import MOST_HEADROOM, is_accurate
from goldrun.diagnosis.leads import Lead, Tried, leads_for
from goldrun.diagnosis.ranking import knows_its_rounding, own_network
from goldrun.diagnosis.search import candidates_in, smallest_set
from goldrun.diagnosis.spread import spread_in
from goldrun.flows.trial import TrialError, judged_trial, trial_folder
from goldrun.runtimes.context import case_opened, context_of
from goldrun.schemas.diagnoses import Attempt, Diagnosis, Remedy, lines_for
from goldrun.schemas.errors import BuildError, ExecutionError, GoldrunError, explain
from goldrun.schemas.plans import Evidence, Measured, Trial
from goldrun.schemas.rankings import Ranking
from goldrun.schemas.records import Batch, Verdict
from goldrun.store.results import CaseFolder, folder_of
from goldrun.system.progress import log
from goldrun.tasks.build import build_app, keep_remedy
from goldrun.tasks.diagnose import measure_headroom, rank_trial

#: After a good build, at most so many more are tried for a cheaper one, and none once there were so many in all.
_FURTHER_TRIES, _ENOUGH_TRIES = 2, 8
_ERRATIC = (
    "The error of the search's build differs so widely between samples that others may still fail. "
    "Judge it on more samples, or on its task's figures."
)


class _BudgetSpent(Exception):
    """Its message names the key that ended the search."""


@dataclass(frozen=True)
class _Found:
    #: The lowest is the best: without a failed gate on speed, then with the margin, the least cost and the least size.
    rank: tuple[bool, bool, float, int]
    remedy: Remedy
    wanted_headroom: float

    @property
    def is_good(self) -> bool:
        return not any(self.rank[:2])


class _Search:
    def __init__(self, evidence: Evidence, own: Measured, kept_folders: ExitStack) -> None:
        self._evidence, self._own, self._kept_folders = evidence, own, kept_folders
        self._context, self._config = context_of(evidence.plan), evidence.plan.config
        self._deadline = time.monotonic() + self._config.diagnose.search_s
        self.attempts: list[Attempt] = []
        self.best: _Found | None = None

    def _check_budget(self) -> None:
        if len(self.attempts) >= self._config.diagnose.search_runs:
            raise _BudgetSpent("diagnose.search_runs")
        if time.monotonic() > self._deadline:
            raise _BudgetSpent("diagnose.search_s")

    def _record(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        log.info("search %d: %s", len(self.attempts), attempt.sentence, extra={"lasting": True})

    def _run(self, settings: Mapping[str, object], folders: ExitStack) -> tuple[Verdict, Measured]:
        """Every try is a real build, timed and run on all samples. It leaves nothing in the cache."""
        evidence, config = self._evidence, self._config
        dumped = evidence.inputs.first(config.profile.dump_samples) if config.gates.tensors else ()
        folder = folders.enter_context(trial_folder(evidence.plan))
        plan = replace(evidence.plan, build_cache=folder / "cache").varied(app=config.app.model_copy(update=settings))
        trial = Trial(plan, evidence.inputs, folder, timing=config.profile, dump=Batch(dumped) if dumped else None)
        with case_opened(plan):
            return judged_trial("search", replace(evidence, build=build_app(plan, evidence.inputs)), trial)

    def _gauged(self, trial: Measured, *, passed: bool) -> Tried:
        """A build should have more headroom than the margin if its error differs widely from sample to sample."""
        assert trial.folder
        margin, spread = self._config.diagnose.search_margin, spread_in(CaseFolder(trial.folder).tensor_rows)
        wanted = min(max(margin, spread), MOST_HEADROOM) if margin > 1 else 1
        return Tried(passed, measure_headroom(self._evidence, trial, passed=passed), wanted)

    def _offer(self, attempt: Attempt, verdict: Verdict, trial: Measured, tried: Tried, cost: float) -> None:
        """Keeps a build whose accuracy passed, if it is the best so far. Its files are then safe from Ctrl-C."""
        assert self._own.timed and trial.timed  # noqa: PT018
        slow = [
            each.reason or "" for each in verdict.outcomes if each.status == "failed" and each.id.startswith("speed")
        ]
        rank = bool(slow), not tried.is_good, cost, trial.build.size_bytes or 0
        if self.best and self.best.rank <= rank:
            return
        remedy = Remedy(
            attempt.keep_float,
            lines_for(attempt.settings, attempt.keep_float),
            verdict.output_distance,
            self._own.timed.speed.latency_p50_ms,
            trial.timed.speed.latency_p50_ms,
            settings=attempt.settings,
            bytes_before=self._own.build.size_bytes,
            bytes_after=trial.build.size_bytes,
            headroom=attempt.headroom,
            unmet=tuple(slow),
            build_hash=trial.build.digest,
            load_options=trial.build.load_options,
        )
        self.best = _Found(rank, keep_remedy(self._evidence.plan, trial.build, remedy), tried.wanted)
        place = folder_of(self._evidence.plan).remedy
        log.info("the best so far is kept with its config lines in %s", place, extra={"lasting": True})

    def _try(
        self, settings: Mapping[str, object], kept: Sequence[str], cost: float, folders: ExitStack, *, is_gauged: bool
    ) -> tuple[Tried, Measured] | None:
        """Returns None for a build that cannot be made or run. One that `is_gauged` gets its headroom measured."""
        self._check_budget()
        choice = self._config.app.chosen_model()
        assert choice
        attempt = Attempt(dict(settings), (*choice.keep_float, *kept))
        try:
            verdict, trial = self._run({**settings, "keep_float": list(attempt.keep_float)}, folders)
        except (BuildError, TrialError) as error:
            if not isinstance(error.__cause__ if isinstance(error, TrialError) else error, BuildError | ExecutionError):
                raise
            self._record(replace(attempt, problem=explain(error).splitlines()[-1]))
            return None
        assert trial.timed
        passed = is_accurate(verdict)
        tried = self._gauged(trial, passed=passed) if is_gauged else Tried(passed, None)
        figures = verdict.output_distance, trial.timed.speed.latency_p50_ms, trial.build.size_bytes, tried.headroom
        attempt = Attempt(attempt.settings, attempt.keep_float, passed, *figures)
        self._record(replace(attempt, wanted_headroom=tried.wanted if is_gauged else None))
        if passed:
            self._offer(attempt, verdict, trial, tried, cost)
        return tried, trial

    def _most_promising(self, leads: Sequence[Lead]) -> tuple[Lead, int] | None:
        """Returns the cheapest next step, if that could beat a good build that is already found."""
        steps = [(lead, count) for lead in leads if (count := lead.next_count()) is not None]
        if self.best and self.best.is_good:
            steps = [(lead, count) for lead, count in steps if lead.cost(count) < self.best.rank[2]]
            steps = steps if len(self.attempts) < _ENOUGH_TRIES else []
        return min(steps, key=lambda step: step[0].cost(step[1]), default=None)

    def follow_leads(self, ranking: Ranking) -> None:
        """Predicts from the effects how many operators each recipe must keep, and always builds the cheapest."""
        evidence, context, further = self._evidence, self._context, _FURTHER_TRIES
        assert evidence.build.scheme
        recipes = self._config.diagnose.search_recipes
        leads = leads_for(own_network(context), evidence.build.scheme, context.app.capabilities, recipes, ranking)
        leads[0].tried[0] = self._gauged(self._own, passed=False)
        plain_trials: dict[int, Measured] = {}
        while further and (step := self._most_promising(leads)):
            lead, count = step
            if count and lead.effects is None:
                self._check_budget()
                lead.take(rank_trial(evidence, plain_trials[id(lead)]).read())
                continue
            further -= bool(self.best and self.best.is_good)
            with ExitStack() as own_folder:  # A recipe's first build stays, in case that has to be ranked.
                folders = own_folder if count else self._kept_folders
                found = self._try(lead.settings, lead.kept(count), lead.cost(count), folders, is_gauged=True)
            if found:
                lead.tried[count] = found[0]
                plain_trials.setdefault(id(lead), found[1])
            else:
                leads = [each for each in leads if each is not lead]

    def double_and_thin(self, ranked: Sequence[str]) -> None:
        """Serves where nothing predicts a build's error, as after an overflow."""

        def passes(kept: list[str]) -> bool:
            with ExitStack() as folders:
                found = self._try({}, kept, len(kept), folders, is_gauged=False)
            return bool(found and found[0].passed)

        facts, reference = self._context.facts, self._context.reference
        assert facts
        if candidates := candidates_in(facts, reference.describe() if reference else facts, ranked):
            smallest_set(candidates, passes, self._config.diagnose.search_runs)


def search_precision(
    evidence: Evidence, found: Diagnosis, ranked: Sequence[str], own: Measured, *, is_batched: bool
) -> Diagnosis:
    """Adds the search's trials, and its remedy or a note on why there is none. `ranked` is for want of a ranking."""
    context, notes = context_of(evidence.plan), list(found.notes)
    is_guided = found.ranking is not None and knows_its_rounding(context, evidence.build)
    if not context.app.can_keep_float:
        notes.append("No precision search was made: it needs a float32 model whose precision goldrun itself reduces.")
        return replace(found, notes=tuple(notes))
    if is_batched and (context.config.gates.tensors or not (ranked or is_guided)):
        notes.append("No precision search was made: it needs a larger profile.dump_budget_mb.")
        return replace(found, notes=tuple(notes))
    with ExitStack() as folders:
        search = _Search(evidence, own, folders)
        try:
            if found.ranking and is_guided:
                search.follow_leads(found.ranking)
            else:
                by_effect = [each.operator for each in found.ranking.effects] if found.ranking else []
                search.double_and_thin([*ranked, *by_effect] if found.culprits else [*by_effect, *ranked])
        except _BudgetSpent as key:
            notes.append(f"The precision search stopped at {key}. With more, it might do better.")
        except GoldrunError as error:
            notes.append(f"The precision search broke off. {explain(error)}")
    if not search.best:
        notes.append("The precision search found no build that passes the gates.")
    elif search.best.wanted_headroom == MOST_HEADROOM > context.config.diagnose.search_margin:
        notes.append(_ERRATIC)
    return replace(
        found, remedy=search.best.remedy if search.best else None, attempts=tuple(search.attempts), notes=tuple(notes)
    )
