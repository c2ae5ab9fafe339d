"""Finds the sample that a name in a file of labels stands for."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

_SUFFIX = re.compile(r"\.\w*$")


class SampleFinder:
    """A label may name its sample with or without the file's suffix, and with more or fewer of its folders."""

    def __init__(self, samples: Sequence[str]) -> None:
        self._known = set(samples)
        self._by_last_part: dict[str, list[str]] = {}
        for sample in samples:
            self._by_last_part.setdefault(sample.rpartition("/")[2], []).append(sample)

    def find(self, name: str) -> str | None:
        parts = PurePosixPath(name.strip().replace("\\", "/")).parts
        for first in range(len(parts)):
            path = "/".join(parts[first:])
            if found := next((each for each in (path, _SUFFIX.sub("", path)) if each in self._known), None):
                return found
        if len(parts) == 1:
            for last in (parts[0], _SUFFIX.sub("", parts[0])):
                if len(samples := self._by_last_part.get(last, [])) == 1:
                    return samples[0]
        return None
