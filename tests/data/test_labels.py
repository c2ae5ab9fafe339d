"""Labels as people save them."""

import json

import pytest
from PIL import Image

from goldrun import ConfigError
from tests.data.fed import taking

CLASSES = {"kind": "classification", "classes": ["tabby, tabby cat", "Golden retriever"]}
NAMES = "tabby_cat/a", "golden-retriever/b"


def task_files(project, task, content=None):
    for name in NAMES:
        (project.folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 10)).save(project.folder / "photos" / f"{name}.jpg")
    if content is not None:
        project.write(task["labels"], content)
    taking(project, "float[1, 3, 8, 8] x")
    context = project.context(inputs={"x": {"images": "photos"}}, task=task)
    assert context.input_plan.sample_names == sorted(NAMES)
    return context.task_files


@pytest.mark.parametrize(
    ("labels", "content"),
    [
        ("photos", None),
        ("labels.txt", "1\n0\n"),
        ("labels.txt", "a.jpg 0\r\n\r\nb.jpg 1\r\nelsewhere.jpg 7"),
        ("labels.csv", "\ufeffMy labels\n\nLabel;File\nTABBY CAT;photos\\tabby_cat\\a.jpg\ngolden retriever;b\n;\n"),
    ],
    ids=["folders", "numbers", "named lines", "a spreadsheet"],
)
def test_classes(project, labels, content):
    assert task_files(project, CLASSES | {"labels": labels}, content).classes.tolist() == [[1], [0]]


def test_a_transcript_keeps_its_commas_and_quotes(project):
    project.write("letters.txt", "a \r\n \r\nb\r\n   \r\n")
    task = {"kind": "transcription", "vocabulary": "letters.txt", "labels": "labels.csv"}
    found = task_files(project, task, 'file,text\na.jpg,"Say ""hi"", Al"\nb.jpg,\n')
    assert (found.data.transcripts, found.data.vocabulary) == (("", 'Say "hi", Al'), ("a", " ", "b"))
    with pytest.raises(ConfigError, match="gives no text for any of these samples"):
        task_files(project, task, "file\na.jpg\nb.jpg\n")


def coco(category):
    images = [{"id": n, "file_name": f"{name}.jpg"} for n, name in enumerate("ab")]
    annotations = [{"image_id": 0, "category_id": each, "bbox": [1, 2, 3, 4]} for each in (17, 18)]
    categories = [{"id": 17, "name": "golden retriever"}, {"id": 18, "name": category}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def test_cocos_categories_are_matched_to_the_models_classes_by_name(project):
    found = task_files(project, CLASSES | {"kind": "detection", "labels": "coco.json"}, coco("tabby cat"))
    assert [[box.category for box in boxes] for boxes in found.data.boxes] == [[], [1, 0]]


@pytest.mark.parametrize(
    ("kind", "labels", "file", "content", "words"),
    [
        ("classification", "l.txt", "l.txt", "a.jpg 0", "has no label for the sample 'golden-retriever/b'"),
        ("classification", "l.txt", "l.txt", "a 0\nb 1\na 1", "l.txt:3: gives the sample 'tabby_cat/a' a second label"),
        ("classification", "l.txt", "l.txt", "0\n1\n0", "has 3 labels, but there are 2 samples"),
        ("detection", "l.json", "l.json", coco("horse"), "the category 'horse' is none of the model's classes"),
        ("detection", "l.json", "l.json", "{}", "is no COCO file: images: Field required"),
        ("detection", "yolo", "yolo/a.txt", "0 10 5 4 4", "a.txt:1: is no YOLO label"),
        ("segmentation", "masks", "masks/a.png", "", "has no mask for the sample 'golden-retriever/b'"),
    ],
)
def test_labels_that_do_not_fit_the_samples_are_refused(project, kind, labels, file, content, words):
    project.write(file, content)
    with pytest.raises(ConfigError, match=words):
        task_files(project, CLASSES | {"kind": kind, "labels": labels})
