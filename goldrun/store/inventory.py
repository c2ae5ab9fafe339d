"""Lists what a run left among the artifacts, so that whatever a user adds there outlives it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from goldrun.system.outputs import replacing

_INVENTORY = "inventory.json"


def _contents(folder: Path) -> set[str]:
    """Returns every path below the folder, relative to it. Links are listed, and not followed."""
    paths = (Path(top, name) for top, folders, files in os.walk(folder) for name in (*folders, *files))
    return {str(path.relative_to(folder)) for path in paths} - {_INVENTORY}


def _made(folder: Path) -> set[str]:
    try:
        return _contents(folder) & set(json.loads((folder / _INVENTORY).read_bytes()))
    except FileNotFoundError:  # The run was killed, or is older than inventories.
        return _contents(folder)
    except (ValueError, TypeError):
        return set()


def _write(folder: Path, names: set[str]) -> None:
    with replacing(folder / _INVENTORY) as partial:
        partial.write_text(json.dumps(sorted(names)))


@contextmanager
def taking_inventory(folder: Path) -> Iterator[None]:
    """Records what appears in the folder meanwhile as the run's, along with what an earlier try made."""
    foreign = _contents(folder) - _made(folder)
    try:
        yield
    finally:
        with suppress(OSError):
            _write(folder, _contents(folder) - foreign)


def files_made(folder: Path) -> list[Path]:
    paths = (folder / name for name in _made(folder))
    return [path for path in paths if path.is_symlink() or not path.is_dir()]


def remove_made(folder: Path) -> None:
    """Removes the run's files, and those of its folders that are then empty."""
    # Plans, results and manifests go first, so that nobody takes what is left for whole.
    for path in sorted(files_made(folder), key=lambda path: path.suffix != ".json"):
        path.unlink()
    for name in sorted(_made(folder), reverse=True):
        if not any((folder / name).iterdir()):
            (folder / name).rmdir()
    if _contents(folder):
        _write(folder, set())
    else:
        (folder / _INVENTORY).unlink(missing_ok=True)
        folder.rmdir()
