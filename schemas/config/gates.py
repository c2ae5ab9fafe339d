"""The `gates` section: what a case must meet to pass."""

from typing import Annotated, Literal

from pydantic import Field

from goldrun.schemas.config.fields import ONE_OR_MORE, Fraction, NonNegative, Section, one_of

Preset = Literal["default", "huawei"]
#: These gates are for a decoder's predictions, and these for its speed.
LANGUAGE_GATES = ("mean_kl", "worst_kl", "token_agreement", "perplexity_change")
TOKEN_SPEED_GATES = ("first_token_ms", "tokens_per_s", "prefill_tokens_per_s")


class Tolerances(Section):
    """How an output is judged by what it is. docs/decide-what-passes.md explains each, with its default."""

    part_distance: NonNegative | None = None
    """The relative Euclidean distance of each part, such as scores beside boxes, at most. `null` judges no parts."""
    typical_size: NonNegative | None = None
    """A golden whose root mean square is smaller is near zero, and its error is held against this. 0 is strict."""
    quantisation_steps: Annotated[int, Field(ge=0)] = 1
    """A quantised output passes if no value is further from its golden than so many steps."""
    tie_margin: NonNegative | None = None
    """The share by which each score behind a choice may be off, for the choice to be a near tie. 0 allows none.

    For a task's answers, it is instead the gap between two probabilities.
    """
    near_tie_share: Fraction | None = None
    """The share of an output's values or rows that near ties may change, at most."""


class Limits(Tolerances):
    """Limits on one tensor. Each replaces the default of its name; `null` switches that one off."""

    relative_euclidean_distance: NonNegative | None = None
    """At most. The default is 1e-4 for fp32, 1e-2 for fp16, 5e-2 for bf16, 1e-1 for int8 and 2e-1 for int4."""
    cosine_similarity: Annotated[float, Field(ge=-1, le=1)] | None = None
    """At least."""
    sqnr_db: float | None = None
    """At least."""
    max_absolute_error: NonNegative | None = None
    """At most. The default is 0 for integer and boolean tensors that have no other limit."""
    mean_absolute_error: NonNegative | None = None
    """At most."""
    root_mean_square_error: NonNegative | None = None
    """At most."""
    max_relative_error: NonNegative | None = None
    """At most."""
    mean_relative_error: NonNegative | None = None
    """At most."""
    accumulated_relative_error: NonNegative | None = None
    """At most."""
    max_ulp_error: NonNegative | None = None
    """At most."""
    kullback_leibler_divergence: NonNegative | None = None
    """At most. It is computed only for tensors that have this limit."""


class MetricGate(Section):
    """Limits on one of a task's figures, or on a metric of your own."""

    min: float | None = None
    """At least."""
    max: float | None = None
    """At most."""
    drop: NonNegative | None = None
    """At most this far below the golden's value."""
    rise: NonNegative | None = None
    """At most this far above the golden's value, for a metric where lower is better."""


class Gates(Limits):
    """The tensor limits here apply to every output."""

    preset: Annotated[Preset, one_of(Preset)] = "default"
    """`default` (by precision) or `huawei` (the vendor's five published limits)."""
    tensors: dict[str, Limits] = {}
    """Limits by tensor name, module path or pattern (`*`, `?`); later ones win. What is named decides the verdict."""
    ignore: Annotated[list[str], ONE_OR_MORE] = []
    """Outputs, by name or pattern, that decide nothing."""
    top1: Fraction | None = None
    """Top-1 accuracy, at least. Needs `task.labels`."""
    top5: Fraction | None = None
    """Top-5 accuracy, at least. Needs `task.labels`."""
    top1_drop: Fraction | None = None
    """At most this far below the golden's. Without labels, every changed answer counts as lost."""
    top5_drop: Fraction | None = None
    """At most this far below the golden's. Needs `task.labels`."""
    top1_agreement: Fraction | None = None
    """The share of answers equal to the golden's, at least."""
    metrics: dict[str, MetricGate] = {}
    """Limits on the task's figures and on those of `task.metrics`, by name."""
    mean_kl: NonNegative | None = None
    """With `generate`, the mean KL divergence, at most. docs/check-a-language-model.md has the defaults."""
    worst_kl: NonNegative | None = None
    """The largest KL divergence of any token, at most."""
    token_agreement: Fraction | None = None
    """The share of tokens on which the device would choose as the golden did, at least."""
    perplexity_change: NonNegative | None = None
    """The share by which the perplexity of the golden's tokens rises, at most."""
    first_token_ms: NonNegative | None = None
    """The time to the first token, at most."""
    tokens_per_s: NonNegative | None = None
    """The rate of the later tokens, at least."""
    prefill_tokens_per_s: NonNegative | None = None
    """The rate at which a prompt's tokens are read, at least."""
    real_time_factor: NonNegative | None = None
    """With `loop`, the time that the steps take over the time that they stand for, at most."""
    latency_p50_ms: NonNegative | None = None
    """At most."""
    latency_p95_ms: NonNegative | None = None
    """At most."""
    latency_p99_ms: NonNegative | None = None
    """At most."""
    load_ms: NonNegative | None = None
    """Time to load the model, at most."""
    first_inference_ms: NonNegative | None = None
    """At most."""
    peak_memory_mb: NonNegative | None = None
    """Peak resident memory of the timed process, at most."""
    coverage: Fraction | None = None
    """The share of the reference's tensors that were compared, at least."""

    @property
    def falling_metrics(self) -> set[str]:
        """The task metrics where lower is better, as their gates tell."""
        return {name for name, gate in self.metrics.items() if gate.rise is not None or gate.max is not None}
