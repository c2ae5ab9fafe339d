"""Scores goldrun's verdicts, and Polygraphy's, against the answers of the ONNX standard's own cases.

`python -m benchmarks.standard [PATTERN ...]` runs the cases whose names match, or all. goldrun is given no golden.
"""

import fnmatch
import gc
import multiprocessing
import os
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.figures import figure
from benchmarks.in_process import run_here
from benchmarks.standard_cases import StandardCase, cached_cases
from goldrun.schemas.records import CaseResult
from goldrun.store.layout import Store
from goldrun.tensors.manifest import operand

RUNTIMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
CASES_FOLDER = Path(__file__).parents[1] / ".goldrun"
_TIMEOUT_S = 120
#: A case writes dozens of tiny files, which a disk makes slow.
_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class Judged:
    """What one tool said of one runtime on one case."""

    case: StandardCase
    runtime: str
    #: These are None if the runtime did not run the case, and the `reason` then says why.
    outputs: dict[str, Any] | None
    status: str = "error"
    reason: str = ""
    #: Each culprit has its kind of fault and the evidence.
    culprits: list[tuple[str, str]] = field(default_factory=list)

    @property
    def is_right(self) -> bool:
        return self.case.is_answered_by(self.outputs or {})

    @classmethod
    def of(cls, case: StandardCase, runtime: str, result: CaseResult, outputs: dict[str, Any] | None) -> "Judged":
        culprits = [(each.kind, each.evidence) for each in result.culprits]
        said = (result.reason, result.diagnosis and result.diagnosis.problem)
        return cls(case, runtime, outputs, result.status, " ".join(filter(None, said)), culprits)


def _serve(link: Connection, scratch: str) -> None:
    """Judges one job after another. A case's two runtimes share a store, and so the goldens."""
    os.environ["GOLDRUN_LOCKS"] = scratch
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # The runtimes print whatever they refuse.
    while True:
        gc.freeze()  # Or each collection would walk all that the libraries have made.
        case, runtime, folder = link.recv()
        result, given = run_here(case.config(folder, runtime), Store(folder / "store"), runtime)
        outputs = {name: np.array(operand(given, name, 0).whole()) for name in given.names}
        link.send(Judged.of(case, runtime, result, outputs if result.timing else None))
        del result, given
        gc.collect()


class _Worker:
    """A process that judges cases, and that is started again when a runtime ends it."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._link, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._scratch), daemon=True)
        self._process.start()
        theirs.close()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()

    def judge(self, case: StandardCase, runtime: str, folder: Path) -> Judged:
        self._link.send((case, runtime, folder))
        try:
            if self._link.poll(_TIMEOUT_S):
                judged: Judged = self._link.recv()
                return judged
        except EOFError:
            pass
        self.stop()
        self._start()
        return Judged(case, runtime, None, reason="crash")


def by_goldrun(cases: Sequence[StandardCase]) -> Iterator[Judged]:
    with tempfile.TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None) as scratch:
        worker = _Worker(scratch)
        try:
            for case in cases:
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    case.write(Path(folder))
                    yield from (worker.judge(case, runtime, Path(folder)) for runtime in RUNTIMES)
        finally:
            worker.stop()


def by_polygraphy(runs: Sequence[Judged]) -> Iterator[Judged]:
    """Holds each runtime's outputs against the other's. A case that the other cannot run is unchecked."""
    from polygraphy.comparator import IterationResult, SimpleCompareFunc
    from polygraphy.logger import G_LOGGER

    outputs = {(each.case.name, each.runtime): each.outputs for each in runs}
    for run in runs:
        (other,) = (outputs[run.case.name, runtime] for runtime in RUNTIMES if runtime != run.runtime)
        status = "error"
        if run.outputs and other:
            with G_LOGGER.verbosity(G_LOGGER.CRITICAL + 1), warnings.catch_warnings(action="ignore"):
                matches = SimpleCompareFunc()(IterationResult(run.outputs), IterationResult(other))
            status = "passed" if all(matches.values()) else "failed"
        yield Judged(run.case, run.runtime, run.outputs, status)


@dataclass(frozen=True)
class Score:
    """Each list has the runs of one sort. A real fault is a result outside the tolerance of the standard's answer."""

    ran: list[Judged]
    faults: list[Judged]
    false_passes: list[Judged]
    false_failures: list[Judged]
    false_culprits: list[Judged]
    unchecked: list[Judged]
    #: These faults have a culprit of a known kind. A bare wrong shape is counted apart, since it tells less.
    named: list[Judged]
    only_shape: list[Judged]

    @classmethod
    def of(cls, runs: Sequence[Judged]) -> "Score":
        ran = [each for each in runs if each.outputs is not None]
        right, faults = ([each for each in ran if each.is_right == wanted] for wanted in (True, False))
        kinds = [(each, {kind for kind, _ in each.culprits} - {"unexplained"}) for each in faults]
        return cls(
            ran,
            faults,
            false_passes=[each for each in faults if each.status == "passed"],
            false_failures=[each for each in right if each.status == "failed"],
            false_culprits=[each for each in right if each.culprits],
            unchecked=[each for each in ran if each.status == "error"],
            named=[each for each, found in kinds if found - {"shape"}],
            only_shape=[each for each, found in kinds if found == {"shape"}],
        )

    @property
    def verdicts(self) -> str:
        return (
            f"{len(self.false_passes)} false passes, {len(self.false_failures)} false failures and "
            f"{len(self.unchecked)} unchecked, in {len(self.ran)} runs with {len(self.faults)} real faults"
        )


