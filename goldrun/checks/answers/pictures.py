"""Makes the small pictures and sounds that a report's gallery embeds."""

import base64
import io
from contextlib import suppress
from importlib.util import find_spec

import numpy as np

from goldrun.checks.answers.frames import Frames, is_channels_last
from goldrun.checks.answers.reader import Array, Card, Item, TaskSamples, values_of
from goldrun.schemas.answers import Origin
from goldrun.schemas.errors import InputError

_LONGEST_SIDE, _LONGEST_SOUND_S, _SOUND_RATE, _LONGEST_TEXT = 560, 15, 16_000, 2000
#: These colours stay apart for most colour-blind readers. The last marks what differs.
_COLOURS = (0, 114, 255), (0, 200, 130), (255, 200, 0), (150, 90, 255), (0, 220, 255), (255, 140, 0), (255, 0, 60)


def _address(content: io.BytesIO, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def mask_picture(classes: Array, differs: Array | None = None) -> str:
    """Returns a picture to lay over the photo. Class 0 is clear."""
    from PIL import Image

    step = -(-max(classes.shape) // _LONGEST_SIDE)
    indices = np.where(classes > 0, (classes - 1) % (len(_COLOURS) - 1) + 1, 0)[::step, ::step].astype(np.uint8)
    if differs is not None:  # A single pixel that differs stays visible when the picture is made smaller.
        rows, columns = np.nonzero(differs)
        indices[rows // step, columns // step] = len(_COLOURS)
    image, content = Image.fromarray(indices), io.BytesIO()
    image.putpalette([0, 0, 0, *(level for colour in _COLOURS for level in colour)])
    image.save(content, "PNG", optimize=True, transparency=bytes([0, *[110] * (len(_COLOURS) - 1), 255]))
    return _address(content, "image/png")


def _photo(samples: TaskSamples, name: str, item: Item) -> Card:
    """Draws the input itself, so that it shows what the model saw, and boxes and masks lie over it as they are."""
    from PIL import Image

    values, colours = values_of(samples.inputs, name, item.sample).astype(np.float32), samples.data.colours
    is_last = colours.channels_last if colours else is_channels_last(values.shape)
    batch = values.reshape(-1, *values.shape[-3:])
    pixels = np.moveaxis(batch[item.index % len(batch)], -1 if is_last else 0, -1)
    if colours:
        pixels = (pixels * colours.gain + colours.bias)[..., :: -1 if colours.is_bgr else 1]
    else:
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    levels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    image, content = Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels), io.BytesIO()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(content, "JPEG", quality=75)
    return {"picture": _address(content, "image/jpeg"), "size": list(image.size)}


def _sound(origin: Origin) -> Card:
    import soundfile

    from goldrun.data.media.recordings import Clip

    assert origin.path and origin.span_s  # noqa: PT018
    start, end = origin.span_s
    frames = int(min(end - start, _LONGEST_SOUND_S) * _SOUND_RATE)
    # The file may have gone since the run began. The verdict does not depend on it.
    with suppress(InputError, OSError, soundfile.SoundFileError):
        wave, content = Clip(origin.path, _SOUND_RATE, int(start * _SOUND_RATE), frames).wave(), io.BytesIO()
        soundfile.write(content, wave, _SOUND_RATE, format="MP3")
        return {"sound": _address(content, "audio/mpeg")}
    return {}


def shown_input(samples: TaskSamples, item: Item) -> Card:
    origin, image_input = samples.origin(item.sample), Frames(samples).input_name
    if image_input and find_spec("PIL"):
        return _photo(samples, image_input, item)
    if origin.span_s:
        return _sound(origin)
    return {"input": origin.text[:_LONGEST_TEXT]} if origin.text else {}
