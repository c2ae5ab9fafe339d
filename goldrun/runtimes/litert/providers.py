"""LiteRT's engine for the C runner, and the accelerators that only that one reaches."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from goldrun.runtimes.runners.sdk import CEngine
from goldrun.schemas.config.apps import ModelAppConfig
from goldrun.schemas.errors import ConfigError, suggest
from goldrun.schemas.executions import Capabilities

C_ENGINE = CEngine(Path(__file__).parent, "libLiteRt.so", ("libLiteRt*.so", "libQnn*.so", "libneuron*.so"))
_PROVIDERS, _FALLBACK = ("cpu", "gpu", "npu"), "cpu_fallback"


def check_provider(app: ModelAppConfig, *, is_compiled: bool) -> None:
    if (provider := app.provider.lower()) not in _PROVIDERS:
        raise ConfigError(f"LiteRT has no such provider. {suggest(provider, _PROVIDERS)}", key=("app", "provider"))
    if provider != "cpu" and not is_compiled:
        problem = "from Python, LiteRT runs on the CPU. For another provider, give app.sdk and `python: null`."
        raise ConfigError(problem, key=("app", "provider"))
    for option in app.provider_options:
        if option != _FALLBACK or provider == "cpu":
            problem = f"LiteRT has only {_FALLBACK}, for the gpu and the npu. Leave this out."
            raise ConfigError(problem, key=("app", "provider_options", option))


def provider_settings(app: ModelAppConfig) -> dict[str, Any]:
    falls_back = str(app.provider_options.get(_FALLBACK)).lower() in ("true", "1")
    return {"provider": app.provider.lower(), _FALLBACK: falls_back}


def on_its_provider(capabilities: Capabilities, app: ModelAppConfig) -> Capabilities:
    return replace(capabilities, accelerator=None if app.provider.lower() == "cpu" else app.provider)
