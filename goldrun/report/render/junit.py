"""Renders junit.xml: a failed gate is a failure, a case without a verdict an error, and a waived one is skipped."""

import re
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from goldrun.report.render.stored import StoredRun, figures_in_words
from goldrun.store.runs import status_of

_ELEMENTS = {"failed": "failure", "error": "error", "waived": "skipped"}
#: XML has no way to write these characters.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def junit_xml(run: StoredRun) -> str:
    counts = Counter(map(status_of, run.cases))
    totals = {"tests": len(run.cases), "failures": counts["failed"], "errors": counts["error"]}
    summary = {"name": run.name, **{key: str(count) for key, count in totals.items()}}
    summary["time"] = f"{sum(row['duration_s'] for row in run.cases):.3f}"
    root, started = Element("testsuites", summary), min(row["started_at"] for row in run.cases)
    suite = SubElement(
        root, "testsuite", summary, skipped=str(counts["waived"]), timestamp=f"{started:%Y-%m-%dT%H:%M:%S}"
    )
    problems = {row["case_id"]: problem for problem in run.problems for row in problem.cases}
    for row in run.cases:
        case = SubElement(suite, "testcase", classname=run.name, name=row["label"], time=f"{row['duration_s']:.3f}")
        problem, lines = problems.get(row["case_id"]), [f"{key}: {cell}" for key, cell in figures_in_words(row).items()]
        if kind := _ELEMENTS.get(status_of(row)):
            SubElement(case, kind, message=problem.sentence if problem else status_of(row)).text = row["reason"]
        lines += [problem.sentence, *problem.details] if problem else []
        lines += (f"Not checked: {text}." for text in row["not_checked"] or ())
        SubElement(case, "system-out").text = "\n".join((*lines, *(row["notes"] or ())))
    indent(root)
    return _FORBIDDEN.sub("\ufffd", f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n')
