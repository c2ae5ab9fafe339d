"""Tries the settings with which a runtime rewrites a model less, for one that fails or does not load."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from goldrun.flows.trial import TrialError, run_trial, trial_folder
from goldrun.runtimes.context import context_of
from goldrun.schemas.plans import Evidence, Measured, Trial
from goldrun.system.progress import log
from goldrun.tasks.build import build_app
from goldrun.tasks.compare import compare


def _in_words(settings: Mapping[str, str]) -> str:
    return " and ".join(f"`app.{key}: {value}`" for key, value in settings.items())


def _least_change(evidence: Evidence, is_good: Callable[[Evidence, Measured], bool]) -> str | None:
    """Tries the plainest first, since if that is no good then none is."""
    config, candidates = evidence.plan.config, context_of(evidence.plan).app.capabilities.plainer_settings
    once = config.profile.model_copy(update={"warmup": 0, "runs": 1, "dump_samples": 0})

    def works(settings: Mapping[str, str]) -> bool:
        log.info("trying %s", _in_words(settings))
        plan = evidence.plan.varied(app=config.app.model_copy(update=settings), profile=once)
        with trial_folder(plan) as folder:
            try:
                trial = run_trial(
                    "plainer", Trial(plan, evidence.inputs, folder, once), build_app(plan, evidence.inputs)
                )
            except TrialError:
                return False
            return is_good(replace(evidence, plan=plan, build=trial.build), trial)

    if not (candidates and works(candidates[-1])):
        return None
    return _in_words(next(filter(works, candidates[:-1]), candidates[-1]))


def setting_that_runs(evidence: Evidence) -> str | None:
    return _least_change(evidence, lambda *_: True)


def setting_that_passes(evidence: Evidence) -> str | None:
    """Only the accuracy decides."""
    return _least_change(evidence, lambda varied, trial: not compare(varied, trial).inaccurate)
