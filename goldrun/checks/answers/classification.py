"""Reads class scores."""

import numpy as np

from goldrun.checks.accuracy import as_rows, check_labels, ranks
from goldrun.checks.answers.reader import (
    Array,
    Card,
    Comparison,
    Item,
    Reader,
    TaskSamples,
    are_shares,
    as_shares,
    values_of,
)
from goldrun.tensors.manifest import TensorFolder

#: A quantised softmax rounds small probabilities to 0, which would make the divergence infinite.
_SMALLEST_SHARE = 1e-7
_SHOWN_CLASSES = 3


class ClassReader(Reader[Array]):
    def __init__(self, samples: TaskSamples, tie_margin: float) -> None:
        super().__init__(samples, tie_margin)
        goldens = samples.first_goldens(self.outputs[0])
        if goldens[0].dtype.kind != "f" or not goldens[0].size:
            raise self.unreadable("class scores")
        self._are_logits, self.has_answers = not are_shares(goldens), True
        self.reading = f"{self.outputs[0]!r} as {'logits' if self._are_logits else 'probabilities'}"

    def decode(self, side: TensorFolder, sample: int) -> list[Array]:
        rows, labels = as_rows(values_of(side, self.outputs[0], sample)), self.samples.classes
        if labels is not None:
            check_labels(self.outputs[0], labels[sample], len(rows) // self.samples.data.copies, max(rows.shape[1], 2))
        return list(rows)

    def _shares(self, scores: Array) -> Array:
        return as_shares(scores.astype(np.float64), are_logits=self._are_logits)

    def _words(self, shares: Array) -> str:
        return f"{self.samples.class_name(int(shares.argmax()))} {shares.max():.0%}"

    def compare(self, actual: Array, golden: Array, item: Item) -> Comparison:
        ours, right = self._shares(actual), self._shares(golden)
        # Ranks come from the scores themselves, since a softmax can round two small ones to the same.
        sides = np.array([actual, golden] if len(golden) > 1 else [ours, right])
        chosen, best = sides.argmax(axis=1)
        # A near tie must be near on both sides: a device that is sure of the runner-up is wrong.
        changed = bool(chosen != best and max(right[best] - right[chosen], ours[chosen] - ours[best]) > self.tie_margin)
        p, q = (each if self._are_logits else each.clip(_SMALLEST_SHARE) for each in (right, ours))
        p, q = p / p.sum(), q / q.sum()
        divergence = max(float(np.sum(p * (np.log(p.clip(1e-300)) - np.log(q.clip(1e-300))))), 0)
        self.tally.count("top1_agreement", item.group, chosen == best, 1)
        self.tally.count("changed_answers", item.group, changed, 0)
        self.tally.average("mean_kl", item.group, (divergence, 0))
        label = None
        if self.samples.classes is not None:
            own = self.samples.classes[item.sample]
            label = self.samples.class_name(wanted := int(own[item.index % len(own)]))
            found, k = ranks(sides, np.array([wanted, wanted])), self.samples.task.k
            for name, most in {"top1": 1, "top5": 5, **({"top_k": k} if k else {})}.items():
                self.tally.count(name, item.group, found[0] < most, found[1] < most)
        what = "same class" if chosen == best else "another class" if changed else "a near tie"
        overlap = float(np.minimum(p, q).sum())
        return Comparison(
            self._words(right), self._words(ours), overlap, changed, f"{what}, KL {divergence:.2g}", label
        )

    def draw(self, actual: Array, golden: Array, item: Item) -> Card:
        def best(shares: Array) -> Card:
            order = np.argsort(-shares, kind="stable")[:_SHOWN_CLASSES].tolist()
            return {"ranking": [[self.samples.class_name(index), round(float(shares[index]), 4)] for index in order]}

        return {"golden": best(self._shares(golden)), "actual": best(self._shares(actual))}
