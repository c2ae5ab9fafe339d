"""Fills an input of a loop with recordings, each of which is one sample whose steps are its chunks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from goldrun.data.files import LazyArray, SampleFiles
from goldrun.data.media.audio import as_heard, rate_inputs, rate_of
from goldrun.data.media.folders import files_of
from goldrun.data.media.processors import published
from goldrun.data.media.recordings import Clip, clips_of
from goldrun.data.media.slots import Slot
from goldrun.schemas.config.inputs import InputConfig
from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import TensorSpec
from goldrun.system.hashing import path_digest


def read_streams(
    path: Path, spec: TensorSpec, given: InputConfig, others: Sequence[TensorSpec], dims: Mapping[str, int]
) -> dict[str, SampleFiles]:
    """`spec` describes one step. The sound starts after silence, and its last chunk is filled with that."""
    rate, slot = rate_of(given, published(spec.name, given)), Slot.of(spec, dims, 1, "float32", "a recording")
    context, fixed = round((given.context_s or 0) * rate), slot.sizes[-1]
    chunk = round(given.chunk_s * rate) if given.chunk_s else (fixed or 0) - context
    if chunk < 1:
        raise InputError("nothing says how much sound a step takes. Add it, as in `chunk_s: 0.032`.")
    if fixed and context + chunk != fixed:
        raise InputError(f"`chunk_s` and `context_s` make {context + chunk} values, but the model takes {fixed}.")
    clips = clips_of(files_of("audio", path), rate, None)

    def stream(clip: Clip) -> LazyArray:
        steps = -(-clip.length // chunk)

        def values() -> NDArray[Any]:
            wave = as_heard(clip.wave(), slot, normalises=bool(given.normalise))
            wave = np.pad(wave, (context, steps * chunk - len(wave)))
            return np.stack([slot.filled(wave[step * chunk :][: context + chunk]) for step in range(steps)])

        return LazyArray(slot.dtype, lambda: (steps, *slot.shape((context + chunk,))), values)

    listed, paths = list(clips.values()), [clip.path for clip in clips.values()]
    tools = soundfile.__libsndfile_version__, soxr.__version__, path_digest(Path(__file__).parent)
    recipe = rate, chunk, context, given.normalise, tools
    sounds = SampleFiles(list(map(stream, listed)), paths, list(clips), recipe=recipe)
    return {spec.name: sounds, **rate_inputs(others, dims, rate, paths[0])}