def _why_not(run: Judged) -> str:
    if run.reason == "crash":
        return f"{RUNTIMES[run.runtime]} crashes or hangs"
    if "under development" in run.reason or "IR version" in run.reason:
        return f"the opset is too new for {RUNTIMES[run.runtime]}"
    if re.search("No conversion rule|Could not find an implementation|not a registered function", run.reason):
        return f"{RUNTIMES[run.runtime]} lacks the operator, or lacks it for these types"
    return f"{RUNTIMES[run.runtime]} refuses its attributes or inputs"


def _print_details(score: Score, runs: Sequence[Judged], left_out: Sequence[StandardCase]) -> None:
    for sort in ("faults", "false_passes", "false_failures", "false_culprits", "unchecked"):
        print(f"\n{sort.replace('_', ' ').capitalize()}:")
        for each in getattr(score, sort):
            said = "; ".join(map(": ".join, each.culprits)) or " ".join(each.reason.split())
            print(f"  {each.case.name} on {each.runtime}: {each.status}. {said[:200]}")
    reasons = [(case.obstacle, case) for case in left_out]
    reasons += [(_why_not(each), each.case) for each in runs if each.outputs is None]
    print("\nWhat cannot run:")
    for reason, count in Counter(reason for reason, _ in reasons).most_common():
        types = Counter(case.model.graph.node[-1].op_type for own, case in reasons if own == reason)
        print(f"  {count} cases, since {reason}: {', '.join(f'{name} {n}' for name, n in types.most_common())}")
    print()


def report(runs: Sequence[Judged], left_out: Sequence[StandardCase]) -> None:
    _print_details(score := Score.of(runs), runs, left_out)
    theirs = list(by_polygraphy(runs))
    for runtime, name in RUNTIMES.items():
        ours, rival = (Score.of([each for each in side if each.runtime == runtime]) for side in (runs, theirs))
        figure(f"The standard's cases on {name}", ours.verdicts, "no false pass")
        figure("The same by Polygraphy, against the other runtime", rival.verdicts)
    figure("False culprits on the standard's cases", str(len(score.false_culprits)), "0")
    named = f"{len(score.named)} of {len(score.faults)}, and a wrong shape for {len(score.only_shape)} more"
    figure("Real faults on the standard's cases whose cause is named", named, "half")


def main() -> None:
    patterns = sys.argv[1:] or ["*"]
    cases = [case for case in cached_cases(CASES_FOLDER) if any(fnmatch.fnmatch(case.name, x) for x in patterns)]
    runs = list(by_goldrun([case for case in cases if not case.obstacle]))
    report(runs, [case for case in cases if case.obstacle])


if __name__ == "__main__":
    main()
