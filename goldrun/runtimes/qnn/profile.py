"""Splits the time of each graph that ran on the HTP among its operators, by the cycles that QNN counted."""

import csv
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from goldrun.schemas.profiles import OperatorProfile, OperatorTime, Origin

_GRAPH_STARTS = "Accelerator (execute) time (cycles)"
_SUFFIX = re.compile(r"(_token_\d+)?[: ]OpId_\d+ \(cycles\)$")
_SHARES = "An operator's time on the HTP is its share of the cycles. A fused one's go to the last of its group."


def _executions(path: Path) -> list[Counter[str]]:
    """Lists each operator's cycles, for every execution of every graph in turn."""
    found: list[Counter[str]] = []
    with path.open(newline="", errors="replace") as file:
        for row in csv.DictReader(file):
            event = ",".join([row["Event Identifier"] or "", *row.get(None, ())])
            if event == _GRAPH_STARTS:
                found.append(Counter())
            elif found and (row["Message"], row["Unit of Measurement"]) == ("NODE", "CYCLES"):
                found[-1][_SUFFIX.sub("", event)] += int(row["Time"])
    return found


def with_cycles(profile: OperatorProfile, path: Path, runs: int, types: Mapping[str, str]) -> OperatorProfile:
    """Replaces each compiled graph in ONNX Runtime's profile. `types` go by the names of the model's operators."""
    graphs = [each for each in profile.operators if each.name.startswith("QNNExecutionProvider")]
    executions = _executions(path)[-runs * len(graphs) :] if graphs and path.exists() else []
    if not graphs or len(executions) != runs * len(graphs):
        return profile
    operators: list[OperatorTime] = []
    for each in profile.operators:
        if each not in graphs:
            operators.append(each)
            continue
        cycles: Counter[str] = Counter()
        for execution in executions[graphs.index(each) :: len(graphs)]:
            cycles.update(execution)
        total = cycles.total()
        for name, count in cycles.items() if total else ():
            kind = types.get(name) or ("Transpose" if name.startswith("Transpose") else "(added by QNN)")
            operators.append(OperatorTime(name, kind, each.time_ps * count / total, origin=Origin()))
        operators += [] if total else [each]
    return replace(profile, operators=tuple(operators), timeline=(), notes=(*profile.notes, _SHARES))
