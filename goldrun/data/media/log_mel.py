"""Computes the log-mel spectrogram that Whisper takes."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Slaney's mel scale is linear up to this frequency, which is so many mels, and logarithmic above it.
_BEND_HZ, _BEND_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27
_HIGHEST_HZ = 8000
#: Whisper keeps so many powers of ten below the loudest value.
_KEPT_DECADES = 8


@dataclass(frozen=True)
class LogMel:
    bands: int
    window: int
    hop: int
    rate: int

    @functools.cached_property
    def _filters(self) -> NDArray[Any]:
        """Each band has a triangle of equal area over the Fourier transform's frequencies."""
        mels = np.linspace(0, _BEND_MELS + np.log(_HIGHEST_HZ / _BEND_HZ) / _LOG_STEP, self.bands + 2)
        above = _BEND_HZ * np.exp(_LOG_STEP * (mels - _BEND_MELS))
        corners = np.where(mels < _BEND_MELS, mels * _BEND_HZ / _BEND_MELS, above)
        frequencies = np.fft.rfftfreq(self.window, 1 / self.rate)
        triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
        return np.array([np.interp(frequencies, each, [0, 2 / (each[2] - each[0]), 0]) for each in triangles])

    def of(self, wave: NDArray[Any]) -> NDArray[Any]:
        """Returns a row for each band, and a column for each hop."""
        padded = np.pad(wave.astype(np.float64), self.window // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, self.window)[:: self.hop][: len(wave) // self.hop]
        power = np.abs(np.fft.rfft(frames * np.hanning(self.window + 1)[:-1])) ** 2
        levels = np.log10(np.maximum(self._filters @ power.T, 1e-10))
        scaled: NDArray[Any] = (np.maximum(levels, levels.max() - _KEPT_DECADES) + 4) / 4
        return scaled
