"""Frees a report's page, which is nearly all of the report's size and can be made again from its tables."""

from pathlib import Path

from goldrun.schemas.errors import InputError
from goldrun.schemas.tables import TABLES
from goldrun.store.runs import opened_table, read_file
from goldrun.system.outputs import is_foreign, replacing

PAGE = "report.html"
PAGE_SIGNATURE = rb'(?s)\s*<!doctype html>.*?<main id="overview">\s*<header class="verdict '
_FIRST_TABLES = ("cases", "tensors", "ops", "timings", "counters")
#: Later runs' pages link to a page, so this notice takes its place. It has the page's signature.
_NOTICE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Run {run_id}</title>
<main id="overview">
<header class="verdict freed" style="font-family: system-ui, sans-serif">
<h1>Run {run_id}</h1>
<p>goldrun gc has freed this page. Its tables are kept, and this makes it again:</p>
<pre style="white-space: pre-wrap">goldrun report {run_id}</pre>
<p><code>goldrun dashboard</code> has a page for every run.</p>
</header>
</main>
</html>
"""


def _notice(report: Path) -> bytes:
    return _NOTICE.format(run_id=report.name).encode()


def has_page(report: Path) -> bool:
    page = report / PAGE
    return page.exists() and (page.stat().st_size != len(_notice(report)) or page.read_bytes() != _notice(report))


def _can_be_rebuilt(report: Path) -> bool:
    try:
        has_task = any(read_file(report / "cases.parquet", "cases")["task"].to_pylist())
        for name in TABLES:
            # A table that came with a later version is missing from an earlier one's reports.
            if name in _FIRST_TABLES or (name == "samples" and has_task) or (report / f"{name}.parquet").exists():
                with opened_table(report / f"{name}.parquet", name):
                    pass
    except InputError:
        return False
    return True


def free_page(report: Path, *, dry_run: bool) -> int:
    """Returns the bytes that it frees. A page stays if it is not goldrun's, or if a table is damaged."""
    page = report / PAGE
    if report.is_symlink() or not has_page(report) or is_foreign(page, PAGE_SIGNATURE) or not _can_be_rebuilt(report):
        return 0
    size = page.stat().st_size - len(_notice(report))
    if size > 0 and not dry_run:
        with replacing(page) as partial:
            partial.write_bytes(_notice(report))
    return max(size, 0)
