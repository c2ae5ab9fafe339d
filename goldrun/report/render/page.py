"""Renders report.html. Its first screen is plain HTML; the charts' library and each case's data are packed into it."""

import base64
import functools
import gzip
import math
from collections.abc import Iterator
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

import jinja2
from pydantic_core import to_json

from goldrun.report.render.details import case_details
from goldrun.report.render.stored import StoredRun, figures_in_words, headline_of, parsed
from goldrun.report.render.trends import trends_of
from goldrun.schemas.config.cases import Case
from goldrun.store.layout import Store, start_of
from goldrun.store.runs import Row, status_of

_HERE = Path(__file__).parent
#: Any page with tables and charts starts with these scripts. All of a page's scripts share one scope.
BASIC_SCRIPTS = ("elements.js", "address.js", "charts.js", "tables.js", "trends.js")
#: A run's page adds these, after a script that says where its data is.
RUN_SCRIPTS = (
    *("tensors.js", "operators.js", "graph.js", "modules.js", "gallery.js", "ranking.js", "validation.js"),
    *("steps.js", "case.js", "main.js"),
)
_ACCURACIES = {"output_distance": "distance", "top1": "top-1", "top5": "top-5"}


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 5, mtime=0)).decode()


def packed_json(data: object) -> str:
    """JSON has no NaN or infinity, so those become text."""
    return _packed(to_json(data, inf_nan_mode="strings"))


def library_file() -> Path:
    return Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


def source_of(*names: str) -> str:
    """Joins some of the page's scripts, or its styles."""
    return "".join((_HERE / name).read_text("utf-8") for name in names)


def _library(store: Store) -> str:
    def make(folder: Path) -> None:
        (folder / "plotly").write_text(_packed(library_file().read_bytes()))

    return (store.cache.get("charts", version("plotly"), make).folder / "plotly").read_text()


@functools.cache
def template(name: str) -> jinja2.Template:
    """The name is a path below `goldrun/report/`."""
    options: dict[str, Any] = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True, "auto_reload": False}
    loader = jinja2.FileSystemLoader(_HERE.parent)
    environment = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, **options)
    environment.globals |= {"status_of": status_of, "figures_in_words": figures_in_words, "headline_of": headline_of}
    return environment.get_template(name)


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
            | {"x": row["latency_p50_ms"], "y": row[figure] if math.isfinite(row[figure]) else "NaN"}
            | {"emulated": bool(row["precision_emulated"] or row["timing_emulated"])}
            for row in rows
        ]
        if len(points) > 1:
            charts.append({"title": title, "points": points})
    return charts


def overview_of(run: StoredRun) -> dict[str, Any]:
    """Returns what report.html needs for the first screen."""
    devices = list(dict.fromkeys(row["device"] for row in run.cases))
    facts = {"started": start_of(run.run_id), "grid": _grid(run), "devices": devices, "trade_offs": _trade_offs(run)}
    return {"run": run, **facts}


def page_parts(run: StoredRun, store: Store) -> Iterator[str]:
    details = (
        (row, packed_json(each | {"trends": trends_of(run.series[row["case_id"]].rows)}))
        for row, each in zip(run.cases, case_details(store, run.folder, run.cases), strict=True)
    )
    yield from template("render/report.html").generate(
        **overview_of(run),
        details=details,
        library=_library(store),
        style=source_of("report.css"),
        script=source_of(*BASIC_SCRIPTS, "embedded.js", *RUN_SCRIPTS),
    )
