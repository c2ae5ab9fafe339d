"""goldrun's tensors against those of each model's own processor."""

from pathlib import Path

import numpy as np
import pytest
import skimage.data
import soundfile
from PIL import Image

from tests.data.fed import fed, taking
from tests.project import ROOT

pytestmark = pytest.mark.models
transformers = pytest.importorskip("transformers")

PHOTOS = [Path(*skimage.data.__path__, name) for name in ("chelsea.png", "rocket.jpg", "camera.png")]


def published(repository, loader):
    try:
        return loader.from_pretrained(repository)
    except OSError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    ("repository", "processor"),
    [
        ("microsoft/resnet-50", "ConvNextImageProcessorPil"),
        ("google/vit-base-patch16-224", "ViTImageProcessorPil"),
        ("facebook/dinov2-small", "BitImageProcessorPil"),
        ("facebook/detr-resnet-50", "DetrImageProcessorPil"),
    ],
)
def test_images(project, repository, processor):
    theirs = published(repository, getattr(transformers, processor))
    photos = {path.stem: Image.open(path).convert("RGB") for path in PHOTOS}
    photos |= {"tall": photos["chelsea"].rotate(90, expand=True), "strip": photos["rocket"].crop((0, 0, 637, 101))}
    (project.folder / "photos").mkdir()
    for name, photo in photos.items():
        photo.save(project.folder / "photos" / f"{name}.png", compress_level=0)
    taking(project, "float[N, 3, H, W] x")
    ours = fed(project, {"x": {"images": "photos", "preprocessor": f"hf://{repository}"}})
    for name, photo in photos.items():
        np.testing.assert_allclose(ours[name]["x"], theirs(photo, return_tensors="np")["pixel_values"], atol=1e-6)


@pytest.mark.parametrize(
    ("repository", "model"),
    [("facebook/wav2vec2-base-960h", "float[N, T] x"), ("openai/whisper-tiny", "float[N, 80, T] x")],
)
def test_audio(project, repository, model):
    theirs = published(repository, transformers.AutoFeatureExtractor)
    wave = (np.sin(np.arange(24000) ** 1.4 / 100) * np.random.default_rng(0).random(24000) / 2).astype(np.float32)
    soundfile.write(project.folder / "a.wav", wave, 16000, "FLOAT")
    taking(project, model)
    ours = fed(project, {"x": {"audio": "a.wav", "preprocessor": f"hf://{repository}"}})["a"]["x"]
    expected = theirs(wave, sampling_rate=16000, return_tensors="np")[theirs.model_input_names[0]]
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("repository", ["Xenova/all-MiniLM-L6-v2", "distilbert/distilgpt2"])
def test_text(project, repository):
    theirs = published(repository, transformers.AutoTokenizer)
    lines = [
        *(ROOT / "configs/minilm/sentences.txt").read_text().splitlines()[:3],
        "Ça coûte 5 €, 東京で。",
        "a " * 2000 + "b",
    ]
    project.write("a.txt", "\n".join(lines))
    taking(project, "int64[N, L] input_ids, int64[N, L] attention_mask")
    ours = fed(project, {"input_ids": {"text": "a.txt", "tokenizer": f"hf://{repository}"}})
    for line, tensors in zip(lines, ours.values(), strict=True):
        expected = theirs(line, truncation=True, return_tensors="np")
        assert {key: x.tolist() for key, x in tensors.items()} == {key: expected[key].tolist() for key in tensors}
