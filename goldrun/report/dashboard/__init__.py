"""Renders a whole store as a static site, from its Parquet tables alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from goldrun.report.dashboard.folder import SiteFolder
from goldrun.report.dashboard.front import write_assets, write_front_page
from goldrun.report.dashboard.ledger import read_ledger, write_ledger
from goldrun.report.dashboard.models import Model, write_models
from goldrun.report.dashboard.news import Item, find_news
from goldrun.report.dashboard.run_pages import update_run_pages
from goldrun.store.layout import Store
from goldrun.system.locks import host_work, lock_path, locked


@dataclass(frozen=True)
class Dashboard:
    page: Path
    models: list[Model]
    news: list[Item]
    runs: int
    #: So many runs' pages had to be written.
    written: int


def build_dashboard(
    store: Store, out: Path | None = None, due: Mapping[str, datetime] | None = None, now: datetime | None = None
) -> Dashboard:
    """Brings the site in `out` up to date with the store.

    `due` says, for the configs whose schedules are known, when each should last have begun a run.
    """
    site, now = SiteFolder(out or store.dashboard), now or datetime.now(UTC)
    with locked(lock_path(f"dashboard {site.root.resolve()}"), "the dashboard"), host_work():
        site.create()
        write_assets(site)
        update = update_run_pages(store, site, known := read_ledger(site))
        if update.entries != known:
            write_ledger(site, update.entries)
        models = write_models(site, update.entries, due or {})
        news = find_news(store, models, now)
        page = write_front_page(store, site, models, news, update.skipped, now)
    return Dashboard(page, models, news, len(update.entries), update.written)
