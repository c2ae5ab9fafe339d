"""Hands an input's `images`, `audio` or `text` to the reader for that medium."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from goldrun.data.files import SampleFiles
from goldrun.data.media.folders import files_of
from goldrun.data.media.own_function import Item, through_function
from goldrun.data.media.processors import published
from goldrun.data.media.sentences import read_sentences
from goldrun.schemas.answers import Origin
from goldrun.schemas.config.inputs import InputConfig
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import ConfigError, InputError
from goldrun.schemas.tensors import TensorSpec
from goldrun.store.cache import Cache
from goldrun.store.sources import fetched
from goldrun.system.extras import require_extra
from goldrun.system.hashing import path_digest


def _items(path: Path, name: str, given: InputConfig) -> list[Item]:
    if given.medium == "text":
        sentences = read_sentences(path, given.column)
        return [
            Item(x.name, x.origin, partial(tuple, x.parts) if x.parts[1:] else partial(str, *x.parts))
            for x in sentences
        ]
    require_extra(given.medium or "")
    if given.medium == "images":
        from goldrun.data.media.pixels import decode

        return [Item(title, Origin(file), partial(decode, file)) for title, file in files_of("images", path).items()]
    from goldrun.data.media.audio import rate_of
    from goldrun.data.media.recordings import clips_of

    rate = rate_of(given, published(name, given))
    clips = clips_of(files_of("audio", path), rate, max(round(given.chunk_s * rate), 1) if given.chunk_s else None)
    return [Item(title, clip.origin, clip.wave) for title, clip in clips.items()]


def _read_built_in(
    path: Path, spec: TensorSpec, given: InputConfig, others: Sequence[TensorSpec], dims: Mapping[str, int]
) -> dict[str, SampleFiles]:
    require_extra(given.medium or "")
    if given.medium == "images":
        from goldrun.data.media.images import read_images as read
    elif given.medium == "audio":
        from goldrun.data.media.audio import read_audio as read
    else:
        from goldrun.data.media.text import read_texts as read
    # The tensors are cached, and must be made anew once goldrun makes them differently.
    code = path_digest(Path(__file__).parent)
    return {name: replace(x, recipe=(x.recipe, code)) for name, x in read(path, spec, given, others, dims).items()}


def read_media(
    spec: TensorSpec, given: InputConfig, others: Sequence[TensorSpec], config: Config, cache: Cache
) -> dict[str, SampleFiles]:
    """Returns the input's samples, and those of any of the `others` that go with it, such as its mask."""
    assert given.medium and given.source  # noqa: PT018
    key = ("inputs", spec.name, given.medium)
    with fetched(given.source, key, cache, export_name=given.medium) as path:
        try:
            if not given.preprocess:
                return _read_built_in(path, spec, given, others, config.dims)
            return through_function(given, _items(path, spec.name, given), [spec, *others], config.samples, cache)
        except ConfigError:
            raise
        except InputError as error:
            raise ConfigError(str(error), key=key) from error
