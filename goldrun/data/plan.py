"""Settles the type, shape and origin of every input on every sample, from the config and file headers alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from goldrun.data.files import SampleFiles, find_samples
from goldrun.data.media.reading import read_media
from goldrun.data.model_defaults import with_model_defaults
from goldrun.schemas.answers import Origin
from goldrun.schemas.config.root import Config, InputConfig
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.errors import ConfigError, InputError, suggest
from goldrun.schemas.sizes import size_of, terms_of
from goldrun.schemas.tensors import Shape, TensorSpec
from goldrun.store.cache import Cache
from goldrun.store.sources import fetched

MAX_SEEDED_ELEMENTS = 1 << 31

_Dims = tuple[int | str | None, ...]


@dataclass(frozen=True)
class PlannedInput:
    spec: TensorSpec
    config: InputConfig
    #: This is None for an input that is seeded or constant.
    files: SampleFiles | None


@dataclass(frozen=True)
class InputPlan:
    inputs: list[PlannedInput]
    sample_names: list[str]
    #: This has the shape of each input, for each sample.
    shapes: list[dict[str, Shape]]
    #: This names every sample that the files hold, of which the config's `samples` may choose fewer.
    available_names: list[str]

    @property
    def origins(self) -> list[Origin]:
        """These say what each sample was before it became tensors. An image comes before any other input."""
        media = sorted(self.inputs, key=lambda each: each.config.medium != "images")
        find = next((each.files.origin for each in media if each.files and each.files.origin), None)
        return list(map(find, range(len(self.sample_names)))) if find else []

    @property
    def synthetic(self) -> tuple[str, ...]:
        return tuple(each.spec.name for each in self.inputs if not each.files and each.config.value is None)


def _show(shape: _Dims) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def merged_spec(name: str, given: InputConfig, model: TensorSpec | None, dims: dict[str, int]) -> TensorSpec:
    """Returns the model's declaration of an input, narrowed by the config's."""
    spec = model or TensorSpec(
        name, given.dtype or "", () if given.shape is None and isinstance(given.value, int | float) else None
    )
    if not spec.dtype and model:  # A source takes whatever it is given.
        spec = replace(spec, dtype=given.dtype or ("" if given.source else "float32"))
    if given.dtype and given.dtype != spec.dtype:
        raise ConfigError(f"is {given.dtype}, but the model takes {spec.dtype}.", key=("inputs", name, "dtype"))
    if given.shape is None:
        return spec
    sized = tuple(size_of(dim, dims) for dim in given.shape)
    if spec.shape is None:
        return replace(spec, shape=tuple(given.shape))
    pairs = list(zip(given.shape, sized, spec.shape, strict=False))
    if len(sized) != len(spec.shape) or any(type(a) is type(b) is int and a != b for _, a, b in pairs):
        raise ConfigError(f"is {_show(sized)}, but the model takes {_show(spec.shape)}.", key=("inputs", name, "shape"))
    return replace(spec, shape=tuple(b if type(b) is int and type(a) is str else dim for dim, a, b in pairs))


def _with_number(name: str, given: InputConfig, dims: dict[str, int]) -> InputConfig:
    if not isinstance(given.value, str):
        return given
    if given.value not in dims:
        problem = f"{given.value!r} is neither a number nor a name in `dims`. {suggest(given.value, dims)}"
        raise ConfigError(problem, key=("inputs", name, "value"))
    return given.model_copy(update={"value": dims[given.value]})


def _check_numbers(spec: TensorSpec, given: InputConfig) -> None:
    key, numbers = ("range", given.range) if given.range else ("value", given.value)
    if numbers is None or isinstance(numbers, str) or is_float(spec.dtype):
        return
    low, high = (0, 1) if spec.dtype == "bool" else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    low, high = (0, min(high, spec.index_limit - 1)) if spec.index_limit else (low, high)
    for number in numbers if isinstance(numbers, Sequence) else [numbers]:
        if number != int(number) or not low <= number <= high:
            raise ConfigError(
                f"{number} does not fit this {spec.dtype} input. Use whole numbers from {low} to {high}.",
                key=("inputs", spec.name, key),
            )


def _plan_one(spec: TensorSpec, given: InputConfig, dims: dict[str, int], cache: Cache) -> PlannedInput:
    key = ("inputs", spec.name, "file")
    if given.file is None:
        if not spec.dtype:
            raise ConfigError("has no type. Set its dtype, or give it a file.", key=key[:2])
        _check_numbers(spec, given)
        return PlannedInput(spec, given, None)
    with fetched(given.file, key, cache, export_name="data.npy") as path:
        try:
            files = find_samples(path, spec, dims, cache)
        except InputError as error:
            raise ConfigError(str(error), key=key) from error
    return _checked(spec, given, files)


def _checked(spec: TensorSpec, given: InputConfig, files: SampleFiles) -> PlannedInput:
    spec = replace(spec, dtype=spec.dtype or files.arrays[0].dtype.name)
    for array, file in zip(files.arrays, files.paths, strict=True):
        if array.dtype.name != spec.dtype:
            raise ConfigError(
                f"{file} holds {array.dtype.name}, but the input is {spec.dtype}. "
                f"Save it with .astype({spec.dtype!r}).",
                key=("inputs", spec.name, given.medium or "file"),
            )
    return PlannedInput(spec, given, files)


def _plan_all(
    given: list[tuple[TensorSpec, InputConfig]], config: Config, cache: Cache, ready: Mapping[str, SampleFiles]
) -> list[PlannedInput]:
    """Images, recordings and texts come first, since they also fill the masks and other inputs that go with them."""
    unset = [spec for spec, each in given if each.source is None and each.value is None and each.range is None]
    filled = dict(ready)
    for spec, each in given:
        if each.medium and spec.name not in ready:
            free = [other for other in unset if other.name not in filled]
            filled |= read_media(spec, each, free, config, cache)
    return [
        _checked(spec, each, filled[spec.name]) if spec.name in filled else _plan_one(spec, each, config.dims, cache)
        for spec, each in given
    ]


def _sample_names(inputs: list[PlannedInput]) -> list[str] | None:
    """Returns the names of the samples that the files hold, or None if no input has several."""
    keys = {each.spec.name: ("inputs", each.spec.name, each.config.medium or "file") for each in inputs}
    several = [(each.spec.name, each.files) for each in inputs if each.files and not each.files.shared]
    if not several:
        return None
    first_input, first = max(several, key=lambda pair: pair[1].names is not None)
    for name, files in several:
        if len(files.arrays) != len(first.arrays):
            problem = f"has {len(files.arrays)} samples, but {first_input!r} has {len(first.arrays)}"
        elif files.names and files.names != first.names:
            odd = sorted(set(files.names) - set(first.names or ()))[0]
            problem = f"has the sample {odd!r}, which {first_input!r} lacks"
        else:
            continue
        raise ConfigError(f"{problem}. Every input needs the same samples.", key=keys[name])
    return first.names or first.titles or [str(index) for index in range(len(first.arrays))]


def _shape_in_file(each: PlannedInput, files: SampleFiles, sample: int, sizes: dict[str, int]) -> Shape:
    """Checks the file's shape, and takes from it the sizes that are still open."""
    index = 0 if files.shared else sample
    key = ("inputs", each.spec.name, each.config.medium or "file")
    try:
        found, declared = tuple(files.arrays[index].shape), each.spec.shape
    except InputError as error:
        raise ConfigError(str(error), key=key) from error
    if declared is None:
        return found
    wanted = tuple(size_of(dim, sizes) for dim in declared)
    if len(found) == len(declared) and all(
        dim is None or size == (sizes.setdefault(dim, size) if isinstance(dim, str) else dim)
        for dim, size in zip(wanted, found, strict=True)
    ):
        return found
    stacked = len(found) == len(wanted) > 0 and wanted[0] == 1 and found[0] > 1 and not files.origin
    advice = " For several samples add a leading axis: array[:, None]." if stacked else ""
    named = ", ".join(f"{dim} = {sizes[dim]}" for dim in declared if isinstance(dim, str) and dim in sizes)
    raise ConfigError(
        f"a sample in {files.paths[index]} has the shape {_show(found)}, but the input is {_show(declared)}"
        f"{f' with {named}' if named else ''}.{advice}",
        key=key,
    )


