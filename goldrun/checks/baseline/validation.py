"""Validates one case, whose new model has been run and judged against its own reference."""

import statistics
from dataclasses import replace
from pathlib import Path

from goldrun.checks.baseline.accuracy import metric_breaches, output_distance, task_metrics
from goldrun.checks.baseline.operators import only_in, slowed
from goldrun.checks.baseline.speed import compare_speed
from goldrun.checks.comparison import compare_case
from goldrun.checks.goldens.reference import reference_goldens
from goldrun.devices.kinds import open_site
from goldrun.devices.site import DeviceSite
from goldrun.history.movers import operator_times
from goldrun.profiles.estimates import estimate_work
from goldrun.profiles.speed import summarise
from goldrun.runtimes.context import CaseContext
from goldrun.runtimes.engines import OnnxApp
from goldrun.schemas.baselines import SpeedRatio, Validation
from goldrun.schemas.errors import DeviceError
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Build, CaseResult, InputSet
from goldrun.store.results import CaseFolder
from goldrun.store.rows import operator_rows
from goldrun.system.locks import host_work
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.manifest import TensorFolder


def time_both(
    context: CaseContext, site: DeviceSite, old: Build, new: Build, inputs: InputSet
) -> tuple[SpeedRatio, float]:
    """The ratio, and the old model's latency. The site has the old build."""
    app, profile, old_ms = context.app, context.config.profile, list[float]()
    assert isinstance(app, OnnxApp)
    rival = site.deploy_beside("rival", new.folder)

    def sample(rounds: int, left_s: float) -> list[float]:
        # Well inside the time limit of one execution.
        found = app.time_in_turns(
            site, old, (new, rival), rounds, min(left_s, profile.timeout_s / 2), min(profile.warmup, 2)
        )
        old_ms.extend(each["old_ms"] for each in found)
        return [each["ratio"] for each in found]

    return compare_speed(sample, context.config.validation), statistics.median(old_ms)


def _times(profile: OperatorProfile | None) -> dict[str, float]:
    return operator_times(operator_rows(profile)) if profile else {}


def validate_case(context: CaseContext, folder: CaseFolder, result: CaseResult, scratch: Path) -> Validation:
    old, config, inputs, build, verdict = context.baseline, context.config, result.inputs, result.build, result.verdict
    assert old and old.reference and old.model and context.model and inputs and build and verdict  # noqa: PT018
    own, logs = CaseFolder(scratch / "baseline"), folder.logs / "baseline"
    has_metrics = bool(config.task.labels or config.task.metrics)
    with host_work():
        old_build = old.app.build(inputs)
    with open_site(context.case, scratch, logs) as site:
        site.deploy(old_build.folder, inputs.folder)
        timing, outputs = old.app.time(
            site, old_build, inputs, config.profile.model_copy(update={"runs": 1, "warmup": 0})
        )
        profile = old.app.profile_operators(site, old_build, inputs, config.profile)
        speed, old_ms = time_both(context, site, old_build, build, inputs)
    with host_work():
        old_outputs, precision = convert_dumps(outputs, own.outputs), build.gate_precision
        distance, failures = output_distance(config, old_outputs, TensorFolder.read(folder.outputs), precision)
        metrics = {}
        if has_metrics:
            goldens = reference_goldens(
                old.reference, old.config, inputs, old.store.cache, dumped=0, scratch=scratch, logs=logs
            )
            metrics = task_metrics(
                config, compare_case(old, own, inputs, old_build, goldens, summarise(timing)), verdict
            )
            if not (metrics or verdict.failures or verdict.unchecked):
                raise DeviceError(
                    "The task metrics could not be worked out for the baseline. Do its outputs suit them?"
                )
            failures = metric_breaches(config, metrics)
        old_times = _times(profile and estimate_work(old, inputs, profile))
    found = Validation(
        old_ms,
        speed,
        metrics,
        distance,
        only_in(context.model, old.model),
        only_in(old.model, context.model),
        slowed(old_times, _times(result.operators), speed.ratio) if speed.change == "slower" else (),
        (*failures, *[f"it is slower than the baseline: {speed}"] * (speed.change == "slower")),
    )
    note = "The timing was too noisy to tell the two models apart. Raise validation.budget_s, or use a quieter device."
    return replace(found, notes=(note,)) if speed.change == "inconclusive" else found
