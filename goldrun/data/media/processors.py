"""Reads a published preprocessor's settings, in the terms of an input's own keys."""

from typing import Any

from goldrun.data.model_defaults import PROCESSOR_FILES, read_json
from goldrun.schemas.config.inputs import InputConfig
from goldrun.schemas.errors import InputError
from goldrun.store.sources import file_in

Settings = dict[str, Any]

#: Transformers names a filter by Pillow's number for it.
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_GEOMETRY = ("size", "fit", "shortest_edge", "longest_edge", "multiple_of")
#: ConvNeXt's processor stretches, where it would crop, from this size on.
_UNCROPPED_FROM = 384


def published(name: str, given: InputConfig) -> Settings:
    """Returns the settings of the input's `preprocessor`. They are empty if it has none."""
    if given.preprocessor is None:
        return {}
    if not (path := file_in(given.preprocessor, PROCESSOR_FILES, ("inputs", name, "preprocessor"))):
        raise InputError(f"{given.preprocessor} has no {PROCESSOR_FILES[0]}. Check `preprocessor`.")
    settings = read_json(path)
    part = "image_processor" if given.medium == "images" else "feature_extractor"
    if path.name == "config.json":
        return {key: settings[key] for key in ("pretrained_cfg",) if key in settings}
    return settings[part] if isinstance(settings.get(part), dict) else settings


def _pair(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _geometry(settings: Settings) -> Settings:
    size = settings.get("size") if settings.get("do_resize", True) else None
    crop = settings.get("crop_size") if settings.get("do_center_crop") else None
    edges = size if isinstance(size, dict) else {}
    shortest = size if isinstance(size, int) else edges.get("shortest_edge")
    longest = edges.get("longest_edge") or settings.get("max_size")
    if settings.get("crop_pct") and shortest and not crop:
        if shortest >= _UNCROPPED_FROM:
            return {"fit": "stretch", "size": _pair(shortest)}
        return {"fit": "crop", "size": _pair(shortest), "shortest_edge": int(shortest / settings["crop_pct"])}
    if crop:
        return {"fit": "crop", "size": _pair(crop), "shortest_edge": shortest or (size and min(_pair(size)))}
    if longest and not shortest and settings.get("pad_size"):
        return {"fit": "pad", "size": _pair(settings["pad_size"])}
    if longest or "shortest_edge" in edges:
        multiple = settings.get("size_divisor")
        return {"fit": "keep", "shortest_edge": shortest, "longest_edge": longest, "multiple_of": multiple}
    return {"fit": "stretch", "size": _pair(size)} if size else {}


def _from_transformers(settings: Settings) -> Settings:
    found = _geometry(settings) | {"resample": _FILTERS.get(settings.get("resample", 2))}
    if settings.get("do_normalize", True):
        found |= {"mean": settings.get("image_mean"), "std": settings.get("image_std")}
    if settings.get("do_flip_channel_order"):
        found["channels"] = "bgr"
    if "do_rescale" in settings or "rescale_factor" in settings:
        factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
        found["scale"] = round(255 * factor, 9)
    return found


def _from_timm(settings: Settings) -> Settings:
    size = _pair(settings["input_size"][1:])
    found = {key: settings.get(key) for key in ("mean", "std")} | {"resample": settings.get("interpolation")}
    if settings.get("crop_mode") == "squash":
        return found | {"fit": "stretch", "size": size}
    return found | {"fit": "crop", "size": size, "shortest_edge": int(min(size) / settings.get("crop_pct", 0.875))}


def with_image_defaults(name: str, given: InputConfig, fixed_size: tuple[int, int] | None) -> InputConfig:
    """Fills the keys that the config leaves out. `fixed_size` is the model's, which wins over the published size."""
    if not (settings := published(name, given)):
        return given
    try:
        found = _from_timm(settings["pretrained_cfg"]) if "pretrained_cfg" in settings else _from_transformers(settings)
        size = given.size or fixed_size
        if (given.fit and given.fit != found.get("fit")) or (size and found.get("fit") == "keep"):
            found = {key: value for key, value in found.items() if key not in _GEOMETRY[1:]}
        if size and found.get("size") and found.get("shortest_edge"):  # The crop keeps its share of the image.
            found["shortest_edge"] = round(found["shortest_edge"] * min(size) / min(found["size"]))
        found |= {"size": None if given.fit == "keep" else size or found.get("size")}
        own = {key: value for key, value in vars(given).items() if value is not None}
        return InputConfig.model_validate(found | own)
    except (LookupError, TypeError, ArithmeticError, ValueError) as error:
        advice = "Write `preprocess`, or name another `preprocessor`."
        raise InputError(f"the preprocessor's settings in {given.preprocessor} cannot be read. {advice}") from error
