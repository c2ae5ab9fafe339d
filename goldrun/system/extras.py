"""Checks that an optional dependency is installed."""

from importlib.util import find_spec

from goldrun.schemas.errors import InputError

_MODULES = {
    "images": ("PIL",),
    "audio": ("soundfile", "soxr"),
    "text": ("tokenizers",),
    "tasks": ("PIL", "jiwer", "pycocotools", "scipy"),
}


def require_extra(extra: str) -> None:
    if missing := [module for module in _MODULES[extra] if not find_spec(module)]:
        raise InputError(f"needs {missing[0]}, which is not installed: pip install 'goldrun[{extra}]'.")
