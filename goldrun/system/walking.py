"""Lists a user's folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".")


def files_below(
    folder: Path, skip: Callable[[Path], bool] = _is_hidden, *, with_empty_folders: bool = False
) -> Iterator[Path]:
    """Yields the files, following links unless they lead back up. `skip` leaves out a file or a whole folder."""
    for top, folders, files in os.walk(folder, followlinks=True):
        here, real = Path(top), Path(top).resolve()
        folders[:] = [
            name for name in folders if not skip(here / name) and not real.is_relative_to((here / name).resolve())
        ]
        if with_empty_folders and not folders and not files:
            yield here
        yield from (here / name for name in files if not skip(here / name) and (here / name).is_file())
