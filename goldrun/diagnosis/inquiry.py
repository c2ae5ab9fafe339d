"""Diagnoses one case: its dumped samples first, then whatever its failure still leaves open."""

import itertools
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from goldrun.checks.batches import plan_batches
from goldrun.checks.tensors import judge_pair, operand
from goldrun.diagnosis.channels import error_by_channel
from goldrun.diagnosis.hidden import most_that_can_be_watched
from goldrun.diagnosis.observe import Diagnostician
from goldrun.diagnosis.replay import Replay
from goldrun.diagnosis.reproducer import write_reproducer
from goldrun.diagnosis.rerun import Rerun
from goldrun.diagnosis.sample import Finding
from goldrun.diagnosis.search import find_remedy, rank_operators
from goldrun.models.onnx.graph import Network
from goldrun.runtimes.ascend.runtime import AscendApp
from goldrun.runtimes.context import CaseContext
from goldrun.runtimes.engines import OnnxApp
from goldrun.schemas.config.apps import OnnxAppConfig
from goldrun.schemas.diagnoses import Culprit, Diagnosis, Remedy
from goldrun.schemas.errors import GoldrunError, explain
from goldrun.schemas.records import Batch, CaseResult
from goldrun.schemas.tables import TENSORS
from goldrun.store.parquet import read_rows, table_writer
from goldrun.store.results import CaseFolder
from goldrun.system.locks import host_work
from goldrun.system.progress import log
from goldrun.tensors.manifest import TensorFolder

_MOST_REPRODUCERS = 100
_UNJUDGED = {"random": "draw random numbers, so no two runs agree", "not_replayed": "could not be replayed"}
_HIDDEN = "Dumping hides the fault: the outputs fail as they ship, and pass with every tensor dumped."
_AMPLIFIED = (
    "No operator is past its allowance where the failure shows, so the model may amplify the rounding that fusion "
    "changes. If a tiny change of its inputs moves its outputs as far, gate it on a task metric instead."
)


