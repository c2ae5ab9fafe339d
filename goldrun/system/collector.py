"""Keeps Python's garbage collector from walking the million objects that a command's imports build.

Those live to the end of the process, so collecting among them only costs time.
"""

import atexit
import gc

_is_paused = False


def pause_for_imports() -> None:
    global _is_paused
    _is_paused = True
    gc.disable()
    gc.set_threshold(200_000, 50, 100)
    atexit.register(gc.freeze)


def resume_after_imports() -> None:
    """Does nothing in a program that uses goldrun as a library, whose collector is its own affair."""
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.freeze()
        gc.enable()
