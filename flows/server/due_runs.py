"""Works out when each config that is served from a store should last have begun a run."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from goldrun.flows.server.serve_memory import all_settings
from goldrun.report.dashboard.news import GRACE
from goldrun.store.layout import Store


def due_runs(store: Store, now: datetime | None = None) -> dict[str, datetime]:
    """Returns the times by the configs' names. No run was due before `serve` learnt of a schedule."""
    found, until = {}, (now or datetime.now(UTC)) - GRACE
    for folder, settings in all_settings(store).items():
        if settings and (schedule := settings.schedule):
            due = next(CronSim(schedule.cron, until.astimezone(ZoneInfo(schedule.timezone)), reverse=True), None)
            if due and due.timestamp() > (folder / "settings.json").stat().st_mtime:
                found[settings.name] = due.astimezone(UTC)
    return found
