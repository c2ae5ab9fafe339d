"""Prints a run: its verdict, the next step and one table, and then whatever went wrong."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console

from goldrun.cli.advice import command_for, next_step
from goldrun.cli.profiles import print_counts, print_profiles
from goldrun.cli.text import STYLES, count_cases, fitted_table, nearby, open_console, say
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

_MOST_CULPRITS, _MOST_NAMES = 3, 8
#: Without --verbose, so many cases are explained.
_MOST_CASES = 10


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _describe_validation(found: Validation) -> list[str]:
    lines = [f"speed: {found.speed.change}, latency {found.speed} from {found.baseline_latency_ms:.3g} ms"]
    lines += [f"{name}: {old:.4g} -> {new:.4g}" for name, (old, new) in found.metrics.items()]
    if found.distance is not None:
        lines.append(f"distance between the outputs: {found.distance:.2g}")
    if found.parting:
        lines.append(found.parting.sentence)
    for word, names in (("added", found.added), ("removed", found.removed), ("slowed", found.slowed)):
        if names:
            more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            lines.append(f"{word}: {', '.join(names[:_MOST_NAMES])}{more}")
    return [*lines, *map(_one_line, worst_samples(found.worst, ("old", "new")))]


@dataclass(frozen=True)
class _Paragraph:
    heading: str
    style: str
    lines: tuple[str, ...] = ()
    #: These are paths and commands, which are shown dimmed.
    pointers: tuple[str, ...] = ()


def _diagnosis(run: RunResult, case: CaseResult) -> Iterator[_Paragraph]:
    for culprit in case.culprits[:_MOST_CULPRITS]:
        lead, style = ("The outputs pass, but look at", "error") if case.status == "passed" else ("At fault:", "failed")
        where = (f"Reproducer: {nearby(culprit.reproducer / 'config.yaml')}",) if culprit.reproducer else ()
        yield _Paragraph(f"{lead} {culprit.headline}", STYLES[style], (culprit.details,), where)
    if rest := case.culprits[_MOST_CULPRITS:]:
        kinds = ", ".join(f"{n} with {FAULT_KINDS[kind]}" for kind, n in Counter(each.kind for each in rest).items())
        yield _Paragraph(f"{len(rest)} more are at fault, which tensors.parquet lists: {kinds}.", "")
    if (ranking := case.diagnosis and case.diagnosis.ranking) and ranking.explains:
        lines = (line for line in ranking.lines if line != next_step(run))
        yield _Paragraph(f"{ranking.headline}.", STYLES["failed"], tuple(lines))
    if remedy := case.diagnosis and case.diagnosis.remedy:
        handover = command_for(run, "export", run.run_id, "--case", case.case_id, "--out", "DIR")
        files = (f"That build is {nearby(remedy.file)}", f"To hand it over: {handover}") if remedy.file else ()
        config_lines = tuple(remedy.config_lines.splitlines())
        yield _Paragraph(f"{remedy.headline}. {remedy.cost}", "green", config_lines, (*remedy.unmet, *files))


def _reasons(run: RunResult, case: CaseResult, *, verbose: bool) -> Iterator[_Paragraph]:
    if not case.reason:
        return
    # An error's last lines are often the ones that matter.
    lines, most = case.reason.splitlines(), 20 if verbose or case.status == "error" else 5
    more = [f"and {len(lines) - most} more, in cases.parquet"] if len(lines) > most else []
    pointers = [f"Failed checks: {', '.join(case.failed_checks[:20])}"] if verbose and case.failed_checks else []
    if case.status == "error" and (logs := run.artifacts / case.case_id / "logs").exists():
        pointers.append(f"Logs: {nearby(logs)}")
    heading = "The error:" if case.status == "error" else "What failed:"
    yield _Paragraph(heading, "bold", (*lines[:most], *more), tuple(pointers))


def _answers(case: CaseResult, *, verbose: bool) -> Iterator[_Paragraph]:
    if not (case.verdict and case.verdict.task and (verbose or case.status == "failed")):
        return
    if lines := worst_samples(case.verdict.task.worst):
        yield _Paragraph("The samples that differ most:", "bold", tuple(map(_one_line, lines)))
    elif case.verdict.language:
        yield _Paragraph("The texts are the same:", "bold", (_one_line(case.verdict.task.worst[0].quoted()),))


def _paragraphs(run: RunResult, case: CaseResult, *, verbose: bool) -> list[_Paragraph]:
    found = [*_diagnosis(run, case), *_reasons(run, case, verbose=verbose), *_answers(case, verbose=verbose)]
    if case.validation:
        found.append(_Paragraph("Against the baseline:", "bold", tuple(_describe_validation(case.validation))))
    return found


def _print_table(console: Console, run: RunResult, *, verbose: bool) -> None:
    rows = summary_table(run)
    if len(rows) > 1:
        rows = [{"#": str(number)} | row for number, row in enumerate(rows, 1)]
    table, left_out = fitted_table(rows, None if verbose else console.width)
    console.print(table)
    if left_out:
        say(f"--verbose adds the columns that do not fit: {', '.join(left_out)}.", "dim")


def _print_cases(run: RunResult, *, verbose: bool) -> None:
    """Explains the cases that have something to tell, those that did not pass first."""
    told = [(case, found) for case in run.cases if (found := _paragraphs(run, case, verbose=verbose))]
    told.sort(key=lambda each: each[0].status == "passed" or each[0].is_waived)
    for case, paragraphs in told if verbose else told[:_MOST_CASES]:
        say("")
        say(f"{case.label}: {status_word(case)}", STYLES[status_word(case)])
        for each in paragraphs:
            say(f"  {each.heading}", each.style)
            for lines, style in ((each.lines, ""), (each.pointers, "dim")):
                for line in lines:
                    say(f"    {line}", style)
    if not verbose and told[_MOST_CASES:]:
        say(f"\n--verbose and the report explain {count_cases(len(told) - _MOST_CASES)} more.")


def _print_caveats(run: RunResult, *, verbose: bool) -> None:
    def notes_of(case: CaseResult) -> list[str]:
        profiles = filter(None, (case.operators, *case.first_operators.values()))
        routine = [note for each in profiles for note in each.notes]
        if case.status == "passed" and case.verdict and case.verdict.course:
            routine.append(case.verdict.course.sentence)
        return [note for note in case.notes if verbose or note not in routine]

    numbered = [(f"#{number}", case) for number, case in enumerate(run.cases, 1)]
    for line in not_checked_by_case([(number, case.not_checked) for number, case in numbered]):
        say(line, "dim")
    for note in notes_by_case([(number, notes_of(case)) for number, case in numbered]):
        say(f"Note: {note}", "dim")
    if verbose and (kernels := {case.verdict.kernel for case in run.cases if case.verdict}):
        say(f"Metrics kernel: {', '.join(kernels)}", "dim")


def print_run(run: RunResult, *, verbose: bool = False, advice: str | None = None) -> None:
    """`advice` takes the place of the next step that the result suggests."""
    console = open_console()
    say(f"{run.cases[0].name}: {headline(run)}", f"bold {STYLES['passed' if run.passed else 'failed']}")
    say(f"Next: {advice or next_step(run)}\n")
    _print_table(console, run, verbose=verbose)
    if verbose:
        print_profiles(console, run.cases)
    print_counts(console, run.cases)
    _print_cases(run, verbose=verbose)
    if run.problem:
        say("\nNot published:", STYLES["error"])
        say(f"  {run.problem}")
    console.print()
    _print_caveats(run, verbose=verbose)
    say(f"Report: {nearby(run.report / 'report.html')}")
