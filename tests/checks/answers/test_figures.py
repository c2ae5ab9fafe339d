"""Each kind's figures against the field's libraries, called directly."""

import json

import jiwer
import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.metrics import jaccard_score, top_k_accuracy_score
from sklearn.neighbors import NearestNeighbors

from goldrun.checks.intervals import Tally
from tests.checks.answers.sides import figures, judged, photos


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_classification(project, random):
    golden = 2 * random.standard_normal((30, 1, 8))
    actual, labels = (
        golden + random.standard_normal(golden.shape),
        (golden[:, 0] + random.random((30, 8)) * 4).argmax(1),
    )
    project.write("labels.txt", "\n".join("abcdefgh"[label].upper() for label in labels))
    task = {"kind": "classification", "labels": "labels.txt", "classes": list("abcdefgh"), "k": 2}
    case = judged(project, {"y": actual}, {"y": golden}, task=task)
    for side, scores in (("actual", actual), ("golden", golden)):
        for name, k in {"top1": 1, "top_k": 2, "top5": 5}.items():
            assert figures(case, side)[name] == top_k_accuracy_score(labels, scores[:, 0], k=k, labels=range(8))
    assert figures(case)["top1_agreement"] == np.mean(actual.argmax(2) == golden.argmax(2))
    assert figures(case)["mean_kl"] == pytest.approx(
        entropy(softmax(golden, 2), softmax(actual, 2), axis=2).mean(), 1e-5
    )


def coco_map(labels, boxes_by_image):
    found = [
        {"image_id": image, "category_id": int(kind), "score": score, "bbox": [x, y, right - x, bottom - y]}
        for image, boxes in enumerate(boxes_by_image)
        for x, y, right, bottom, score, kind in boxes.tolist()
    ]
    evaluation = COCOeval_faster(right := COCO(labels), right.loadRes(found), "bbox")
    evaluation.run()
    return pytest.approx(list(evaluation.stats[:2]))


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_detection(project, random, form):
    """Photos of 100 by 200 pixels are letterboxed into 100 by 100, so a box is half its size and 25 lower."""
    corners = random.uniform(0, 50, (12, 4, 2)) * [2, 1]
    sizes, kinds = random.uniform(15, 45, (12, 4, 2)), random.integers(0, 3, (12, 4))
    annotations = [
        {"image_id": image, "category_id": int(kinds[image, n]), "bbox": [*corners[image, n], *sizes[image, n]]}
        | {"id": 4 * image + n + 1, "area": sizes[image, n].prod(), "iscrowd": int(form == "coco" and image + n == 5)}
        for image in range(12)
        for n in range(4)
    ]
    labels = {"images": [{"id": n, "file_name": f"val/{n}.png"} for n in range(12)], "annotations": annotations}
    project.write("coco", json.dumps(labels := labels | {"categories": [{"id": n} for n in range(3)]}))
    for image in range(12):
        shares = np.hstack([corners[image] + sizes[image] / 2, sizes[image]]) / [200, 100, 200, 100]
        project.write(
            f"yolo/{image}.txt",
            "\n".join(" ".join(map(str, [k, *x])) for k, x in zip(kinds[image], shares, strict=True)),
        )

    def detected(noise):
        boxes = np.tile(np.dstack([corners, corners + sizes, np.zeros((12, 4)), kinds]), (1, 2, 1))
        return boxes + np.dstack(
            [random.normal(0, noise, (12, 8, 4)), random.uniform(0.1, 1, (12, 8)), np.zeros((12, 8))]
        )

    actual, golden = detected(3), detected(1)
    sides = ({"y": (side * [0.5, 0.5, 0.5, 0.5, 1, 1] + [0, 25, 0, 25, 0, 0])[:, None]} for side in (actual, golden))
    image = {"images": photos(project, [(100, 200)] * 12), "fit": "letterbox", "size": 100}
    case = judged(project, *sides, image=image, task={"kind": "detection", "labels": form})
    for side, boxes in (("actual", actual), ("golden", golden)):
        assert [figures(case, side)[name] for name in ("map", "map50")] == coco_map(labels, boxes)


