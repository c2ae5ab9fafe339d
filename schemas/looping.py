"""The records of a model that runs step by step: how it is fed, what it is asked, and how its error develops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

#: These are the parts of a model. The main one runs in every step, except for the first where there is a prefill.
MAIN, ENCODER, PREFILL = "", "encoder", "prefill"
#: A decoder's sample has the first of these tensors, and its run gives the other two.
PROMPT, LOGITS, TOKENS = "prompt", "logits", "tokens"

#: This says what an input is filled with. docs/check-a-language-model.md lists the names that each is known by.
Role = Literal[
    "given", "over", "state", "ids", "mask", "positions", "has_past", "last_only", "zeros", "prompt", "prompt_mask"
]
#: A cache gets longer, or is written in place by the model, or is a window whose newest entry is the last.
CacheLayout = Literal["growing", "in_place", "window"]
Trend = Literal["grows", "settles", "jumps"]


@dataclass(frozen=True)
class Port:
    """One input of one part."""

    name: str
    role: Role
    dtype: str = ""
    #: An open size is None. It is 0 in a cache that is still empty.
    shape: tuple[int | None, ...] = ()
    #: A cache has an entry for each token along this axis.
    axis: int | None = None


@dataclass(frozen=True)
class Part:
    inputs: tuple[Port, ...]
    #: These outputs are needed. None stands for all.
    outputs: tuple[str, ...] | None = None
    logits: str | None = None


@dataclass(frozen=True)
class Decoding:
    """How a decoder's tokens are chosen, and how its cache takes them."""

    #: These come before the prompt, or in its place where the encoder takes that.
    start: tuple[int, ...] = ()
    #: A text ends after any of these.
    ends: tuple[int, ...] = ()
    #: The first are never chosen, and the second not as the first token.
    suppressed: tuple[int, ...] = ()
    suppressed_at_first: tuple[int, ...] = ()
    layout: CacheLayout = "growing"
    #: A cache that does not grow holds so many tokens.
    capacity: int | None = None


@dataclass(frozen=True)
class Script:
    """All that the runner needs to know to take a model through a sample."""

    parts: dict[str, Part]
    #: This maps each input of the role `state` to the output that feeds it.
    feeds: dict[str, str]
    #: A sample has so many steps at most.
    steps: int | None
    #: These inputs keep the first value that they are fed, as an encoder's keys do.
    fed_once: tuple[str, ...] = ()
    #: It is None for a model that makes no tokens.
    decoding: Decoding | None = None


class Moment(NamedTuple):
    """One step of one sample. Both count from 0, and a decoder's step 0 is the prefill."""

    sample: int
    step: int


@dataclass(frozen=True)
class Steps:
    """Asks for the first `samples` to be run step by step."""

    script: Script
    samples: int
    #: Without this, the outputs are not kept, and each sample stops after its last captured step.
    records: bool = True
    #: The inputs of these steps are saved.
    capture: Sequence[Moment] = ()
    #: Each sample's logits are those that follow these tokens, whichever the model would have chosen.
    forced: Mapping[int, Sequence[int]] = field(default_factory=dict)
    #: So many steps go before the timed ones.
    warmup: int = 0
    #: The samples are run again until so many steps have been timed.
    least_steps: int = 0


@dataclass(frozen=True)
class StepTiming:
    #: Each sample has the latency of each of its steps. Samples that were run again follow, in the same order.
    latency_ms: tuple[tuple[float, ...], ...]
    #: Each sample's prefill took so many tokens. It is empty for a model that makes no tokens.
    prompt_tokens: tuple[int, ...] = ()
    #: The first step includes an encoder's time.
    has_encoder: bool = False
    #: A step stands for this much of its stream.
    step_ms: float | None = None


@dataclass(frozen=True)
class Course:
    """How the error develops over the steps of the sample on which it is largest."""

    #: This names what was measured, such as "the distance of 'y'".
    measure: str
    sample: int
    steps: int
    worst_step: int
    worst: float
    limit: float | None
    first_past_limit: int | None
    #: The error is suddenly larger here than in any step before.
    jump: int | None
    #: It is None if there are too few steps to tell.
    trend: Trend | None

    @property
    def sentence(self) -> str:
        if not self.worst:
            return f"In all {self.steps} steps, {self.measure} is 0."
        trend = f"jumps at step {self.jump}" if self.trend == "jumps" else self.trend
        words = f"Over the {self.steps} steps of sample {self.sample}, {self.measure} "
        words += f"{f'{trend}, and ' if trend else ''}is largest at step {self.worst_step} ({self.worst:.2g})."
        if self.first_past_limit is None:
            return words
        return f"{words} The first step past the limit is {self.first_past_limit}."


@dataclass(frozen=True)
class LanguageScores:
    """How a decoder's predictions differ from the golden's, when both have read the golden's tokens."""

    #: This is KL(golden || device) in nats, over all tokens.
    mean_kl: float
    worst_kl: float
    #: This is the share of tokens for which both would choose the same.
    token_agreement: float
    #: The perplexity of the golden's tokens is larger by this share.
    perplexity_change: float
    tokens: int
