"""Renders the site's first page, and the scripts and styles that all its pages share."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

from goldrun.history.series import LATENCY
from goldrun.report.dashboard.folder import ASSETS, INDEX, RUNS, SiteFolder, edition
from goldrun.report.dashboard.models import CaseSeries, Model, kind_of_run
from goldrun.report.dashboard.news import KINDS, NIGHT, RETIRED, Item, latest_run
from goldrun.report.dashboard.run_pages import read_cases
from goldrun.report.render.page import BASIC_SCRIPTS, RUN_SCRIPTS, library_file, source_of, template
from goldrun.report.render.stored import worst_status
from goldrun.schemas.config.cases import Case
from goldrun.store.layout import Store
from goldrun.store.runs import Row

_SPARK_RUNS, _SPARK_WIDTH, _SPARK_HEIGHT = 30, 60, 20
_MOST_OTHER_RUNS = 10


@dataclass(frozen=True)
class _Cell:
    #: This is the case's latest run, with all its columns.
    row: Row
    #: These are the points of a line of its latest latencies.
    spark: str
    #: It has not run in the last night.
    is_old: bool
    #: These are the kinds of its news.
    news: list[str]


@dataclass
class _Block:
    """One model's rows of the grid, by their swept values and then by device."""

    model: Model
    rows: dict[str, dict[str, _Cell]] = field(default_factory=dict)
    retired: int = 0


def _own(*names: str) -> str:
    return "".join(Path(__file__).with_name(name).read_text("utf-8") for name in names)


def write_assets(site: SiteFolder) -> None:
    """A module cannot be loaded from a folder, so each page's scripts get their scope from a function."""
    basic = ['(() => {\n"use strict";\n', source_of(*BASIC_SCRIPTS), _own("linked.js")]
    site.write(f"{ASSETS}/run.js", [*basic, _own("run.js"), source_of(*RUN_SCRIPTS), "})();\n"])
    site.write(f"{ASSETS}/front.js", [*basic, _own("series.js", "compare.js", "front.js"), "})();\n"])
    site.write(f"{ASSETS}/style.css", [source_of("report.css"), _own("site.css")])
    site.write(f"{ASSETS}/plotly.js", [library_file().read_text("utf-8")])


def _spark(series: CaseSeries) -> str:
    """Its height spans at least a fifth of the latency, so that noise looks flat."""
    values = [row[LATENCY] for row in series.rows[-_SPARK_RUNS:] if row[LATENCY]]
    if len(values) < 2:
        return ""
    middle, span = (max(values) + min(values)) / 2, max(max(values) - min(values), max(values) / 5)
    heights = (_SPARK_HEIGHT * (0.5 - (value - middle) / span) for value in values)
    return " ".join(f"{index * _SPARK_WIDTH / (len(values) - 1):.1f},{y:.1f}" for index, y in enumerate(heights))


def _block(store: Store, model: Model, news: Sequence[Item], latest: datetime) -> _Block:
    """A case that its config has long run without is left to the model's own page."""
    block, own_latest = _Block(model), latest_run([model]) or latest
    current = {key: x for key, x in model.series.items() if own_latest - x.rows[-1]["started_at"] <= RETIRED}
    block.retired = len(model.series) - len(current)
    runs = {run_id: read_cases(store, run_id) for run_id in {each.rows[-1]["run_id"] for each in current.values()}}
    for case_id, series in current.items():
        last = series.rows[-1]
        row = next(each for each in runs[last["run_id"]] if each["case_id"] == case_id)
        setting = Case.describe(json.loads(row["params"] or "{}"))
        while row["device"] in block.rows.get(setting, {}):  # Two files of one name, in different folders.
            setting += "′"  # noqa: RUF001
        kinds = [item.kind for item in news if item.kind != "still" and any(x.row is last for x in item.subjects)]
        cell = _Cell(row, _spark(series), latest - row["started_at"] > NIGHT, list(dict.fromkeys(kinds)))
        block.rows.setdefault(setting, {})[row["device"]] = cell
    return block


def _address(page: str = "", **choices: str | None) -> str:
    return f"{page}#{urlencode({name: value for name, value in choices.items() if value is not None})}"


def _page_of(row: Row, tensor: str | None = None) -> str:
    return _address(f"{RUNS}/{row['run_id']}.html", case=row["case_id"], tensor=tensor)


def write_front_page(
    store: Store, site: SiteFolder, models: Sequence[Model], news: Sequence[Item], skipped: Sequence[str], now: datetime
) -> Path:
    latest = latest_run(models)
    blocks = [_block(store, model, news, latest or now) for model in models if model.series or model.due]
    cells = [cell for block in blocks for row in block.rows.values() for cell in row.values()]
    current = [cell.row for cell in cells if not cell.is_old]
    others = [(model, cases) for model in models for cases in model.runs if kind_of_run(cases)]
    runs = max((model.runs for model in models if model.runs), key=lambda runs: runs[-1][0]["run_id"], default=[])
    page = template("dashboard/index.html").render(
        blocks=blocks,
        devices=list(dict.fromkeys(cell.row["device"] for cell in cells)),
        current=current,
        status=worst_status(current) if current else "error",
        news=[item for item in news if item.kind != "still"],
        older=[item for item in news if item.kind == "still"],
        counts={kind: sum(len(item.subjects) for item in news if item.kind == kind) for kind in KINDS},
        others=sorted(others, key=lambda pair: pair[1][0]["run_id"], reverse=True)[:_MOST_OTHER_RUNS],
        comparison=runs and _address(a=runs[-2:][0][0]["run_id"], b=runs[-1][0]["run_id"]),
        models=[{"key": model.key, "name": model.name} for model in models if model.runs],
        run_count=sum(len(model.runs) for model in models),
        latest=latest,
        skipped=skipped,
        now=now,
        edition=edition(),
        kinds=KINDS,
        address=_address,
        page_of=_page_of,
        kind_of_run=kind_of_run,
        worst_status=worst_status,
    )
    return site.write(INDEX, [page])
