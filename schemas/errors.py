"""Errors that users see, each with its exit status. A failed gate is a result, not an error."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Self

EXIT_PASSED = 0
EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_INFRASTRUCTURE = 3


class GoldrunError(Exception):
    """Its message names the thing, what was found and the next step."""

    exit_code = EXIT_INFRASTRUCTURE
    #: This is a tool's name and all that it printed, which goes among the case's logs.
    log: tuple[str, str] | None = None

    def with_log(self, tool: str, output: str) -> Self:
        self.log = tool, output
        return self


class InputError(GoldrunError, ValueError):
    """Something the user supplied cannot be used."""

    exit_code = EXIT_USAGE


class ElementTypeError(InputError):
    """A file is sound, but its elements are not numbers that goldrun can read."""


class LayoutError(InputError):
    """A tensor's layout cannot be undone from what is known of it."""


class ConfigError(InputError):
    """A mistake in the config. `key` is its path, which the loader turns into a file and line."""

    def __init__(self, message: str, *, key: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.key = key


class BuildError(GoldrunError):
    """A model could not be fetched, exported or built."""


class ChangedFileError(BuildError):
    """A file was written to while goldrun was copying it."""


class UnrunnableError(BuildError):
    """The implementation that computes the goldens refuses the model as a whole."""


class DeviceError(GoldrunError):
    """A device, or the app on it, failed. Trying again would fail the same way."""


class ExecutionError(DeviceError):
    """The app started on the device, and ended by itself with an error."""


class TransientError(DeviceError):
    """The link to a device was lost, or could not be made. Trying again may work."""


class ServerError(GoldrunError):
    """The Prefect server could not be started or reached."""


def first_few(items: Sequence[str], most: int, rest: str = " and {count} more") -> str:
    """Joins the first `most` items with commas, and adds `rest` if any are left out."""
    return ", ".join(items[:most]) + (rest.format(count=len(items) - most) if len(items) > most else "")


def suggest(given: object, choices: Iterable[str], *, most: int = 12) -> str:
    """Returns a sentence with the nearest of `choices`, and the list of them."""
    options = list(choices)
    if not options:
        return "There are none to choose from."
    by_lower_case = {option.lower(): option for option in options}
    nearest = difflib.get_close_matches(str(given).lower(), by_lower_case, n=1, cutoff=0.5)
    guess = f"Did you mean {by_lower_case[nearest[0]]!r}? " if nearest else ""
    return f"{guess}Use one of: {first_few(options, most)}."


def explain(error: Exception) -> str:
    """Returns one message for any error, whether or not goldrun raised it."""
    if isinstance(error, GoldrunError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"Unexpected {type(error).__name__}: {error}"


def worst_exit_code(codes: Iterable[int]) -> int:
    """A failed gate wins over an error."""
    return max(codes, key=lambda code: (code == EXIT_FAILED, code))


def exit_code_of(error: Exception) -> int:
    return error.exit_code if isinstance(error, GoldrunError) else EXIT_INFRASTRUCTURE
