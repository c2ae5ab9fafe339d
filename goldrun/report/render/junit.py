"""Renders junit.xml: a failed gate is a failure, a case without a verdict an error, and a waived one is skipped."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from goldrun.report.render.stored import StoredRun, figures_in_words
from goldrun.store.runs import status_of

_ELEMENTS = {"failed": "failure", "error": "error", "waived": "skipped"}
#: XML has no way to write these characters.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _suite(name: str, counts: Counter[str], duration_s: float, started: datetime) -> Element:
    totals = {"tests": counts.total(), "failures": counts["failed"], "errors": counts["error"]}
    summary = {"name": name, **{key: str(count) for key, count in totals.items()}, "time": f"{duration_s:.3f}"}
    return Element("testsuite", summary, skipped=str(counts["waived"]), timestamp=f"{started:%Y-%m-%dT%H:%M:%S}")


def suite_of(run: StoredRun) -> Element:
    duration_s, started = sum(row["duration_s"] for row in run.cases), min(row["started_at"] for row in run.cases)
    suite = _suite(run.name, Counter(map(status_of, run.cases)), duration_s, started)
    problems = {row["case_id"]: problem for problem in run.problems for row in problem.cases}
    for row in run.cases:
        case = SubElement(suite, "testcase", classname=run.name, name=row["label"], time=f"{row['duration_s']:.3f}")
        problem, lines = problems.get(row["case_id"]), [f"{key}: {cell}" for key, cell in figures_in_words(row).items()]
        if kind := _ELEMENTS.get(status_of(row)):
            SubElement(case, kind, message=problem.sentence if problem else status_of(row)).text = row["reason"]
        lines += [problem.sentence, *problem.details] if problem else []
        lines += (f"Not checked: {text}." for text in row["not_checked"] or ())
        SubElement(case, "system-out").text = "\n".join((*lines, *(row["notes"] or ())))
    return suite


def suite_that_did_not_run(name: str, test: str, problem: str, started: datetime) -> Element:
    suite = _suite(name, Counter(error=1), 0, started)
    case = SubElement(suite, "testcase", classname=name, name=test, time="0.000")
    SubElement(case, "error", message=problem.partition("\n")[0]).text = problem
    return suite


def junit_of_suites(name: str, suites: Sequence[Element]) -> str:
    totals = {key: str(sum(int(each.attrib[key]) for each in suites)) for key in ("tests", "failures", "errors")}
    root = Element(
        "testsuites", {"name": name, **totals}, time=f"{sum(float(each.attrib['time']) for each in suites):.3f}"
    )
    root.extend(suites)
    indent(root)
    return _FORBIDDEN.sub("\ufffd", f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n')


def junit_xml(run: StoredRun) -> str:
    return junit_of_suites(run.name, [suite_of(run)])
