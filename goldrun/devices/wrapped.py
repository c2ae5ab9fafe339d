"""A site whose executions start through another program. The app that uses it needs to know nothing of that."""

from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from goldrun.schemas.interfaces import Files, Site


class WrappedSite:
    def __init__(
        self,
        site: Site,
        prefix: Callable[[PurePosixPath], Sequence[str]],
        files: Files,
        *,
        name: str | None = None,
        launcher: Sequence[str] | None = None,
        profiled: bool = False,
    ) -> None:
        """`prefix` goes before each command, and `files` beside its own. The rest replace the site's or the app's."""
        self.build_folder, self.inputs_folder = site.build_folder, site.inputs_folder
        self.python, self.threads, self.has_profiler = site.python, site.threads, site.has_profiler
        self.launcher = site.launcher if launcher is None else launcher
        #: These are the local folders of the executions so far.
        self.folders: list[Path] = []
        self._site, self._prefix, self._files, self._name, self._profiled = site, prefix, files, name, profiled

    def provide(self, folder: Path) -> PurePosixPath:
        return self._site.provide(folder)

    def execute(
        self,
        name: str,
        command: Callable[[PurePosixPath], Sequence[str]],
        *,
        files: Files,
        timed: bool,
        profiled: bool = False,
    ) -> Path:
        folder = self._site.execute(
            self._name or name,
            lambda folder: [*self._prefix(folder), *command(folder)],
            files={**self._files, **files},
            timed=timed,
            profiled=profiled or self._profiled,
        )
        self.folders.append(folder)
        return folder
