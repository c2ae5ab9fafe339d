"""The sections that let a run go unattended: when and where it runs, what it is held against, and who is told."""

import re
import zoneinfo
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from goldrun.schemas.config.fields import (
    BY_KIND,
    ONE_OR_MORE,
    Fraction,
    LocalPath,
    ModelSource,
    NonNegative,
    Seconds,
    Section,
    mistake,
    one_of,
)
from goldrun.schemas.errors import suggest
from goldrun.schemas.outcomes import CHECK_GROUPS

Outcome = Literal["passed", "failed", "error"]
ExecutorKind = Literal["threads", "dask", "workers"]
Effect = Annotated[float, Field(gt=0, le=1)]

_MACROS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0"}
_DATES = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %m %Y", "%m %d %Y")


def _cron(text: str) -> str:
    from cronsim import CronSim, CronSimError

    fields = _MACROS.get(text.strip().lower(), text).split()
    advice = 'Write minute, hour, day, month and weekday, as in "0 2 * * *".'
    try:
        if len(fields) != 5:
            raise mistake(f"{text!r} has {len(fields)} fields. {advice}")
        CronSim(" ".join(fields), datetime.now(UTC))
    except CronSimError as error:
        raise mistake(f"{text!r}: {str(error).lower()}. {advice}") from None
    return " ".join(fields)


def _time_zone(name: str) -> str:
    zones = {zone.lower(): zone for zone in sorted(zoneinfo.available_timezones() | {"UTC"})}
    if (zone := zones.get(name.strip().lower().replace(" ", "_"))) is None:
        raise mistake(f"{name!r} is not a time zone. {suggest(name, zones.values(), most=3)}")
    return zone


def _day(value: object) -> object:
    if isinstance(value, date):
        return value
    words, readings = " ".join(re.findall(r"\w+", re.sub(r"[T ]\d+:\d+.*", "", str(value)))), set()
    # With dots, the day comes first wherever they are used.
    for form in _DATES[:-1] if "." in str(value) else _DATES:
        with suppress(ValueError):
            readings.add(datetime.strptime(words, form).date())
    if len(readings) != 1:
        problem = f"could be {' or '.join(map(str, sorted(readings)))}" if readings else "is not a date"
        raise mistake(f"{value!r} {problem}. Write it as YYYY-MM-DD.")
    return readings.pop()


class Schedule(Section):
    """When `goldrun serve` runs the config."""

    cron: Annotated[str, AfterValidator(_cron)]
    """Minute, hour, day, month and weekday, as in `0 2 * * *`."""
    timezone: Annotated[str, AfterValidator(_time_zone)] = "UTC"
    """A name such as `Europe/Berlin`."""


def _variable_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise mistake("takes the name of an environment variable that holds the address, not the address itself.")
    return name


def _block_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+", name):
        raise mistake("takes a block's type and name, as in slack-webhook/nightly.")
    return name


class Notify(Section):
    """Where a run's summary is posted. Give one of the first two."""

    url_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    """The environment variable that holds a webhook's address. It gets JSON with the summary as `text`."""
    block: Annotated[str, AfterValidator(_block_name)] | None = None
    """One of Prefect's notification blocks, such as `slack-webhook/nightly`."""
    when: Annotated[list[Annotated[Outcome, one_of(Outcome)]], ONE_OR_MORE] = ["failed", "error"]
    """The outcomes to post: `failed` (regressions too) and `error` by default, or `passed`."""

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.url_env is None) == (self.block is None):
            raise mistake("needs either url_env or block.")
        return self


class Heartbeat(Section):
    """An outside monitor, which raises the alarm when `goldrun serve` stops calling it."""

    url_env: Annotated[str, AfterValidator(_variable_name)]
    """The environment variable that holds the monitor's address. It gets a GET request."""
    every_s: Annotated[float, Field(ge=1, le=86_400)] = 60
    """The time between two requests."""


class GcConfig(Section):
    """What stays in the store when `goldrun serve` frees space."""

    keep_days: NonNegative = 14
    """Artifacts, pages and cache entries that are younger stay."""
    keep_runs: NonNegativeInt = 3
    """The artifacts and pages of this many of the store's latest runs stay, however old."""


def _address(text: str) -> str:
    if re.match(r"\w+://[^/]*:[^/]*@", text):
        raise mistake("holds a password, which reports would keep. Give credentials through the environment.")
    return text


