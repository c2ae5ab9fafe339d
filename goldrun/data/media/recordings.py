"""Decodes sound files with soundfile, as one channel at a given rate, whole or in chunks."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from goldrun.schemas.answers import Origin
from goldrun.schemas.config.root import MAX_SAMPLES
from goldrun.schemas.errors import InputError

_LONGEST_SAMPLE_S = 3600
#: The resampler gets so much of the sound on each side of a chunk, so that chunks join without a click.
_MARGIN_S = 1


@contextmanager
def opened(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        with path.open("rb") as content, soundfile.SoundFile(content) as file:
            yield file
    except soundfile.SoundFileError as error:
        problem = "it is damaged, or is no recording"
        raise InputError(f"{path} cannot be read: {problem}. Replace it, or move it away.") from error


@dataclass(frozen=True)
class Clip:
    """A part of a recording, counted in frames at the model's rate."""

    path: Path
    rate: int
    start: int
    length: int

    @property
    def origin(self) -> Origin:
        return Origin(self.path, span_s=(self.start / self.rate, (self.start + self.length) / self.rate))

    def wave(self) -> NDArray[np.float32]:
        # Reading starts at a whole second, which is a whole frame at both rates.
        first_s = max(self.start // self.rate - _MARGIN_S, 0)
        last_s = math.ceil((self.start + self.length) / self.rate) + _MARGIN_S
        with opened(self.path) as file:
            file.seek(first_s * file.samplerate)
            wave = file.read((last_s - first_s) * file.samplerate, "float32", always_2d=True).mean(axis=1)
            wave = wave if file.samplerate == self.rate else soxr.resample(wave, file.samplerate, self.rate)
        wave = wave[self.start - first_s * self.rate :][: self.length]
        if len(wave) < self.length - self.rate // 10:
            raise InputError(f"{self.path} is cut short. Replace it, or move it away.")
        return np.pad(wave, (0, self.length - len(wave)))


def clips_of(files: Mapping[str, Path], rate: int, chunk: int | None) -> dict[str, Clip]:
    """Returns the samples by name. A recording that has several chunks adds each one's start to its name."""
    clips: dict[str, Clip] = {}
    for name, path in files.items():
        with opened(path) as file:
            length = -(-file.frames * rate // file.samplerate)
        if not length:
            raise InputError(f"{path} holds no sound. Replace it, or move it away.")
        if min(chunk or length, length) > _LONGEST_SAMPLE_S * rate:
            raise InputError(f"{path} is longer than an hour. Set `chunk_s`.")
        starts = range(0, length, chunk or length)
        if len(clips) + len(starts) > MAX_SAMPLES:
            raise InputError(f"{path} brings the number of chunks past {MAX_SAMPLES}. Use longer or fewer.")
        for start in starts:
            title = f"{name}@{start / rate:.10g}s" if len(starts) > 1 else name
            clips[title] = Clip(path, rate, start, min(starts.step, length - start))
    return clips
