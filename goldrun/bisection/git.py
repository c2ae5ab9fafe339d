"""Asks git about a repository, and checks its commits out in worktrees that leave nothing behind."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from goldrun.schemas.bisections import Candidate
from goldrun.schemas.errors import BuildError, GoldrunError, InputError
from goldrun.system.process import NOT_FOUND, if_killed, run_process

_TIMEOUT_S = 3600
#: Inside a hook, these variables would point a worktree's commands at the user's own index.
_GIT = (
    *("env", "-u", "GIT_DIR", "-u", "GIT_WORK_TREE", "-u", "GIT_INDEX_FILE", "GIT_TERMINAL_PROMPT=0"),
    *("git", "--no-optional-locks", "--literal-pathspecs", "-c", f"core.hooksPath={os.devnull}"),
    *("-c", "submodule.recurse=false"),
)
_SUBMODULE_MODE = "160000"


def _git(folder: Path, *arguments: str) -> str:
    with tempfile.TemporaryFile() as output:
        result = run_process([*_GIT, *arguments], cwd=folder, stdout=output, timeout_s=_TIMEOUT_S)
        if result.exit_code == NOT_FOUND:
            raise GoldrunError("Bisecting commits needs git. Install it.")
        if result.exit_code:
            raise BuildError(f"`git {arguments[0]}` {result.complaint()}")
        output.seek(0)
        return os.fsdecode(output.read()).removesuffix("\n")


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        try:
            return cls(Path(_git(folder, "rev-parse", "--show-toplevel")))
        except BuildError as error:
            advice = "To bisect a runtime's releases, add --package."
            raise InputError(f"{folder} is in no git checkout that can be read. {advice}\n{error}") from error

    def commit(self, revision: str) -> str:
        try:
            return _git(self.root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except BuildError as error:
            is_shallow = _git(self.root, "rev-parse", "--is-shallow-repository") == "true"
            advice = "The clone is shallow: `git fetch --unshallow`." if is_shallow else "Give a hash, tag or branch."
            raise InputError(f"{self.root} has no commit {revision!r}. {advice}") from error

    def _log(self, *arguments: str) -> list[Candidate]:
        fields = "--format=%H%x1f%P%x1f%s (%an, %as)"
        found = (each.split("\x1f", 2) for each in _git(self.root, "rev-list", fields, *arguments, "--").split("\n"))
        return [
            Candidate(each[0], "commit", each[0][:8], tuple(each[1].split()), _readable(each[2]))
            for each in found
            if len(each) == 3
        ]

    def commits_between(self, good: str, bad: str) -> list[Candidate]:
        """Lists the good commit and then all that the bad one has beyond it, each after its parents."""
        first, last = self.commit(good), self.commit(bad)
        if first == last:
            raise InputError(f"{good} and {bad} are the same commit. Give an earlier one as --good.")
        if self._log("-1", f"{last}..{first}"):
            raise InputError(f"{good} is no ancestor of {bad}. Give an earlier commit of that branch as --good.")
        return [*self._log("-1", first), *self._log("--topo-order", "--reverse", f"{first}..{last}")]

    def tracked(self, path: Path) -> set[Path]:
        """Returns the file, or the folder's files, that git has, in a submodule too."""
        names = _git(self.root, "ls-files", "-z", "--recurse-submodules", "--", str(path)).split("\0")
        return {self.root / name for name in names if name}

    def is_committed(self, path: Path) -> bool:
        if not (path.is_relative_to(self.root) and self.tracked(path)):
            return False
        return not _git(self.root, "status", "--porcelain", "--", str(path))

    def _submodules(self, commit: str) -> Iterator[tuple[str, str]]:
        """Yields the path and the commit of each that the user has checked out."""
        for entry in filter(None, _git(self.root, "ls-tree", "-r", "-d", "-z", commit).split("\0")):
            facts, _, path = entry.partition("\t")
            if facts.startswith(_SUBMODULE_MODE) and (self.root / path / ".git").exists():
                yield path, facts.split()[2]

    @contextmanager
    def worktree(self, commit: str, folder: Path) -> Iterator[None]:
        """Git forgets the worktree on leaving, even if goldrun is killed. No hook of the user's runs."""
        removal = "worktree", "remove", "--force", "--force", str(folder)

        def remove() -> None:
            with suppress(BuildError):  # It was never made.
                _git(self.root, *removal)

        with ExitStack() as stack:
            stack.enter_context(if_killed([*_GIT, *removal], self.root))
            stack.callback(remove)
            _git(self.root, "worktree", "add", "--quiet", "--force", "--force", "--detach", str(folder), commit)
            for path, own in self._submodules(commit):
                stack.enter_context(Repository(self.root / path).worktree(own, folder / path))
            yield


def _readable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")
