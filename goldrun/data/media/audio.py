"""Fills an input with recordings, and its attention mask if the model takes one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from goldrun.data.files import LazyArray, SampleFiles
from goldrun.data.media.folders import files_of
from goldrun.data.media.log_mel import LogMel
from goldrun.data.media.processors import Settings, published
from goldrun.data.media.recordings import Clip, clips_of
from goldrun.data.media.slots import Slot, is_mask
from goldrun.schemas.config.inputs import InputConfig
from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import TensorSpec

_OF_WAVES = ("Wav2Vec2FeatureExtractor", "EncodecFeatureExtractor", None)
_RATE_INPUTS = ("sr", "rate", "sample_rate", "sampling_rate")
_FULL_SCALE = 32_767


def rate_of(given: InputConfig, settings: Settings) -> int:
    if not isinstance(rate := given.rate or settings.get("sampling_rate"), int):
        raise InputError("nothing says at which rate the model hears. Add it, as in `rate: 16000`.")
    return rate


def _spectrogram(settings: Settings, rate: int) -> LogMel | None:
    if (kind := settings.get("feature_extractor_type")) in _OF_WAVES:
        return None
    if kind != "WhisperFeatureExtractor":
        raise InputError(f"the model takes the features of a {kind}, which goldrun cannot make. Write `preprocess`.")
    return LogMel(settings.get("feature_size", 80), settings.get("n_fft", 400), settings.get("hop_length", 160), rate)


def as_heard(wave: NDArray[Any], slot: Slot, *, normalises: bool) -> NDArray[Any]:
    """Scales a wave as the model takes it."""
    if normalises:
        wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
    return np.clip(wave, -1, 1) * _FULL_SCALE if slot.dtype.kind == "i" else wave


def rate_inputs(others: Sequence[TensorSpec], dims: Mapping[str, int], rate: int, path: Path) -> dict[str, SampleFiles]:
    """Fills the inputs that tell the model the sampling rate."""
    slots = (Slot.of(each, dims, 0, "int64", "a rate") for each in others if each.name.lower() in _RATE_INPUTS)
    return {each.name: SampleFiles([each.filled(np.array(rate))], [path], shared=True, recipe=rate) for each in slots}


def read_audio(
    path: Path, spec: TensorSpec, given: InputConfig, others: Sequence[TensorSpec], dims: Mapping[str, int]
) -> dict[str, SampleFiles]:
    settings = published(spec.name, given)
    rate = rate_of(given, settings)
    mel = _spectrogram(settings, rate)
    slot, hop = Slot.of(spec, dims, 2 if mel else 1, "float32", "a recording"), mel.hop if mel else 1
    # Whisper always takes a whole window, however short the sound.
    fixed = (slot.sizes[-1] or 0) * hop or (settings.get("chunk_length", 30) * rate if mel else None)
    chunk = max(round(given.chunk_s * rate), 1) if given.chunk_s else fixed
    if fixed and chunk and chunk > fixed:
        raise InputError(f"`chunk_s` is {given.chunk_s:g}, but the model takes only {fixed / rate:g} seconds.")
    normalises = settings.get("do_normalize", False) if given.normalise is None else given.normalise
    clips = clips_of(files_of("audio", path), rate, chunk)

    def length(clip: Clip) -> int:
        """The last chunk of a recording is padded, since it may be too short for the model."""
        return fixed or (chunk if chunk and clip.start else clip.length)

    def values(clip: Clip) -> NDArray[Any]:
        wave = as_heard(clip.wave(), slot, normalises=normalises)
        wave = np.pad(wave, (0, length(clip) - len(wave)))
        return slot.filled(mel.of(wave) if mel else wave)

    def sound(clip: Clip) -> LazyArray:
        shape = slot.shape((mel.bands, length(clip) // hop) if mel else (length(clip),))
        return LazyArray(slot.dtype, lambda: shape, lambda: values(clip))

    def mask(of: Slot, clip: Clip) -> LazyArray:
        steps = length(clip) // hop
        return LazyArray(of.dtype, lambda: of.shape((steps,)), lambda: of.filled(np.arange(steps) * hop < clip.length))

    listed, names, paths = list(clips.values()), list(clips), [clip.path for clip in clips.values()]
    recipe = rate, chunk, fixed, normalises, mel, soundfile.__libsndfile_version__, soxr.__version__
    sounds = SampleFiles(list(map(sound, listed)), paths, names, recipe=recipe, origin=lambda n: listed[n].origin)
    found = {spec.name: replace(sounds, copies=slot.copies)}
    for other in others:
        if is_mask(other) and "decoder" not in other.name:
            mask_slot = Slot.of(other, dims, 1, "int64", "a mask")
            found[other.name] = SampleFiles([mask(mask_slot, clip) for clip in listed], paths, names, recipe=recipe)
    return found | rate_inputs(others, dims, rate, paths[0])
