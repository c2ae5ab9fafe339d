"""Loads a Transformers model from the hub or from a folder, and works out the inputs that it takes."""

import inspect
import json
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import torch
import transformers
from huggingface_hub import errors
from transformers.utils.hub import cached_file

from goldrun.models.torch.loaded import Loaded
from goldrun.schemas.config.fields import HUB_PREFIX
from goldrun.schemas.errors import BuildError, InputError
from goldrun.schemas.tensors import TensorSpec

_USUAL_TOKENS, _USUAL_SIDE, _ONE_SECOND = 32, 224, 16_000
_OWN_CODE = (
    "runs code of its own, from its repository. If you trust that, set `trust_remote_code: true` beside `model`."
)


def _image_size(name: str, revision: str | None, config: Any) -> tuple[int, int]:
    """The preprocessor knows the size that the model is used at, which need not be the one it was trained at."""
    settings: dict[str, Any] = {}
    with suppress(OSError, ValueError):
        settings = json.loads(Path(cached_file(name, "preprocessor_config.json", revision=revision) or "").read_bytes())
    size = (settings.get("do_center_crop") and settings.get("crop_size")) or settings.get("size")
    size = size or getattr(config, "image_size", _USUAL_SIDE)
    if isinstance(size, dict):
        size = (size["height"], size["width"]) if "height" in size else size.get("shortest_edge", _USUAL_SIDE)
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _usual_inputs(model: Any, name: str, revision: str | None) -> list[TensorSpec]:
    config, takes = model.config, inspect.signature(model.forward).parameters
    text, vision = (
        config.get_text_config(),
        getattr(config, "vision_config", None) or getattr(config, "encoder", config),
    )
    main = {model.main_input_name, *(("input_ids", "pixel_values") if hasattr(config, "vision_config") else ())}

    def tokens(input_name: str, length: str, limit: int | None) -> TensorSpec:
        return TensorSpec(input_name, "int64", ("batch", length), limit, (1, _USUAL_TOKENS))

    found = []
    if "input_ids" in main:
        found += [tokens("input_ids", "sequence", text.vocab_size), tokens("attention_mask", "sequence", None)]
    if "pixel_values" in main:
        channels, size = getattr(vision, "num_channels", 3), _image_size(name, revision, vision)
        shape = "batch", channels, "height", "width"
        found.append(TensorSpec("pixel_values", "float32", shape, usual_shape=(1, channels, *size)))
    if "input_values" in main:
        found.append(TensorSpec("input_values", "float32", ("batch", "audio_length"), usual_shape=(1, _ONE_SECOND)))
    if "input_features" in main and hasattr(config, "max_source_positions"):
        sizes = config.num_mel_bins, 2 * config.max_source_positions
        found.append(TensorSpec("input_features", "float32", ("batch", *sizes), usual_shape=(1, *sizes)))
    if config.is_encoder_decoder and hasattr(text, "vocab_size"):
        found.append(tokens("decoder_input_ids", "decoder_sequence", text.vocab_size))
    return [each for each in found if each.name in takes]


def _class_for(config: Any) -> Any:
    """Returns the class that the weights were saved from, so that the model keeps its head."""
    own = [name for name in getattr(config, "auto_map", {}) if name.startswith("AutoModel")]
    names = own[::-1] if type(config).__module__.startswith("transformers_modules") else config.architectures or ()
    return next((getattr(transformers, name) for name in names if hasattr(transformers, name)), transformers.AutoModel)


def load_pretrained(source: str, *, trust_remote_code: bool) -> Loaded:
    name, revision = source, None
    if source.startswith(HUB_PREFIX):
        name, _, given = source.removeprefix(HUB_PREFIX).partition("@")
        revision = unquote(given) or None
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": trust_remote_code}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **options)
        model = _class_for(config).from_pretrained(name, dtype=torch.float32, weights_only=True, **options)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(f"{source} {_OWN_CODE}") from error
        if isinstance(error.__cause__, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
            raise InputError(
                f"the hub has no {source}. Check the name, and set HF_TOKEN for a private model."
            ) from error
        if isinstance(error.__cause__, errors.LocalEntryNotFoundError | errors.HfHubHTTPError):
            raise BuildError(f"{source} is not cached and could not be fetched: {error.__cause__}") from error
        raise InputError(f"{source} is no model that Transformers can load: {str(error).splitlines()[0]}") from error
    for each in (getattr(module, "config", None) for module in model.modules()):
        if each is not None and getattr(each, "use_cache", False):
            each.use_cache = False  # A cache is an object, which no export can return.
    return Loaded(model, _usual_inputs(model, name, revision))
