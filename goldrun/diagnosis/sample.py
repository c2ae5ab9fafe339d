"""Judges every dumped tensor of one sample by its local error."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from goldrun.checks.outputs.judge import FEW_TIES, TIE_SHARE
from goldrun.diagnosis.allowance import Allowances
from goldrun.diagnosis.arithmetic import BF16, FP16, LARGEST_HALF
from goldrun.diagnosis.kinds import Suspect, explain
from goldrun.diagnosis.misreadings import misread_attribute
from goldrun.diagnosis.patterns import Explanation
from goldrun.diagnosis.replay import Values, distance
from goldrun.models.network import CHOICES, FOLDED, PRODUCTS
from goldrun.schemas.graphs import Piece, ReplayError
from goldrun.schemas.quantisation import Grid
from goldrun.schemas.records import Operator
from goldrun.tensors.masks import agreed_masks
from goldrun.tensors.metrics import measure

#: At most this many dumps in a row can be copies of a value that was passed on wider.
_LONGEST_CHAIN = 6
#: After this many culprits, the kind is looked for only in the result itself.
_MOST_THOROUGH = 8
#: An export's error above this is a few roundings of float32, as a normalisation with another epsilon may leave it.
_SLIGHT, _MOST_SLIGHT = 5e-7, 64


@dataclass(frozen=True)
class Finding:
    """What the replay says of one tensor."""

    piece: Piece
    local_error: float | None = None
    allowance: float | None = None
    culprit: bool = False
    diagnosis: str | None = None
    evidence: str | None = None
    #: This is the piece's operator that is likeliest to be at fault.
    operator: Operator | None = None


class SampleDiagnosis:
    def __init__(
        self, allowances: Allowances, earlier: Mapping[str, Finding] | None = None, disputed: Collection[str] = ()
    ) -> None:
        """`earlier` are the findings of the same sample's earlier batches. `disputed` operators are never blamed."""
        self._allowances, self._disputed = allowances, disputed
        self._replay = allowances.replay
        self._network = self._replay.network
        self.findings = dict(earlier or {})
        self._batch: list[str] = []

    def _int8_range(self, name: str) -> tuple[float, float] | None:
        """Returns an int8 tensor's range if its golden fits, as then only an earlier error can push values past it."""
        dump, golden = self._replay.seen.dumps[name], self._replay.golden(name)
        if dump.quantisation and len(dump.quantisation.scale) == 1:
            own = Grid.of_codes(dump.dtype, dump.quantisation.scale[0], dump.quantisation.zero_point[0])
            low, high, step = own.low, own.high, own.step
            if self._replay.seen.grids:
                return low, high
        elif name in self._network.outputs and (grid := self._replay.seen.grids.get(name)):
            return grid.low, grid.high
        elif self._allowances.precision == "int8" and (seen := self._replay.seen.ranges(name)):
            low, high, step = min(seen[0], 0), max(seen[1], 0), (seen[1] - seen[0]) / 255
            actual = self._replay.value(name)
            if actual.min(initial=0) < low - step or actual.max(initial=0) > high + step:
                return None
            # A whole zero point moves both ends by up to half a step.
            ends = (low, float(actual.min(initial=0))), (high, float(actual.max(initial=0)))
            low, high = (shown if abs(shown - end) <= step / 2 else end for end, shown in ends)
        else:
            return None
        return (low, high) if low - step <= golden.min(initial=0) and golden.max(initial=0) <= high + step else None

    def _ignored_elements(self, piece: Piece, actual: Values, exact: Values) -> Values | None:
        """Returns a mask of the elements that say nothing about the piece, such as NaN on both sides."""
        if exact.dtype.kind != "f" or (np.isfinite(actual).all() and np.abs(exact).max(initial=0) < LARGEST_HALF):
            return None
        excused: Values = (np.isnan(actual) & np.isnan(exact)) | (np.isinf(actual) & (actual == exact))
        golden = self._replay.golden(piece.tensor)
        if golden.shape == exact.shape:
            # A mask is a mask in any format. Only in an output must an infinity stay one, as the gates demand.
            is_mask = (golden < -1e30) & (np.isfinite(golden) | (piece.tensor not in self._network.outputs))
            excused |= is_mask & (actual <= -6e4)
            excused |= (
                (np.abs(exact) > LARGEST_HALF)
                & (np.abs(golden) <= LARGEST_HALF)
                & (np.abs(actual) >= LARGEST_HALF)
                & (self._allowances.precision == "fp16")
            )
        return excused

    def _examine(self, piece: Piece, wide: Collection[str] = ()) -> tuple[float, Suspect]:
        """Returns the local error, and the piece with its allowance, which is estimated only above the floor."""
        actual, exact = self._replay.value(piece.tensor), self._replay.evaluate(piece)
        allowances = self._allowances.at(piece)
        floor, error = allowances.floor if exact.dtype.kind in "fc" else 0, distance(actual, exact)
        masks = agreed_masks(actual, exact, 2 * floor) if error and actual.shape == exact.shape else None
        if (error <= floor and masks is None) or actual.shape != exact.shape:
            return error, Suspect(piece, actual, exact, lambda values: values, floor)
        excused = self._ignored_elements(piece, actual, exact)
        excused = excused if masks is None else masks if excused is None else masks | excused
        limits = self._int8_range(piece.tensor) if exact.dtype.kind == "f" else None

        def finish(values: Values) -> Values:
            values = values if limits is None else values.clip(*limits)
            return values if excused is None else np.where(excused, 0, values)

        actual, expected = actual if excused is None else np.where(excused, 0, actual), finish(exact)
        allowance = allowances.of(piece, exact, finish, wide=wide)
        return distance(actual, expected), Suspect(piece, actual, expected, finish, allowance)

    def _is_spoilt(self, name: str) -> bool:
        """Tells whether a tensor has NaN or infinities that its golden lacks. Runtimes pass those on differently."""
        values = self._replay.value(name)
        if values.dtype.kind != "f" or np.isfinite(values).all():
            return False
        golden = self._replay.golden(name)
        return golden.shape != values.shape or bool((~np.isfinite(values) & (np.abs(golden) < 1e30)).any())

    def _rows_at_near_ties(self, suspect: Suspect) -> tuple[float, float] | None:
        """Returns the share of a selection's rows that differ and its allowance, if a narrow precision explains that.

        Overlaps and thresholds are rounded too, and one row more would shift all the rest.
        """
        types = [self._network.nodes[index].op_type for index in suspect.piece.nodes]
        is_selection = types[-1] in ("NonMaxSuppression", "NonZero") and not CHOICES.isdisjoint(types)
        if not is_selection or self._allowances.at(suspect.piece).precision == "fp32" or suspect.actual.ndim != 2:
            return None
        sides = (side.T if types[-1] == "NonZero" else side for side in (suspect.actual, suspect.expected))
        ours, right = (Counter(map(tuple, side.tolist())) for side in sides)
        count = max(right.total(), 1)
        share, allowance = max((ours - right).total(), (right - ours).total()) / count, max(TIE_SHARE, FEW_TIES / count)
        return (share, allowance) if share <= allowance else None

    def _judge(self, piece: Piece) -> Finding:
        is_used = piece.tensor in self._network.readers or piece.tensor in self._network.outputs
        if not is_used and piece.tensor != self._network.nodes[piece.nodes[-1]].outputs[0]:
            return Finding(piece)  # A further result that nothing reads may be unspecified, as Dropout's mask is.
        if any(self._network.nodes[index].is_random for index in piece.nodes):
            return Finding(piece, diagnosis="random", evidence="it draws random numbers, so no two runs agree")
        try:
            error, suspect = self._examine(piece)
        except ReplayError as problem:
            return Finding(piece, diagnosis="not_replayed", evidence=f"the reference fails on its inputs: {problem}")
        if error > suspect.allowance and (rows := self._rows_at_near_ties(suspect)):
            return Finding(piece, *rows)
        if error > suspect.allowance and any(map(self._is_spoilt, piece.inputs)):
            return Finding(piece)
        if error > suspect.allowance and any(self._network.nodes[x].name in self._disputed for x in piece.nodes):
            return Finding(piece, error, diagnosis="disputed", evidence="two implementations disagree on what is right")
        return Finding(piece, error, suspect.allowance, culprit=error > suspect.allowance)

    def _may_be_a_copy(self, name: str) -> bool:
        if name not in self.findings or name not in self._replay.cut:
            return False
        values = self._replay.value(name)
        if self.findings[name].culprit:
            return name not in self._network.outputs
        if self._replay.seen.dumps[name].quantisation or values.dtype.kind != "f":
            return False
        with np.errstate(all="ignore"):
            return any(np.array_equal(form.round(values), values, equal_nan=True) for form in (BF16, FP16))

    def _contradicted(self, finding: Finding) -> set[str]:
        """Returns the dumps without which the piece is right: the device did not really use them."""
        piece, doubted = finding.piece, set[str]()
        if not any(map(self._may_be_a_copy, piece.inputs)):
            return doubted
        if not any(name in self.findings and self.findings[name].culprit for name in piece.inputs):
            _, suspect = self._examine(piece)
            if (finding.local_error or 0) > self._allowances.at(piece).of(
                piece, self._replay.evaluate(piece), suspect.finish, doubts_dumps=True
            ):
                return doubted
        for _ in range(_LONGEST_CHAIN):
            copies = set(filter(self._may_be_a_copy, piece.inputs))
            # First the dumps that are wrong themselves, alone.
            more = {name for name in copies if self.findings[name].culprit} or copies
            if not more:
                break
            doubted |= more
            piece = self._network.piece(piece.tensor, self._replay.cut - doubted)
            error, suspect = self._examine(piece, wide=doubted)
            # A larger piece has a larger allowance, so it must also come closer than the small one did.
            closest = min(
                error, distance(suspect.actual, suspect.finish(self._allowances.at(piece).emulate(piece, doubted)))
            )
            if error <= suspect.allowance and closest < 0.75 * (finding.local_error or 0):
                self.findings[piece.tensor] = Finding(finding.piece, error, suspect.allowance)
                return doubted
        return set()

    def _clear_copies(self) -> None:
        # The last first, so that a wrong dump is still a culprit when its reader is looked at.
        for name in reversed(self._batch):
            try:
                copies = self._contradicted(self.findings[name]) if self.findings[name].culprit else set()
            except (ReplayError, ValueError):
                continue
            for copy in copies:
                evidence = f"the device made {name!r} from a better value than this dump"
                self.findings[copy] = replace(self.findings[copy], diagnosis="dump_contradicted", evidence=evidence)
        for name, finding in self.findings.items():
            if finding.diagnosis == "dump_contradicted":
                self.findings[name] = replace(finding, culprit=False)

    def as_culprit(self, finding: Finding, found: Explanation) -> Finding:
        network = self._network
        working = network.working(finding.piece)
        heavy = [index for index in working if network.nodes[index].op_type in PRODUCTS]
        node = found.node if found.node is not None else heavy[-1] if heavy else working[-1]
        while found.kind not in ("overflow", "attribute") and network.nodes[node].op_type in FOLDED:
            if (producer := network.producers.get(network.nodes[node].inputs[0])) not in working:
                break
            node = producer
        return replace(
            finding, culprit=True, diagnosis=found.kind, evidence=found.evidence, operator=network.operator(node)
        )

    def blame_slight_misreadings(self, export_error: Callable[[Piece], float]) -> None:
        """Blames an export's error that is within the allowance, if another attribute accounts for nearly all of it."""
        findings = (self.findings[name] for name in self._batch)
        slight = [x for x in findings if not x.diagnosis and _SLIGHT < (x.local_error or 0) < 2 * export_error(x.piece)]
        for finding in sorted(slight, key=lambda each: -(each.local_error or 0))[:_MOST_SLIGHT]:
            error, suspect = self._examine(finding.piece)
            tried = suspect.piece, suspect.actual, suspect.expected, suspect.finish
            if found := misread_attribute(self._replay, *tried, allowance := error / 4):
                self.findings[finding.piece.tensor] = self.as_culprit(replace(finding, allowance=allowance), found)
        self.mark_heirs()

    def _underflow(self, piece: Piece) -> str:
        """Ends a sentence with the input that was rounded to 0, if one was."""
        for name in piece.inputs:
            values, golden = self._replay.value(name), self._replay.golden(name)
            if values.shape == golden.shape and (count := np.count_nonzero((values == 0) & (golden != 0))):
                return f": {count} values of {name!r} have underflowed to 0"
        return ""

    def _blame_first_nan(self) -> None:
        """Blames the operator where NaN first arises, even if it is right for its rounded inputs, as in 0 / 0."""
        downstream = self._network.downstream({name for name, finding in self.findings.items() if finding.culprit})
        for name, finding in ((name, self.findings[name]) for name in self._batch):
            if (
                name not in downstream
                and finding.local_error is not None
                and not finding.diagnosis
                and self._is_spoilt(name)
            ):
                evidence = "the first NaN or infinity arises here, rightly so for the rounded inputs that it was given"
                self.findings[name] = self.as_culprit(
                    finding, Explanation("nan", evidence + self._underflow(finding.piece))
                )
                return

    def _has_changed(self, name: str) -> bool:
        seen = self._replay.seen
        if name not in seen.goldens or seen.goldens[name].shape != seen.dumps[name].shape:
            return True
        return measure(seen.dumps[name], seen.goldens[name]).max_absolute_error != 0

    def run(self, only: Collection[str] | None = None) -> dict[str, Finding]:
        """Returns a finding for each dumped tensor. With `only`, the other dumps serve just as inputs."""
        network, findings, cut = self._network, self.findings, self._replay.cut
        self._batch = sorted(cut if only is None else cut & set(only), key=lambda name: (network.producers[name], name))
        for name in self._batch:
            findings[name] = self._judge(network.piece(name, self._replay.cut))
        self._clear_copies()
        for count, name in enumerate([name for name in self._batch if findings[name].culprit]):
            _, suspect = self._examine(findings[name].piece)
            with np.errstate(all="ignore"):
                found = explain(
                    self._replay, suspect, self._allowances.at(suspect.piece).precision, thorough=count < _MOST_THOROUGH
                )
            findings[name] = self.as_culprit(findings[name], found)
        if any(map(self._is_spoilt, cut & set(network.outputs))):
            self._blame_first_nan()
        self.mark_heirs()
        return findings

    def mark_heirs(self) -> None:
        findings = self.findings
        heirs = self._network.downstream({name for name, finding in findings.items() if finding.culprit})
        for name in heirs.intersection(self._batch):
            if findings[name].diagnosis in (None, "not_replayed") and self._has_changed(name):
                findings[name] = replace(findings[name], diagnosis="inherited", evidence=None)
