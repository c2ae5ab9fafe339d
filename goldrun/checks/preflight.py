"""Finds every mistake that can be found before anything is built or run."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

from goldrun.checks.goldens.directory import open_goldens
from goldrun.checks.task_metrics import scores_output
from goldrun.checks.user_metrics import load_metric
from goldrun.runtimes.context import BASELINE_KEY, CaseContext
from goldrun.schemas.config.cases import Case, pointing_into
from goldrun.schemas.config.document import Document, Key
from goldrun.schemas.config.root import Config, DirectoryGolden
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.errors import BuildError, ConfigError, InputError, suggest
from goldrun.schemas.records import ModelFacts
from goldrun.schemas.sizes import terms_of
from goldrun.store.layout import Store
from goldrun.store.sources import require_path
from goldrun.system.locks import host_work
from goldrun.tensors.names import matches


@dataclass(frozen=True)
class CheckedCase:
    case: Case
    samples: int = 0
    synthetic: tuple[str, ...] = ()
    #: A download or an export failed. That is no mistake in the config, so the other cases go on.
    error: str | None = None


def _check_inputs(model: ModelFacts, reference: ModelFacts, key: Key) -> None:
    fed = {spec.name: spec for spec in model.inputs}
    for spec in reference.inputs:
        if spec.name not in fed:
            raise ConfigError(f"takes {spec.name!r}, which the app's model lacks. {suggest(spec.name, fed)}", key=key)
        if spec.dtype != fed[spec.name].dtype and not (is_float(spec.dtype) and is_float(fed[spec.name].dtype)):
            raise ConfigError(
                f"takes {spec.name!r} as {spec.dtype}, but the app's model as {fed[spec.name].dtype}.",
                key=key,
            )


def _check_reference(model: ModelFacts, reference: ModelFacts) -> None:
    _check_inputs(model, reference, key := ("golden", "model"))
    known = [spec.name for spec in reference.outputs]
    for spec in model.outputs:
        if spec.name not in known:
            raise ConfigError(
                f"has no output {spec.name!r}, so that output of the app's model could not be checked. "
                f"Tensors pair by name, and this model's outputs are: {', '.join(known)}.",
                key=key,
            )


def _check_directory(context: CaseContext, golden: DirectoryGolden) -> None:
    key, model, samples = ("golden", "path"), context.model, context.input_plan.sample_names
    if not require_path(golden.path, key).is_dir():
        raise ConfigError(f"{golden.path} is a file. Name the folder that holds the goldens.", key=key)
    try:
        goldens = open_goldens(golden.path, samples, context.config, model, context.store.cache)
    except InputError as error:
        raise ConfigError(str(error), key=key) from error
    for pattern in golden.tensors:
        if not any(matches(pattern, name) for name in goldens.names):
            raise ConfigError(
                f"matches no golden. {suggest(pattern, goldens.names, most=5)}", key=("golden", "tensors", pattern)
            )
    for spec in model.outputs if model else ():
        absent = [name for index, name in enumerate(samples) if (spec.name, index) not in goldens.tensors]
        if absent and spec.shape is not None:
            which = f" for sample {absent[0]}" if len(samples) > 1 else ""
            raise ConfigError(
                f"{golden.path} has no golden of the output {spec.name!r}{which}. Save it under that name, "
                "with one more leading axis or a folder for each sample if there are several.",
                key=key,
            )


def _check_gates(context: CaseContext, model: ModelFacts) -> None:
    config = context.config
    outputs = [spec.name for spec in model.outputs]
    scores_output(config, outputs)
    inner = [*model.tensors, *(context.reference.model.tensors if context.reference else ())]
    for pattern in config.gates.tensors:
        key = ("gates", "tensors", pattern)
        if any(matches(pattern, name) for name in outputs):
            continue
        if not any(matches(pattern, name) for name in inner):
            raise ConfigError(f"matches no tensor. {suggest(pattern, dict.fromkeys(inner), most=5)}", key=key)
        if not config.profile.dump_samples:
            raise ConfigError("names an intermediate tensor. Set profile.dump_samples to 1 or more.", key=key)


def _check_swept_sizes(context: CaseContext) -> None:
    """A sweep over a size that nothing uses would run one case several times under different names."""
    named = [dim for each in context.input_plan.inputs for dim in each.spec.shape or () if isinstance(dim, str)]
    used = {*named, *(term for dim in named for term in terms_of(dim))}
    used |= {each.value for each in context.config.inputs.values() if isinstance(each.value, str)}
    for text in context.case.params:
        section, _, name = text.partition(".")
        if section == "dims" and name and name not in used:
            raise ConfigError(f"no input has this dimension. {suggest(name, sorted(used))}", key=("sweep", text))


def _check(context: CaseContext) -> CheckedCase:
    config, model, plan = context.config, context.model, context.input_plan
    if model and context.reference:
        _check_reference(model, context.reference.describe())
    if model and context.baseline and context.baseline.model:
        _check_inputs(model, context.baseline.model, BASELINE_KEY)
    if isinstance(config.golden, DirectoryGolden):
        _check_directory(context, config.golden)
    if model:
        _check_gates(context, model)
        _check_swept_sizes(context)
    _ = context.labels
    for target in config.task.metrics.values():
        load_metric(target, config.task)
    return CheckedCase(context.case, len(plan.sample_names), plan.synthetic)


def _check_whole_run(config: Config) -> None:
    if config.executor.kind == "dask" and not importlib.util.find_spec("prefect_dask"):
        raise ConfigError("needs Dask: pip install 'goldrun[dask]'.", key=("executor",))


def check_cases(document: Document, cases: Sequence[Case], store: Store) -> list[CheckedCase]:
    """Fetches and exports what the cases name, through the cache, since only that can say what fits."""
    checked = []
    with pointing_into(document):
        _check_whole_run(cases[0].config)
    with host_work():
        for case in cases:
            try:
                with pointing_into(document, case):
                    checked.append(_check(CaseContext(case, store)))
            except BuildError as error:
                checked.append(CheckedCase(case, error=str(error)))
    return checked
