"""Plans the samples of a `loop`: its streams, which have an axis for the steps, and the state that it starts from."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from goldrun.data.files import SampleFiles
from goldrun.data.model_defaults import with_model_defaults
from goldrun.data.plan import InputPlan, merged_spec, plan_inputs
from goldrun.schemas.config.inputs import InputConfig
from goldrun.schemas.config.looping import LoopConfig
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import ConfigError, InputError, suggest
from goldrun.schemas.looping import MAIN, Part, Port, Role, Script
from goldrun.schemas.sizes import size_of
from goldrun.schemas.tensors import TensorSpec
from goldrun.store.cache import Cache
from goldrun.store.sources import fetched
from goldrun.system.extras import require_extra

#: An open size with such a name counts what the state has seen so far.
COUNTS_THE_PAST = re.compile("past|cache|seq|len|hist", re.IGNORECASE)


def state_feeds(state: Mapping[str, str], inputs: Collection[str], outputs: Collection[str] | None) -> dict[str, str]:
    """Maps each input that the config's patterns name to its output. `outputs` is None if they are not yet known."""
    feeds = {}
    for pattern, target in state.items():
        key, wanted = ("loop", "state", pattern), re.compile(re.escape(pattern).replace(r"\*", "(.*)"))
        if target.count("*") != wanted.groups:
            raise ConfigError(f"has another number of * than {target!r}. Each stands for the same text.", key=key)
        if not (found := list(filter(None, map(wanted.fullmatch, inputs)))):
            advice = "Write the input first, and then the output that feeds it. " * (pattern in (outputs or ()))
            raise ConfigError(f"the model has no such input. {advice}{suggest(pattern, inputs)}", key=key)
        for match in found:
            output = "".join(map(str.__add__, target.split("*"), (*match.groups(), "")))
            if outputs is not None and output not in outputs:
                raise ConfigError(f"the model has no output {output!r}. {suggest(output, outputs)}", key=key)
            feeds[match.string] = output
    return feeds


def stream_script(loop: LoopConfig, inputs: Sequence[str], outputs: Collection[str] | None) -> Script:
    feeds = state_feeds(loop.state, inputs, outputs)
    for name in loop.over:
        if name not in inputs:
            raise ConfigError(f"the model has no input {name!r}. {suggest(name, inputs)}", key=("loop", "over"))
        if name in feeds:
            raise ConfigError(f"{name!r} is fed by loop.state too. Keep one of the two.", key=("loop", "over"))
    if not (loop.over or loop.steps):
        raise ConfigError("needs to know how long to run. Set `over` to an input's name, or `steps`.", key=("loop",))

    def role(name: str) -> Role:
        return "state" if name in feeds else "over" if name in loop.over else "given"

    return Script({MAIN: Part(tuple(Port(name, role(name)) for name in inputs))}, feeds, loop.steps)


def _first_state(spec: TensorSpec, sized_elsewhere: Collection[str], dims: Mapping[str, int]) -> TensorSpec:
    """A size that nothing settles is 0 if it counts the past, and otherwise 1, as for a batch."""

    def size(dim: int | str | None) -> int | str:
        if dim is not None and (dim in sized_elsewhere or isinstance(size_of(dim, dims), int)):
            return dim
        return 0 if COUNTS_THE_PAST.search(str(dim or "")) else 1

    return replace(spec, shape=spec.shape and tuple(map(size, spec.shape)))


def _recordings(
    spec: TensorSpec, given: InputConfig, others: Sequence[TensorSpec], config: Config, cache: Cache
) -> dict[str, SampleFiles]:
    assert given.medium and given.source  # noqa: PT018
    key = ("inputs", spec.name, given.medium)
    if given.medium != "audio" or given.preprocess:
        raise ConfigError("only plain `audio` is cut into steps. Save the steps as a .npy `file`.", key=key)
    with fetched(given.source, key, cache, export_name="audio") as path:
        try:
            require_extra("audio")
            from goldrun.data.media.audio_streams import read_streams

            return read_streams(path, spec, given, others, config.dims)
        except ConfigError:
            raise
        except InputError as error:
            raise ConfigError(str(error), key=key) from error


def _check_lengths(plan: InputPlan, over: Sequence[str]) -> None:
    for name, shapes in zip(plan.sample_names, plan.shapes, strict=True) if over else ():
        counts = {each: shapes[each][0] if shapes[each] else 0 for each in over}
        if len(set(counts.values())) > 1 or not min(counts.values()):
            found = " and ".join(f"{count} steps of {each!r}" for each, count in counts.items())
            problem = f"sample {name} has {found}. Each needs the same number along its first axis, and at least one."
            raise ConfigError(problem, key=("loop", "over"))


def plan_streams(config: Config, declared: Sequence[TensorSpec], script: Script, cache: Cache) -> InputPlan:
    """`declared` are the model's inputs, and a `shape` in the config is one step's."""
    assert config.loop
    loop, ready = config.loop, dict[str, SampleFiles]()
    config = with_model_defaults(config)
    given = {spec.name: InputConfig() for spec in declared} | config.inputs
    specs = {spec.name: merged_spec(spec.name, given[spec.name], spec, config.dims) for spec in declared}
    unset = [spec for name, spec in specs.items() if given[name] == InputConfig() and name not in script.feeds]
    others = (spec for name, spec in specs.items() if name not in script.feeds)
    sized = {dim for spec in others for dim in spec.shape or () if isinstance(dim, str)}
    for name, spec in list(specs.items()):
        if name in loop.over:
            if given[name].medium:
                ready |= _recordings(spec, given[name], unset, config, cache)
            if not (given[name].source or loop.steps):
                problem = f"is needed, since {name!r} has no file that would tell how many there are."
                raise ConfigError(problem, key=("loop", "steps"))
            steps = None if given[name].source else loop.steps
            specs[name] = replace(spec, shape=None if spec.shape is None else (steps, *spec.shape), usual_shape=None)
        elif name in script.feeds and not given[name].source:
            specs[name] = _first_state(spec, sized, config.dims)
            if given[name].value is None and given[name].range is None:
                given[name] = given[name].model_copy(update={"value": 0})
    inputs = {name: each.model_copy(update={"shape": None}) for name, each in given.items()}
    plan = plan_inputs(config.model_copy(update={"inputs": inputs}), list(specs.values()), cache, ready)
    _check_lengths(plan, loop.over)
    return plan


def step_duration_ms(config: Config) -> float | None:
    if not config.loop:
        return None
    chunks = (config.inputs[name].chunk_s for name in config.loop.over if name in config.inputs)
    return config.loop.step_ms or next((chunk_s * 1000 for chunk_s in chunks if chunk_s), None)
