"""Finds every mistake that can be found before anything is built or run."""

import importlib.util
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.accuracy import check_labels, scores_output
from goldrun.checks.answers.judging import reader_class
from goldrun.checks.gates import is_ignored
from goldrun.checks.goldens.directory import open_goldens
from goldrun.checks.modules import names_only_outputs
from goldrun.checks.user_metrics import check_metrics, read_metric_code
from goldrun.data.plan import InputPlan
from goldrun.models.modules import matches_nothing, modules_of
from goldrun.runtimes.context import BASELINE_KEY, CaseContext, open_context, with_models_replaced
from goldrun.runtimes.loop_context import LoopContext
from goldrun.schemas.config.cases import Case, pointing_into
from goldrun.schemas.config.document import Document, Key
from goldrun.schemas.config.fields import HUB_PREFIX, Export
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.config.plugins import MODELS, class_of
from goldrun.schemas.config.root import Config, DirectoryGolden, ModelGolden, ReferenceGolden
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.errors import BuildError, ConfigError, InputError, suggest
from goldrun.schemas.interfaces import Model, SourceModel
from goldrun.schemas.plans import SourceFile
from goldrun.schemas.records import ModelFacts
from goldrun.schemas.sizes import size_of, terms_of
from goldrun.schemas.tensors import TensorKey
from goldrun.store.layout import Store
from goldrun.store.sources import require_path
from goldrun.system.locks import host_work
from goldrun.tensors.names import matches

_UNREADABLE = ("optional", "sparse", "bfloat16", "float8", "float4", "int4", "int2")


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


def _check_reference(model: ModelFacts, reference: ModelFacts, gates: Gates, plan: InputPlan) -> None:
    fed = replace(model, inputs=tuple(each.spec for each in plan.inputs))  # A source may take more than its export.
    _check_inputs(fed, reference, key := ("golden", "model"))
    known = [spec.name for spec in reference.outputs]
    for spec in model.outputs:
        if spec.name not in known and not is_ignored(gates, spec.name):
            raise ConfigError(
                f"has no output {spec.name!r}, so that output of the app's model could not be checked. "
                f"Tensors pair by name, and this model's outputs are: {', '.join(known)}.",
                key=key,
            )


def _check_directory(context: CaseContext, golden: DirectoryGolden) -> None:
    key, model, samples = ("golden", "path"), context.facts, context.input_plan.sample_names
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
    for spec in (each for each in model.outputs if not is_ignored(context.config.gates, each.name)) if model else ():
        absent = [name for index, name in enumerate(samples) if TensorKey(spec.name, index) not in goldens.tensors]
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
    deciding = [name for name in outputs if not is_ignored(config.gates, name)] or outputs
    if config.task.kind:
        _ = context.task_files  # This checks the labels, and that the kind's extra is installed.
        reader_class(config.task.kind).choose_outputs(config.task, deciding)
    else:
        scores_output(config, deciding)
    reference = context.reference.describe() if context.reference and not config.runs_in_steps else model
    inner = [*model.operators, *reference.operators]
    for pattern in config.gates.ignore:
        if not any(matches(pattern, name) for name in outputs):
            raise ConfigError(f"{pattern!r} matches no output. {suggest(pattern, outputs)}", key=("gates", "ignore"))
    for spec in model.outputs:
        if any(word in spec.dtype for word in _UNREADABLE) and not is_ignored(config.gates, spec.name):
            problem = f"the model's output {spec.name!r} has the type {spec.dtype}, which goldrun cannot read."
            advice = "Export it as a plain tensor, or name it in gates.ignore."
            raise ConfigError(f"{problem} {advice}", key=("app", "model"))
    modules = modules_of(reference) if config.gates.tensors else []
    for pattern in config.gates.tensors:
        key = ("gates", "tensors", pattern)
        if any(matches(pattern, name) for name in outputs):
            continue
        if not any(matches(pattern, name) for name in (*inner, *modules)):
            raise ConfigError(matches_nothing(pattern, "tensor", inner, modules), key=key)
        if not (config.profile.dump_samples or names_only_outputs(context, pattern)):
            raise ConfigError("names an intermediate tensor. Set profile.dump_samples to 1 or more.", key=key)


def _check_trust(golden: ReferenceGolden, reference: ModelFacts) -> None:
    operators = reference.operators.values()
    for pattern in golden.trust:
        if not any(pattern == each.op_type or matches(pattern, each.name) for each in operators):
            known = dict.fromkeys(name for each in operators for name in (each.name, each.op_type))
            raise ConfigError(
                f"matches no operator. {suggest(pattern, known, most=5)}", key=("golden", "trust", pattern)
            )


def _check_swept_sizes(context: CaseContext) -> None:
    """A sweep over a size that nothing uses would run one case several times under different names."""
    named = [dim for each in context.input_plan.inputs for dim in each.spec.shape or () if isinstance(dim, str)]
    used = {*named, *(term for dim in named for term in terms_of(dim))}
    used |= {each.value for each in context.config.inputs.values() if isinstance(each.value, str)}
    for text in context.case.params:
        section, _, name = text.partition(".")
        if section == "dims" and name and name not in used:
            raise ConfigError(f"no input has this dimension. {suggest(name, sorted(used))}", key=("sweep", text))


