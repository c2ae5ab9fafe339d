"""Gathers each config's runs and series, and writes the script that holds them for its trends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from goldrun.report.dashboard.folder import MODELS, SiteFolder
from goldrun.report.dashboard.ledger import Entry
from goldrun.report.dashboard.run_pages import data_script
from goldrun.report.render.page import packed_json
from goldrun.report.render.stored import headline_of, worst_status
from goldrun.report.render.trends import is_in_history, trends_of
from goldrun.store.layout import slug
from goldrun.store.runs import Row


@dataclass
class CaseSeries:
    #: The oldest run comes first.
    rows: list[Row] = field(default_factory=list)

    @cached_property
    def trends(self) -> dict[str, Any]:
        return trends_of(self.rows)


@dataclass
class Model:
    """One config."""

    name: str
    #: These are each run's cases, the oldest run first. Validations and experiments are among them.
    runs: list[list[Row]] = field(default_factory=list)
    series: dict[str, CaseSeries] = field(default_factory=dict)
    #: By its schedule, a run should have begun at this time.
    due: datetime | None = None

    @property
    def key(self) -> str:
        return slug(self.name)


def kind_of_run(cases: list[Row]) -> str | None:
    return "validation" if cases[0]["baseline_model_hash"] else "experiment" if cases[0]["experiment"] else None


def _listed(cases: list[Row]) -> Row:
    first = cases[0]
    facts = {"run": first["run_id"], "date": first["started_at"].isoformat(" ")[:16], "kind": kind_of_run(cases)}
    return facts | {
        "status": worst_status(cases),
        "headline": headline_of(cases),
        "commit": (first["git_commit"] or "")[:8],
    }


def write_models(site: SiteFolder, entries: Mapping[str, Entry], due: Mapping[str, datetime]) -> list[Model]:
    """Returns the models in the order of their names. One that is `due` is among them even if it has no run."""
    names = sorted({*due, *(entry.name for entry in entries.values())}, key=lambda name: (name.casefold(), name))
    models = {name: Model(name, due=due.get(name)) for name in names}
    for entry in entries.values():
        (model := models[entry.name]).runs.append(entry.cases)
        for row in filter(is_in_history, entry.cases):
            model.series.setdefault(row["case_id"], CaseSeries()).rows.append(row)
    for model in models.values():
        series = [
            {"id": key, "label": each.rows[-1]["label"], "trends": each.trends} for key, each in model.series.items()
        ]
        packed = packed_json({"name": model.name, "runs": list(map(_listed, model.runs)), "series": series})
        site.write(f"{MODELS}/{model.key}.js", data_script(f"{MODELS}/{model.key}", packed))
    site.remove_others(MODELS, {model.key for model in models.values()})
    return list(models.values())
