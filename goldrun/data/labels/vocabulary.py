"""Reads the symbols that a model's classes or tokens stand for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from goldrun.data.model_defaults import VOCABULARY_FILES, read_json
from goldrun.data.tables import read_text
from goldrun.schemas.errors import InputError
from goldrun.store.sources import file_in

_MOST_SYMBOLS = 1 << 22
_BLANKS = ("<pad>", "[PAD]", "<blank>", "<blk>")
_SPECIAL = re.compile(r"</?s>|<(pad|blank|blk)>|\[PAD\]")


@dataclass(frozen=True)
class Vocabulary:
    symbols: tuple[str, ...] = ()
    blank: int | None = None
    #: This file decodes the tokens, in place of the symbols.
    tokenizer: Path | None = None


def _spelled(symbols: list[str], *, bar_is_space: bool) -> Vocabulary:
    """wav2vec 2.0 writes a space as a bar, and SentencePiece as a low line."""
    spaces = {"<space>": " ", **({"|": " "} if bar_is_space else {})}
    blank = next((symbols.index(each) for each in _BLANKS if each in symbols), None)
    plain = (
        "" if _SPECIAL.fullmatch(x) else spaces.get(x, x if len(x) == 1 and blank is None else x.replace("▁", " "))
        for x in symbols
    )
    return Vocabulary(tuple(plain), blank)


def _from_lines(text: str) -> Vocabulary:
    """A line that holds one space is the symbol for a space."""
    lines = "\n".join(line if line == " " else line.strip(" \t") for line in text.split("\n")).rstrip("\n")
    if not lines:
        raise InputError("lists no symbols. Name a file with one on each line.")
    return _spelled(lines.split("\n"), bar_is_space=False)


def read_vocabulary(source: str | None, metadata: Mapping[str, str]) -> Vocabulary:
    """Without a source, the model's own metadata may list its characters, as PP-OCR's does."""
    if source is None:
        if "character" not in metadata:
            raise InputError(
                "is needed, to turn the model's classes into text. Name a file with a symbol on each line."
            )
        return _from_lines(metadata["character"])
    if not (path := file_in(source, VOCABULARY_FILES, ("task", "vocabulary"))):
        raise InputError(f"{source} has neither a tokenizer.json nor a vocab.json.")
    if path.suffix.lower() != ".json":
        return _from_lines(read_text(path))
    if isinstance((content := read_json(path)).get("model"), dict):
        return Vocabulary(tokenizer=path)
    if not (content and all(isinstance(index, int) and 0 <= index < _MOST_SYMBOLS for index in content.values())):
        raise InputError(f"{path} is neither a tokenizer.json nor a vocab.json, which gives each symbol its number.")
    by_index = {index: symbol for symbol, index in content.items()}
    return _spelled([by_index.get(index, "") for index in range(max(by_index) + 1)], bar_is_space=" " not in content)
