"""A decoder's loop on ONNX Runtime as an application would write it. Nothing here imports goldrun.

`python -m benchmarks.bare_loop MODEL TOKENS PROMPTS_AS_JSON` prints the rate of the later tokens.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray


def open_session(model: Path, settings: Mapping[str, str]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    for key, value in settings.items():
        options.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(model, options)


def predictions(session: Any, prompt: Sequence[int], forced: Sequence[int] = ()) -> Iterator[NDArray[Any]]:
    """Yields each token's logits. The cache stays in the runtime's own values, so it is never copied."""
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    caches = [each for each in session.get_inputs() if each.name.startswith("past_key_values")]
    feed = {each.name: wrap(np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32)) for each in caches}
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in feed)]
    new, read = list(prompt), 0
    for step in itertools.count():
        feed["input_ids"], feed["position_ids"] = wrap(np.array([new])), wrap(np.arange(read, read + len(new))[None])
        feed["attention_mask"] = wrap(np.ones((1, read := read + len(new)), np.int64))
        logits, *present = session.run_with_ort_values(wanted, feed)
        feed.update(zip((each.name for each in caches), present, strict=True))
        last = logits.numpy()[0, -1]
        new = [forced[step] if step < len(forced) else int(last.argmax())]
        yield last.copy()


def tokens_per_s(session: Any, prompts: Sequence[Sequence[int]], tokens: int) -> float:
    list(itertools.islice(predictions(session, prompts[0]), 10))
    spent_s = []
    for prompt in prompts:
        times = [time.perf_counter() for _ in itertools.islice(predictions(session, prompt), tokens)]
        spent_s += np.diff(times).tolist()
    return 1 / statistics.fmean(spent_s)


if __name__ == "__main__":
    print(tokens_per_s(open_session(Path(sys.argv[1]), {}), json.loads(sys.argv[3]), int(sys.argv[2])))
