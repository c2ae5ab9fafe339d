"""Generic code asks for a capability, and never for a kind. import-linter holds the rest of the layout."""

import ast
import re

import pytest

from goldrun.schemas.config.plugins import BUILT_IN
from tests.project import ROOT

KINDS = {kind for group in BUILT_IN.values() for kind in group}
_CLASS = re.compile(
    r"(Onnx|Ort|OpenVino|Native|Matlab|Ascend|Program|Local|Ssh|Adc|Command)(App|Device|Runtime|Model|Graph|$)"
)


def kinds_tested_in(source):
    """Yields each class of one kind that is given to isinstance, and each kind's name that is compared with."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("isinstance", "issubclass"):
            names = (each.id for each in ast.walk(node.args[1]) if isinstance(each, ast.Name))
            yield from (match[1].lower() for match in map(_CLASS.match, names) if match)
        elif isinstance(node, ast.Compare | ast.Match) and re.search(r"\b(kind|runtime)", ast.unparse(node)):
            yield from (each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and each.value in KINDS)


@pytest.mark.parametrize(
    ("line", "kinds"),
    [
        ("isinstance(app, OnnxAppConfig | AscendAppConfig)", ["onnx", "ascend"]),
        ("isinstance(site.device, AdcDevice)", ["adc"]),
        ("config.app.kind in ('native', 'matlab')", ["native", "matlab"]),
        ("app.runtime != 'openvino'", ["openvino"]),
        ("isinstance(device, ProfilingDevice)", []),
    ],
)
def test_the_search_finds_a_test_for_a_kind(line, kinds):
    assert list(kinds_tested_in(line)) == kinds


def test_no_kind_is_tested_for_outside_its_own_folder():
    paths = [path for folder in ("goldrun", "flows", "tasks", "schemas") for path in (ROOT / folder).rglob("*.py")]
    found = [
        f"{path.relative_to(ROOT)}: {kind}"
        for path in paths
        for kind in kinds_tested_in(path.read_bytes())
        if kind not in (*path.relative_to(ROOT).parts, path.stem)
    ]
    assert (len(paths) > 200, found) == (True, [])
