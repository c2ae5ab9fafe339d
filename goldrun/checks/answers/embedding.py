"""Reads embeddings, and finds each sample's nearest neighbours among the others."""

import functools
from collections import Counter

import numpy as np

from goldrun.checks.answers.reader import Array, Card, Comparison, Item, Reader, TaskSamples, values_of
from goldrun.schemas.errors import InputError
from goldrun.schemas.records import Score
from goldrun.tensors.manifest import TensorFolder, operand

_USUAL_K, _SHOWN_NEIGHBOURS = 5, 3
#: The similarities of so many pairs are held at once.
_PAIRS_AT_ONCE = 1 << 21


def _nearest(vectors: Array, k: int) -> Array:
    """Returns the indices of each vector's k nearest others, the nearest first."""
    found, step = [], max(_PAIRS_AT_ONCE // len(vectors), 1)
    for first in range(0, len(vectors), step):
        distances = -(vectors[first : first + step] @ vectors.T)
        np.fill_diagonal(distances[:, first:], np.inf)
        near = np.sort(np.argpartition(distances, max(k - 1, 0), axis=1)[:, :k], axis=1)
        found.append(np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(1, kind="stable"), 1))
    return np.concatenate(found)


class EmbeddingReader(Reader[Array]):
    usual_outputs = ("sentence_embedding", "embeddings", "image_embeds", "text_embeds", "last_hidden_state")

    def __init__(self, samples: TaskSamples, tie_margin: float) -> None:
        super().__init__(samples, tie_margin)
        first = samples.first_goldens(self.outputs[0])[0]
        if first.dtype.kind != "f" or first.size < 2 or not 1 <= first.ndim <= 4:
            raise self.unreadable("embeddings")
        self._pooling, self._worst, self.has_answers = samples.task.pooling or "mean", 1.0, True
        pooled = {3: f"pooled by its {self._pooling} token", 4: "averaged over its pixels"}.get(first.ndim, "as it is")
        self.reading = f"{self.outputs[0]!r} {pooled.replace('its mean token', 'the mean of its tokens')}"

    def _mask(self, sample: int, shape: tuple[int, ...]) -> Array:
        inputs = self.samples.inputs
        masks = (operand(inputs, name, sample) for name in self._mask_names)
        return next((mask.whole() != 0 for mask in masks if mask.shape == shape), np.ones(shape, bool))

    @functools.cached_property
    def _mask_names(self) -> list[str]:
        return [name for name in self.samples.inputs.names if "mask" in name.lower()]

    def decode(self, side: TensorFolder, sample: int) -> list[Array]:
        values = values_of(side, self.outputs[0], sample).astype(np.float64)
        if values.ndim == 3:
            rows = [tokens[used] for tokens, used in zip(values, self._mask(sample, values.shape[:2]), strict=True)]
            part = {"mean": slice(None), "first": slice(1), "last": slice(-1, None)}[self._pooling]
            values = np.array([tokens[part].sum(axis=0) for tokens in rows])
        values = values.mean(axis=(2, 3)) if values.ndim == 4 else np.atleast_2d(values)
        return list(values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-300))

    @functools.cached_property
    def _places(self) -> dict[tuple[int, int], int]:
        """Numbers the items of all samples, without the copies that fill a batch."""
        counts = (len(self.decode(self.samples.goldens, n)) for n in range(len(self.samples.names)))
        items = ((n, index) for n, count in enumerate(counts) for index in range(count // self.samples.data.copies))
        return {item: place for place, item in enumerate(items)}

    @functools.cached_property
    def _items(self) -> list[tuple[int, int]]:
        return list(self._places)

    @functools.cached_property
    def _neighbours(self) -> list[Array]:
        """These are the device's and the golden's. Only one side's vectors are in memory at a time."""

        def of(side: TensorFolder) -> Array:
            decode = functools.lru_cache(maxsize=1)(functools.partial(self.decode, side))
            rows = [decode(sample)[index].astype(np.float32) for sample, index in self._items]
            if len({len(row) for row in rows}) > 1:
                raise self.unreadable("embeddings of one length")
            return _nearest(np.array(rows), min(self.samples.task.k or _USUAL_K, len(rows) - 1))

        return [of(self.samples.outputs), of(self.samples.goldens)]

    @functools.cached_property
    def _groups(self) -> Array | None:
        groups = None if self.samples.classes is None else self.samples.classes.ravel()
        if groups is not None and len(groups) != len(self._items):
            raise InputError(f"task.labels has {len(groups)} labels, but there are {len(self._items)} embeddings.")
        if groups is not None and len(np.unique(groups)) == len(groups):
            raise InputError("No two samples have the same label, so none can find its like. Check task.labels.")
        return groups

    @functools.cached_property
    def _group_sizes(self) -> Counter[int]:
        return Counter(() if self._groups is None else self._groups.tolist())

    def _title(self, place: int) -> str:
        sample = self._items[place][0]
        return self.samples.origin(sample).text or self.samples.names[sample]

    def _place(self, item: Item) -> int:
        return self._places.get((item.sample, item.index), self._places[item.sample, 0])

    def compare(self, actual: Array, golden: Array, item: Item) -> Comparison:
        cosine = 1.0 if np.array_equal(actual, golden) else min(float(actual @ golden), 1.0)
        self._worst, place = min(self._worst, cosine), self._place(item)
        ours, right = (side[place].tolist() for side in self._neighbours)
        shared = len({*ours} & {*right})
        self.tally.average("cosine", item.group, (cosine, 1))
        self.tally.count("same_neighbours", item.group, shared, len(right), len(right))
        if (groups := self._groups) is not None and self._group_sizes[groups[place]] > 1:
            self.tally.count("recall_at_k", item.group, groups[place] in groups[ours], groups[place] in groups[right])
        golden_words, words = (f"nearest to {self._title(x[0])!r}" if x else "alone" for x in (right, ours))
        difference = f"cosine {cosine:.5f}" + (f", {shared} of {len(right)} neighbours kept" if right else "")
        return Comparison(golden_words, words, cosine, False, difference)

    def draw(self, actual: Array, golden: Array, item: Item) -> Card:
        ours, right = (side[self._place(item)].tolist() for side in self._neighbours)
        most = max(_SHOWN_NEIGHBOURS, min(len(right), _USUAL_K))

        def listed(own: list[int], others: list[int]) -> Card:
            return {"neighbours": [[self._title(place)[:200], place not in others] for place in own[:most]]}

        return {"golden": listed(right, ours), "actual": listed(ours, right)}

    def scores(self) -> dict[str, Score]:
        return {"worst_cosine": Score(self._worst, 1.0), **super().scores()}
