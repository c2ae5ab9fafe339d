"""Reads each image's right boxes, from a COCO file or from a folder of YOLO's text files."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, ValidationError

from goldrun.data.labels.matching import SampleFinder
from goldrun.data.labels.names import ClassFinder
from goldrun.data.media.folders import visible_files
from goldrun.data.model_defaults import read_json
from goldrun.data.tables import numbered_lines
from goldrun.schemas.answers import LabelledBox
from goldrun.schemas.errors import InputError

Boxes = tuple[tuple[LabelledBox, ...], ...]
#: Labelling tools let a box reach a little past the image.
_LARGEST_SHARE = 1.05


class _Image(BaseModel):
    id: int | str
    file_name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False


class _Category(BaseModel):
    id: int
    name: str = ""


class _CocoFile(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(path: Path, samples: Sequence[str], classes: Sequence[str]) -> tuple[Boxes, tuple[int, ...]]:
    """Returns the boxes. If the categories' names are not the model's, it returns their ids too."""
    try:
        coco = _CocoFile.model_validate(read_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path} is no COCO file: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    finder, class_finder = SampleFinder(samples), ClassFinder(classes)
    sample_of = {str(image.id): sample for image in coco.images if (sample := finder.find(image.file_name))}
    boxes = {sample: list[LabelledBox]() for sample in sample_of.values()}
    for sample in (sample for sample in samples if sample not in boxes):
        raise InputError(f"{path} lists no image for the sample {sample!r}. Each needs an entry with its `file_name`.")
    used = [each for each in coco.annotations if str(each.image_id) in sample_of]
    named = {each.id: found[0] for each in coco.categories if len(found := class_finder.matches(each.name)) == 1}
    unnamed = {each.category_id for each in used} - named.keys()
    if named and unnamed:
        name = next((each.name for each in coco.categories if each.id in unnamed), min(unnamed))
        raise InputError(f"{path}: the category {name!r} is none of the model's classes. Check task.classes.")
    for each in used:
        category = named.get(each.category_id, each.category_id)
        boxes[sample_of[str(each.image_id)]].append(LabelledBox(category, each.bbox, each.iscrowd))
    ids = () if named else tuple(sorted(each.id for each in coco.categories))
    return tuple(tuple(boxes[sample]) for sample in samples), ids


def _yolo_box(line: str, size: tuple[int, int]) -> LabelledBox | None:
    """A line has a class, and then a box's centre and size or a polygon's corners, as shares of the image."""
    try:
        category, *numbers = map(float, re.split(r"[\s,;]+", line))
    except ValueError:
        return None
    is_box, is_polygon = len(numbers) == 4, len(numbers) >= 6 and len(numbers) % 2 == 0
    is_inside = all(1 - _LARGEST_SHARE <= each <= _LARGEST_SHARE for each in numbers)
    if not ((is_box or is_polygon) and is_inside and math.isfinite(category) and category == abs(int(category))):
        return None
    if is_box:
        x, y, width, height = numbers
        numbers = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    xs, ys = [x * size[1] for x in numbers[::2]], [y * size[0] for y in numbers[1::2]]
    return LabelledBox(int(category), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))


def read_yolo(folder: Path, samples: Sequence[str], sizes: Sequence[tuple[int, int]]) -> Boxes:
    """`sizes` has each image's height and width. An image without a file has no objects, as in YOLO's own tools."""
    finder, texts = SampleFinder(samples), (file for file in visible_files(folder) if file.suffix.lower() == ".txt")
    files = {sample: file for file in texts if (sample := finder.find(file.relative_to(folder).as_posix()))}
    if not files:
        raise InputError(f"{folder} has no labels of these images, such as {samples[0]}.txt. Check task.labels.")

    def boxes_of(file: Path, size: tuple[int, int]) -> tuple[LabelledBox, ...]:
        found = {number: _yolo_box(line, size) for number, line in numbered_lines(file) if not line.startswith("#")}
        for number in (number for number, box in found.items() if box is None):
            advice = "Write a class number, then the centre's x and y, the width and the height, each from 0 to 1."
            raise InputError(f"{file}:{number}: is no YOLO label. {advice}")
        return tuple(filter(None, found.values()))

    return tuple(boxes_of(files[x], size) if x in files else () for x, size in zip(samples, sizes, strict=True))
