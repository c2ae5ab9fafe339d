"""Plans the samples of `generate`, and reads how the model's publisher starts and ends a text."""

import functools
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from goldrun.data.files import SampleFiles
from goldrun.data.media.sentences import Sentence, read_sentences
from goldrun.data.model_defaults import TOKENIZER_FILES, homes_of, read_json, with_model_defaults
from goldrun.data.plan import InputPlan, plan_inputs
from goldrun.schemas.config.inputs import InputConfig
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import ConfigError, InputError, suggest
from goldrun.schemas.looping import ENCODER, MAIN, PROMPT, Decoding, Script
from goldrun.schemas.tensors import TensorSpec
from goldrun.store.cache import Cache
from goldrun.store.sources import fetched, file_in
from goldrun.system.extras import require_extra
from goldrun.system.hashing import digest_of

_KEY = ("generate", "tokenizer")
_LENGTH_KEYS = ("max_target_positions", "max_position_embeddings", "n_positions")
#: A template that writes today's date gets this one, so that the prompts are the same every night.
_FIXED_DAY = datetime(2025, 1, 1)


def _tokens(value: object) -> tuple[int, ...]:
    return tuple(each for each in (value if isinstance(value, list) else [value]) if isinstance(each, int))


class Publication:
    """The tokenizer, and the settings that lie beside it."""

    def __init__(self, config: Config) -> None:
        generate = with_model_defaults(config).generate
        assert generate
        self._generate = generate
        if generate.tokenizer is None:
            raise ConfigError("no tokenizer lies with the model. Name one, as in hf://owner/repo.", key=_KEY)
        if not (path := file_in(generate.tokenizer, TOKENIZER_FILES, _KEY)):
            raise ConfigError(f"{generate.tokenizer} has no tokenizer.json.", key=_KEY)
        self._path, self._home = path, next(homes_of(generate.tokenizer))

    @functools.cached_property
    def tokenizer(self) -> Any:
        require_extra("text")
        from goldrun.data.media.text import open_tokenizer

        tokenizer = open_tokenizer(self._path)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def _file(self, name: str) -> dict[str, Any]:
        path = file_in(self._home, [name], _KEY)
        return {key: each for key, each in read_json(path).items() if each is not None} if path else {}

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        return self._file("config.json") | self._file("generation_config.json")

    @functools.cached_property
    def _special_tokens(self) -> dict[str, str]:
        named = ((key, each) for key, each in self._file("tokenizer_config.json").items() if key.endswith("_token"))
        return {key: each.get("content", "") if isinstance(each, dict) else each for key, each in named}

    @property
    def most_positions(self) -> int | None:
        return next((self._settings[key] for key in _LENGTH_KEYS if isinstance(self._settings.get(key), int)), None)

    def _start(self) -> tuple[int, ...]:
        settings, spoken = self._settings, list[int]()
        if languages := settings.get("lang_to_id"):
            codes = {token.strip("<|>"): number for token, number in languages.items()}
            if (language := self._generate.language.lower()) not in codes:
                problem = f"the model does not know {language!r}. {suggest(language, codes)}"
                raise ConfigError(problem, key=("generate", "language"))
            spoken = [codes[language], settings["task_to_id"]["transcribe"]]
        if not (first := _tokens(settings.get("decoder_start_token_id"))):
            problem = f"{self._home} has no generation_config.json with a decoder_start_token_id. Add one."
            raise ConfigError(problem, key=_KEY)
        forced = settings.get("no_timestamps_token_id", settings.get("forced_bos_token_id"))
        return (*first, *spoken, *_tokens(forced))

    def decoding(self, *, has_encoder: bool) -> Decoding:
        """Returns the rules for choosing tokens. What the cache is like is left to the model."""
        named_end = self._special_tokens.get("eos_token")
        ends = _tokens(self._settings.get("eos_token_id", named_end and self.tokenizer.token_to_id(named_end)))
        return Decoding(
            self._start() if has_encoder else (),
            ends if self._generate.stop_at_end else (),
            _tokens(self._settings.get("suppress_tokens")),
            _tokens(self._settings.get("begin_suppress_tokens")),
        )

    def in_chat(self, texts: Sequence[str]) -> list[str]:
        """A template is the publisher's code, so it runs in Jinja's sandbox."""
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        key, own_file = ("generate", "chat"), file_in(self._home, ["chat_template.jinja"], _KEY)
        source = own_file.read_text("utf-8") if own_file else self._file("tokenizer_config.json").get("chat_template")
        if not isinstance(source, str):
            raise ConfigError(f"{self._home} has no chat template. Leave this out.", key=key)
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        given = {**self._special_tokens, "add_generation_prompt": True, "strftime_now": _FIXED_DAY.strftime}
        try:
            template = jinja.from_string(source)
            return [template.render(given, messages=[{"role": "user", "content": text}]) for text in texts]
        except TemplateError as error:
            raise ConfigError(f"the template fails: {error}. Write it into the prompts yourself.", key=key) from error


