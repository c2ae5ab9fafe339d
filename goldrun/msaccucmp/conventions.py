"""Keeps what scripts written for msaccucmp rely on: its exit codes, console lines and result file names."""

import os
import re
import sys
import time
from enum import IntEnum
from pathlib import Path
from typing import Any

from goldrun.schemas.errors import ElementTypeError, GoldrunError, LayoutError
from goldrun.system.outputs import ForeignFileError


class Code(IntEnum):
    FINISHED = 0
    CHECK_FAILED = 1
    NO_DUMP = 2
    BAD_PATH = 3
    BAD_FLAGS = 6
    DAMAGED = 11
    BAD_INDEX = 12
    BAD_GRAPH = 13
    NO_USABLE_FILES = 18
    CANNOT_WRITE = 19
    CANNOT_PAIR = 20
    BAD_DTYPE = 21
    BAD_FORMAT = 22
    SHAPES_DIFFER = 23
    NOT_NPY = 24
    CONVERTER_FAILED = 26
    BAD_ALGORITHM = 31


class Refusal(GoldrunError):
    def __init__(self, message: str, code: Code) -> None:
        super().__init__(message)
        self.code = code


def code_of(error: GoldrunError | OSError) -> Code:
    if isinstance(error, Refusal):
        return error.code
    if isinstance(error, OSError):
        return Code.CANNOT_WRITE if error.filename is None else Code.BAD_PATH
    if isinstance(error, ForeignFileError):
        return Code.BAD_PATH
    if isinstance(error, ElementTypeError):
        return Code.BAD_DTYPE
    return Code.BAD_FORMAT if isinstance(error, LayoutError) else Code.DAMAGED


#: This collects what a command has said and found so far, for --json.
account: dict[str, Any] = {}


def say(text: str, level: str = "INFO") -> None:
    account.setdefault("messages", []).append({"level": level, "text": text})
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
    print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} ({os.getpid()}) - [{level}] {text}", file=sys.stderr)


def existing(path: str | Path, flag: str) -> Path:
    found = Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib's raises for an unknown user)
    if not str(path) or not os.access(found, os.R_OK):
        raise Refusal(f"{flag} {path}: does not exist, or cannot be read.", Code.BAD_PATH)
    return found


def output_folder(path: str | None) -> Path:
    folder = Path(os.path.expanduser(path or ".")).absolute()  # noqa: PTH111
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(f"-out {path}: cannot be made a folder ({error.strerror}).", Code.BAD_PATH) from error
    return folder


def new_result_file(folder: Path, prefix: str, suffix: str) -> Path:
    """Creates an empty file named after the time. If another run took this second, it takes the next free one."""
    moment = time.time()
    while True:
        path = folder / f"{prefix}_{time.strftime('%Y%m%d%H%M%S', time.localtime(moment))}{suffix}"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            moment += 1
        else:
            return path
