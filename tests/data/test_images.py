import numpy as np
import pytest
from PIL import Image

import goldrun
from tests.data.fed import fed, taking

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def save(project, name, pixels=PIXELS, **options):
    (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(project.folder / name, **options)


def only_tensor(project, model="float[N, 3, H, W] x", **keys):
    taking(project, model)
    (sample,) = fed(project, {"x": {"images": "photos", **keys}}).values()
    return sample["x"][0]


def test_channel_order_mean_and_deviation(project):
    save(project, "photos/a.png")
    found = only_tensor(project, channels="BGR", mean=[0.1, 0.2, 0.3], std=[1, 2, 4])
    assert np.allclose(found.transpose(1, 2, 0), (PIXELS[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4], atol=1e-6)


def test_an_integer_input_with_channels_last_takes_the_pixels_as_they_are(project):
    save(project, "photos/a.png")
    assert np.array_equal(only_tensor(project, "uint8[1, 4, 6, 3] x"), PIXELS)


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_a_photo_taken_on_its_side_is_turned_upright(project, suffix):
    exif = Image.Exif()
    exif[274] = 6  # The camera was turned a quarter clockwise.
    save(project, f"photos/a.{suffix}", np.rot90(PIXELS), exif=exif, lossless=True)
    assert np.array_equal(only_tensor(project, scale=255).transpose(1, 2, 0), PIXELS)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (np.full((2, 2), 51, np.uint8), 0.2),
        (np.full((2, 2), 1000, np.uint16), 1000 / 65535),
        (np.full((2, 2, 4), [0, 0, 0, 51], np.uint8), 0.8),
    ],
    ids=["grey", "16 bits", "black that is nearly transparent"],
)
def test_other_kinds_of_pixel_become_three_channels(project, pixels, expected):
    save(project, "photos/a.png", pixels)
    assert only_tensor(project) == pytest.approx(np.full((3, 2, 2), expected), rel=1e-5)


def test_a_letterbox_is_centred_in_grey_and_a_crop_takes_the_middle(project):
    save(project, "photos/a.png")
    boxed = only_tensor(project, "uint8[1, 6, 6, 3] x", fit="letterbox")
    assert np.array_equal(boxed[1:5], PIXELS)
    assert set(boxed[[0, 5]].flat) == {114}
    assert np.array_equal(only_tensor(project, "uint8[1, 4, 4, 3] x", fit="centre_crop"), PIXELS[:, 1:5])


def test_a_pixel_mask_marks_the_image_but_not_its_padding(project):
    save(project, "photos/a.png")
    taking(project, "float[1, 3, 6, 6] x, int64[1, 6, 6] pixel_mask")
    mask = fed(project, {"x": {"images": "photos", "fit": "pad"}})["a"]["pixel_mask"]
    assert mask[0].sum(axis=1).tolist() == [6, 6, 6, 6, 0, 0]


def test_stray_files_are_skipped_and_subfolders_take_turns(project):
    for name in ("cats/10.png", "cats/2.JPG", "dogs/1.png"):
        save(project, f"photos/{name}", format="PNG")
    for name in (".DS_Store", "Thumbs.db", "cats/._2.JPG", "__MACOSX/cats/2.JPG", "notes.txt"):
        project.write(f"photos/{name}", "no image")
    taking(project, "float[1, 3, 4, 4] x")
    assert list(fed(project, {"x": {"images": "photos"}})) == ["cats/2", "dogs/1", "cats/10"]


@pytest.mark.parametrize("kept", [0, 20, 0.7], ids=["empty", "a part of the header", "cut short"])
def test_a_corrupt_image_is_named(project, kept):
    save(project, "photos/good.jpg", np.tile(PIXELS, (20, 20, 1)))
    content = (project.folder / "photos/good.jpg").read_bytes()
    project.write("photos/bad.jpg", content[: kept if isinstance(kept, int) else int(kept * len(content))])
    taking(project, "float[1, 3, 4, 4] x")
    with pytest.raises(goldrun.InputError, match=r"bad\.jpg cannot be read"):
        fed(project, {"x": {"images": "photos"}})


def test_a_changed_photo_is_read_again(project):
    save(project, "photos/a.png")
    only_tensor(project)
    save(project, "photos/a.png", 255 - PIXELS)
    assert np.allclose(only_tensor(project).transpose(1, 2, 0), 1 - PIXELS / 255, atol=1e-6)


def test_your_own_function_makes_the_tensor_and_its_failure_names_the_photo(project):
    save(project, "photos/a.png")
    project.write("mine.py", "import numpy\ndef red(image): return numpy.asarray(image)[..., 0]\ndef bad(image): 1 / 0")
    assert np.array_equal(only_tensor(project, "float[1, 4, 6] x", preprocess="mine:red"), PIXELS[..., 0])
    message = project.mistake(inputs={"x": {"images": "photos", "preprocess": "mine:bad"}})
    assert "mine:bad failed on 'a'" in message
    assert "ZeroDivisionError" in message


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        ("float[1, 3, H, W] x", {"fit": "crop"}, "`fit: crop` needs `size`"),
        ("float[1, 3, 4, 4] x", {"multiple_of": 32}, "has no effect with `fit: stretch`"),
        ("float[1, 3, 4, 4] x", {"rate": 16000}, "applies only to an input with `audio`"),
        ("float[1, 3, 4, 4] x", {"size": 8}, "[1, 3, 8, 8]"),
        ("float[1, 8] x", {}, "cannot hold an image"),
        ("float[1, 3, 4, 4] x", {"images": "model.onnx"}, "is no image"),
    ],
)
def test_a_mistake_says_what_to_do(project, model, keys, words):
    save(project, "photos/a.png")
    taking(project, model)
    assert words in project.mistake(inputs={"x": {"images": "photos", **keys}})
