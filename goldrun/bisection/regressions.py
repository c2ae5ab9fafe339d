"""Makes a bisection's question from a case's history: between which two runs it broke, and what changed there."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from goldrun.history.series import read_series
from goldrun.schemas.bisections import Question
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.plugins import RUNTIMES, class_of
from goldrun.store.layout import Store
from goldrun.store.runs import Row, cases_of, run_ids, runs_of_config

#: So many of a config's runs are searched for the last one that passed.
_MOST_RUNS = 120


@dataclass(frozen=True)
class Regression:
    """A case that failed its latest verdict. A run that ended in an error says nothing either way."""

    case: Case
    #: These are the rows of cases.parquet for the last run that passed, and for the first that failed after it.
    passed: Row
    failed: Row

    def _releases(self) -> tuple[str, str, str] | None:
        """Returns the runtime's package and its two releases, if those differ."""
        toolchain = getattr(class_of(RUNTIMES, self.case.config.app.runtime_kind()), "toolchain", None)
        versions = (json.loads(row["runtime"] or "{}").get("version", "") for row in (self.passed, self.failed))
        good, bad = (re.match(r"(\d+(\.\d+)*)?", version)[0] for version in versions)  # type: ignore[index]
        is_changed = toolchain and toolchain.on_device and good and bad and good != bad
        return (toolchain.on_device[0], good, bad) if toolchain and is_changed else None

    def questions(self) -> list[Question]:
        """Lists what is worth asking: about the commits if those differ, and then about the runtime's releases."""
        checks, found = tuple(self.failed["failed_checks"] or ()), []
        good, bad = self.passed["git_commit"], self.failed["git_commit"]
        if good and bad and good != bad:
            # A run that had other goldens failed against those, and not against the good end's.
            found.append(Question(good, bad, None, checks, self.passed["golden_hash"] != self.failed["golden_hash"]))
        if releases := self._releases():
            found.append(Question(releases[1], releases[2], releases[0], checks))
        return found


def find_regressions(store: Store, cases: Sequence[Case]) -> list[Regression]:
    name, found = cases[0].config.name, []
    every = read_series(store, sorted(islice(runs_of_config(store, run_ids(store), name), _MOST_RUNS)))
    for case in cases:
        rows = (
            [row for row in series.rows if row["status"] != "error"] if (series := every.get((name, case.id))) else []
        )
        last_pass = max((index for index, row in enumerate(rows) if row["status"] == "passed"), default=None)
        if last_pass is not None and last_pass + 1 < len(rows):
            pair = (cases_of(store, row["run_id"], [case.id])[0] for row in rows[last_pass : last_pass + 2])
            found.append(Regression(case, *pair))
    return found
