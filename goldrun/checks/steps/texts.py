"""Words how the text of a free run differs from the golden's."""

import json
import os
from collections.abc import Sequence
from typing import Any

from goldrun.checks.steps.predictions import Predictions
from goldrun.schemas.answers import Answer


def token_in_words(tokenizer: Any, token: int) -> str:
    return str(tokenizer.decode([token], skip_special_tokens=False))


def card_of(answer: Answer) -> str | None:
    """Returns what the page draws: both texts, marked from where they part."""
    if answer.golden is None or answer.actual is None:
        return None
    same = os.path.commonprefix([answer.golden, answer.actual])  # noqa: RUF071  They are texts, not paths.
    sides = {"golden": answer.golden, "actual": answer.actual}
    return json.dumps({side: {"text": [[same, False], [x.removeprefix(same), True]]} for side, x in sides.items()})


def answer_of(
    sample: int, name: str, actual: Sequence[int], golden: Sequence[int], forced: Predictions, tokenizer: Any | None
) -> Answer:
    """Its score is the share of the golden's tokens before the first that differs. A private set has no `tokenizer`."""
    pairs = enumerate(zip(actual, golden, strict=False))
    step = next((step for step, (ours, right) in pairs if ours != right), None)
    texts = [tokenizer.decode(list(side)) if tokenizer else None for side in (golden, actual)]
    if step is None:
        return Answer(sample, name, texts[0], texts[1], 1.0, changed=False, difference="the same tokens")
    difference = f"they part at step {step}, where the golden's token led by {forced.margins[step]:.2g} in its logit"
    if tokenizer:
        ours, right = (token_in_words(tokenizer, side[step]) for side in (actual, golden))
        difference += f": {right!r} against {ours!r}"
    return Answer(sample, name, texts[0], texts[1], step / len(golden), changed=True, difference=difference)
