"""Renders summary.md, which is short enough for a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from goldrun.report.render.stored import StoredRun, figures_in_words, quotes_of
from goldrun.store.runs import status_of

#: These limits keep the summary under GitHub's 65,536 characters for a comment.
_MOST_PROBLEMS, _MOST_CASES, _MOST_NOTES, _LONGEST_TEXT = 10, 50, 10, 300
_MOST_QUOTED_CASES = 4
#: A source's line is left as it can be copied, unless its number is the name of an emoji.
_LINE_NUMBER = r"(?<=\.py):(?!100:|1234:)\d+\b"


def as_text(text: object) -> str:
    """Escapes a text, so that Markdown makes no markup, link, mention or emoji of it."""
    line = re.sub(r"[\s\x00-\x1f\x7f]+", " ", str(text)).strip()
    line = line if len(line) <= _LONGEST_TEXT else f"{line[:_LONGEST_TEXT]}…"
    line = re.sub(r"[\\`*\[\]|~<>&$]|(?<![^\W_])_|_(?![^\W_])|^[-+#]|(?<=^\d)[.)](?= )", r"\\\g<0>", line)
    return re.sub(rf"(?i)@|(?!{_LINE_NUMBER})[#:](?=[\w/])(?!\d+\W*$)|#(?=\d)|www(?=\.)", "\\g<0>&#8203;", line)


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _overflow_note(items: Sequence[object], shown: int, what: str) -> list[str]:
    return ["", f"{len(items) - shown} more {what} are in report.html."] if len(items) > shown else []


def _lines(run: StoredRun) -> Iterator[str]:
    yield from (f"## {as_text(run.name)}: {run.headline}", "")
    for problem in run.problems[:_MOST_PROBLEMS]:
        where = as_text(problem.cases[0]["label"])
        if len(problem.cases) > 1:
            where += f" and {len(problem.cases) - 1} more"
        yield f"- **{problem.status.capitalize()}**, {where}: {as_text(problem.sentence)}"
        yield from (f"  - {as_text(detail)}" for detail in problem.details)
    yield from _overflow_note(run.problems, _MOST_PROBLEMS, "problems")
    # If not all fit, those that did not pass come first.
    cases = sorted(run.cases, key=lambda row: len(run.cases) > _MOST_CASES and row["status"] == "passed")[:_MOST_CASES]
    figures = list(map(figures_in_words, cases))
    columns = list(dict.fromkeys(name for cells in figures for name in cells))[:8]
    if run.problems:
        yield ""
    yield from (
        table_row(("case", "status", *map(as_text, columns))),
        table_row(("---", "---", *["---:"] * len(columns))),
    )
    for row, cells in zip(cases, figures, strict=True):
        status = status_of(row) if row["status"] == "passed" else f"**{status_of(row)}**"
        yield table_row((as_text(row["label"]), status, *(cells.get(name, "-") for name in columns)))
    yield from _overflow_note(run.cases, _MOST_CASES, "cases")
    quoted = [
        (row, quotes) for row in sorted(cases, key=lambda row: row["status"] == "passed") if (quotes := quotes_of(row))
    ]
    for row, quotes in quoted[:_MOST_QUOTED_CASES]:
        yield from ("", f"The samples that differ most in {as_text(row['label'])}:", "")
        yield from (f"{number}. {as_text(quote)}" for number, quote in enumerate(quotes, start=1))
    notes = (*run.not_checked[:_MOST_NOTES], *run.notes[:_MOST_NOTES])
    yield from ("", *(f"- {as_text(note)}" for note in notes))
    if notes:
        yield ""
    yield f"Run `{run.run_id}`"


def summary_markdown(run: StoredRun) -> str:
    return "".join(f"{line}\n" for line in _lines(run))
