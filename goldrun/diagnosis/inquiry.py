"""Examines a case's dumps, and gathers what several executions show into one diagnosis."""

import functools
import re
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from goldrun.checks.comparison import output_test
from goldrun.checks.outputs.opening import precisions_of
from goldrun.diagnosis.allowance import Allowances
from goldrun.diagnosis.arithmetic import BF16, FP16
from goldrun.diagnosis.causes import FailureStudy, OutputTest, own_sensitivity
from goldrun.diagnosis.channels import error_by_channel
from goldrun.diagnosis.departures import with_departure
from goldrun.diagnosis.replay import Observation, Replay
from goldrun.diagnosis.reproducer import Shipped, write_reproducer
from goldrun.diagnosis.sample import Finding, SampleDiagnosis
from goldrun.diagnosis.search import rank_operators
from goldrun.diagnosis.steps import SENTENCES, Steps
from goldrun.models.network import Network
from goldrun.models.recipe import recipe_of
from goldrun.runtimes.context import context_of
from goldrun.schemas.diagnoses import Culprit, Diagnosis, Step
from goldrun.schemas.plans import Evidence, Saved
from goldrun.schemas.quantisation import Grid
from goldrun.schemas.records import Batch, Operator
from goldrun.schemas.tables import TENSORS
from goldrun.store.parquet import read_rows, table_writer
from goldrun.store.results import folder_of
from goldrun.system.outputs import replacing
from goldrun.tensors.manifest import TensorFolder, operand
from goldrun.tensors.operand import Operand

_MOST_REPRODUCERS = 100
_UNJUDGED = {"random": "draw random numbers, and so were not replayed", "not_replayed": "could not be replayed"}

Columns = dict[tuple[str, int], dict[str, object]]


@dataclass
class Inquiry:
    """What the examinations have found so far. Each task reads a saved copy, and saves a new one."""

    #: These are the diagnosis's columns of tensors.parquet, by tensor and sample.
    columns: Columns = field(default_factory=dict)
    columns_aside: list[Saved[Columns]] = field(default_factory=list)
    #: These are the ranges of the model's inputs and outputs, over all samples.
    ranges: dict[str, tuple[float, float] | None] = field(default_factory=dict)
    culprits: dict[str, Culprit] = field(default_factory=dict)
    #: The precision search tries operators in this order.
    ranked: list[str] = field(default_factory=list)
    reproducers: int = 0
    #: Only the latest sample's findings are kept, for its next batch.
    findings: dict[int, dict[str, Finding]] = field(default_factory=dict)
    unjudged: dict[str, str] = field(default_factory=dict)
    #: This says what was measured of a failure that has no culprit.
    cause: str | None = None
    broken_by: Step | None = None

    @property
    def diagnosis(self) -> Diagnosis:
        cause = [self.cause] if self.cause and not self.culprits else []
        culprits = sorted(self.culprits.values(), key=lambda each: each.kind != "rounding")
        step = [SENTENCES[self.broken_by]] if self.broken_by and not self.culprits else []
        return Diagnosis(tuple(culprits), notes=(*step, *cause, *self.unjudged.values()), broken_by=self.broken_by)

    def set_columns_aside(self, folder: Path) -> None:
        """Keeps the inquiry small, since each batch reads and saves it."""
        self.columns_aside.append(Saved.of(self.columns, folder))
        self.columns = {}

    def write_columns(self, rows: Path) -> None:
        columns = {key: each for saved in self.columns_aside for key, each in saved.read().items()} | self.columns
        with replacing(rows) as updated, table_writer(updated, TENSORS) as add:
            for row in read_rows(rows):
                add({**row, **columns.get((row["tensor"], row["sample"]), {})})

    def with_inputs(self, batch: Batch, network: Network) -> Batch:
        """A replay needs a piece's inputs from the same execution, so those of earlier batches are dumped again."""
        if batch.tensors is None:
            return batch
        dumped = set(self.findings.get(batch.samples[0], ()))
        own = [name for name in batch.tensors if name in network.producers]
        cut = dumped.union(own)
        earlier = {name: None for tensor in own for name in network.piece(tensor, cut).inputs if name in dumped}
        return replace(batch, tensors=(*earlier, *batch.tensors))


def _of_sample(folder: TensorFolder, sample: int) -> dict[str, Operand]:
    return {each.name: operand(folder, *key) for key, each in folder.tensors.items() if each.sample == sample}


