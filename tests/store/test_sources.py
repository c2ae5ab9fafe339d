import pytest

from goldrun import BuildError
from goldrun.schemas.config.fields import Export
from goldrun.store.sources import fetch

SCRIPT = "import sys; open('calls', 'a').write('x'); open(sys.argv[1], 'w').write(open('data').read() + {!r})"


def export(project, command, **keys):
    source = Export.model_validate({"export": command, **keys}, context={"folder": project.folder})
    return fetch(source, ("app", "model"), project.store.cache, export_name="out")


def test_an_export_reruns_only_when_its_script_or_dependencies_change(project):
    def result():
        text = export(project, "{python} make.py {output}", depends_on="data").read_text()
        return text, len((project.folder / "calls").read_text())

    project.write("data", "a")
    project.write("make.py", SCRIPT.format("1"))
    assert result() == result() == ("a1", 1)
    project.write("make.py", SCRIPT.format("2"))
    assert result() == ("a2", 2)
    project.write("data", "b")
    assert result() == ("b2", 3)


@pytest.mark.parametrize(
    ("script", "expected"), [("echo broken; exit 3", "status 3:\n  broken"), ("true", "wrote nothing")]
)
def test_a_failed_export_says_what_happened(project, script, expected):
    with pytest.raises(BuildError, match=expected):
        export(project, ["sh", "-c", script, "{output}"])


@pytest.mark.parametrize(
    "rest",
    ["/a.onnx", "@v1/onnx/a.onnx", "@refs/pr/12/onnx/a.onnx", "@refs/convert/onnx/a.onnx", "@my%2Fbranch/a.onnx"],
)
def test_a_hub_address_is_read_as_the_hubs_own_client_reads_it(project, monkeypatch, rest):
    hub, asked = pytest.importorskip("huggingface_hub"), []
    monkeypatch.setattr(hub, "hf_hub_download", lambda *names, revision: asked.append((*names, revision)) or "a.onnx")
    fetch(address := f"hf://owner/repo{rest}", (), project.store.cache, export_name="")
    theirs = hub.utils.parse_hf_uri(address)
    assert asked == [(theirs.id, theirs.path_in_repo, theirs.revision)]


@pytest.mark.parametrize("address", ["hf://owner/repo@refs/pr/12", "hf://owner/repo@v1", "hf://owner/repo/onnx/"])
def test_a_hub_address_without_a_file_is_a_mistake_in_the_config(project, address):
    assert "does not name a file" in project.mistake(app={"model": address})