def _check_labels(context: CaseContext, model: ModelFacts, labels: NDArray[np.int64]) -> None:
    """Checks the labels, if the model declares its scores' shape in sizes that the inputs settle."""
    output = scores_output(
        context.config, [x.name for x in model.outputs if not is_ignored(context.config.gates, x.name)]
    )
    declared = next(spec.shape for spec in model.outputs if spec.name == output)
    for shapes, own in zip(context.input_plan.shapes, labels, strict=True) if output and declared else ():
        pairs = (pair for spec in model.inputs for pair in zip(spec.shape or (), shapes[spec.name], strict=False))
        sizes = {dim: size for dim, size in pairs if isinstance(dim, str)}
        shape = [size for dim in declared or () if isinstance(size := size_of(dim, sizes), int)]
        classes = next((size for size in reversed(shape) if size > 1), 0)
        try:
            if classes and len(shape) == len(declared or ()):
                check_labels(str(output), own, math.prod(shape) // classes, classes)
        except InputError as error:
            raise ConfigError(str(error), key=("task", "labels")) from error


def _check_calls(context: CaseContext) -> None:
    config, model, plan = context.config, context.facts, context.input_plan
    if model and context.reference:
        _check_reference(model, context.reference.describe(), config.gates, plan)
    if isinstance(config.golden, ReferenceGolden) and context.reference:
        _check_trust(config.golden, context.reference.describe())
    if model and context.baseline and context.baseline.facts:
        _check_inputs(model, context.baseline.facts, BASELINE_KEY)
    if isinstance(config.golden, DirectoryGolden):
        _check_directory(context, config.golden)
    if model:
        _check_gates(context, model)
        _check_swept_sizes(context)
    if context.labels is not None and model and not config.task.kind:
        _check_labels(context, model, context.labels)


def _check_steps(context: LoopContext) -> None:
    """Working out the scripts checks that each model can be fed. Only outputs are gated in every step."""
    config, model, _ = context.config, context.facts, context.reference_script
    assert model
    if context.baseline and context.baseline.facts:
        _check_inputs(model, context.baseline.facts, BASELINE_KEY)
    if config.generate:
        _ = context.task_files
        return
    if context.reference and not context.takes_the_same_calls:
        raise ConfigError("takes other inputs than the app's model. They pair by name.", key=("golden", "model"))
    outputs = [spec.name for spec in model.outputs]
    for pattern in (each for each in config.gates.tensors if not any(matches(each, name) for name in outputs)):
        problem = f"matches no output, and `loop` gates only those. {suggest(pattern, outputs)}"
        raise ConfigError(problem, key=("gates", "tensors", pattern))
    _check_gates(context, model)


def check_case(context: CaseContext, metric_code: Sequence[SourceFile]) -> CheckedCase:
    """Checks one case. A mistake raises ConfigError, with the key at fault."""
    config, _, plan = context.config, context.facts, context.input_plan
    check_executor(config)
    if isinstance(context, LoopContext):
        _check_steps(context)
    else:
        _check_calls(context)
    check_metrics(config, metric_code)
    _ = context.calibration_plan
    return CheckedCase(context.case, len(plan.sample_names), plan.synthetic)


def check_executor(config: Config) -> None:
    if config.executor.kind == "dask" and not importlib.util.find_spec("prefect_dask"):
        raise ConfigError("needs Dask: pip install 'goldrun[dask]'.", key=("executor",))


def needs_fetching(config: Config) -> bool:
    """Tells whether checking the case would download, load or export something."""
    choice = config.app.chosen_model()
    sources: list[object] = [choice and choice.source, config.validation.baseline, config.task.labels]
    sources += [getattr(config.golden, "model", None), config.task.classes, config.task.vocabulary]
    inputs = (*config.inputs.values(), *config.app.calibration_inputs({}).values())
    sources += [part for each in inputs for part in (each.source, each.preprocessor, each.tokenizer)]
    if any(isinstance(each, Export) or str(each).startswith(HUB_PREFIX) for each in sources):
        return True
    choices = choice, config.golden.chosen_model() if isinstance(config.golden, ModelGolden) else None
    return any(each and issubclass(class_of(MODELS, each.kind), SourceModel) for each in choices)


def check_cases(document: Document, cases: Sequence[Case], store: Store) -> list[CheckedCase]:
    """Fetches and exports what the cases name, through the cache, since only that can say what fits."""
    checked, loaded = [], dict[str, str]()

    def loaded_once(source: object, model: Model) -> str | None:
        if isinstance(model, SourceModel) and repr(source) not in loaded:
            loaded[repr(source)] = str(model.fixed()[1])
        return loaded.get(repr(source))

    with host_work():
        for case in cases:
            try:
                with pointing_into(document, case):
                    context = open_context(with_models_replaced(open_context(case, store), loaded_once), store)
                    checked.append(replace(check_case(context, read_metric_code(case.config.task)), case=case))
            except BuildError as error:
                checked.append(CheckedCase(case, error=str(error)))
    return checked
