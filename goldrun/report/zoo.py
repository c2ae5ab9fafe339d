"""Sums up the runs of a zoo: in words, in one JUnit file and in one Markdown page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from goldrun.report.render import JUNIT, SUMMARY, refuse_foreign_renderings
from goldrun.report.render.junit import junit_of_suites, suite_of, suite_that_did_not_run
from goldrun.report.render.markdown import as_text, table_row
from goldrun.report.render.stored import Problem, StoredRun
from goldrun.schemas.config.unattended import Outcome
from goldrun.schemas.errors import EXIT_FAILED, EXIT_INFRASTRUCTURE, EXIT_PASSED, InputError, worst_exit_code
from goldrun.schemas.zoos import Member, Zoo
from goldrun.store.journals import zoos_in
from goldrun.store.layout import Store, start_of
from goldrun.system.outputs import replacing

_WORDS = {"failed": "failed", "error": "ended in an error", "not run": "did not run", "passed": "passed"}
#: These limits keep the summary under GitHub's 65,536 characters for a comment.
_MOST_PROBLEMS, _MOST_CONFIGS = 30, 100


def outcome_of(exit_code: int) -> Outcome:
    return "passed" if exit_code == EXIT_PASSED else "failed" if exit_code == EXIT_FAILED else "error"


@dataclass(frozen=True)
class Entry:
    """One config in the summary."""

    member: Member
    run: StoredRun | None

    @property
    def status(self) -> str:
        return outcome_of(self.member.exit_code) if self.run else "not run"

    @property
    def headline(self) -> str:
        return self.run.headline if self.run else "did not run"

    @property
    def problems(self) -> list[tuple[str, Problem]]:
        """Lists what keeps it from passing, each with the config and the cases that it concerns."""
        found = [each for each in (self.run.problems if self.run else ()) if each.status in ("failed", "error")]
        if self.member.problem:
            first, *rest = self.member.problem.splitlines()
            found.append(Problem("error", first, tuple(map(str.strip, rest)), []))
        return [(self._place_of(each), each) for each in found]

    def _place_of(self, problem: Problem) -> str:
        more = f" and {len(problem.cases) - 1} more" if len(problem.cases) > 1 else ""
        return f"{self.member.name}, {problem.cases[0]['label']}{more}" if problem.cases else self.member.name


def _entry(store: Store, member: Member) -> Entry:
    try:
        return Entry(member, StoredRun.read(store, store.report(member.run_id)) if member.run_id else None)
    except InputError as error:
        return Entry(replace(member, exit_code=EXIT_INFRASTRUCTURE, problem=str(error)), None)


def headline_of(entries: Sequence[Entry]) -> str:
    counts = Counter(each.status for each in entries)
    configs = "1 config" if len(entries) == 1 else f"{len(entries)} configs"
    return f"{configs}: {', '.join(f'{counts[status]} {word}' for status, word in _WORDS.items() if counts[status])}"


@dataclass(frozen=True)
class ZooSummary:
    id: str
    #: This folder has its JUnit file and its Markdown page.
    folder: Path
    #: The gravest come first.
    entries: list[Entry]

    @property
    def exit_code(self) -> int:
        return worst_exit_code(each.member.exit_code for each in self.entries)

    def _markdown(self) -> Iterator[str]:
        yield from (f"## {headline_of(self.entries)}", "")
        problems = [pair for each in self.entries for pair in each.problems]
        for place, problem in problems[:_MOST_PROBLEMS]:
            yield f"- **{problem.status.capitalize()}**, {as_text(place)}: {as_text(problem.sentence)}"
            yield from (f"  - {as_text(detail)}" for detail in problem.details[-2:])
        if len(problems) > _MOST_PROBLEMS:
            yield f"- {len(problems) - _MOST_PROBLEMS} more problems are in junit.xml."
        yield from ("", table_row(("config", "status", "cases", "run")), table_row(["---"] * 4))
        for each in self.entries[:_MOST_CONFIGS]:
            status = each.status if each.status == "passed" else f"**{each.status}**"
            rest = (each.headline, f"`{each.member.run_id}`") if each.run else ("-", "-")
            yield table_row((as_text(each.member.name), status, *rest))
        if len(self.entries) > _MOST_CONFIGS:
            yield from ("", f"{len(self.entries) - _MOST_CONFIGS} more configs are in junit.xml.")
        yield from ("", f"Zoo `{self.id}`")

    def _junit(self) -> str:
        suites = []
        for each in self.entries:
            suites += [suite_of(each.run)] if each.run else []
            if problem := each.member.problem:
                test = "publishing" if each.run else "config"
                suites.append(suite_that_did_not_run(each.member.name, test, problem, start_of(self.id)))
        return junit_of_suites("goldrun", suites)

    def write(self, out: Path) -> None:
        refuse_foreign_renderings(out, (JUNIT, SUMMARY))
        out.mkdir(parents=True, exist_ok=True)
        for name, text in {JUNIT: self._junit(), SUMMARY: "".join(f"{line}\n" for line in self._markdown())}.items():
            with replacing(out / name) as partial:
                partial.write_text(text, "utf-8", errors="replace")


def sum_up(store: Store, zoo: Zoo) -> ZooSummary:
    """Writes the summary into the store, and marks the zoo as finished."""
    entries = sorted((_entry(store, each) for each in zoo.members), key=lambda each: list(_WORDS).index(each.status))
    summary = ZooSummary(zoo.id, zoos_in(store).folder(zoo.id), entries)
    summary.write(summary.folder)
    zoos_in(store).write(zoo.id, replace(zoo, is_finished=True))
    return summary
