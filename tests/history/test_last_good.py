import hashlib

from goldrun.history.last_good import LastGoodModels
from goldrun.store.layout import Store
from tests.project import MLP, WEIGHTS


def accept(models, path):
    with models.lock():
        models.settle_on(models.keep(models.facts_of(str(path))))
    return models.good


def test_only_its_own_copies_are_deleted(project):
    models = LastGoodModels(Store(project.folder), "net")
    names = ("v1/model.onnx", "good", "good.partial", "partial/model.onnx", "validation.lock", f"{'a' * 64}/model.onnx")
    foreign = [project.write(f"models/net/{name}", "mine") for name in names]
    assert models.good is None
    first = accept(models, project.model(save_as_external_data=True, location="weights", size_threshold=0))
    foreign += [project.write(folder / "notes.txt", "mine") for folder in (first.parent, models.folder / ("b" * 64))]
    second = accept(models, project.model(MLP, WEIGHTS | {"b1": -WEIGHTS["b1"]}, "second.onnx"))
    accept(models, third := project.model(MLP, WEIGHTS | {"b1": 2 * WEIGHTS["b1"]}, "third.onnx"))
    assert [path.read_text() for path in foreign] == ["mine"] * len(foreign)
    assert ([path.name for path in first.parent.iterdir()], second.parent.exists()) == (["notes.txt"], False)
    assert models.good.read_bytes() == third.read_bytes()


def test_the_copy_that_the_first_release_kept_is_found(project):
    content = project.model().read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    old = project.write(f"store/models/net/{digest}/model.onnx", content)
    project.write("store/models/net/good", digest)
    models = LastGoodModels(project.store, "net")
    assert models.good == accept(models, project.model()) == old
    new = project.model(MLP, WEIGHTS | {"b1": -WEIGHTS["b1"]})
    assert accept(models, new).read_bytes() == new.read_bytes()