def _shape_to_make(each: PlannedInput, sizes: dict[str, int]) -> Shape:
    name, declared = each.spec.name, each.spec.shape
    key = ("inputs", name, "shape")
    if declared is None or None in declared:
        what = "is not declared" if declared is None else f"{_show(declared)} has an open dimension"
        raise ConfigError(f"the shape {what}. Write it here with every size, or give the input a file.", key=key)
    usual = {
        dim: size for dim, size in zip(declared, each.spec.usual_shape or (), strict=False) if isinstance(dim, str)
    }
    sizes = usual | sizes
    shape = [size_of(dim, sizes) for dim in declared]
    open_terms = (term for dim in shape if isinstance(dim, str) for term in terms_of(dim) if term not in sizes)
    if missing := list(dict.fromkeys(open_terms)):
        example = ", ".join(f"{dim}: SIZE" for dim in missing)
        unused = [dim for dim in sizes if dim not in declared]
        raise ConfigError(
            f"{_show(declared)} has no size for {', '.join(map(repr, missing))}. Add dims: {{{example}}}."
            + (f" So far there are sizes for: {', '.join(unused)}." if unused else ""),
            key=key,
        )
    sized = tuple(dim for dim in shape if isinstance(dim, int))
    if math.prod(sized) > MAX_SEEDED_ELEMENTS:
        raise ConfigError(f"{_show(sized)} is too large to seed; the limit is 2^31 elements.", key=key)
    value = each.config.value
    if isinstance(value, list) and sized[-1:] != (len(value),):
        raise ConfigError(
            f"lists {len(value)} numbers, but the input is {_show(sized)}.", key=("inputs", name, "value")
        )
    return sized


def plan_inputs(
    config: Config, declared: Sequence[TensorSpec] | None, cache: Cache, ready: Mapping[str, SampleFiles] | None = None
) -> InputPlan:
    """Plans the inputs. `declared` are the model's own; without a model, the config alone says what they are.

    The samples of the inputs in `ready` have been found already.
    """
    by_name = {spec.name: spec for spec in declared or ()}
    for name in config.inputs:
        if declared is not None and name not in by_name:
            raise ConfigError(f"the model has no such input. {suggest(name, by_name)}", key=("inputs", name))
    config, merged = with_model_defaults(config), []
    for name in by_name or config.inputs:
        given = _with_number(name, config.inputs.get(name, InputConfig()), config.dims)
        merged.append((merged_spec(name, given, by_name.get(name), config.dims), given))
    inputs = _plan_all(merged, config, cache, ready or {})

    available = _sample_names(inputs) or [str(index) for index in range(config.samples or 1)]
    if (config.samples or 0) > len(available):
        raise ConfigError(f"is {config.samples}, but the files hold only {len(available)}.", key=("samples",))
    names = available[: config.samples]
    shapes = []
    for sample in range(len(names)):
        sizes = dict(config.dims)
        shape = {each.spec.name: _shape_in_file(each, each.files, sample, sizes) for each in inputs if each.files}
        shapes.append(shape | {each.spec.name: _shape_to_make(each, sizes) for each in inputs if not each.files})
    return InputPlan(inputs, names, shapes, available)
