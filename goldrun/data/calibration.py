"""Plans the samples that a quantiser calibrates on, and tells how many of the judged ones are among them."""

from functools import lru_cache

from goldrun.data.plan import InputPlan, plan_inputs
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.records import InputSet
from goldrun.store.cache import Cache
from goldrun.system.hashing import file_digest
from goldrun.tensors.manifest import TensorFolder

_KEY = ("app", "calibration")


def plan_calibration(config: Config, judged: InputPlan, cache: Cache) -> InputPlan | None:
    """Returns None if the config names none. An input that it leaves out is made as the judged one is."""
    if not (named := config.app.calibration_inputs(config.inputs)):
        return None
    has_files = any(each.source for each in named.values())
    own = {"inputs": config.inputs | named, "samples": None if has_files else config.samples}
    try:
        for each in judged.inputs if named.keys() <= {each.spec.name for each in judged.inputs} else ():
            if each.spec.name not in named and each.config.source and each.files and not each.files.shared:
                raise ConfigError(
                    f"lacks {each.spec.name!r}, which differs from sample to sample too.", key=("inputs",)
                )
        return plan_inputs(config.model_copy(update=own), [each.spec for each in judged.inputs], cache)
    except ConfigError as error:
        if error.key[:1] != ("inputs",):
            raise
        raise ConfigError(str(error), key=(*_KEY, *error.key[1:])) from error


@lru_cache(maxsize=4)
def _contents(inputs: InputSet) -> list[tuple[str, ...]]:
    """Every build of a search asks again. The record holds the folder's digest, so what is kept stays true."""
    folder, samples = TensorFolder.read(inputs.folder), dict[int, list[str]]()
    for _, each in sorted(folder.tensors.items()):
        samples.setdefault(each.sample, []).append(file_digest(folder.folder / each.file))
    return [tuple(digests) for digests in samples.values()]


def overlap_in_words(judged: InputSet, calibration: InputSet | None) -> str | None:
    """Warns that a build was judged on samples that set its ranges, if it was."""
    if calibration is None:
        return (
            "The build was calibrated on the samples that it is judged on, so it may do worse on others. "
            "app.calibration takes separate ones."
        )
    seen = set(_contents(calibration))
    if shared := sum(sample in seen for sample in _contents(judged)):
        return f"app.calibration holds {shared} of the {judged.samples} judged samples, so others may do worse."
    return None
