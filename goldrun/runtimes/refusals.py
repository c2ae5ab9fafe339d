"""Finds the taps that a converter refuses, or that make a build crash, so that the others can still be dumped."""

import re
from collections.abc import Callable, Collection, Sequence

from goldrun.schemas.errors import BuildError, ExecutionError
from goldrun.system.progress import log

MOST_CONVERSIONS = 40
_UNTRIED = f"the toolchain fails on some tap near it, which {MOST_CONVERSIONS} conversions did not single out"


class TappedBuildError(ExecutionError):
    """A build with taps was converted, and then failed on the device."""


def _reason(error: BuildError | TappedBuildError) -> str:
    first, *printed = str(error).splitlines()
    ending = re.search(r"(exited with|was ended by|was stopped at) [^:,]*", first)
    last_words = f" ({printed[-1].strip()[:200]})" if printed else ""
    who = "the converter fails" if isinstance(error, BuildError) else "the build fails on the device"
    return f"{who} when it is tapped: {f'it {ending[0]}' if ending else first}{last_words}"


def _named_in(error: Exception, taps: Collection[str]) -> list[str]:
    """Lists the taps that the last line of the converter's complaint names."""
    words = set(re.split(r"""[\s'"`,;()\[\]{}=]+""", str(error).splitlines()[-1]))
    return [tap for tap in taps if not words.isdisjoint((tap, f"{tap}:", f"{tap}."))]


def refused_taps(taps: Sequence[str], convert: Callable[[list[str]], object]) -> dict[str, str]:
    """Returns the reason for each tap that must be left out. The rest have been converted together.

    `convert` raises BuildError, or TappedBuildError if it also runs the result. A group that fails is split in halves,
    or at the taps that the complaint names.
    """
    accepted: set[str] = set()
    refused: dict[str, str] = {}
    pending = [list(taps)]
    for number in range(MOST_CONVERSIONS):
        if not pending:
            break
        group = max(pending, key=len)
        pending.remove(group)
        if number == 1:
            log.info("the toolchain fails on some of the taps; narrowing them down")
        trying = accepted.union(group)
        try:
            convert([tap for tap in taps if tap in trying])
            accepted = trying
        except (BuildError, TappedBuildError) as error:
            if len(group) == 1:
                refused[group[0]] = _reason(error)
                continue
            named = _named_in(error, group)
            part = named if 0 < len(named) < len(group) / 2 else group[: len(group) // 2]
            pending += [part, [tap for tap in group if tap not in part]]
    return refused | {tap: _UNTRIED for group in pending for tap in group}
