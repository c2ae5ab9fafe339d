"""Gives each run a page, and its cases' data as a script, since a browser loads no other data from a folder."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from goldrun.report.dashboard.folder import RUNS, SiteFolder, edition
from goldrun.report.dashboard.ledger import COLUMNS, Entry
from goldrun.report.render.details import case_details
from goldrun.report.render.page import overview_of, packed_json, template
from goldrun.report.render.stored import StoredRun, problem_of
from goldrun.report.render.trends import drawn_figures, is_in_history, trend_of
from goldrun.schemas.errors import InputError, explain
from goldrun.store.layout import Store, slug
from goldrun.store.runs import Row, read_file, run_ids
from goldrun.system.progress import log
from goldrun.system.workers import on_every_core

_RUNS_BETWEEN_MESSAGES, _RUNS_FOR_A_PROCESS = 500, 100


@dataclass
class Update:
    #: These are all the runs that have a page, the oldest first.
    entries: dict[str, Entry] = field(default_factory=dict)
    #: These runs' tables cannot be read.
    skipped: list[str] = field(default_factory=list)
    written: int = 0


def data_script(name: str, data: object) -> list[str]:
    """Returns a script that hands the data to linked.js."""
    return [f"goldrunReceive({json.dumps(name)}, {json.dumps(data)});\n"]


def _fingerprint(store: Store, run_id: str) -> str:
    try:
        with os.scandir(store.report(run_id)) as files:
            states = [each.stat() for each in files if each.name.endswith(".parquet")]
    except OSError:
        return ""
    return f"{sum(each.st_size for each in states)} {max((each.st_mtime_ns for each in states), default=0)}"


def read_cases(store: Store, run_id: str) -> list[Row]:
    """A report that was copied goes by its folder's name."""
    return [row | {"run_id": run_id} for row in read_file(store.report(run_id) / "cases.parquet", "cases").to_pylist()]


def _measured(row: Row) -> list[Row]:
    figures = drawn_figures([row]).items()
    return [
        {"title": trend_of(name).title, "scale": trend_of(name).scale, "value": value} for name, (value,) in figures
    ]


def _write_data(store: Store, site: SiteFolder, run_id: str) -> list[Row] | str:
    """Returns the run's cases, or why it cannot be shown. The data does not depend on any other run."""
    try:
        cases = read_cases(store, run_id)
        for row in cases:
            problem_of(row)  # Its page and the news will word that.
        packed = [
            {"id": row["case_id"], "label": row["label"], "packed": packed_json(details | {"measured": _measured(row)})}
            for row, details in zip(cases, case_details(store, store.report(run_id), cases), strict=True)
        ]
    except InputError as error:
        return str(error)
    except Exception as error:  # One odd report must not cost the site.
        return f"{store.report(run_id)} cannot be shown. {explain(error)}"
    site.write(
        f"{RUNS}/{run_id}.js", data_script(f"{RUNS}/{run_id}", {"model": slug(cases[0]["name"]), "cases": packed})
    )
    return cases


def _write_page(site: SiteFolder, run: StoredRun) -> None:
    facts = overview_of(replace(run, other_pages="{run}.html"))
    site.write(
        f"{RUNS}/{run.run_id}.html",
        [template("dashboard/run.html").render(**facts, model=slug(run.name), edition=edition())],
    )


def update_run_pages(store: Store, site: SiteFolder, known: Mapping[str, Entry]) -> Update:
    """Writes the files of new and changed runs, and removes those of runs that have gone.

    A page tells of the runs before it, so it is also written again if one of those has come, changed or gone.
    """
    prints, present = {run_id: _fingerprint(store, run_id) for run_id in run_ids(store)}, site.names_in(RUNS)
    new = dict.fromkeys(
        run_id
        for run_id, fingerprint in prints.items()
        if run_id not in known
        or known[run_id].fingerprint != fingerprint
        or not {f"{run_id}.js", f"{run_id}.html"} <= present
    )
    update, changed_configs = Update(), set[str]()
    series: dict[str, dict[str, list[Row]]] = defaultdict(dict)
    writing = partial(_write_data, store, site)
    with closing(on_every_core(writing, list(new), has_threads=True, least_each=_RUNS_FOR_A_PROCESS)) as written:
        for run_id in sorted({*prints, *known}):
            entry, cases = known.get(run_id), None
            if entry and (run_id in new or run_id not in prints):
                changed_configs.add(entry.name)
            if run_id in new:
                if isinstance(found := next(written), str):
                    store.skip(InputError(found))
                    update.skipped.append(run_id)
                    continue
                cases = found
                entry = Entry(prints[run_id], [{name: row[name] for name in COLUMNS} for row in cases])
                changed_configs.add(entry.name)
            if not (entry and run_id in prints):
                continue
            if entry.name in changed_configs:
                _write_page(
                    site,
                    StoredRun.following(series[entry.name], store.report(run_id), cases or read_cases(store, run_id)),
                )
                update.written += 1
                if update.written % _RUNS_BETWEEN_MESSAGES == 0:
                    log.info("the dashboard has %d of %d runs", len(update.entries) + 1, len(prints))
            update.entries[run_id] = entry
            for row in filter(is_in_history, entry.cases):
                series[entry.name].setdefault(row["case_id"], []).append(row)
    site.remove_others(RUNS, update.entries)
    return update
