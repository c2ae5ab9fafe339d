"""Gives the case with each release of a package, which `app.packages` installs into an environment of its own."""

import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import distributions
from itertools import pairwise
from pathlib import Path

from packaging.version import InvalidVersion, Version

from goldrun.bisection.versions import TRUTH, Sections
from goldrun.runner.environment import find_uv
from goldrun.runtimes.environments import package_name
from goldrun.schemas.bisections import Candidate, Question
from goldrun.schemas.config.cases import Case
from goldrun.schemas.errors import BuildError, InputError, first_few
from goldrun.system.process import run_process

_TIMEOUT_S = 300


def _version(text: str, flag: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise InputError(f"{flag} {text!r} is not a version. With --package, write one such as 1.22.0.") from None


def _listed_by_pip(package: str, *, with_previews: bool) -> list[Version]:
    command = [sys.executable, "-m", "pip", "index", "versions", "--no-input", *["--pre"] * with_previews, package]
    result = run_process(command, timeout_s=_TIMEOUT_S)
    if not (found := re.search("^Available versions: (.*)", result.output, re.MULTILINE)):
        raise BuildError(f"Asked for the releases of {package}, pip {result.complaint()}")
    return [Version(each) for each in found[1].split(", ") if each[:1].isdigit()]


def _listed_by_uv(uv: str, package: str, good: Version, bad: Version) -> Iterator[Version]:
    """uv has no command that lists releases, so it is asked again and again for the newest below the last."""
    limit = f"<={bad}"
    while True:
        with tempfile.TemporaryFile() as wanted:
            wanted.write(f"{package}>={good},{limit}\n".encode())
            wanted.seek(0)
            command = [uv, "pip", "compile", "-", "--no-deps", "--no-header", "--python", sys.executable]
            result = run_process(command, stdin=wanted, cwd=Path("/"), timeout_s=_TIMEOUT_S)
        if result.exit_code and "No solution found" in result.output:
            return
        if result.exit_code or not (found := re.search(r"^[\w.-]+==(\S+)", result.output, re.MULTILINE)):
            raise BuildError(f"Asked for the releases of {package}, uv {result.complaint()}")
        yield (release := Version(found[1]))
        limit = f"<{release.public}"


def releases_between(package: str, good: Version, bad: Version) -> list[Version]:
    """Asks the installer that makes environments, so that the user's own index counts. Both ends are included."""
    if uv := find_uv():
        listed = list(_listed_by_uv(uv, package, good, bad))
    else:
        listed = _listed_by_pip(package, with_previews=good.is_prerelease or bad.is_prerelease)
    for end in (good, bad):
        if end not in listed:
            known = f" It has {first_few([str(each) for each in sorted(listed, reverse=True)], 12)}." if listed else ""
            raise InputError(f"The package index has no {package} {end} for this Python.{known}")
    return sorted({each for each in listed if good <= each <= bad})


def _release_in_use(package: str, packages: Sequence[str]) -> str:
    pins = [each.partition(";")[0].partition("==")[2].strip() for each in packages if package_name(each) == package]
    installed = [] if packages else [each.version.partition("+")[0] for each in distributions(name=package)]
    if not (found := next(filter(None, (*pins, *installed)), None)):
        raise InputError(f"The config does not say which release of {package} it uses. Give --bad.")
    return found


class Releases:
    def __init__(self, case: Case, question: Question) -> None:
        assert question.package
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", question.package):
            raise InputError(f"{question.package!r} is not a package's name. Write one such as onnxruntime.")
        self._package, self.notes = package_name(question.package), list[str]()
        self._sections = {key: case.to_json()["config"][key] for key in ("app", *TRUTH)}
        if (packages := self._sections["app"].get("packages")) is None:
            raise InputError(
                f"A {case.config.app.kind} app has no app.packages. Leave --package out to bisect commits."
            )
        good = _version(question.good, "--good")
        bad = _version(question.bad or _release_in_use(self._package, packages), "--bad")
        if good >= bad:
            raise InputError(f"{self._package} {good} is not older than {bad}. Give an older release as --good.")
        names = list(map(str, releases_between(self._package, good, bad)))
        later = (Candidate(name, self._package, name, (parent,)) for parent, name in pairwise(names))
        self.candidates: Sequence[Candidate] = [Candidate(names[0], self._package, names[0]), *later]

    def opened(self, candidate: Candidate, scratch: Path) -> AbstractContextManager[Sections]:
        app = self._sections["app"]
        own = [each for each in app["packages"] if package_name(each) == self._package]
        extras = "".join(re.findall(r"\[.*?\]", "".join(own))[:1])
        packages = [*(each for each in app["packages"] if each not in own), f"{self._package}{extras}=={candidate.id}"]
        return nullcontext(self._sections | {"app": app | {"packages": packages}})
