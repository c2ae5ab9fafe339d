"""Summarises a run in a few words and figures, for the terminal and for Prefect's UI."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from goldrun.schemas.answers import FIGURES, Answer, Figure
from goldrun.schemas.records import CaseResult, RunResult, Score, Speed

UNKNOWN = "-"
_AS_GOOD_AS_SAME = 0.9999


def _against_golden(score: Score, pattern: str) -> str:
    return f"{score.actual:{pattern}} ({score.golden:{pattern}})"


def shown_ms(latency_ms: float) -> str:
    return f"{latency_ms:.3g}" if latency_ms < 999 else f"{latency_ms:.0f}"


def status_word(case: CaseResult) -> str:
    return "waived" if case.is_waived else case.status


def shown_metrics(names: Iterable[str], kind: str | None) -> dict[str, Figure]:
    """Returns the metrics that tables show: the user's own, and the main ones of the task's kind."""
    built_in = {name: figure for name, figure in FIGURES.items() if kind in figure.kinds}
    figures = {name: built_in.get(name) or Figure((), "", name, needs_labels=True, pattern=".4g") for name in names}
    return {name: figure for name, figure in figures.items() if figure.heading}


def worst_samples(worst: Iterable[Answer], sides: tuple[str, str] = ("golden", "device")) -> list[str]:
    """Returns a line for each sample, unless its two answers are all but the same."""
    return [each.quoted(sides) for each in worst if each.changed or each.score < _AS_GOOD_AS_SAME]


def _speed_cells(speed: Speed) -> dict[str, str]:
    if speed.first_token_ms is not None:
        rate = shown_ms(speed.tokens_per_s) if speed.tokens_per_s else UNKNOWN
        return {"first token ms": shown_ms(speed.first_token_ms), "tokens/s": rate}
    factor = {} if speed.real_time_factor is None else {"real-time factor": f"{speed.real_time_factor:.2g}"}
    return {"p50 ms": shown_ms(speed.latency_p50_ms), **factor}


def _cells(case: CaseResult) -> dict[str, str]:
    cells = {"case": case.label, "status": status_word(case)}
    if speed := case.speed:
        cells |= _speed_cells(speed)
    if found := case.validation:
        cells["against baseline"] = f"{found.speed.ratio - 1:+.1%} {found.speed.change}"
    if verdict := case.verdict:
        if language := verdict.language:
            cells |= {"mean KL": f"{language.mean_kl:.2g}", "same token": f"{language.token_agreement:.1%}"}
            change = language.perplexity_change
            cells["perplexity"] = f"{change:+z.2%}" if change < 1 else f"{1 + change:.3g} times"
        if verdict.output_distance is not None:
            cells["distance"] = f"{verdict.output_distance:.2g}"
        if verdict.output_ulps is not None and case.build and not case.build.model_digest:
            cells["ULPs"] = f"{verdict.output_ulps:.3g}"
        if "top1" in verdict.accuracy:
            cells["top-1 (golden)"] = _against_golden(verdict.accuracy["top1"], ".1%")
        elif "top1_agreement" in verdict.accuracy:
            cells["same top-1"] = f"{verdict.accuracy['top1_agreement'].actual:.1%}"
        for name, figure in shown_metrics(verdict.metrics, verdict.task.kind if verdict.task else None).items():
            if figure.needs_labels:
                cells[f"{figure.heading} (golden)"] = _against_golden(verdict.metrics[name], figure.pattern)
            else:
                cells[figure.heading] = format(verdict.metrics[name].actual, figure.pattern)
        cells["coverage"] = f"{int(verdict.coverage * 100)}%"
    return cells


def summary_table(run: RunResult) -> list[dict[str, str]]:
    """Returns a row for each case, all with the same columns."""
    rows = [_cells(case) for case in run.cases]
    columns = dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row)
    return [{column: row.get(column, UNKNOWN) for column in columns} for row in rows]


def count_in_words(counts: Counter[str]) -> str:
    words = {"passed": "passed", "failed": "failed", "waived": "waived", "error": "ended in an error"}
    return ", ".join(f"{counts[status]} {word}" for status, word in words.items() if counts[status])


def headline(run: RunResult) -> str:
    return count_in_words(Counter(map(status_word, run.cases)))


def _grouped(cases: Sequence[tuple[str, Iterable[str]]]) -> Iterator[tuple[str | None, str]]:
    """Yields each text once, with the labels of its cases unless it holds for all of them."""
    labels: dict[str, list[str]] = {}
    for label, own in cases:
        for text in own:
            labels.setdefault(text, []).append(label)
    for text, concerned in labels.items():
        who = ", ".join(concerned) if len(concerned) <= 3 else f"{len(concerned)} cases"
        yield None if len(concerned) == len(cases) else who, text


def notes_by_case(cases: Sequence[tuple[str, Iterable[str]]]) -> list[str]:
    return [f"{who}: {note}" if who else note for who, note in _grouped(cases)]


def not_checked_by_case(cases: Sequence[tuple[str, Iterable[str]]]) -> list[str]:
    """Words what the verdicts do not vouch for."""
    return [f"Not checked in {who}: {text}." if who else f"Not checked: {text}." for who, text in _grouped(cases)]


def what_went_wrong(run: RunResult) -> list[tuple[str, str]]:
    """Returns a sentence for each culprit and failure, paired with its case's label."""
    found = [
        (case.label, f"{'it passes, although ' if case.status == 'passed' else ''}at fault is {each.headline}")
        for case in run.cases
        for each in case.culprits[:10]
    ]
    rankings = ((case.label, case.diagnosis.ranking) for case in run.cases if case.diagnosis)
    found += [
        (label, "\n".join((f"{each.headline}.", *each.lines))) for label, each in rankings if each and each.explains
    ]
    found += [(case.label, case.reason) for case in run.cases if case.reason]
    return [*found, ("publishing", run.problem)] if run.problem else found
