"""Renders a report as report.html, junit.xml and summary.md, from its Parquet tables alone."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from goldrun.report.render.junit import junit_xml
from goldrun.report.render.markdown import summary_markdown
from goldrun.report.render.page import page_parts
from goldrun.report.render.stored import StoredRun
from goldrun.store.layout import RUN_ID, Store
from goldrun.store.pages import PAGE, PAGE_SIGNATURE
from goldrun.system.outputs import refuse_foreign, replacing

JUNIT, SUMMARY = "junit.xml", "summary.md"
RENDERINGS = PAGE, JUNIT, SUMMARY
_TOTALS = rb'name="[^"]*" tests="\d+" failures="\d+" errors="\d+" time="[\d.]+"'
_SIGNATURES = {
    PAGE: PAGE_SIGNATURE,
    JUNIT: rb'<\?xml [^>]*>\n<testsuites %s>\n  <testsuite %s skipped="\d+" timestamp="[^"]*">' % (_TOTALS, _TOTALS),
    SUMMARY: rf"(?s)## .*\n(Run|Zoo) `{RUN_ID.pattern}`\n\Z".encode(),
}


def refuse_foreign_renderings(out: Path, names: Sequence[str] = RENDERINGS) -> None:
    for name in names:
        refuse_foreign(out / name, _SIGNATURES[name])


def render(store: Store, tables: Path, out: Path) -> None:
    """Renders the report in `tables` into `out`, each file whole. The store's earlier reports give the trends."""
    run = StoredRun.read(store, tables)
    if out.resolve() != tables.resolve():  # In a report's own folder, even a damaged rendering is goldrun's.
        refuse_foreign_renderings(out)
        reports = quote(os.fsencode(os.path.relpath(store.root / "reports", out)))
        run = replace(run, other_pages=f"{reports}/{{run}}/{PAGE}")
    out.mkdir(parents=True, exist_ok=True)
    for name, parts in {
        JUNIT: [junit_xml(run)],
        SUMMARY: [summary_markdown(run)],
        PAGE: page_parts(run, store),
    }.items():
        with replacing(out / name) as partial, partial.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines(parts)
