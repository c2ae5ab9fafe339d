import json

import numpy as np
import pytest
import soundfile
import yaml
from PIL import Image

from tests.data.fed import fed, taking


def written(project, *arguments):
    done = project.call("init", "model.onnx", "--force", *arguments)
    assert done.exit_code == 0, done.output
    assert project.call("check", "model.yaml").exit_code == 0
    return yaml.safe_load((project.folder / "model.yaml").read_text())


def test_photos_in_class_folders_are_labelled_and_use_the_settings_beside_the_model(project):
    project.model(
        "g (float[N, 3, H, W] x) => (float[N, 3] logits) { logits = ReduceMean<axes = [2, 3], keepdims = 0>(x) }"
    )
    project.write("config.json", json.dumps({"id2label": {"0": "red", "1": "green", "2": "blue"}}))
    settings = {"size": {"height": 4, "width": 2}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    project.write("preprocessor_config.json", json.dumps(settings))
    for colour in ("red", "blue"):
        (project.folder / "my photos" / colour).mkdir(parents=True)
        Image.new("RGB", (9, 9), colour).save(project.folder / "my photos" / colour / "1.png")
    config = written(project, "--data", "my photos")
    assert config["task"] == {"kind": "classification", "labels": "my photos"}
    assert fed(project, config["inputs"])["red/1"]["x"][0, :, 3, 1].tolist() == [2, -2, -2]


def test_a_table_of_texts_fills_three_inputs_and_brings_its_labels(project):
    taking(project, "int64[N, L] input_ids, int64[N, L] attention_mask, int64[N, L] token_type_ids")
    project.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\ngood")
    project.write("reviews.csv", "review,label\ngood,1\nbad,0\n")
    config = written(project, "--data", "reviews.csv", "--task", "classification")
    assert (config["inputs"], config["task"]["labels"]) == ({"input_ids": {"text": "reviews.csv"}}, "reviews.csv")


def test_without_published_settings_the_guesses_are_written_out(project):
    taking(project, "float[N, T] x")
    soundfile.write(project.folder / "a.wav", np.zeros(800), 8000)
    assert written(project, "--data", "a.wav")["inputs"] == {"x": {"audio": "a.wav", "rate": 16000}}


def test_a_model_with_a_fixed_height_and_an_open_width_takes_lines(project):
    taking(project, "float[N, 3, 48, W] x")
    Image.new("RGB", (100, 24)).save(project.folder / "a.png")
    assert fed(project, written(project, "--data", "a.png")["inputs"])["a"]["x"].shape == (1, 3, 48, 200)


@pytest.mark.parametrize(("data", "words"), [("nowhere", "does not exist"), ("a.txt", "none of the model's inputs")])
def test_data_that_the_model_cannot_take_is_refused(project, data, words):
    project.model()
    project.write("a.txt", "hello")
    done = project.call("init", "model.onnx", "--data", data)
    assert (done.exit_code, words in done.stderr, list(project.folder.glob("*.yaml"))) == (2, True, [])


@pytest.mark.parametrize(("settings", "chat"), [({}, {}), ({"chat_template": "{{ messages }}"}, {"chat": True})])
def test_a_decoder_with_a_cache_takes_the_texts_as_prompts(project, settings, chat):
    taking(project, "int64[1, L] input_ids, float[1, 2, P, 4] past_key_values_0")
    project.write("vocab.txt", "[UNK]")
    project.write("tokenizer_config.json", json.dumps(settings))
    project.write("prompts.txt", "Hello")
    assert project.call("init", "model.onnx", "--data", "prompts.txt").exit_code == 0
    config = yaml.safe_load((project.folder / "model.yaml").read_text())
    assert config["generate"] == {"prompts": "prompts.txt", "tokens": 32} | chat
    assert config.keys() == {"name", "app", "generate"}
