"""Prints the results of `goldrun check` and of `goldrun doctor`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from goldrun.cli.text import STYLES, count_cases, open_console, plain, table_of

if TYPE_CHECKING:
    from goldrun.checks.preflight import CheckedCase
    from goldrun.devices.findings import Finding

_MOST_LINES = 20


def _print_reason(console: Console, heading: str, style: str, reason: str) -> None:
    lines = reason.splitlines()
    more = [f"and {len(lines) - _MOST_LINES} more lines"] if len(lines) > _MOST_LINES else []
    console.print()
    console.print(plain(heading, style))
    for line in (*lines[:_MOST_LINES], *more):
        console.print(plain(f"  {line}"), soft_wrap=True)


def print_cases(config: str, checked: Sequence["CheckedCase"]) -> None:
    console = open_console()
    rows = [
        {
            "case": each.case.label,
            "id": each.case.id,
            "samples": "-" if each.error else str(each.samples),
            "inputs": "-" if each.error else f"synthetic: {', '.join(each.synthetic)}" if each.synthetic else "given",
        }
        for each in checked
    ]
    console.print(table_of(rows))
    errors = dict.fromkeys(each.error for each in checked if each.error)
    for error in errors:
        _print_reason(console, "Could not be checked:", STYLES["error"], error)
    if not errors:
        console.print(plain(f"\n{config} is valid: {count_cases(len(checked))}.", "green"), soft_wrap=True)


def print_findings(findings: Iterable["Finding"]) -> int:
    """Prints each finding as it arrives, and returns how many failed."""
    console, failed = open_console(), 0
    for each in findings:
        first, *rest = each.detail.splitlines() or [""]
        status = plain(f"{each.status:11}", STYLES.get(each.status, "dim"))
        console.print(status + plain(f"{each.subject:33} {first}"), soft_wrap=True)
        for line in rest[:_MOST_LINES]:
            console.print(plain(f"{'':11}{line}"), soft_wrap=True)
        failed += each.status == "failed"
    console.print(plain(f"\n{failed} failed.", STYLES["failed"]) if failed else plain("\nNothing failed.", "green"))
    return failed