class CaseDiagnosis:
    def __init__(self, context: CaseContext, folder: CaseFolder, result: CaseResult, scratch: Path) -> None:
        assert context.reference
        assert result.inputs
        assert result.goldens
        assert result.build
        self.context, self.folder, self.result = context, folder, result
        self.inputs, self.build = result.inputs, result.build
        self.rerun = Rerun(context, result.inputs, result.goldens, scratch, folder.logs / "diagnose")
        self.goldens = TensorFolder.read(result.goldens.folder)
        self.columns: dict[tuple[str, int], dict[str, object]] = {}
        self.culprits: dict[str, Culprit] = {}
        self.notes: list[str] = []
        self.ranked: list[str] = []
        self.is_hidden = False
        self._numbers = itertools.count(1)
        self.problem: str | None = None
        #: The latest sample's.
        self._findings: dict[int, dict[str, Finding]] = {}
        self._unjudged: dict[str, str] = {}

    @classmethod
    def begin(cls, context: CaseContext, folder: CaseFolder, result: CaseResult, scratch: Path) -> Self | None:
        return cls(context, folder, result, scratch) if context.reference and context.config.diagnose.enabled else None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """The verdict stands, whatever goes wrong in explaining it."""
        try:
            yield
        except Exception as error:
            self.problem = self.problem or f"The diagnosis broke off. {explain(error)}"
            if not isinstance(error, GoldrunError):
                self.folder.write_traceback(error)

    @cached_property
    def doctor(self) -> Diagnostician:
        reference, budget_mb = self.context.reference, self.context.config.diagnose.memory_mb
        assert reference
        with host_work():
            return Diagnostician(reference, self.inputs, self.goldens.folder, self.build, budget_mb)

    @cached_property
    def shipped(self) -> Network | None:
        app, reference = self.context.app, self.context.reference
        app = app.source if isinstance(app, AscendApp) else app
        if not isinstance(app, OnnxApp) or reference is None:
            return None
        return (
            self.doctor.network if app.model.digest == reference.model.digest else Network(app.float_model(self.inputs))
        )

    def examine(
        self,
        dumps: list[TensorFolder],
        sample: int,
        *,
        fails: bool = False,
        goldens: TensorFolder | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        """`only` is one of the sample's batches, which come in the order of execution."""
        with host_work():
            replay, earlier = self.doctor.replay(dumps, sample, goldens), self._findings.get(sample, {}) if only else {}
            findings = self.doctor.findings(replay, only, earlier)
            self._findings = {sample: findings}
            for name, finding in findings.items():
                if finding is not earlier.get(name):
                    self.columns[name, sample] = self._columns(finding)
                    if finding.culprit and name not in self.culprits:
                        self.culprits[name] = self._culprit(finding, replay, sample)
            for name, culprit in list(self.culprits.items()):
                if name in earlier and culprit.sample == sample and not findings[name].culprit:
                    del self.culprits[name]  # A later batch showed that only its dump was wrong.
                    if culprit.reproducer:
                        shutil.rmtree(culprit.reproducer)
                elif name in findings and culprit.sample == sample:
                    heirs = self.doctor.network.downstream({name}) & findings.keys()
                    count = sum(findings[each].diagnosis == "inherited" for each in heirs)
                    self.culprits[name] = replace(culprit, heirs=count)
            if fails and self.context.config.diagnose.search and not self.ranked:
                self.ranked = rank_operators(replay, findings, is_int8=self.build.precision == "int8")
        for kind, words in _UNJUDGED.items():
            if names := [name for name, finding in findings.items() if finding.diagnosis == kind]:
                self._unjudged[kind] = f"{len(names)} of {len(findings)} pieces {words}; the first makes {names[0]!r}."

    def _operators(self, finding: Finding) -> tuple[str, ...]:
        network = self.doctor.network
        return tuple(network.operator(index).name for index in network.working(finding.piece))

    def _columns(self, finding: Finding) -> dict[str, object]:
        named = {key: getattr(finding, key) for key in ("local_error", "allowance", "culprit", "diagnosis", "evidence")}
        return named | {"piece": self._operators(finding)}

    def _culprit(self, finding: Finding, replay: Replay, sample: int) -> Culprit:
        operator, tensor, place = finding.operator, finding.piece.tensor, None
        assert operator
        if len(self.culprits) < _MOST_REPRODUCERS:
            place = (
                self.folder.reproducers
                / f"{next(self._numbers)}-{re.sub('[^A-Za-z0-9]+', '-', operator.name).strip('-')[:60]}"
            )
            write_reproducer(place, finding, replay, self.shipped, self.context.case, self.build)
            if found := error_by_channel(replay.value(tensor), replay.evaluate(finding.piece)):
                self.columns[tensor, sample] |= {"channel_axis": found[0], "channel_errors": found[1]}
        return Culprit(
            operator.name,
            operator.op_type,
            self._operators(finding),
            tensor,
            sample,
            finding.diagnosis or "",
            finding.evidence or "",
            finding.local_error or 0,
            finding.allowance or 0,
            heirs=0,
            reproducer=place,
        )

    def outputs_fail(self, dumps: TensorFolder, sample: int) -> bool:
        gates, precision = self.context.config.gates, self.build.gate_precision
        names = [name for name in self.doctor.network.outputs if (name, sample) in dumps.tensors]
        with host_work():
            return any(
                judge_pair(operand(dumps, name, sample), operand(self.goldens, name, sample), name, gates, precision)[2]
                for name in names
            )

    def follow_up(self, sample: int, dumps: TensorFolder) -> None:
        """For a sample on which the outputs fail."""
        if any(each == sample for _, each in dumps.tensors) and self.outputs_fail(dumps, sample):
            return
        goldens = None
        if not self.doctor.has_goldens(sample):
            with self.rerun.referring() as refer:
                goldens = refer(Batch((sample,)))
        with self.rerun.dumping(self.build) as dump_batch:

            def dump(tensors: Collection[str] | None) -> TensorFolder:
                return dump_batch(Batch((sample,), None if tensors is None else tuple(tensors)))

            if not any(each == sample for _, each in dumps.tensors):
                log.info("dumping sample %d, on which the outputs fail", sample)
                if self.outputs_fail(dumps := dump(None), sample):
                    self.examine([dumps], sample, fails=True, goldens=goldens)
                    return
            log.info("dumping hides the fault; narrowing it down")
            inner = [name for name in dumps.names if name not in self.doctor.network.outputs]
            watched = most_that_can_be_watched(inner, lambda tensors: self.outputs_fail(dump(tensors), sample))
            self.is_hidden = True
            if watched is None:
                self.notes.append(f"{_HIDDEN} They also pass with none dumped, so it could not be narrowed down.")
                return
            hiders = [name for name in inner if name not in set(watched)]
            self.notes.append(
                f"{_HIDDEN} It shows unless {', '.join(map(repr, hiders[:5]))}{', ...' * (len(hiders) > 5)} is dumped."
            )
            self.examine([dump(watched)], sample, fails=True, goldens=goldens)
            if not self.culprits:
                self.notes.append(_AMPLIFIED)

    def search(self) -> Remedy | None:
        app, speed = self.context.config.app, self.result.speed
        assert speed
        if not (
            isinstance(app, OnnxAppConfig) and isinstance(self.context.app, OnnxApp) and self.context.app.can_keep_float
        ):
            self.notes.append("No precision search was made: it needs a float model that goldrun itself lowers.")
            return None
        if plan_batches(self.context, self.inputs) and (self.context.config.gates.tensors or not self.ranked):
            self.notes.append("No precision search was made: it needs a larger profile.dump_budget_mb.")
            return None
        known = {operator.name for operator in self.context.app.model.tensors.values()}
        remedy = find_remedy(self.rerun, [name for name in self.ranked if name in known], speed)
        if remedy is None:
            self.notes.append("The precision search found no operators whose float32 makes the gates pass.")
        return remedy

    def write_columns(self) -> None:
        rows, updated = self.folder.tensor_rows, self.folder.tensor_rows.with_suffix(".partial")
        with host_work(), table_writer(updated, TENSORS) as add:
            for row in read_rows(rows):
                add({**row, **self.columns.get((row["tensor"], row["sample"]), {})})
        updated.replace(rows)

    def finish_batches(self, failing: int) -> None:
        """A failure that the batches leave open needs one sample's dumps all at once."""
        if self.culprits and not self.context.config.diagnose.search:
            return
        if any(batch.tensors for batch in plan_batches(self.context, self.inputs)):
            self.notes.append("To follow the failure further, raise profile.dump_budget_mb to one sample's dumps.")
        else:
            self.ranked = []
            self.follow_up(failing, TensorFolder(self.folder.dumps))

    def conclude(self, remedy: Remedy | None) -> Diagnosis:
        self.write_columns()
        notes = (*self._unjudged.values(), *self.notes)
        return Diagnosis(tuple(self.culprits.values()), self.is_hidden, remedy, notes, self.problem)


def diagnose_case(
    context: CaseContext, folder: CaseFolder, result: CaseResult, scratch: Path, begun: CaseDiagnosis | None = None
) -> Diagnosis | None:
    """None where there is nothing to replay. Dumps that were taken in batches have `begun` it."""
    verdict, settings, remedy = result.verdict, context.config.diagnose, None
    assert verdict
    outputs, dumps = map(TensorFolder.read_or_empty, (folder.outputs, folder.dumps))
    dumped, failing = sorted({sample for _, sample in dumps.tensors}), verdict.failing_samples
    if not (dumped or verdict.inaccurate or settings.fail_on_culprit):
        return None
    if (case := begun or CaseDiagnosis.begin(context, folder, result, scratch)) is None:
        return None
    with case.guarded():
        for sample in () if begun else dumped or failing[:1] or [0]:
            case.examine([outputs, dumps], sample, fails=sample in failing or not failing)
        if failing and dumped:
            first = next((sample for sample in failing if sample in dumped), failing[0])
            case.finish_batches(first) if begun else case.follow_up(first, dumps)
        if settings.search and verdict.inaccurate:
            remedy = case.search()
    return case.conclude(remedy)
