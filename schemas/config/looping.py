"""The `loop` and `generate` sections, for a model that runs step by step and remembers."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from goldrun.schemas.config.fields import ONE_OR_MORE, HubOrPath, Section, Source

MAX_STEPS = 10_000_000


class LoopConfig(Section):
    """Feeds outputs back to inputs, so that a sample is a sequence of steps. See docs/check-a-language-model.md."""

    state: Annotated[dict[str, str], Field(min_length=1)]
    """Each input, and the output that feeds it. A `*` stands for the same text in both, as in `past.*: present.*`."""
    over: Annotated[list[str], ONE_OR_MORE] = []
    """The inputs that are new in each step. A sample of them has one more leading axis: the steps."""
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] | None = None
    """How many steps to run, at most. The default is all that a sample holds."""
    step_ms: PositiveFloat | None = None
    """The time that a step stands for, which gives the real-time factor. The default is a recording's `chunk_s`."""


class GenerateConfig(Section):
    """Runs a decoder with a key-value cache, token by token. See docs/check-a-language-model.md."""

    prompts: Source | None = None
    """A text file with a prompt on each line, a CSV file, or a folder with a text file for each."""
    column: str | None = None
    """The heading of the CSV column that holds the prompts."""
    tokenizer: HubOrPath | None = None
    """A repository, folder or file with a `tokenizer.json`. The default is the model's."""
    tokens: Annotated[int, Field(ge=1, le=1 << 20)] = 32
    """How many tokens to generate for each prompt, at most."""
    stop_at_end: bool = True
    """False goes on past the token that ends a text."""
    chat: bool = False
    """True puts each prompt into the tokenizer's chat template, as the user's message."""
    language: str = "en"
    """The language of the speech, for a model such as Whisper that is told it."""
    encoder: Source | None = None
    """The ONNX model that runs once before the decoder, if there is one."""
    prefill: Source | None = None
    """The ONNX decoder for the first step, if `app.model` takes only the later ones."""
