import json
import re
import runpy
import shlex
from pathlib import Path

import duckdb
import jsonschema
import numpy as np
import pytest
import yaml

from goldrun.cli import main
from goldrun.schemas.config.document import parse_yaml
from goldrun.schemas.config.json_schema import config_schema
from tests import ascend
from tests.project import QUICK, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "reference.py"))["pages"]().items():
        assert path.read_text() == text, "run docs/reference.py"


def test_links_lead_somewhere():
    def leads_somewhere(page, link):
        file, _, anchor = link.partition("#")
        if not (target := page.parent / file if file else page).exists():
            return False
        headings = re.findall("^#+ (.*)", target.read_text(), re.M) if anchor else ()
        return not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]

    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def blocks(language):
    return [(page, text) for page in PAGES for text in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)]


def test_the_configs_have_only_known_keys():
    validator = jsonschema.Draft202012Validator(json.loads(config_schema()))
    parts = [parse_yaml(text, "")[0] for _, text in blocks("yaml") if "pip install" not in text and text[0] != " "]
    assert len(parts) > 15
    assert [error.message for part in parts for error in validator.iter_errors(part)] == []


def test_the_commands_and_programs_run(served, monkeypatch):
    """In one folder, in the order of the pages. Those that need a lasting server are only parsed."""
    monkeypatch.chdir(served.folder)
    Path("released").mkdir()
    served.model(name="net.onnx"), served.model(name="released/net.onnx")
    x = np.float16([[1, 2]])
    served.save("y.npy", x), served.save("golden.npy", x)
    ascend.write_dump("dumps", "a", [ascend.tensor(x)]), ascend.write_golden("goldens", "a", x)
    ascend.write_graph("model.json", [ascend.node("a", "Relu"), ascend.node("out", "NetOutput", ["a"])])
    served.write("PROF_000001_20260511/op_summary_1.csv", "Op Name,OP Type,Task Duration(us)\na,Relu,2\n")
    lines = [found for _, text in blocks("sh") for found in re.findall(r"goldrun ([^#>)\n]*)", text)]
    commands = [words for words in dict.fromkeys(tuple(shlex.split(line)) for line in lines) if words]
    assert len(commands) > 15
    for name, *arguments in commands:
        if name in ("serve", "notify"):
            main.get_command(None, name).make_context(name, arguments)
            continue
        if name == "accept":  # The page's reader has just had a run, and not a validation.
            served.call("run", "net.yaml")
        done = served.call(name, *arguments, *["--force"] * (name == "init"))
        assert done.exit_code == 0, (name, arguments, done.output)
        if name == "init":
            quick = {"profile": QUICK | {"runs": 2}, "validation": {"budget_s": 0.5, "min_effect": 0.9}}
            Path("net.yaml").write_text(Path("net.yaml").read_text() + yaml.safe_dump(quick))
    for _, text in blocks("python"):
        exec(text, {})
    assert all(duckdb.sql(text).columns for _, text in blocks("sql"))


@pytest.mark.slow
def test_the_tutorial_does_what_it_says(served):
    for file in (ROOT / "configs" / "demo").iterdir():
        if file.suffix in (".onnx", ".npy"):
            served.write(file.name, file.read_bytes())
    printed, compared = "", 0
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.S):
        if language == "yaml":
            served.write("digits.yaml", text + "profile: {calibrate: false}")
        for line in re.findall("^goldrun ([^#\n]*)", text, re.M):
            printed = served.call(*shlex.split(line)).stdout
        for line in text.splitlines() if language == "text" else ():
            if line.startswith(("digits:", "Next:", "Not checked", "  At fault")) or "precision=" in line:
                assert re.split(r"  +[\d.]+  ", line)[0] in printed
                compared += 1
    assert compared == 8


def test_the_github_workflow_keeps_the_store_after_a_failed_gate_and_shares_it_with_pull_requests():
    (workflow,) = [yaml.safe_load(text) for _, text in blocks("yaml") if "runs-on" in text]
    steps = {step.get("uses", "").partition("@")[0]: step for step in workflow["jobs"]["model"]["steps"]}
    save, restore = steps["actions/cache/save"], steps["actions/cache/restore"]
    assert (save["if"], save["with"]["path"]) == ("always()", restore["with"]["path"])
    assert save["with"]["key"].startswith(restore["with"]["restore-keys"])
    assert "push" in workflow[True]  # YAML 1.1 reads `on` as true.
