"""Renders a report as report.html, junit.xml and summary.md, from its Parquet tables alone."""

from pathlib import Path

from goldrun.report.render.junit import junit_xml
from goldrun.report.render.markdown import summary_markdown
from goldrun.report.render.page import page_parts
from goldrun.report.render.stored import StoredRun
from goldrun.store.layout import RUN_ID, Store
from goldrun.system.outputs import refuse_foreign, replacing

PAGE, JUNIT, SUMMARY = RENDERINGS = "report.html", "junit.xml", "summary.md"
_SIGNATURES = {
    PAGE: rb'(?s)\s*<!doctype html>.*?<main id="overview">\s*<header class="verdict ',
    JUNIT: rb'<\?xml [^>]*>\n<testsuites name="[^"]*" (tests="\d+" failures="\d+" errors="\d+" time="[\d.]+")>\n'
    rb'  <testsuite name="[^"]*" \1 skipped="\d+" timestamp="[^"]*">',
    SUMMARY: rf"(?s)## .*\nRun `{RUN_ID.pattern}`\n\Z".encode(),
}


def render(store: Store, tables: Path, out: Path) -> None:
    """Renders the report in `tables` into `out`, each file whole. The store's earlier reports give the trends."""
    run = StoredRun.read(store, tables)
    if out.resolve() != tables.resolve():  # In a report's own folder, even a damaged rendering is goldrun's.
        for name, signature in _SIGNATURES.items():
            refuse_foreign(out / name, signature)
    out.mkdir(parents=True, exist_ok=True)
    for name, parts in {
        JUNIT: [junit_xml(run)],
        SUMMARY: [summary_markdown(run)],
        PAGE: page_parts(run, store),
    }.items():
        with replacing(out / name) as partial, partial.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines(parts)
