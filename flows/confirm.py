"""Holds a case against its earlier runs, and confirms a regression with further trials."""

from goldrun.checks.history import describe_regression, figures_from, too_short
from goldrun.flows.trial import judged_trial, trial_folder
from goldrun.history.regression import judge
from goldrun.schemas.baselines import HistoryCheck
from goldrun.schemas.plans import Evidence, Trial
from goldrun.schemas.records import CaseResult
from goldrun.store.layout import Store
from goldrun.system.progress import log
from goldrun.tasks.compare import read_history


def hold_against_history(evidence: Evidence, result: CaseResult) -> HistoryCheck:
    plan, past = evidence.plan, read_history(evidence).read()
    if not past.limits:
        return too_short(past, plan.config.history.min_runs)

    def rerun() -> dict[str, float]:
        log.info("rerunning, to confirm a regression")
        with trial_folder(plan) as folder:
            verdict, trial = judged_trial(
                "confirm", evidence, Trial(plan, evidence.inputs, folder, plan.config.profile)
            )
        assert trial.timed
        return figures_from(verdict, trial.timed.speed)

    def describe(name: str) -> str:
        return describe_regression(Store(plan.store), past, result, name)

    assert result.verdict and result.speed  # noqa: PT018
    return judge(figures_from(result.verdict, result.speed), past.limits, plan.config.history.reruns, rerun, describe)
