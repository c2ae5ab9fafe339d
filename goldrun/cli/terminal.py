"""Prints the results of a run, of `goldrun check` and of `goldrun doctor`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from goldrun.cli.text import STYLES, count_cases, nearby, open_console, plain, table_of
from goldrun.report.summary import (
    headline,
    not_checked_by_case,
    notes_by_case,
    status_word,
    summary_table,
    worst_samples,
)
from goldrun.schemas.baselines import Validation
from goldrun.schemas.diagnoses import FAULT_KINDS
from goldrun.schemas.records import CaseResult, RunResult

if TYPE_CHECKING:
    from goldrun.checks.preflight import CheckedCase
    from goldrun.devices.findings import Finding

_MOST_LINES = 20
_MOST_CULPRITS = 3


def _print_reason(console: Console, heading: str, style: str, reason: str) -> None:
    lines = reason.splitlines()
    more = [f"and {len(lines) - _MOST_LINES} more, in cases.parquet"] if len(lines) > _MOST_LINES else []
    console.print()
    console.print(plain(heading, style))
    for line in (*lines[:_MOST_LINES], *more):
        console.print(plain(f"  {line}"), soft_wrap=True)


def _print_diagnosis(console: Console, run_id: str, case: CaseResult, prefix: str) -> None:
    for culprit in case.culprits[:_MOST_CULPRITS]:
        console.print()
        lead, style = ("The outputs pass, but look at", "error") if case.status == "passed" else ("At fault:", "failed")
        heading = plain(f"{prefix}{lead} {culprit.headline}", STYLES[style])
        console.print(heading, soft_wrap=True)
        console.print(plain(f"  {culprit.details}"), soft_wrap=True)
        if culprit.reproducer:
            console.print(plain(f"  Reproducer: {nearby(culprit.reproducer / 'config.yaml')}", "dim"), soft_wrap=True)
    if rest := case.culprits[_MOST_CULPRITS:]:
        kinds = ", ".join(
            f"{count} with {FAULT_KINDS[kind]}" for kind, count in Counter(each.kind for each in rest).items()
        )
        console.print(plain(f"  {len(rest)} more are at fault, which tensors.parquet lists: {kinds}."), soft_wrap=True)
    if (ranking := case.diagnosis and case.diagnosis.ranking) and ranking.explains:
        _print_reason(console, f"{prefix}{ranking.headline}:", STYLES["failed"], "\n".join(ranking.lines))
    if remedy := case.diagnosis and case.diagnosis.remedy:
        _print_reason(console, f"{prefix}{remedy.headline}. {remedy.cost}", "green", remedy.config_lines)
        handover = f"goldrun export {run_id} --case {case.case_id} --out DIR"
        where = [f"That build is {nearby(remedy.file)}", f"To hand it over: {handover}"] if remedy.file else []
        for line in (*remedy.unmet, *where):
            console.print(plain(f"  {line}", "dim"), soft_wrap=True)


def _describe_validation(found: Validation) -> str:
    lines = [f"speed: {found.speed.change}, latency {found.speed} from {found.baseline_latency_ms:.3g} ms"]
    lines += [f"{name}: {old:.4g} -> {new:.4g}" for name, (old, new) in found.metrics.items()]
    if found.distance is not None:
        lines.append(f"distance between the outputs: {found.distance:.2g}")
    if found.parting:
        lines.append(found.parting.sentence)
    for word, names in (("added", found.added), ("removed", found.removed), ("slowed", found.slowed)):
        if names:
            more = f" and {len(names) - 8} more" if len(names) > 8 else ""
            lines.append(f"{word}: {', '.join(names[:8])}{more}")
    return "\n".join((*lines, *map(_one_line, worst_samples(found.worst, ("old", "new")))))


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def print_run(run: RunResult) -> None:
    from goldrun.cli.profiles import print_profiles

    console = open_console()

    def print_diagnoses(cases: Iterable[CaseResult]) -> None:
        for case in cases:
            _print_diagnosis(console, run.run_id, case, f"{case.label}: " if len(run.cases) > 1 else "")

    print_diagnoses(case for case in run.cases if case.status != "passed")
    console.print()
    console.print(table_of(summary_table(run)))
    for line in not_checked_by_case([(case.label, case.not_checked) for case in run.cases]):
        console.print(plain(line, "dim"), soft_wrap=True)
    print_diagnoses(case for case in run.cases if case.status == "passed")
    print_profiles(console, run.cases)
    for case in run.cases:
        if case.verdict and case.verdict.task and (lines := worst_samples(case.verdict.task.worst)):
            _print_reason(
                console, f"{case.label}: the samples that differ most", "bold", "\n".join(map(_one_line, lines))
            )
        elif case.verdict and case.verdict.task and case.verdict.language:
            _print_reason(
                console, f"{case.label}: the same texts", "bold", _one_line(case.verdict.task.worst[0].quoted())
            )
    for case in run.cases:
        if case.validation:
            _print_reason(console, f"{case.label}: against the baseline", "bold", _describe_validation(case.validation))
    for case in run.cases:
        if case.reason:
            _print_reason(console, f"{case.label}: {status_word(case)}", STYLES[status_word(case)], case.reason)
        if case.failed_checks and not case.is_waived:
            console.print(
                plain(f"  Failed checks: {', '.join(case.failed_checks[:_MOST_LINES])}", "dim"), soft_wrap=True
            )
        if case.status == "error" and (logs := run.artifacts / case.case_id / "logs").exists():
            console.print(plain(f"  Logs: {nearby(logs)}", "dim"), soft_wrap=True)
    if run.problem:
        _print_reason(console, "Not published", STYLES["error"], run.problem)
    console.print()
    for note in notes_by_case([(case.label, case.notes) for case in run.cases]):
        console.print(plain(f"Note: {note}", "dim"), soft_wrap=True)
    kernels = {case.verdict.kernel for case in run.cases if case.verdict}
    console.print(plain(f"{run.cases[0].name}: {headline(run)}", STYLES["passed" if run.passed else "failed"]))
    if kernels:
        console.print(plain(f"Metrics kernel: {', '.join(kernels)}", "dim"))
    console.print(plain(f"Report: {nearby(run.report / 'report.html')}"), soft_wrap=True)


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
