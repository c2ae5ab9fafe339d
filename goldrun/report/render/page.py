"""Renders report.html. Its first screen is plain HTML; the charts' library and each case's data are packed into it."""

import base64
import functools
import gzip
import json
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2

from goldrun.report.render.details import brief, case_details
from goldrun.report.render.stored import StoredRun, figures_in_words, parsed
from goldrun.schemas.config.cases import Case
from goldrun.store.layout import Store, start_of
from goldrun.store.runs import Row, status_of

_HERE = Path(__file__).parent
_SCRIPTS = ("elements.js", "charts.js", "tables.js", "modules.js", "gallery.js", "ranking.js", "case.js", "main.js")
_ACCURACIES = {"output_distance": "distance", "top1": "top-1", "top5": "top-5"}


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 5, mtime=0)).decode()


def _library(store: Store) -> str:
    plotly = distribution("plotly")

    def make(folder: Path) -> None:
        script = Path(str(plotly.locate_file("plotly/package_data/plotly.min.js")))
        (folder / "plotly").write_text(_packed(script.read_bytes()))

    return (store.cache.get("charts", plotly.version, make).folder / "plotly").read_text()


@functools.cache
def _template() -> jinja2.Template:
    options: dict[str, Any] = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, **options)
    environment.globals |= {"status_of": status_of, "figures_in_words": figures_in_words}
    return environment.from_string((_HERE / "report.html").read_text("utf-8"))


def _grid(run: StoredRun) -> dict[str, dict[str, Row]]:
    """Arranges the cases by their swept values, and then by device."""
    grid: dict[str, dict[str, Row]] = {}
    for row in run.cases:
        setting = Case.describe(parsed(row, "params"))
        while row["device"] in grid.get(setting, {}):  # Two files of one name, in different folders.
            setting += "′"  # noqa: RUF001
        grid.setdefault(setting, {})[row["device"]] = row
    return grid


def _trade_offs(run: StoredRun) -> list[dict[str, Any]]:
    charts = []
    for figure, title in _ACCURACIES.items():
        rows = [row for row in run.cases if row[figure] is not None and row["latency_p50_ms"]]
        best = {row["case_id"] for row in run.best_trade_offs(figure)}
        points = [
            {"id": row["case_id"], "label": row["label"], "status": status_of(row), "best": row["case_id"] in best}
            | {"x": row["latency_p50_ms"], "y": brief(row[figure])}
            | {"emulated": bool(row["precision_emulated"] or row["timing_emulated"])}
            for row in rows
        ]
        if len(points) > 1:
            charts.append({"title": title, "points": points})
    return charts


def page_parts(run: StoredRun, store: Store) -> Iterator[str]:
    yield from _template().generate(
        run=run,
        started=start_of(run.run_id),
        grid=_grid(run),
        devices=list(dict.fromkeys(row["device"] for row in run.cases)),
        trade_offs=_trade_offs(run),
        details=zip(run.cases, (_packed(json.dumps(each).encode()) for each in case_details(run)), strict=True),
        library=_library(store),
        style=(_HERE / "report.css").read_text("utf-8"),
        script="".join((_HERE / name).read_text("utf-8") for name in _SCRIPTS),
    )
