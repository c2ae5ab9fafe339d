"""Reads text from the outputs of a recogniser of speech or writing."""

from dataclasses import dataclass
from difflib import SequenceMatcher

import jiwer
import numpy as np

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
from goldrun.schemas.answers import TOKENIZER_FILE
from goldrun.schemas.errors import InputError
from goldrun.tensors.manifest import TensorFolder

_PLAIN = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.RemoveMultipleSpaces(), jiwer.Strip()])
_LONGEST_SHOWN = 2000


@dataclass(frozen=True)
class Transcript:
    text: str
    #: These are the best class of each step.
    choices: Array
    #: These have a row for each step. They are None if the model gives only its choices.
    scores: Array | None


def _edits(reference: str, text: str) -> tuple[tuple[int, int], tuple[int, int]]:
    """Returns the number of edits and the reference's length, in characters and then in words."""
    reference, text = " ".join(reference.split()), " ".join(text.split())
    if not reference:
        return (len(text), 0), (len(text.split()), 0)
    characters, words = (
        (x.substitutions + x.deletions + x.insertions, x.hits + x.substitutions + x.deletions)
        for x in (jiwer.process_characters(reference, text), jiwer.process_words(reference, text))
    )
    return characters, words


class TextReader(Reader[Transcript]):
    def __init__(self, samples: TaskSamples, tie_margin: float) -> None:
        super().__init__(samples, tie_margin)
        goldens, task, data = samples.first_goldens(self.outputs[0]), samples.task, samples.data
        first = goldens[0]
        self.lengths_vary = first.dtype.kind != "f"
        if first.ndim + self.lengths_vary not in (2, 3):
            raise self.unreadable("a score for each step and symbol, or a row of tokens")
        self._is_ctc = (task.decoding or ("tokens" if self.lengths_vary else "ctc")) == "ctc"
        self._are_logits = not are_shares(goldens)
        self._symbols, self._tokenizer = list(data.vocabulary), None
        self._blank = task.blank if task.blank is not None else data.blank or 0
        if not self._symbols:
            from goldrun.data.media.text import open_tokenizer

            self._tokenizer = open_tokenizer(samples.folder / TOKENIZER_FILE)
        elif self._is_ctc:
            self._add_blank(None if self.lengths_vary else first.shape[-1])
        if not self.lengths_vary:
            self._blank %= first.shape[-1]
        self.reading = (
            f"{self.outputs[0]!r} {f'by CTC, with class {self._blank} as the blank' if self._is_ctc else 'as tokens'}"
        )

    def _add_blank(self, classes: int | None) -> None:
        """A list of characters usually leaves out the blank, and PP-OCR's also the space, which comes last."""
        missing = (self.samples.data.blank is None) if classes is None else classes - len(self._symbols)
        if missing not in (0, 1, 2) and self.samples.data.blank is None:
            problem = f"scores {classes} symbols, but the vocabulary has {len(self._symbols)}"
            raise InputError(f"The output {self.outputs[0]!r} {problem}. Check task.vocabulary.")
        if self.samples.data.blank is None and missing:
            self._symbols += [" "] * (missing - 1)
            self._blank %= len(self._symbols) + 1
            self._symbols.insert(self._blank, "")

    def _text(self, choices: Array) -> str:
        if self._is_ctc:
            choices = choices[(np.diff(choices, prepend=-1) != 0) & (choices != self._blank)]
        tokens = [token for token in choices.tolist() if 0 <= token < 1 << 31]
        if self._tokenizer:
            return str(self._tokenizer.decode(tokens)).strip()
        return "".join(self._symbols[token] if token < len(self._symbols) else "\ufffd" for token in tokens).strip()

    def decode(self, side: TensorFolder, sample: int) -> list[Transcript]:
        values = values_of(side, self.outputs[0], sample)
        if self.lengths_vary:
            return [Transcript(self._text(row), row, None) for row in np.atleast_2d(values).astype(np.int64)]
        values = values if values.ndim == 3 else values[None]
        # PyTorch's CTC has the steps first, and then the batch.
        values = values.swapaxes(0, 1) if values.shape[1] == self.samples.data.copies != values.shape[0] else values
        return [Transcript(self._text(choices := rows.argmax(axis=1)), choices, rows) for rows in values]

    def _settled(self, actual: Transcript, golden: Transcript) -> str:
        """Returns the device's text, with each near tie decided as in the golden."""
        if actual.scores is None or golden.scores is None:
            return actual.text
        choices, steps = actual.choices.copy(), np.flatnonzero(actual.choices != golden.choices)
        ours, right = (as_shares(x[steps], are_logits=self._are_logits) for x in (actual.scores, golden.scores))
        chosen, best, rows = actual.choices[steps], golden.choices[steps], np.arange(len(steps))
        lead = np.maximum(right[rows, best] - right[rows, chosen], ours[rows, chosen] - ours[rows, best])
        choices[steps] = np.where(lead <= self.tie_margin, best, chosen)
        return self._text(choices)

    def compare(self, actual: Transcript, golden: Transcript, item: Item) -> Comparison:
        self.has_answers |= bool(actual.text or golden.text)
        (edits, length), (word_edits, words) = _edits(golden.text, actual.text)
        changed = min(_edits(golden.text, self._settled(actual, golden))[0][0], edits) if edits else 0
        self.tally.count("same_text", item.group, not edits, 1)
        # A text where the golden has none must still count, so it is its own length.
        self.tally.count("cer_to_golden", item.group, edits, 0, length or edits)
        self.tally.count("wer_to_golden", item.group, word_edits, 0, words or word_edits)
        self.tally.count("changed_answers", item.group, changed, 0, length or edits)
        label = None
        if (transcripts := self.samples.data.transcripts) is not None:
            label, plain = transcripts[item.sample], _PLAIN if self.samples.task.normalise else str
            sides = (_edits(plain(label), plain(side.text)) for side in (actual, golden))
            for name, ours, right in zip(("cer", "wer"), *sides, strict=True):
                self.tally.count(name, item.group, ours[0], right[0], ours[1])
        tie = "" if changed else ", by a near tie"
        difference = f"{edits} of {length} characters changed{tie}" if edits else "same text"
        score = max(1 - edits / max(length, 1), 0)
        return Comparison(f'"{golden.text}"', f'"{actual.text}"', score, bool(changed), difference, label)

    def draw(self, actual: Transcript, golden: Transcript, item: Item) -> Card:
        right, ours = golden.text[:_LONGEST_SHOWN], actual.text[:_LONGEST_SHOWN]
        steps = SequenceMatcher(None, right, ours, autojunk=False).get_opcodes()
        return {
            "golden": {"text": [[right[a:b], step != "equal"] for step, a, b, _, _ in steps if b > a]},
            "actual": {"text": [[ours[a:b], step != "equal"] for step, _, _, a, b in steps if b > a]},
        }