class Publish(Section):
    """A further place for reports. Give one of these."""

    url: Annotated[str, Field(pattern=r"^\w+://"), AfterValidator(_address)] | None = None
    """An address that `pyarrow.fs` takes, such as `s3://bucket/prefix?region=eu-west-1`."""
    path: LocalPath | None = None
    """A folder."""

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.url is None) == (self.path is None):
            raise mistake("needs either url or path.")
        return self


def _url_or_path(text: object) -> object:
    return {"url" if "://" in text else "path": text} if isinstance(text, str) else text


class Executor(Section):
    """What runs the cases."""

    kind: Annotated[ExecutorKind, one_of(ExecutorKind)] = "threads"
    """`threads`, `dask`, or `workers` of a Prefect work pool."""
    parallel: PositiveInt = 8
    """The most devices that are used at once, on threads or a local Dask cluster."""
    address: str | None = None
    """A Dask scheduler's address. The default is a local cluster."""
    pool: Annotated[str, Field(pattern=r"^[\w.-]+$")] = "goldrun"
    """The work pool, which gets a queue for each device."""

    @model_validator(mode="after")
    def _suits_the_kind(self) -> Self:
        if self.address and self.kind != "dask":
            raise mistake("is a Dask scheduler's. Add kind: dask.", "address")
        return self


def _check_id(text: str) -> str:
    group, dot, subject = text.strip().partition(".")
    if group.lower() not in CHECK_GROUPS:
        raise mistake(f"{text!r} is not a check's id, such as speed.latency_p50_ms. {suggest(group, CHECK_GROUPS)}")
    return group.lower() + dot + subject


class Waiver(Section):
    """A known failure, which does not fail the run."""

    case: dict[str, Any] = {}
    """`device` and swept keys, each with a value or a list of them. The default is every case."""
    check: Annotated[list[Annotated[str, AfterValidator(_check_id)]], ONE_OR_MORE] = []
    """The checks that it excuses, by id, pattern or group, such as `tensors.logits` or `speed`. The default is all."""
    reason: Annotated[str, Field(min_length=1)]
    """Why it is put up with."""
    until: Annotated[date, BeforeValidator(_day)]
    """The last day on which it holds, in UTC."""


class HistoryConfig(Section):
    """How a case is held against its earlier runs in the store."""

    gate: bool | None = None
    """A confirmed regression fails the case. The default is true for a config with a schedule."""
    experiment: bool | None = None
    """The run stays out of the history. The default is true where `--set` changes a config that has a schedule."""
    min_effect: Effect = 0.05
    """The smallest slowdown that matters."""
    metric_drop: Fraction = 0.01
    """The smallest worsening of a task metric that matters."""
    distance_factor: Annotated[float, Field(gt=1)] = 2
    """The smallest growth of `output_distance` that matters."""
    window: Annotated[int, Field(ge=3, le=1000)] = 20
    """The baseline is the median of this many runs."""
    min_runs: Annotated[int, Field(ge=3, le=1000)] = 5
    """With fewer, nothing is judged."""
    reruns: Annotated[int, Field(ge=1, le=10)] = 2
    """A regression must show in each of these too."""


class ValidationConfig(Section):
    """How a changed model is held against the one that it replaces."""

    baseline: ModelSource | None = None
    """The old model. `goldrun validate --baseline` sets it."""
    min_effect: Effect = 0.05
    """The smallest change of speed that matters."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.99
    """Of the speed ratio's interval."""
    budget_s: Seconds = 120
    """For each case's timing. When it ends undecided, the answer is inconclusive."""
    require_answer: bool = False
    """An inconclusive timing is an error."""
    metric_drop: Fraction = 0.01
    """How much worse a task metric may get, unless its gate has a drop or rise."""
    max_distance: NonNegative | None = None
    """Between the two models' outputs. The default is the gates' limits, or none where there are task metrics."""


class BisectConfig(Section):
    """How the commit or release that broke a case is found."""

    nightly: bool = False
    """A nightly of `goldrun serve` bisects a case that has newly failed, and posts what it finds."""
    carry: Annotated[list[LocalPath], ONE_OR_MORE] = []
    """Files and folders that git does not track, which each worktree needs although the config does not name them."""


def _text_stands_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


ScheduleField = Annotated[Schedule, _text_stands_for("cron")]
PublishField = Annotated[Publish, BeforeValidator(_url_or_path)]
ExecutorField = Annotated[Executor, BY_KIND, _text_stands_for("kind")]
