"""Keeps touching a file in the store, so that other hosts can tell that this process is alive."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_BEAT_S = 20
_SILENCE_S = 180


@contextmanager
def pulsing(path: Path) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT_S):
            with suppress(OSError):
                path.touch()

    path.touch()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def is_lifeless(path: Path) -> bool:
    """Says whether the file has gone untouched for too long, by the file system's clock, as the hosts' may differ."""
    (now := path.with_suffix(".now")).touch()
    return path.exists() and now.stat().st_mtime - path.stat().st_mtime > _SILENCE_S
