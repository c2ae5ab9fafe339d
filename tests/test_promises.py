"""What a release offers stays, and what it stored opens."""

import inspect
import json
import shutil
from pathlib import Path

import click
import pyarrow.parquet as pq
import pytest

import goldrun
import goldrun.plugins
from goldrun.cli import main
from goldrun.schemas.config.json_schema import config_schema
from goldrun.schemas.tables import TABLES
from tests.project import ROOT

#: Lines are added to it, and never changed or removed.
SURFACE = Path(__file__).with_name("public.txt")


def surface():
    for module in (goldrun, goldrun.plugins):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            thing = getattr(module, name)
            if inspect.isfunction(thing):
                for place, each in enumerate(inspect.signature(thing).parameters.values()):
                    default = "" if each.default is each.empty else f" = {each.default!r}"
                    where = "*" if each.kind is each.KEYWORD_ONLY else place
                    yield f"{module.__name__}.{name}({where}: {each.name}{default})"
            yield from (f"{module.__name__}.{name}.{field}" for field in getattr(thing, "__dataclass_fields__", ()))
    for name in main.list_commands(None):
        for each in main.get_command(None, name).params:
            flags = [each.name.upper()] if isinstance(each, click.Argument) else [*each.opts, *each.secondary_opts]
            yield from (f"$ goldrun {name} {flag}{' (required)' * each.required}" for flag in flags)
    schema = json.loads(config_schema())
    for section, described in {"Config": schema, **schema["$defs"]}.items():
        yield from (f"config: {section}.{key}" for key in described.get("properties", ()))
    yield from (f"{name}.parquet: {field.name} {field.type}" for name, table in TABLES.items() for field in table)


def test_the_api_the_flags_the_keys_and_the_columns_are_pinned():
    pinned, found = set(SURFACE.read_text().splitlines()), set(surface())
    assert sorted(pinned - found) == [], "a release offered these"
    assert sorted(found - pinned) == [], f"add these to {SURFACE.name}"


@pytest.mark.parametrize("version", sorted(path.name for path in (ROOT / "tests" / "stores").iterdir()))
def test_a_released_store_opens_whole_and_its_goldens_still_judge(served, version):
    shutil.copytree(ROOT / "tests" / "stores" / version, served.folder, dirs_exist_ok=True)
    store, reports = ["--store", "store"], sorted(served.store.root.glob("reports/*"))
    assert len(reports) == 2
    for report in reports:
        shown = json.loads(served.call("report", report.name, "--json", *store).stdout)["cases"]
        for theirs, ours in zip(pq.read_table(report / "cases.parquet").to_pylist(), shown, strict=True):
            plain = {key: value for key, value in theirs.items() if isinstance(value, int | float) or key == "status"}
            assert plain.items() <= ours.items()
    assert "dense1 (Gemm) is at fault" in (reports[1] / "summary.md").read_text()
    assert [trend["runs"] for trend in json.loads(served.call("history", "--json", *store).stdout)] == [2]
    assert served.call("diff", "previous", "latest", *store).exit_code == 0
    run = goldrun.run(served.folder / "net.yaml", served.store.root, settings={"golden": {"kind": "approved"}})
    assert (run.passed, run.cases[0].verdict.coverage, run.cases[0].standing.status) == (True, 1, "too_short")


def test_a_store_from_a_newer_version_is_refused_and_left_alone(project):
    project.write("store/format-2", "")
    for command in (["run", project.config()], ["history"], ["report"], ["gc"]):
        done = project.call(*command, "--store", "store")
        assert (done.exit_code, "from a newer goldrun" in done.stderr) == (2, True)
    assert [path.name for path in project.store.root.iterdir()] == ["format-2"]
