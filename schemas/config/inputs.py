"""The `inputs` section: where each input's samples come from, and how photos, recordings and text become tensors."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from goldrun.schemas.config.fields import (
    ONE_OR_MORE,
    Dimension,
    DTypeField,
    FunctionSource,
    HubOrPath,
    Section,
    Source,
    mistake,
    one_of,
)

Location = Literal["host", "gpu"]
Medium = Literal["images", "audio", "text"]
Fit = Literal["stretch", "crop", "letterbox", "pad", "line", "keep"]
Resample = Literal["nearest", "bilinear", "bicubic", "lanczos", "opencv"]
Channels = Literal["rgb", "bgr", "grey"]
Layout = Literal["nchw", "nhwc"]

MOST_PIXELS_ON_A_SIDE = 16_384
_Side = Annotated[int, Field(ge=1, le=MOST_PIXELS_ON_A_SIDE)]
_FOR_IMAGES = (
    *("size", "fit", "shortest_edge", "longest_edge", "multiple_of", "shrink", "fill", "resample"),
    *("channels", "layout", "scale", "mean", "std"),
)
#: These keys say how each medium becomes a tensor.
_KEYS: dict[Medium, tuple[str, ...]] = {
    "images": ("preprocess", "preprocessor", *_FOR_IMAGES),
    "audio": ("preprocess", "preprocessor", "rate", "chunk_s", "context_s", "normalise"),
    "text": ("preprocess", "column", "tokenizer", "max_tokens"),
}
_KEPT_WITH_A_FUNCTION = ("preprocess", "preprocessor", "rate", "chunk_s", "column")


def _height_and_width(size: object) -> object:
    return [size, size] if isinstance(size, int) else size


def _one_or_three(numbers: list[float]) -> list[float]:
    if len(numbers) not in (1, 3):
        raise mistake(f"has {len(numbers)} numbers. Write one, or one for each of three channels.")
    return numbers


class InputConfig(Section):
    """One input. Without `file`, `images`, `audio`, `text` or `value` it is seeded."""

    dtype: DTypeField | None = None
    """The element type. The default is the model's."""
    shape: list[Dimension] | None = None
    """One sample's shape, in sizes and names from `dims`. The default is the model's."""
    file: Source | None = None
    """A `.npy`, `.npz` or `.bin` file (one more leading axis holds several samples), or a folder of samples."""
    value: int | float | list[int | float] | Annotated[str, Field(pattern=r"^[^\d\s.+-]")] | None = None
    """A constant for every element, a name from `dims`, or a list that is repeated along the last axis."""
    range: tuple[int | float, int | float] | None = None
    """Seed evenly from the first number to the second, both included."""
    location: Annotated[Location, one_of(Location, {"cpu": "host", "device": "gpu"})] = "host"
    """`host`, or `gpu` for an input that a CUDA app finds in GPU memory when its timing starts."""
    images: Source | None = None
    """An image, or a folder of them. docs/feed-real-data.md explains this key and those that follow."""
    audio: Source | None = None
    """A recording, or a folder of them."""
    text: Source | None = None
    """A text file with a sample on each line, a CSV file, or a folder with a text file for each sample."""
    preprocess: FunctionSource | None = None
    """A `module:function` that turns one image, recording or text into the tensor."""
    preprocessor: HubOrPath | None = None
    """A repository, folder or file with a `preprocessor_config.json`, for the defaults. The default is the model's."""
    size: Annotated[tuple[_Side, _Side], BeforeValidator(_height_and_width)] | None = None
    """An image's height and width, or one number for both. The default is the model's."""
    fit: Annotated[Fit, one_of(Fit, {"resize": "stretch", "center_crop": "crop", "centre_crop": "crop"})] | None = None
    """How an image gets that size: `stretch`, `crop`, `letterbox`, `pad` or `line`. `keep` keeps its proportions."""
    shortest_edge: _Side | None = None
    """With `crop` or `keep`, the length that the shorter side is scaled to."""
    longest_edge: _Side | None = None
    """With `keep`, the longer side's length, at most."""
    multiple_of: _Side | None = None
    """With `keep`, both sides are rounded to a multiple of this."""
    shrink: bool | None = None
    """With `keep`, false leaves an image that is larger than `shortest_edge` as it is."""
    fill: Annotated[int, Field(ge=0, le=255)] | None = None
    """The grey level of the padding. The default is 114 for `letterbox`, and otherwise 0 in the finished tensor."""
    resample: Annotated[Resample, one_of(Resample, {"linear": "bilinear", "cubic": "bicubic"})] | None = None
    """Pillow's `bilinear` (the default), `bicubic`, `lanczos` or `nearest`, or `opencv` for that library's default."""
    channels: Annotated[Channels, one_of(Channels, {"gray": "grey"})] | None = None
    """`rgb`, `bgr` or `grey`. The default is `grey` for a model with one channel, and otherwise `rgb`."""
    layout: Annotated[Layout, one_of(Layout, {"chw": "nchw", "hwc": "nhwc"})] | None = None
    """`nchw` or `nhwc`. By default the model's shape tells."""
    scale: PositiveFloat | None = None
    """The value of a white pixel before `mean` and `std`. The default is 1, or 255 for an integer input."""
    mean: Annotated[list[float], ONE_OR_MORE, AfterValidator(_one_or_three)] | None = None
    """Subtracted from each channel, in the order of `channels`."""
    std: Annotated[list[PositiveFloat], ONE_OR_MORE, AfterValidator(_one_or_three)] | None = None
    """Each channel is then divided by this."""
    rate: Annotated[int, Field(ge=100, le=384_000)] | None = None
    """The model's sampling rate, in hertz."""
    chunk_s: Annotated[float, Field(ge=0.001, le=3600)] | None = None
    """Cuts each recording into samples of so many seconds. The default is the model's fixed length, if it has one."""
    context_s: Annotated[float, Field(ge=0, le=3600)] | None = None
    """In `loop.over`, each step's chunk starts with so many seconds of the sound before it."""
    normalise: bool | None = None
    """Gives each recording a mean of 0 and a variance of 1."""
    column: Annotated[list[str], ONE_OR_MORE, Field(min_length=1, max_length=2)] | None = None
    """The heading of the CSV column that holds the text, or two headings for a model that takes pairs."""
    tokenizer: HubOrPath | None = None
    """A repository, folder or file with a `tokenizer.json` or BERT's `vocab.txt`. The default is the model's."""
    max_tokens: Annotated[int, Field(ge=2, le=1 << 20)] | None = None
    """Longer texts are cut. The default is the model's fixed length, or else the tokenizer's limit, or 512."""

    @property
    def medium(self) -> Medium | None:
        return next((medium for medium in _KEYS if getattr(self, medium) is not None), None)

    @property
    def source(self) -> Source | None:
        """This is the file or folder that the samples come from, of whichever kind."""
        source: Source | None = getattr(self, self.medium or "file")
        return source

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        given = [key for key in ("file", "value", "range", *_KEYS) if getattr(self, key) is not None]
        if len(given) > 1:
            raise mistake(f"{' and '.join(given)} exclude each other. Keep one.", given[-1])
        if self.range and self.range[0] > self.range[1]:
            raise mistake("the first number is the larger. Write [lowest, highest].", "range")
        return self

    @model_validator(mode="after")
    def _keys_suit_the_medium(self) -> Self:
        for key in dict.fromkeys(key for keys in _KEYS.values() for key in keys if getattr(self, key) is not None):
            if self.medium is None or key not in _KEYS[self.medium]:
                media = " or ".join(f"`{medium}`" for medium, keys in _KEYS.items() if key in keys)
                raise mistake(f"applies only to an input with {media}.", key)
            if self.preprocess and key not in _KEPT_WITH_A_FUNCTION:
                raise mistake("has no effect, since `preprocess` makes the tensor. Remove one of the two.", key)
        return self


def prepared_like(judged: InputConfig | None, own: InputConfig) -> InputConfig:
    """Returns an input with other samples, which takes from the `judged` one each setting that it lacks."""
    keys = ["dtype", "shape"]
    if own.medium:
        is_replaced = own.preprocess is not None
        keys += (key for key in _KEYS[own.medium] if not is_replaced or key in _KEPT_WITH_A_FUNCTION)
    if own.medium and any(
        getattr(own, key) is not None for key in _KEYS[own.medium] if key not in _KEPT_WITH_A_FUNCTION
    ):
        keys = [key for key in keys if key != "preprocess"]
    return own.model_copy(update={key: getattr(judged, key, None) for key in keys if getattr(own, key) is None})


def from_shorthand(declaration: Any) -> Any:
    """`float32 [N, 1]` stands for a dtype and a shape, and `float32` for a scalar."""
    match = re.fullmatch(r"\s*(\w+)\s*(?:\[(.*)\])?\s*", declaration) if isinstance(declaration, str) else None
    return {"dtype": match[1], "shape": (match[2] or "").replace(",", " ").split()} if match else declaration
