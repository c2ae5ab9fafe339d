"""Implements `--check`, which applies a run's tensor gates to files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from goldrun.checks.gates import DEFAULT_DISTANCE, limits_for, tensor_breaches
from goldrun.msaccucmp.algorithms import Figures
from goldrun.msaccucmp.conventions import Code, Refusal
from goldrun.schemas.config.document import Document, parse_yaml
from goldrun.schemas.config.gates import Gates, Limits
from goldrun.schemas.config.keys import set_key, split_key
from goldrun.schemas.config.messages import describe_mistakes
from goldrun.schemas.dtypes import PRECISION_SPELLINGS, Precision, is_float
from goldrun.schemas.errors import ConfigError, suggest
from goldrun.tensors.names import matches

_KEYS = ("preset", "tensors", *Limits.model_fields)


def _gates(settings: Sequence[str]) -> Gates:
    data: dict[str, Any] = {}
    for setting in settings:
        text, equals, value = setting.partition("=")
        key = split_key(text if text.strip(". ") else "?", data)
        if not equals or key[0] not in _KEYS:
            raise ConfigError(f"--gate {setting}: write KEY=VALUE. {suggest(key[0], _KEYS, most=30)}")
        set_key(data, key, parse_yaml(value, f"--gate {text}")[0])
    try:
        return Gates.model_validate(data)
    except ValidationError as error:
        raise ConfigError(describe_mistakes(error, Document("--gate", Path(), data))) from error


@dataclass(frozen=True)
class Judge:
    gates: Gates
    declared: Precision | None

    @classmethod
    def of(cls, settings: Sequence[str], precision: str | None) -> "Judge":
        """Reads the values of `--gate` and `--precision`."""
        spelt: Any = precision and PRECISION_SPELLINGS.get(precision.lower(), precision.lower())
        if precision and spelt not in DEFAULT_DISTANCE:
            raise Refusal(f"--precision {precision}: {suggest(precision, DEFAULT_DISTANCE)}", Code.BAD_FLAGS)
        try:
            return cls(_gates(settings), spelt)
        except ConfigError as error:
            raise Refusal(str(error), Code.BAD_FLAGS) from error

    @property
    def needs_divergence(self) -> bool:
        layers = (self.gates, *self.gates.tensors.values())
        return self.gates.preset == "huawei" or any(each.kullback_leibler_divergence is not None for each in layers)

    def precision(self, dtypes: Collection[str], *, quantised: bool = False) -> Precision:
        """Returns the declared precision, or else the coarsest that the files show."""
        if self.declared:
            return self.declared
        if quantised or any("float8" in dtype for dtype in dtypes):
            return "int8"
        return "bf16" if "bfloat16" in dtypes else "fp16" if "float16" in dtypes else "fp32"

    def unmatched(self, names: Collection[str]) -> list[str]:
        patterns = (pattern for pattern in self.gates.tensors if not any(matches(pattern, name) for name in names))
        return [f"--gate names {pattern!r}, which matches no tensor" for pattern in patterns]

    def breaches(self, name: str, figures: Figures, golden_dtype: str, precision: Precision) -> list[str]:
        limits = limits_for(self.gates, precision, name, integral=not is_float(golden_dtype))
        return tensor_breaches(figures.metrics, figures.divergence, limits)