def test_segmentation(project, random):
    golden = random.standard_normal((5, 1, 3, 8, 12))
    actual = golden + random.standard_normal(golden.shape) / 2
    labels = (golden[:, 0] + random.standard_normal((5, 3, 8, 12))).argmax(1).repeat(2, 1).repeat(2, 2)
    labels[:, :3] = 255
    (project.folder / "masks").mkdir()
    for sample, label in enumerate(labels):
        Image.fromarray(label.astype(np.uint8)).save(project.folder / "masks" / f"{sample}.png")
    image, task = {"images": photos(project, [(16, 24)] * 5)}, {"kind": "segmentation", "labels": "masks"}
    found = figures(judged(project, {"y": actual}, {"y": golden}, image=image, task=task))
    ours, right = actual[:, 0].argmax(1), golden[:, 0].argmax(1)
    assert found["same_pixels"] == pytest.approx(np.mean(ours == right))
    assert found["mask_iou"] == pytest.approx(jaccard_score(right.ravel(), ours.ravel(), average="macro"))
    enlarged = ours.repeat(2, 1).repeat(2, 2)
    assert found["miou"] == pytest.approx(jaccard_score(labels[labels < 255], enlarged[labels < 255], average="macro"))


def spelled(texts, alphabet="-abcdefghijklmnopqrstuvwxyz "):
    """Returns CTC scores with two steps for each letter and a blank after it, where `-` is the blank."""
    steps = ("".join(f"{letter * 2}-" for letter in text).ljust(60, "-") for text in texts)
    return {"y": [9 * np.eye(len(alphabet))[list(map(alphabet.index, row))][None] - 3 for row in steps]}


def test_transcription(project):
    labels, golden = ["the cat sat", "hello all", "good bye"], ["the cat sat", "hallo all", "good bye"]
    actual = ["the bat sat on", "halo all", "goodbye"]
    project.write("letters.txt", "\n".join("abcdefghijklmnopqrstuvwxyz"))
    project.write("labels.txt", "\n".join(labels))
    task = {"kind": "transcription", "vocabulary": "letters.txt", "labels": "labels.txt"}
    case = judged(project, spelled(actual), spelled(golden), task=task)
    for name, rate in {"cer": jiwer.cer, "wer": jiwer.wer}.items():
        assert figures(case)[name] == pytest.approx(rate(labels, actual))
        assert figures(case, "golden")[name] == pytest.approx(rate(labels, golden))
        assert figures(case)[f"{name}_to_golden"] == pytest.approx(rate(golden, actual))


def test_embedding(project, random):
    groups = np.arange(24) % 6
    golden = random.standard_normal((6, 1, 1, 8))[groups] + 2 * random.standard_normal((24, 1, 3, 8))
    actual = golden + random.standard_normal(golden.shape)
    project.write("groups.txt", "\n".join(f"topic {group}" for group in groups))
    found = figures(
        judged(project, {"y": actual}, {"y": golden}, task={"kind": "embedding", "labels": "groups.txt", "k": 2})
    )
    ours, right = actual[:, 0].mean(1), golden[:, 0].mean(1)
    cosines = (ours * right).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(right, axis=1)
    assert (found["cosine"], found["worst_cosine"]) == pytest.approx((cosines.mean(), cosines.min()))
    near, far = (NearestNeighbors(n_neighbors=2, metric="cosine").fit(x).kneighbors()[1] for x in (ours, right))
    assert found["same_neighbours"] == pytest.approx(
        np.mean([len({*a} & {*b}) / 2 for a, b in zip(near, far, strict=True)])
    )
    assert found["recall_at_k"] == pytest.approx((groups[near] == groups[:, None]).any(1).mean())


@pytest.mark.parametrize(("samples", "lost", "won"), [(16, 0.05, 0), (16, 0.2, 0.1), (200, 0.04, 0.02)])
def test_the_interval_of_a_drop_holds_the_true_drop_nineteen_times_in_twenty(random, samples, lost, won):
    held = 0
    for _ in range(200):
        tally = Tally()
        for sample, draw in enumerate(random.random(samples)):
            tally.count("top1", sample, draw >= lost, draw < 1 - won)
        low, high = tally.scores()["top1"].change_interval
        held += low <= won - lost <= high
    assert held >= 186
    assert high - low < 4 / samples**0.5