class Examiner:
    """Replays the dumps of one case, and adds what it finds to an inquiry."""

    def __init__(self, evidence: Evidence, inquiry: Inquiry) -> None:
        self._evidence, self._inquiry, self._context = evidence, inquiry, context_of(evidence.plan)
        self._network = self._context.network
        self._inputs, self._goldens = map(TensorFolder.read, (evidence.inputs.folder, evidence.goldens.folder))

    def _range(self, name: str) -> tuple[float, float] | None:
        if name not in self._inquiry.ranges:
            self._inquiry.ranges[name] = self._measure_range(name)
        return self._inquiry.ranges[name]

    def _measure_range(self, name: str) -> tuple[float, float] | None:
        folder = self._goldens if name in self._network.outputs else self._inputs
        if name not in folder.names or operand(folder, name, 0).dtype.kind == "U":
            return None
        low = high = 0.0
        for sample in range(self._evidence.inputs.samples):
            values = operand(folder, name, sample).whole()
            finite = values[np.isfinite(values)]
            low, high = min(low, float(finite.min(initial=0))), max(high, float(finite.max(initial=0)))
        return low, high

    @functools.cached_property
    def _shipped(self) -> Network | None:
        """Returns the graph of the app's own model, whose pieces may differ from the reference's."""
        model, reference = self._context.model, self._context.reference
        if model is None or reference is None:
            return None
        return self._network if model.describe().digest == reference.describe().digest else Network(model.graph())

    @functools.cached_property
    def _clipping_grids(self) -> dict[str, Grid]:
        """A range that covers every judged sample clips nothing, so there a clipped value is still a fault."""
        build = self._evidence.build
        if not (build.scheme and (self._context.calibration or build.scheme.calibration_method != "minmax")):
            return {}
        return {name: grid for each in recipe_of(build).quantised for name, grid in each.grids.items()}

    def replay(self, dumps: Iterable[TensorFolder], sample: int, goldens: TensorFolder | None = None) -> Replay:
        self._network = self._context.network_for(sample)
        shown = {name: each for folder in dumps for name, each in _of_sample(folder, sample).items()}
        right = _of_sample(goldens or self._goldens, sample)
        seen = Observation(_of_sample(self._inputs, sample), shown, right, self._range, self._clipping_grids)
        return Replay(self._network, seen, self._context.config.diagnose.memory_mb << 20)

    def _output_test(self, sample: int) -> OutputTest:
        return functools.partial(output_test(self._evidence), sample)

    def _steps(self, sample: int) -> Steps | None:
        context = self._context
        if not (context.is_export and context.facts):
            return None
        precisions = context.facts.precision, self._evidence.build.effective_precision
        return Steps(self._network, context.export_check(sample), *precisions)

    def _shipped_for(self, steps: Steps | None) -> Shipped | None:
        own_names = {name: each.tensor for name, each in steps.check.counterparts.items()} if steps else None
        return Shipped(self._shipped, own_names) if self._shipped else None

    def _name_departures(
        self, findings: dict[str, Finding], earlier: Collection[str], replay: Replay, steps: Steps
    ) -> None:
        for name, finding in findings.items():
            if finding.culprit and name not in earlier and steps.of_culprit(finding) == "export":
                export, source = self._shipped_for(steps), self._context.reference
                assert export and source  # noqa: PT018
                findings[name] = with_departure(finding, replay, export, source.describe().module_types)

    def _step_that_broke(self, steps: Steps, sample: int, *, rounding_explains: bool) -> Step | None:
        """Attributes a sample's failing outputs. An export's fault that the outputs survive did not break them."""
        export_fails = bool(self._output_test(sample)(steps.exported_outputs()))
        blamed = [each.step for each in self._inquiry.diagnosis.culprits if each.sample == sample]
        if export_fails and "export" in blamed:
            return "export"
        others = (step for step in blamed if step != "export")
        return next(others, None) or steps.of_failure(export_fails=export_fails, rounding_explains=rounding_explains)

    def sensitivity(self, sample: int, goldens: TensorFolder | None) -> str | None:
        """Says that the model fails its own gates when its inputs move in their last bit, if it does."""
        unit = {"fp16": FP16.unit, "bf16": BF16.unit}.get(self._evidence.build.gate_precision, 2.0**-23)
        return own_sensitivity(self.replay((), sample, goldens), unit, self._output_test(sample))

    def examine(
        self,
        dumps: Iterable[TensorFolder],
        sample: int,
        *,
        fails: bool,
        goldens: TensorFolder | None = None,
        only: Collection[str] | None = None,
        outputs_pass: bool = False,
    ) -> None:
        """Diagnoses one sample, or `only` the tensors of its next batch. A later folder's dump wins.

        A sample that `fails` some gate ranks the operators for the search, even if its `outputs_pass`.
        """
        inquiry, build, settings = self._inquiry, self._evidence.build, self._context.config.diagnose
        replay, earlier = self.replay(dumps, sample, goldens), inquiry.findings.get(sample, {}) if only else {}
        precision_of, block_size = precisions_of(self._evidence).of, build.scheme.block_size if build.scheme else None
        allowances = Allowances(
            replay, build.gate_precision, build.weight_bits, precision_of, build.approximated, block_size
        )
        disputed = {name for dispute in self._evidence.goldens.review.disputes for name in dispute.operators}
        findings = (diagnosis := SampleDiagnosis(allowances, earlier, disputed)).run(only)
        if steps := self._steps(sample):
            diagnosis.blame_slight_misreadings(steps.export_error)
            self._name_departures(findings, earlier, replay, steps)
        study = FailureStudy(diagnosis, allowances, self._output_test(sample))
        is_first = not (inquiry.culprits or inquiry.cause or only or outputs_pass)
        if fails and is_first and not any(each.diagnosis == "disputed" for each in findings.values()):
            inquiry.cause = study.run()
        inquiry.findings = {sample: findings}
        for name, finding in findings.items():
            if finding is not earlier.get(name):
                inquiry.columns[name, sample] = self._columns(finding)
                # An operator in a loop is at fault once, in however many turns it shows.
                known = [Operator(each.operator, each.op_type) for each in inquiry.culprits.values()]
                if finding.culprit and name not in inquiry.culprits and finding.operator not in known:
                    inquiry.culprits[name] = self._culprit(finding, replay, sample, steps)
        self._revise_culprits(sample, findings, earlier)
        if steps and not inquiry.broken_by and self._output_test(sample)(replay.seen.dumps):
            inquiry.broken_by = self._step_that_broke(steps, sample, rounding_explains=study.rounding_explains)
        if fails and settings.search and not inquiry.ranked:
            inquiry.ranked = rank_operators(replay, findings, is_int8=build.precision == "int8")
        for kind, words in _UNJUDGED.items():
            if names := [name for name, finding in findings.items() if finding.diagnosis == kind]:
                inquiry.unjudged[kind] = (
                    f"{len(names)} of {len(findings)} pieces {words}; the first makes {names[0]!r}."
                )

    def _revise_culprits(self, sample: int, findings: dict[str, Finding], earlier: Collection[str]) -> None:
        culprits = self._inquiry.culprits
        for name, culprit in list(culprits.items()):
            if name in earlier and culprit.sample == sample and not findings[name].culprit:
                del culprits[name]  # A later batch showed that only its dump was wrong.
                if culprit.reproducer:
                    shutil.rmtree(culprit.reproducer)
            elif name in findings and culprit.sample == sample:
                heirs = self._network.downstream({name}) & findings.keys()
                culprits[name] = replace(culprit, heirs=sum(findings[each].diagnosis == "inherited" for each in heirs))

    def _operators(self, finding: Finding) -> tuple[str, ...]:
        return tuple(self._network.nodes[index].name for index in self._network.working(finding.piece))

    def _columns(self, finding: Finding) -> dict[str, object]:
        named = {key: getattr(finding, key) for key in ("local_error", "allowance", "culprit", "diagnosis", "evidence")}
        return named | {"piece": self._operators(finding), "piece_inputs": finding.piece.inputs}

    def _culprit(self, finding: Finding, replay: Replay, sample: int, steps: Steps | None) -> Culprit:
        inquiry, operator, tensor, place = self._inquiry, finding.operator, finding.piece.tensor, None
        assert operator
        if len(inquiry.culprits) < _MOST_REPRODUCERS:
            inquiry.reproducers += 1
            stem = re.sub("[^A-Za-z0-9]+", "-", operator.name).strip("-")[:60]
            place = folder_of(self._evidence.plan).reproducers / f"{inquiry.reproducers}-{stem}"
            shipped = self._shipped_for(steps)
            if not write_reproducer(place, finding, replay, shipped, self._context.case, self._evidence.build):
                place = None
            if found := error_by_channel(replay.value(tensor), replay.evaluate(finding.piece)):
                inquiry.columns[tensor, sample] |= {"channel_axis": found[0], "channel_errors": found[1]}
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
            module=operator.module,
            module_type=operator.module_type,
            line=operator.line,
            step=steps.of_culprit(finding) if steps else None,
        )
