"""Fills a model's ids, mask, type ids and positions from texts."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from goldrun.data.files import LazyArray, SampleFiles
from goldrun.data.media.sentences import read_sentences
from goldrun.data.media.slots import Slot
from goldrun.data.model_defaults import TOKENIZER_FILES, read_json
from goldrun.schemas.config.fields import HUB_REPOSITORY
from goldrun.schemas.config.inputs import InputConfig
from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import TensorSpec
from goldrun.store.sources import file_in
from goldrun.system.hashing import file_digest

#: An input that the config leaves out is filled with one of these, if its name has the pattern.
_ROLES = {"attention_mask": "mask", "type_ids": "type|segment", "positions": "position"}
_USUAL_MOST_TOKENS = 512
_PADDINGS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>")


def open_tokenizer(path: Path, *, lower_case: bool = True) -> Any:
    """Opens a `tokenizer.json`, or else BERT's list of word pieces."""
    try:
        if path.suffix.lower() == ".json":
            return tokenizers.Tokenizer.from_file(str(path))
        return tokenizers.Tokenizer.from_str(
            tokenizers.BertWordPieceTokenizer(str(path), lowercase=lower_case).to_str()
        )
    except Exception as error:  # The library raises no narrower type.
        raise InputError(f"{path} is neither a tokenizer.json nor BERT's vocab.txt: {error}") from error


def _published(name: str, given: InputConfig) -> tuple[Path, dict[str, Any]]:
    """Returns the tokenizer's file, and the settings that lie beside it."""
    key, home = ("inputs", name, "tokenizer"), given.tokenizer
    if home is None:
        raise InputError("no tokenizer lies with the model. Name one, as in `tokenizer: hf://owner/repo`.")
    if not (path := file_in(home, TOKENIZER_FILES, key)):
        raise InputError(f"{home} has neither a tokenizer.json nor a vocab.txt. Check `tokenizer`.")
    beside = file_in(home if HUB_REPOSITORY.fullmatch(home) else str(path.parent), ["tokenizer_config.json"], key)
    return path, read_json(beside) if beside else {}


def _role(name: str) -> str | None:
    roles = (role for role, pattern in _ROLES.items() if re.search(pattern, name, re.IGNORECASE))
    return None if re.search("decoder|pixel|head", name) else next(roles, None)


def read_texts(
    path: Path, spec: TensorSpec, given: InputConfig, others: Sequence[TensorSpec], dims: Mapping[str, int]
) -> dict[str, SampleFiles]:
    sentences, (file, settings) = read_sentences(path, given.column), _published(spec.name, given)
    tokenizer = open_tokenizer(file, lower_case=(lower_case := bool(settings.get("do_lower_case", True))))
    fixed = Slot.of(spec, dims, 1, "int64", "tokens").sizes[0]
    # A tokenizer without a limit states an absurdly large one.
    limit = stated if isinstance(stated := settings.get("model_max_length"), int) and stated < 1 << 20 else None
    most = min(filter(None, (given.max_tokens, fixed)), default=limit or _USUAL_MOST_TOKENS)
    if most <= tokenizer.num_special_tokens_to_add(len(sentences[0].parts) > 1):
        raise InputError(f"a length of {most} tokens leaves no room for text. Allow more.")
    padding = [token for token in map(tokenizer.token_to_id, _PADDINGS) if token is not None]
    pad_id = tokenizer.padding["pad_id"] if tokenizer.padding else next(iter(padding), 0)
    tokenizer.enable_truncation(most)
    tokenizer.enable_padding(length=fixed, pad_id=pad_id)

    @functools.lru_cache(maxsize=1)
    def encoded(sample: int) -> Any:
        tokens, where = tokenizer.encode(*sentences[sample].parts), f"{path}, {sentences[sample].name},"
        if not tokens.ids:
            raise InputError(f"{where} has no tokens. Remove it.")
        if spec.index_limit and not _role(spec.name) and max(tokens.ids) >= spec.index_limit:
            problem = f"has the token {max(tokens.ids)}, but the model knows only {spec.index_limit}"
            raise InputError(f"{where} {problem}. Set `tokenizer` to the model's own.")
        return tokens

    def row(role: str, sample: int) -> NDArray[Any]:
        return np.arange(len(encoded(sample))) if role == "positions" else np.array(getattr(encoded(sample), role))

    def array(slot: Slot, role: str, sample: int) -> LazyArray:
        return LazyArray(
            slot.dtype, lambda: slot.shape((len(encoded(sample)),)), lambda: slot.filled(row(role, sample))
        )

    names = [each.name for each in sentences]
    recipe = given.column, path.suffix, file_digest(file), lower_case, most, fixed, tokenizers.__version__
    common = SampleFiles(
        [], [each.path for each in sentences], names if path.is_dir() else None, titles=names, recipe=recipe
    )
    found = {}
    for each in (spec, *(other for other in others if _role(other.name))):
        slot, role = Slot.of(each, dims, 1, "int64", "tokens"), _role(each.name) or "ids"
        arrays = [array(slot, role, sample) for sample in range(len(sentences))]
        found[each.name] = replace(common, arrays=arrays, copies=slot.copies)
    return found | {spec.name: replace(found[spec.name], origin=lambda sample: sentences[sample].origin)}