def _room(script: Script, publication: Publication) -> int | None:
    """Returns how many tokens the model can read, if that is known."""
    assert script.decoding
    has_mask = any(port.role == "mask" for port in script.parts[MAIN].inputs)
    capacity = script.decoding.capacity if script.decoding.layout == "in_place" and has_mask else None
    return min(filter(None, (capacity, publication.most_positions)), default=None)


def _check_room(config: Config, script: Script, publication: Publication, prompt: int, name: str) -> None:
    assert config.generate and script.decoding  # noqa: PT018
    first, room = len(script.decoding.start) + prompt, _room(script, publication)
    if room and first + config.generate.tokens - 1 > room:
        advice = f"Use at most {room - first + 1}." if first <= room else "Shorten it."
        problem = f"the model has room for {room} tokens, and {name} takes {first} of them. {advice}"
        raise ConfigError(problem, key=("generate", "tokens"))


def _prompt_files(
    config: Config, script: Script, sentences: Sequence[Sentence], vocabulary: int | None, *, has_names: bool
) -> SampleFiles:
    assert config.generate and script.decoding  # noqa: PT018
    publication, texts = Publication(config), [each.parts[0] for each in sentences]
    is_encoded = ENCODER in script.parts and any(port.role == "prompt" for port in script.parts[ENCODER].inputs)
    stands_alone = not config.generate.chat and (is_encoded or not script.decoding.start)
    texts = publication.in_chat(texts) if config.generate.chat else texts
    rows = [publication.tokenizer.encode(text, add_special_tokens=stands_alone).ids for text in texts]
    for each, row in zip(sentences, rows, strict=True):
        if not row:
            raise InputError(f"{each.path}, {each.name}, has no tokens. Remove it.")
        if vocabulary and max(row) >= vocabulary:
            problem = f"{each.name} has the token {max(row)}, but the model knows only {vocabulary}"
            raise ConfigError(f"{problem}. Name the model's own tokenizer.", key=_KEY)
        _check_room(config, script, publication, 0 if is_encoded else len(row), each.name)
    names, arrays = [each.name for each in sentences], [np.array(row, np.int64) for row in rows]
    paths = [each.path for each in sentences]
    return SampleFiles(arrays, paths, names if has_names else None, titles=names, recipe=digest_of(rows))


def plan_prompts(config: Config, declared: Sequence[TensorSpec], script: Script, cache: Cache) -> InputPlan:
    """`declared` are the inputs of all the model's parts. Only those that the script does not fill are planned."""
    assert config.generate and script.decoding  # noqa: PT018
    generate, key = config.generate, ("generate", "prompts")
    roles = {port.name: port.role for part in script.parts.values() for port in part.inputs}
    specs = list({spec.name: spec for spec in declared if roles[spec.name] == "given"}.values())
    for name in (name for name in config.inputs if roles.get(name, "given") != "given"):
        raise ConfigError("is filled by `generate`. Leave it out.", key=("inputs", name))
    for spec in (spec for spec in specs if spec.name not in config.inputs and not config.inputs):
        problem = f"the model takes {spec.name!r}, which goldrun cannot fill by itself. Say here what it holds."
        raise ConfigError(problem, key=("inputs", spec.name))
    if generate.prompts is None:
        if not script.decoding.start or any(port.role == "prompt" for port in script.parts[ENCODER].inputs):
            raise ConfigError("is required. Name a text file with a prompt on each line.", key=key)
        _check_room(config, script, Publication(config), 0, "the start of a text")
        return plan_inputs(config, specs, cache)
    vocabulary = next((spec.index_limit for spec in declared if roles[spec.name] == "ids"), None)
    with fetched(generate.prompts, key, cache, export_name="prompts.txt") as path:
        try:
            sentences = read_sentences(Path(path), [generate.column] if generate.column else None)
            files = _prompt_files(config, script, sentences, vocabulary, has_names=path.is_dir())
        except ConfigError:
            raise
        except InputError as error:
            raise ConfigError(str(error), key=key) from error
    inputs = config.inputs | {PROMPT: InputConfig(file=str(path))}
    specs.append(TensorSpec(PROMPT, "int64", (None,)))
    return plan_inputs(config.model_copy(update={"inputs": inputs}), specs, cache, {PROMPT: files})
